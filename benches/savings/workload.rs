//! The workloads by name.

use std::time::Duration;

use arm_simulator::Simulator;
use clap::ValueEnum;
use indicatif::ProgressBar;

use crate::{
    client::Target,
    cluster::{self, Cluster},
    sweep,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Workload {
    UncachedSweep,
    SlowPages,
    SlowCaller,
    SlowDecoder,
}

impl Workload {
    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::UncachedSweep => {
                "8 callers look up every node with `disableAPICallCache`: 21 lists and one NIC for each node."
            }
            Self::SlowPages => "8 callers read the NIC of every node, in random order, and a page takes 1 s.",
            Self::SlowCaller => "The NIC of every node is read, in random order, at 20 nodes a second.",
            Self::SlowDecoder => {
                "The sweep with `disableAPICallCache`, by callers that decode JSON at 100 MB/s. That \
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
        Scene { workload: self, cluster: Cluster::new(&arm, nodes), arm }
    }
}

/// A workload that is ready to run.
pub(crate) struct Scene {
    pub(crate) arm: Simulator,
    workload: Workload,
    cluster: Cluster,
}

impl Scene {
    pub(crate) async fn play(&self, target: &Target, progress: &ProgressBar) {
        let cluster = &self.cluster;
        match self.workload {
            Workload::UncachedSweep | Workload::SlowDecoder => sweep::uncached(cluster, target, progress).await,
            Workload::SlowPages => sweep::plain(cluster, target, progress).await,
            Workload::SlowCaller => sweep::slow(cluster, target, progress).await,
        }
    }
}
