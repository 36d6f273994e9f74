//! What prefetch may lose for one principal, in calls and in time, and still be no worse than no proxy.
//!
//! Any job may cost a tenth more than it would direct, and an allowance. Hits add what they saved.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

const MARGIN: f64 = 0.1;
const CALLS: f64 = 5.0;
/// Two seconds, less the single reads that have a token or a list proved.
const SECONDS: f64 = 1.8;
/// Savings fade, so that one job's do not pay for the losses of a much later one. Debts stay.
const HALF_LIFE: Duration = Duration::from_secs(60);
/// So many readers wait for a list, whatever time is left: singly, they would drain ARM's bucket for seconds.
const CROWD: usize = 64;

pub(super) struct Allowance {
    calls: f64,
    seconds: f64,
    updated: Instant,
    /// What a member's own GET takes, in seconds.
    latency: f64,
    /// The most readers lately, among whom the time that hits save is divided.
    parallelism: f64,
    pub(super) readers: Headcount,
    /// The readers who wait for a list. While there is one, time is being lost.
    pub(super) waiters: Headcount,
}

/// Each clone counts as one, for as long as it lives.
#[derive(Clone, Default)]
pub(super) struct Headcount(Arc<()>);

impl Headcount {
    pub(super) fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    pub(super) fn is_crowd(&self) -> bool {
        self.count() >= CROWD
    }
}

impl Allowance {
    pub(super) fn new(now: Instant) -> Self {
        let (readers, waiters) = Default::default();
        Self { calls: CALLS, seconds: SECONDS, updated: now, latency: 0.0, parallelism: 1.0, readers, waiters }
    }

    pub(super) fn advance(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.updated).as_secs_f64();
        let kept = 0.5_f64.powf(elapsed / HALF_LIFE.as_secs_f64());
        let fade = |level: f64, floor: f64| level.min(floor + (level - floor) * kept);
        self.calls = fade(self.calls, CALLS);
        self.seconds = match self.waiters.count() {
            0 => fade(self.seconds, SECONDS).max(SECONDS.min(self.seconds + elapsed * MARGIN)),
            _ => self.seconds - elapsed,
        };
        self.parallelism = fade(self.parallelism, 1.0).max(self.readers.count() as f64);
        self.updated = now;
    }

    pub(super) fn note_reads(&mut self, reads: usize) {
        self.calls += reads as f64 * MARGIN;
    }

    pub(super) fn note_hits(&mut self, hits: usize) {
        self.calls += hits as f64;
        self.seconds += hits as f64 * self.latency / self.parallelism;
    }

    pub(super) fn note_latency(&mut self, took: Duration) {
        let share = if self.latency == 0.0 { 1.0 } else { 0.125 };
        self.latency += (took.as_secs_f64() - self.latency) * share;
    }

    pub(super) fn spend(&mut self, pages: usize) {
        self.calls -= pages as f64;
    }

    pub(super) fn refund(&mut self, pages: usize) {
        self.calls += pages as f64;
    }

    pub(super) fn covers(&self, pages: usize) -> bool {
        self.calls >= pages as f64
    }

    /// Whether all losses would still be earned back after spending so much.
    pub(super) fn can_spare(&self, pages: usize) -> bool {
        self.calls - pages as f64 >= CALLS
    }

    pub(super) fn has_lost_at_most(&self, pages: usize) -> bool {
        self.calls + pages as f64 >= CALLS
    }

    pub(super) fn calls(&self) -> usize {
        self.calls as usize
    }

    /// The calls saved beyond all losses.
    pub(super) fn savings(&self) -> usize {
        (self.calls - CALLS) as usize
    }

    /// How long readers may be held up from now.
    pub(super) fn patience(&self) -> Duration {
        Duration::try_from_secs_f64(self.seconds).unwrap_or_default()
    }

    /// Whether to wait for a list that took so long before. If no time has been lost, it is worth a try.
    pub(super) fn may_wait_for(&self, took: Duration) -> bool {
        took < self.patience() || self.seconds >= SECONDS || self.readers.is_crowd()
    }
}
