//! Settings for pacing and retries.

use std::{num::NonZeroU32, time::Duration};

use serde::{Deserialize, Serialize};

/// The `[quota]` section.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuotaConfig {
    /// Holds reads back before ARM has to refuse them. A 429 closes a gate either way.
    pub pacing: bool,
    /// Holds polls while the refill does not cover them. Needs `pacing`.
    pub hold_polls: bool,
    /// The longest that a read waits for quota, or sits out a 429.
    #[serde(with = "humantime_serde")]
    pub max_wait: Duration,
    /// The part of ARM's buckets that is kept for reads after a write, and for later pages.
    pub urgent_reserve_percent: Reserve,
    /// The further part that is kept for polls.
    pub poll_reserve_percent: Reserve,
    /// How many replicas spend the same quota. Unset, it is 3 with `redis` and 1 without.
    pub replicas: Option<NonZeroU32>,
    /// ARM's bucket for one principal's reads in a subscription. Unset, it is the cloud's.
    pub principal: Option<Rate>,
    /// ARM's bucket for all reads in a subscription. Unset, it is 15 times `principal`.
    pub subscription: Option<Rate>,
    /// Compute's buckets, by which prefetch goes.
    pub compute: ComputeRates,
}

impl Default for QuotaConfig {
    fn default() -> Self {
        Self {
            pacing: true,
            hold_polls: true,
            max_wait: Duration::from_secs(45),
            urgent_reserve_percent: Reserve(10),
            poll_reserve_percent: Reserve(4),
            replicas: None,
            principal: None,
            subscription: None,
            compute: ComputeRates::default(),
        }
    }
}

/// A percentage of a bucket, from 0 to 45, so that two reserves leave room for other reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "u32")]
pub struct Reserve(u32);

impl Reserve {
    pub(crate) fn share(self) -> f64 {
        f64::from(self.0) / 100.0
    }
}

impl TryFrom<u32> for Reserve {
    type Error = String;

    fn try_from(percent: u32) -> Result<Self, String> {
        (percent <= 45).then_some(Self(percent)).ok_or_else(|| format!("a reserve is 0 to 45 percent, not {percent}"))
    }
}

/// A token bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    /// The calls that a full bucket allows.
    pub capacity: NonZeroU32,
    /// The calls that it regains in a minute.
    pub per_minute: NonZeroU32,
}

impl Rate {
    /// A bucket of these sizes, each at least 1.
    pub fn new(capacity: u32, per_minute: u32) -> Self {
        let at_least_one = |number| NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN);
        Self { capacity: at_least_one(capacity), per_minute: at_least_one(per_minute) }
    }
}

/// The `[quota.compute]` section. A bucket is a subscription's, unless it ends in `_resource`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ComputeRates {
    /// GETs of VMs and their instance views.
    pub vm: Rate,
    /// The same, for one VM.
    pub vm_resource: Rate,
    /// Lists of VMs.
    pub vm_list: Rate,
    /// GETs of scale sets.
    pub scale_set: Rate,
    /// The same, for one scale set.
    pub scale_set_resource: Rate,
    /// Lists of scale sets, lists of their VMs, and their instance views.
    pub scale_set_list: Rate,
    /// The last two, for one scale set.
    pub scale_set_list_resource: Rate,
    /// GETs of scale-set VMs and their instance views.
    pub scale_set_vm: Rate,
    /// The same, for one VM.
    pub scale_set_vm_resource: Rate,
}

impl Default for ComputeRates {
    fn default() -> Self {
        Self {
            vm: Rate::new(24_000, 8000),
            vm_resource: Rate::new(36, 12),
            vm_list: Rate::new(900, 300),
            scale_set: Rate::new(2400, 800),
            scale_set_resource: Rate::new(36, 12),
            scale_set_list: Rate::new(1080, 360),
            scale_set_list_resource: Rate::new(30, 10),
            scale_set_vm: Rate::new(6000, 2000),
            scale_set_vm_resource: Rate::new(36, 12),
        }
    }
}

/// The `[retry]` section.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetryConfig {
    /// How often one read is retried; 0 turns retries off.
    pub max_retries: u32,
    /// The longest pause before a first retry. It doubles with each further one.
    #[serde(with = "humantime_serde")]
    pub backoff: Duration,
    /// Where that doubling ends.
    #[serde(with = "humantime_serde")]
    pub max_backoff: Duration,
    /// The retries that a hundred reads earn.
    pub budget_percent: u32,
    /// The most retries that can be saved up.
    pub budget_burst: u32,
}

impl Default for RetryConfig {
    fn default() -> Self {
        Self {
            max_retries: 2,
            backoff: Duration::from_millis(200),
            max_backoff: Duration::from_secs(5),
            budget_percent: 20,
            budget_burst: 50,
        }
    }
}
