//! Settings for pacing and retries.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The `[quota]` section.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuotaConfig {
    /// A read that would have to wait longer gets a local 429.
    #[serde(with = "humantime_serde")]
    pub max_wait: Duration,
}

impl Default for QuotaConfig {
    fn default() -> Self {
        Self { max_wait: Duration::from_secs(20) }
    }
}

/// The `[retry]` section.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetryConfig {
    /// How often one read is retried; 0 turns retries off.
    pub max_retries: u32,
}

impl Default for RetryConfig {
    fn default() -> Self {
        Self { max_retries: 2 }
    }
}
