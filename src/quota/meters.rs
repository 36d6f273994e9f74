//! The metrics of pacing and gates.

use std::time::Duration;

use ahash::AHashMap;
use parking_lot::Mutex;
use prometheus::{Histogram, IntCounter, IntGauge, IntGaugeVec};
use tokio::time::Instant;

use crate::{
    arm::{
        digest::Digest,
        quota::{
            levels::{Levels, RESOURCE_REQUESTS},
            policy::{PER_RESOURCE, PER_SUBSCRIPTION},
        },
        route::Route,
    },
    metrics::Metrics,
};

/// Providers name their own policies. Those past this many get no series.
const MAX_POLICIES: usize = 96;
/// How many of a policy's lowest buckets are remembered, and for how long after their last report.
const LOWEST: usize = 8;
const MEMORY: Duration = Duration::from_secs(60);

pub(super) struct Meters {
    remaining: IntGaugeVec,
    policies: Mutex<AHashMap<Box<str>, Lowest>>,
    waits: IntCounter,
    wait_seconds: Histogram,
    pub(super) contested: IntCounter,
    pub(super) throttled_by_arm: IntCounter,
    pub(super) throttled_here: IntCounter,
}

/// The emptiest buckets under one policy: each one's level, when it was reported, and whose it is.
struct Lowest {
    gauge: IntGauge,
    levels: Vec<(u32, Instant, [Digest; 2])>,
}

/// One attempt's wait for quota, which is measured however it ends.
pub(super) struct Waiting<'a> {
    meters: &'a Meters,
    pub(super) deadline: Instant,
    since: Option<Instant>,
}

impl Meters {
    pub(super) fn new(metrics: &Metrics, capacities: impl Iterator<Item = (String, u32)>) -> Self {
        let throttled = metrics.counters("throttled_total", "Throttling 429s, by who made them.", &["source"]);
        let help = "Calls left in the emptiest bucket under a policy, as ARM lately said.";
        let remaining = metrics.gauges("quota_remaining", help, &["policy"]);
        capacities.for_each(|(policy, capacity)| remaining.with_label_values(&[policy]).set(capacity.into()));
        Self {
            remaining,
            policies: Mutex::default(),
            waits: metrics.counter("quota_waits_total", "Reads that waited for a bucket or at a gate."),
            wait_seconds: metrics.histogram("quota_wait_seconds", "Time that reads waited for quota."),
            contested: metrics.counter("quota_contested_total", "Reads left unpaced, since others spent their bucket."),
            throttled_by_arm: throttled.with_label_values(&["arm"]),
            throttled_here: throttled.with_label_values(&["local"]),
        }
    }

    pub(super) fn note_levels(&self, route: &Route, identity: Digest, levels: &Levels) {
        let (mut policies, now) = (self.policies.lock(), Instant::now());
        for (policy, left) in levels.iter() {
            if policies.len() < MAX_POLICIES && !policies.contains_key(policy) {
                let gauge = self.remaining.with_label_values(&[policy]);
                policies.insert(policy.into(), Lowest { gauge, levels: Vec::new() });
            }
            let Some(lowest) = policies.get_mut(policy) else { continue };
            let holder = match policy {
                _ if policy.ends_with(PER_RESOURCE) || policy == RESOURCE_REQUESTS => route.id,
                _ if policy.ends_with(PER_SUBSCRIPTION) || policy.ends_with("Min") => Digest::default(),
                _ if policy.starts_with("SubscriptionGlobal") => Digest::default(),
                _ => identity,
            };
            let bucket = [route.subscription.unwrap_or_default(), holder];
            lowest.levels.retain(|(_, at, other)| *other != bucket && now < *at + MEMORY);
            lowest.levels.insert(lowest.levels.partition_point(|(other, ..)| *other < left), (left, now, bucket));
            lowest.levels.truncate(LOWEST);
            lowest.gauge.set(lowest.levels[0].0.into());
        }
    }

    pub(super) fn waiting(&self, deadline: Instant) -> Waiting<'_> {
        Waiting { meters: self, deadline, since: None }
    }
}

impl Waiting<'_> {
    pub(super) fn so_far(&self) -> Duration {
        self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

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
