//! A Kubernetes cluster in a simulated ARM, and the URLs that its controllers read.

use std::time::Duration;

use arm_simulator::{Config, Group, Latency, SUBSCRIPTION, ScaleSet, Simulator};

pub(crate) const COMPUTE: &str = "api-version=2025-04-01";
pub(crate) const NETWORK: &str = "api-version=2025-05-01";
pub(crate) const PAGE_LATENCY: Duration = Duration::from_millis(200);
pub(crate) const OPERATION_TIME: Duration = Duration::from_secs(10);
const LARGEST_SCALE_SET: u64 = 1000;

/// An empty ARM that enforces its quotas and takes its time.
pub(crate) fn arm(page_latency: Duration) -> Simulator {
    Simulator::new(Config {
        quota: true,
        gzip: true,
        page_size: 100,
        member_latency: Latency::millis(60, 80),
        page_latency: Latency { base: page_latency, jitter: Duration::ZERO },
        write_latency: Latency::millis(300, 300),
        operation_duration: OPERATION_TIME,
        poll_retry_after: 5,
        log_capacity: 0,
        ..Config::default()
    })
}

/// One scale set.
pub(crate) struct Pool {
    pub(crate) id: String,
    pub(crate) size: u64,
}

impl Pool {
    pub(crate) fn vm(&self, instance: u64) -> String {
        format!("{}/virtualMachines/{instance}", self.id)
    }

    pub(crate) fn vm_list(&self) -> String {
        format!("{}/virtualMachines?%24expand=instanceView&{COMPUTE}", self.id)
    }

    pub(crate) fn nic(&self, instance: u64) -> String {
        format!("{}/networkInterfaces/nic?api-version=2018-10-01", self.vm(instance))
    }
}

pub(crate) struct Cluster {
    pub(crate) group: Group,
    pub(crate) pools: Vec<Pool>,
}

impl Cluster {
    /// Under 1,000 nodes it has three scale sets, and from there as few as will hold them.
    pub(crate) fn new(arm: &Simulator, nodes: u64) -> Self {
        let group = arm.group();
        group.add_cluster_network();
        let count = if nodes < LARGEST_SCALE_SET { 3 } else { nodes.div_ceil(LARGEST_SCALE_SET) };
        let pools = (0..count).map(|number| {
            let size = (nodes + number) / count;
            Pool { id: group.add_scale_set(ScaleSet::uniform(&format!("pool{number}"), size)), size }
        });
        Self { pools: pools.collect(), group }
    }

    /// Every node, shuffled: a controller takes them from a Go map.
    pub(crate) fn nodes(&self) -> Vec<(&Pool, u64)> {
        let mut nodes: Vec<_> =
            self.pools.iter().flat_map(|pool| (0..pool.size).map(move |instance| (pool, instance))).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut nodes);
        nodes
    }

    pub(crate) fn scale_set_list(&self) -> String {
        format!("{}?{COMPUTE}", self.group.compute("virtualMachineScaleSets"))
    }

    /// The list of VMs that are in no scale set.
    pub(crate) fn plain_vm_list(&self) -> String {
        format!("{}?{COMPUTE}", self.group.compute("virtualMachines"))
    }

    pub(crate) fn network(&self, tail: &str) -> String {
        format!("{}?{NETWORK}", self.group.network(tail))
    }

    pub(crate) fn compute_provider(&self) -> String {
        format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute?api-version=2021-04-01")
    }
}
