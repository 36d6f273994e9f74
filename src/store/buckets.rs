//! What replicas tell each other of a quota bucket that they all draw on.

use std::time::Duration;

use crate::arm::digest::Digest;

#[derive(Clone, Copy)]
pub(crate) struct SharedBucket {
    pub(crate) name: Digest,
    pub(crate) capacity: f64,
    pub(crate) per_second: f64,
}

#[derive(Clone, Copy)]
pub(crate) enum Draw {
    /// Sets aside one call, or all pages of a list, if they fit and the level is at least `least`.
    Claim { is_list: bool, least: f64 },
    /// ARM has counted one call. `pages` is the most that this replica has seen a list have.
    Report { left: u32, pages: u32 },
    /// Gives back calls that were claimed.
    Release(u32),
}

/// All zero if nothing is known of the bucket.
#[derive(Default)]
pub(crate) struct Balance {
    pub(crate) level: u32,
    /// The most that a list has had.
    pub(crate) pages: u32,
    /// How long until a claim fits. Zero if it was granted.
    pub(crate) wait: Duration,
}
