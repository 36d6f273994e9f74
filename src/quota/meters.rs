//! The metrics of pacing and gates.

use ahash::AHashMap;
use parking_lot::RwLock;
use prometheus::{Histogram, IntCounter, IntGauge, IntGaugeVec};
use tokio::time::Instant;

use crate::metrics::Metrics;

/// Providers name their own policies. Those past this many get no series.
const MAX_POLICIES: usize = 96;

pub(super) struct Meters {
    remaining: IntGaugeVec,
    policies: RwLock<AHashMap<Box<str>, IntGauge>>,
    waits: IntCounter,
    wait_seconds: Histogram,
    pub(super) throttled_by_arm: IntCounter,
    pub(super) throttled_here: IntCounter,
}

/// One attempt's wait for quota, which is measured however it ends.
pub(super) struct Waiting<'a> {
    meters: &'a Meters,
    pub(super) deadline: Instant,
    since: Option<Instant>,
}

impl Meters {
    pub(super) fn new(metrics: &Metrics) -> Self {
        let throttled = metrics.counters("throttled_total", "Throttling 429s, by who made them.", &["source"]);
        Self {
            remaining: metrics.gauges("quota_remaining", "Calls left under a policy, as ARM last said.", &["policy"]),
            policies: RwLock::default(),
            waits: metrics.counter("quota_waits_total", "Reads that waited for a bucket or at a gate."),
            wait_seconds: metrics.histogram("quota_wait_seconds", "Time that reads waited for quota."),
            throttled_by_arm: throttled.with_label_values(&["arm"]),
            throttled_here: throttled.with_label_values(&["local"]),
        }
    }

    pub(super) fn remaining(&self, policy: &str, left: u32) {
        if let Some(gauge) = self.policies.read().get(policy) {
            return gauge.set(left.into());
        }
        let mut policies = self.policies.write();
        if policies.len() < MAX_POLICIES {
            let gauge = self.remaining.with_label_values(&[policy]);
            gauge.set(left.into());
            policies.insert(policy.into(), gauge);
        }
    }

    pub(super) fn waiting(&self, deadline: Instant) -> Waiting<'_> {
        Waiting { meters: self, deadline, since: None }
    }
}

impl Waiting<'_> {
    pub(super) fn begin(&mut self) {
        if self.since.is_none() {
            self.since = Some(Instant::now());
            self.meters.waits.inc();
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(since) = self.since {
            self.meters.wait_seconds.observe(since.elapsed().as_secs_f64());
        }
    }
}
