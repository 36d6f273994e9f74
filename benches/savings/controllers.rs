//! Workloads in which controllers read lists: at rest, in a storm, and as they start.

use std::time::Duration;

use arm_simulator::Simulator;
use futures_util::future::{join, join_all};
use indicatif::ProgressBar;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    client::Target,
    cluster::{Cluster, Pool},
};

const IDLE_SECONDS: u64 = 600;
/// Any faster, and a period would fall within its TTL and turn into hits.
const IDLE_SPEED: u32 = 6;
const STORM_ROUNDS: u64 = 6;
const NODE_MONITOR_PERIOD: Duration = Duration::from_secs(5);
const STARTS: u64 = 3;
/// The kubelet's first back-off for a container that exits.
const RESTART_DELAY: Duration = Duration::from_secs(10);

/// The periodic reads of the autoscaler and the controller manager.
pub(crate) async fn idle(cluster: &Cluster, target: &Target, progress: &ProgressBar) {
    let (autoscaler, manager) = (target.sign_in("cluster-autoscaler"), target.sign_in("cloud-provider-azure"));
    let mut reads = vec![
        (&autoscaler, cluster.scale_set_list(), 60),
        (&autoscaler, cluster.plain_vm_list(), 60),
        (&manager, cluster.network("routeTables/routes"), 120),
        (&manager, cluster.compute_provider(), 1800),
    ];
    for pool in &cluster.pools {
        reads.extend([(&autoscaler, pool.vm_list(), 300), (&manager, pool.vm_list(), 600)]);
    }
    progress.set_length(reads.iter().map(|(_, _, period)| IDLE_SECONDS.div_ceil(*period)).sum());
    let start = Instant::now();
    join_all(reads.iter().map(async |(client, url, period)| {
        for second in (0..IDLE_SECONDS).step_by(*period as usize) {
            sleep_until(start + Duration::from_secs(second) / IDLE_SPEED).await;
            client.step(url, progress).await;
        }
    }))
    .await;
}

/// Spot VMs are evicted, and the node lifecycle controller relists a scale set for each that it cannot find.
pub(crate) async fn storm(arm: &Simulator, cluster: &Cluster, target: &Target, progress: &ProgressBar) {
    let mut evicted = cluster.nodes();
    evicted.truncate((evicted.len() / 50).max(10));
    for (pool, instance) in &evicted {
        arm.delete(&pool.vm(*instance));
    }
    progress.set_length(STORM_ROUNDS * evicted.len() as u64);
    let manager = target.sign_in("cloud-provider-azure");
    for round in 0..STORM_ROUNDS {
        if round > 0 {
            sleep(NODE_MONITOR_PERIOD).await;
        }
        for (pool, _) in &evicted {
            manager.step(&pool.vm_list(), progress).await;
        }
    }
}

/// The controller manager and the autoscaler fill their own caches, exit, and start again.
pub(crate) async fn restarts(cluster: &Cluster, target: &Target, progress: &ProgressBar) {
    let mut lists = vec![cluster.scale_set_list(), cluster.plain_vm_list()];
    lists.extend(cluster.pools.iter().map(Pool::vm_list));
    let network = ["loadBalancers", "networkSecurityGroups/nsg", "publicIPAddresses", "routeTables/routes"];
    let manager = [&[cluster.compute_provider()], &lists[..], &network.map(|tail| cluster.network(tail))].concat();
    let autoscaler = [&["/metadata/endpoints?api-version=2019-05-01".to_owned()], &lists[..]].concat();
    progress.set_length(STARTS * (manager.len() + autoscaler.len()) as u64);
    let crash_loop = async |principal, urls: &[String]| {
        for start in 0..STARTS {
            if start > 0 {
                sleep(RESTART_DELAY).await;
            }
            let client = target.sign_in(principal);
            for url in urls {
                client.step(url, progress).await;
            }
        }
    };
    join(crash_loop("cloud-provider-azure", &manager), crash_loop("cluster-autoscaler", &autoscaler)).await;
}
