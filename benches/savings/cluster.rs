//! A Kubernetes cluster in a simulated ARM, and the URLs that its controllers read.

use std::time::Duration;

use arm_simulator::{Config, Group, Latency, ScaleSet, Simulator};

const COMPUTE: &str = "api-version=2025-04-01";
pub(crate) const PAGE_LATENCY: Duration = Duration::from_millis(200);
const LARGEST_SCALE_SET: u64 = 1000;

/// An empty ARM that enforces its quotas and takes its time.
pub(crate) fn arm(page_latency: Duration) -> Simulator {
    Simulator::new(Config {
        quota: true,
        lump_phase: Some(Duration::from_secs(60)),
        gzip: true,
        page_size: 100,
        member_latency: Latency::millis(60, 80),
        page_latency: Latency { base: page_latency, jitter: Duration::ZERO },
        log_capacity: 0,
        ..Config::default()
    })
}

/// One scale set.
pub(crate) struct Pool {
    id: String,
    size: u64,
}

impl Pool {
    pub(crate) fn vm_list(&self) -> String {
        format!("{}/virtualMachines?%24expand=instanceView&{COMPUTE}", self.id)
    }

    pub(crate) fn nic(&self, instance: u64) -> String {
        format!("{}/virtualMachines/{instance}/networkInterfaces/nic?api-version=2018-10-01", self.id)
    }
}

pub(crate) struct Cluster {
    group: Group,
    pools: Vec<Pool>,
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
}
