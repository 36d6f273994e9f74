//! When a read that met a fault is tried again.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use crate::{arm::quota::refusal::retry_after, call::Reply, config::RetryConfig, failure::Failure};

/// The budget counts hundredths of a retry.
const RETRY: u64 = 100;

pub(super) struct Retries {
    config: RetryConfig,
    budget: AtomicU64,
}

impl Retries {
    pub(super) fn new(config: &RetryConfig) -> Self {
        Self { config: config.clone(), budget: AtomicU64::new(u64::from(config.budget_burst) * RETRY) }
    }

    pub(super) fn most(&self) -> u32 {
        self.config.max_retries
    }

    /// Credits the budget for one read.
    pub(super) fn earn(&self) {
        let full = u64::from(self.config.budget_burst) * RETRY;
        let earned = |saved: u64| (saved < full).then(|| full.min(saved + u64::from(self.config.budget_percent)));
        let _ = self.budget.try_update(Relaxed, Relaxed, earned);
    }

    /// Takes one retry from the budget, if it has one.
    pub(super) fn spend(&self) -> bool {
        self.budget.try_update(Relaxed, Relaxed, |saved| saved.checked_sub(RETRY)).is_ok()
    }

    /// The pause before the next attempt; `None` if that would end no better, or ARM asks for more than `patience`.
    pub(super) fn pause(&self, result: &Result<Reply, Failure>, retried: u32, patience: Duration) -> Option<Duration> {
        let asked = match result {
            Err(Failure::Upstream(_)) => Duration::ZERO,
            Ok(reply) if matches!(reply.response.status().as_u16(), 502..=504) => {
                retry_after(reply.response.headers(), SystemTime::now()).unwrap_or_default()
            }
            _ => return None,
        };
        let half = self.config.backoff.saturating_mul(2u32.saturating_pow(retried)).min(self.config.max_backoff) / 2;
        (asked <= patience).then(|| asked.max(half.saturating_add(half.mul_f64(fastrand::f64()))))
    }
}
