//! The workloads by name.

use std::time::Duration;

use arm_simulator::Simulator;
use clap::ValueEnum;
use indicatif::ProgressBar;

use crate::{
    churn,
    client::Target,
    cluster::{self, Cluster},
    controllers, sweep, terraform,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Workload {
    Idle,
    Storm,
    Restarts,
    UncachedSweep,
    Sweep,
    Churn,
    Terraform,
    SlowPages,
    SlowCaller,
    SlowDecoder,
}

impl Workload {
    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Idle => {
                "The periodic reads of the autoscaler and the controller manager. Ten minutes are played six times as \
                 fast; TTLs and quota refills are not sped up, and every period stays longer than its TTL."
            }
            Self::Storm => {
                "2% of the nodes (at least 10) are evicted. The controller manager relists a scale set for each in \
                 turn, in six rounds 5 s apart."
            }
            Self::Restarts => {
                "The controller manager and the autoscaler each start three times, 10 s apart and with a new token, \
                 and fill their own caches."
            }
            Self::UncachedSweep => {
                "8 callers look up every node with `disableAPICallCache`: 21 lists and one NIC for each node."
            }
            Self::Sweep => "8 callers read the NIC of every node, in random order.",
            Self::Churn => {
                "Every scale set loses 5 nodes and gains 5, while 2% of the nodes (at least 6) attach and detach a \
                 disk twice. Operations are shortened to 10 s."
            }
            Self::Terraform => {
                "Terraform refreshes as many resources as there are nodes, 10 at a time: public IPs, disks, NICs and \
                 VMs in equal parts."
            }
            Self::SlowPages => "A hard case: the sweep, with pages of 1 s.",
            Self::SlowCaller => "A hard case: the sweep, at 20 nodes a second.",
            Self::SlowDecoder => {
                "A hard case: the sweep with `disableAPICallCache`, by callers that decode JSON at 100 MB/s. That \
                 holds them to about 13 nodes a second in sets of 1,000."
            }
        }
    }

    /// How long callers take over each megabyte of JSON. Otherwise they go on as soon as they are answered.
    pub(crate) fn decoding_time(self) -> Duration {
        Duration::from_millis(if self == Self::SlowDecoder { 10 } else { 0 })
    }

    /// Fills a new ARM. That takes CPU time, so it is no part of the run.
    pub(crate) fn prepare(self, nodes: u64) -> Scene {
        let arm = cluster::arm(if self == Self::SlowPages { Duration::from_secs(1) } else { cluster::PAGE_LATENCY });
        let (nodes, resources) = if self == Self::Terraform { (0, nodes) } else { (nodes, 0) };
        Scene { workload: self, cluster: Cluster::new(&arm, nodes), state: terraform::State::new(&arm, resources), arm }
    }
}

/// A workload that is ready to run.
pub(crate) struct Scene {
    pub(crate) arm: Simulator,
    workload: Workload,
    cluster: Cluster,
    state: terraform::State,
}

impl Scene {
    pub(crate) async fn play(&self, target: &Target, progress: &ProgressBar) {
        let Self { arm, cluster, state, .. } = self;
        match self.workload {
            Workload::Idle => controllers::idle(cluster, target, progress).await,
            Workload::Storm => controllers::storm(arm, cluster, target, progress).await,
            Workload::Restarts => controllers::restarts(cluster, target, progress).await,
            Workload::UncachedSweep | Workload::SlowDecoder => sweep::uncached(cluster, target, progress).await,
            Workload::Sweep | Workload::SlowPages => sweep::plain(cluster, target, progress).await,
            Workload::Churn => churn::run(cluster, target, progress).await,
            Workload::Terraform => state.refresh(target, progress).await,
            Workload::SlowCaller => sweep::slow(cluster, target, progress).await,
        }
    }
}
