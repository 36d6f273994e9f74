//! Workloads that visit every node.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;

use crate::{
    client::Target,
    cluster::{Cluster, Pool},
};

const CALLERS: usize = 8;

/// The cloud node controller's pass over the addresses of all nodes.
pub(crate) async fn plain(cluster: &Cluster, target: &Target, progress: &ProgressBar) {
    let client = target.sign_in("cloud-provider-azure");
    each_node(cluster, progress, 1, async |pool, instance| client.step(&pool.nic(instance), progress).await).await;
}

/// The same pass, begun for one node every 50 ms.
pub(crate) async fn slow(cluster: &Cluster, target: &Target, progress: &ProgressBar) {
    let client = target.sign_in("cloud-provider-azure");
    let mut turns = tokio::time::interval(Duration::from_millis(50));
    turns.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let turns = tokio::sync::Mutex::new(turns);
    each_node(cluster, progress, 1, async |pool, instance| {
        turns.lock().await.tick().await;
        client.step(&pool.nic(instance), progress).await;
    })
    .await;
}

/// `InstanceExists`, `InstanceShutdown` and `InstanceMetadata` under `disableAPICallCache`. Their 4, 7
/// and 11 reads a node, and the URLs, are as recorded; the split among the three lists is inferred.
pub(crate) async fn uncached(cluster: &Cluster, target: &Target, progress: &ProgressBar) {
    let client = target.sign_in("cloud-provider-azure");
    let (plain_vms, scale_sets) = (cluster.plain_vm_list(), cluster.scale_set_list());
    each_node(cluster, progress, 4 + 7 + 11, async |pool, instance| {
        let (vms, nic) = (pool.vm_list(), pool.nic(instance));
        let (by_id, by_name) = (&[&vms][..], &[&plain_vms, &scale_sets, &vms][..]);
        let exists = [by_id, by_name].concat();
        let shutdown = [by_id, by_name, by_name].concat();
        let metadata = [by_name, &[&plain_vms], by_name, &[&nic], by_name].concat();
        for url in [exists, shutdown, metadata].concat() {
            client.step(url, progress).await;
        }
    })
    .await;
}

async fn each_node(cluster: &Cluster, progress: &ProgressBar, steps_per_node: u64, visit: impl AsyncFn(&Pool, u64)) {
    let nodes = cluster.nodes();
    progress.set_length(steps_per_node * nodes.len() as u64);
    stream::iter(nodes).for_each_concurrent(CALLERS, |(pool, instance)| visit(pool, instance)).await;
}
