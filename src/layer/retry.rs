//! Tries a read or a poll again after a fault, or after a 429 that is soon over. Never a write.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use prometheus::IntCounter;
use tokio::time::{Instant, Sleep, sleep};
use tower::retry::{Policy, RetryLayer};

use crate::{
    Config,
    arm::quota::{policy::is_read, refusal::retry_after},
    config::RetryConfig,
    message::{Call, Failure, Reply},
    metrics::Metrics,
    quota::Patience,
};

/// The budget counts hundredths of a retry.
const RETRY: u64 = 100;

/// The policy of tower's `Retry`, which clones it for each call.
#[derive(Clone)]
pub(crate) struct RetryReads {
    retries: Arc<Retries>,
    retried: u32,
    /// What earlier attempts waited for quota.
    waited: Duration,
}

struct Retries {
    config: RetryConfig,
    /// tower's own budget counts by time, and has no burst.
    budget: AtomicU64,
    patience: Patience,
    read_timeout: Duration,
    count: IntCounter,
}

impl RetryReads {
    pub(crate) fn layer(config: &Config, metrics: &Metrics) -> RetryLayer<Self> {
        let retries = Arc::new(Retries {
            config: config.retry.clone(),
            budget: AtomicU64::new(u64::from(config.retry.budget_burst) * RETRY),
            patience: Patience::new(config),
            read_timeout: config.limits.read_timeout,
            count: metrics.counter("retries_total", "Reads and polls that were sent again."),
        });
        RetryLayer::new(Self { retries, retried: 0, waited: Duration::ZERO })
    }
}

impl Policy<Call, Reply, Failure> for RetryReads {
    type Future = Sleep;

    fn clone_request(&mut self, call: &Call) -> Option<Call> {
        is_read(&call.route).then(|| call.clone())
    }

    fn retry(&mut self, call: &mut Call, result: &mut Result<Reply, Failure>) -> Option<Sleep> {
        let (retries, waited) = (&self.retries, call.arrived.elapsed());
        if let Ok(reply) = result {
            self.waited += reply.waited;
            reply.waited = self.waited;
        }
        if self.retried == 0 {
            retries.earn();
        }
        if self.retried == retries.config.max_retries {
            return None;
        }
        let is_prefetch = call.fetch.as_ref().is_some_and(|fetch| fetch.page_budget() < usize::MAX);
        let pause = match result.as_ref().ok().and_then(|reply| Some((reply.throttled_for?, reply.closed_gate))) {
            // Sent again, our own prefetch would take the new quota from those who wait for it.
            Some((wait, _)) if is_prefetch || !retries.patience.sits_out(call.arrived, Instant::now() + wait) => None,
            // `pace` holds the next attempt at the gate.
            Some((_, true)) => Some(Duration::ZERO),
            // Others spend the bucket too. A retry costs no more calls only if the caller's own would come as soon.
            Some((wait, false)) => (call.token.is_some() && !call.client.retries_slowly()).then_some(wait),
            // Members wait for it meanwhile, and can be fetched singly.
            None if is_prefetch && self.retried > 0 => None,
            None => retries
                .pause(result, self.retried)
                .filter(|pause| waited + *pause < retries.read_timeout && retries.spend()),
        }?;
        retries.count.inc();
        self.retried += 1;
        Some(sleep(pause))
    }
}

impl Retries {
    /// Credits the budget for one read.
    fn earn(&self) {
        let full = u64::from(self.config.budget_burst) * RETRY;
        let earned = |saved: u64| (saved < full).then(|| full.min(saved + u64::from(self.config.budget_percent)));
        let _ = self.budget.try_update(Relaxed, Relaxed, earned);
    }

    /// Takes one retry from the budget, if it has one.
    fn spend(&self) -> bool {
        self.budget.try_update(Relaxed, Relaxed, |saved| saved.checked_sub(RETRY)).is_ok()
    }

    /// The pause before the next attempt; `None` if that would end no better, or ARM asks for more than `max_wait`.
    fn pause(&self, result: &Result<Reply, Failure>, retried: u32) -> Option<Duration> {
        let asked = match result {
            Err(Failure::Upstream(_)) => Duration::ZERO,
            Ok(reply) if matches!(reply.response.status().as_u16(), 502..=504) => {
                retry_after(reply.response.headers(), SystemTime::now()).unwrap_or_default()
            }
            _ => return None,
        };
        let half = self.config.backoff.saturating_mul(2u32.saturating_pow(retried)).min(self.config.max_backoff) / 2;
        (asked <= self.patience.max_wait).then(|| asked.max(half.saturating_add(half.mul_f64(fastrand::f64()))))
    }
}
