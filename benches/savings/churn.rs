//! The workload that writes: scale sets shrink and grow while disks come and go.

use arm_simulator::LOCATION;
use futures_util::future::{join, join_all};
use http::Method;
use indicatif::ProgressBar;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    client::{Client, Target},
    cluster::{COMPUTE, Cluster, OPERATION_TIME, Pool},
};

const REPLACED_PER_POOL: u64 = 5;
const ATTACHMENTS_PER_DISK: u64 = 2;

pub(crate) async fn run(cluster: &Cluster, target: &Target, progress: &ProgressBar) {
    let (autoscaler, manager) = (target.sign_in("cluster-autoscaler"), target.sign_in("cloud-provider-azure"));
    let driver = target.sign_in("disk.csi.azure.com");
    let mut hosts = cluster.nodes();
    let disks = (hosts.len() / 50).max(6);
    hosts.retain(|(pool, instance)| instance + REPLACED_PER_POOL < pool.size);
    hosts.truncate(disks);
    progress.set_length(2 * (cluster.pools.len() as u64 + ATTACHMENTS_PER_DISK * hosts.len() as u64));

    let scaling = (cluster.pools.iter().zip(0..))
        .map(|(pool, seed)| Scaling { cluster, pool, autoscaler: &autoscaler }.replace_nodes(&manager, seed, progress));
    let attaching = hosts.iter().zip(0..).map(async |((pool, instance), number)| {
        let disk = cluster.group.add_disk(&format!("volume-{number}"));
        sleep(OPERATION_TIME.mul_f64(fastrand::Rng::with_seed(number).f64())).await;
        attach_and_detach(&driver, &pool.vm(*instance), disk, progress).await;
    });
    join(join_all(scaling), join_all(attaching)).await;
}

struct Scaling<'a> {
    cluster: &'a Cluster,
    pool: &'a Pool,
    autoscaler: &'a Client<'a>,
}

impl Scaling<'_> {
    /// Down and then up, since a scale set may be full.
    async fn replace_nodes(self, manager: &Client<'_>, seed: u64, progress: &ProgressBar) {
        let Self { pool, autoscaler, .. } = self;
        let mut random = fastrand::Rng::with_seed(seed);
        let (old, new) = (pool.size - REPLACED_PER_POOL..pool.size, pool.size..pool.size + REPLACED_PER_POOL);

        let body = json!({ "instanceIds": old.clone().map(|instance| instance.to_string()).collect::<Vec<_>>() });
        let changed: Vec<_> = old.map(|instance| pool.vm(instance)).chain([pool.id.clone()]).collect();
        let url = format!("{}/delete?{COMPUTE}", pool.id);
        self.watch(autoscaler.write(Method::POST, &url, &body, &changed), &mut random).await;
        progress.inc(1);

        let body = json!({ "location": LOCATION, "sku": { "capacity": pool.size } });
        let added: Vec<_> = new.clone().map(|instance| pool.vm(instance)).collect();
        self.watch(autoscaler.put(&format!("{}?{COMPUTE}", pool.id), &body, &added), &mut random).await;
        // The controller manager meets nodes that it does not know.
        manager.get(&pool.vm_list()).await;
        for instance in new {
            manager.get(&pool.nic(instance)).await;
        }
        progress.inc(1);
    }

    /// The autoscaler's 10 s scan falls once within an operation, and it refreshes again at the end.
    async fn watch(&self, operation: impl Future<Output = ()>, random: &mut fastrand::Rng) {
        let scan = async {
            sleep(OPERATION_TIME.mul_f64(random.f64())).await;
            self.refresh().await;
        };
        join(operation, scan).await;
        self.refresh().await;
    }

    async fn refresh(&self) {
        self.autoscaler.get(&self.cluster.scale_set_list()).await;
        self.autoscaler.get(&self.pool.vm_list()).await;
    }
}

/// The disk driver decides each step from the disk's `managedBy`.
async fn attach_and_detach(driver: &Client<'_>, vm: &str, disk: String, progress: &ProgressBar) {
    let (vm_url, disk_url) = (format!("{vm}?{COMPUTE}"), format!("{disk}?{COMPUTE}"));
    for detach in (0..ATTACHMENTS_PER_DISK).flat_map(|_| [false, true]) {
        driver.get(&disk_url).await;
        let entry =
            json!({ "lun": 0, "createOption": "Attach", "managedDisk": { "id": disk }, "toBeDetached": detach });
        let body = json!({ "properties": { "storageProfile": { "dataDisks": [entry] } } });
        driver.put(&vm_url, &body, std::slice::from_ref(&disk)).await;
        progress.inc(1);
    }
}
