//! What is counted for each user.

use std::{iter::Sum, ops::AddAssign};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub(crate) requests: u64,
    pub(crate) arm_calls: u64,
    /// Throttling 429s from ARM.
    pub(crate) throttled: u64,
    pub(crate) throttled_locally: u64,
    /// Calls that waited for quota.
    pub(crate) waits: u64,
    pub(crate) waited_ms: u64,
}

impl Counts {
    pub(crate) const REQUEST: Self =
        Self { requests: 1, arm_calls: 0, throttled: 0, throttled_locally: 0, waits: 0, waited_ms: 0 };
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.arm_calls += more.arm_calls;
        self.throttled += more.throttled;
        self.throttled_locally += more.throttled_locally;
        self.waits += more.waits;
        self.waited_ms += more.waited_ms;
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|counts| sum += counts);
        sum
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) recent: Counts,
    pub(crate) since_start: Counts,
}

impl Tally {
    /// Higher for those who matter more to the quota now.
    pub(super) fn rank(&self) -> [u64; 4] {
        [self.recent.arm_calls, self.recent.requests, self.since_start.arm_calls, self.since_start.requests]
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.recent += more.recent;
        self.since_start += more.since_start;
    }
}

/// A count with its thousands set apart, as in 1,879.
pub(crate) fn grouped(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}
