//! The state of one fetch for the cache, which its readers watch while the lower layers carry it out.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Reservation;
use crate::arm::claims::Principal;

/// The state of some stamps. Only equality means anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Version(pub(crate) u64);

/// A point in the order of fetches' starts and ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(pub(crate) u64);

/// When, and under which stamps, a fetch left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Start {
    pub(crate) sequence: Sequence,
    pub(crate) version: Version,
    pub(crate) sent: Instant,
    /// Whether a stamp had moved just before, so that the answer may not show all of that write yet.
    pub(crate) follows_write: bool,
}

pub(crate) struct Fetch {
    /// Whose entry the answer becomes.
    pub(crate) principal: Principal,
    /// `None` until the first page's request leaves, and again while that waits for a retry.
    pub(crate) start: Mutex<Option<Start>>,
    /// When a request last left or brought bytes. `None` between requests, as while waiting for quota.
    pub(crate) progress: Mutex<Option<Instant>>,
    /// Its first reader's place among the waiters. Set by `admit`.
    pub(crate) place: OnceLock<Arc<Reservation>>,
    /// How many pages its readers have paid for.
    page_budget: AtomicUsize,
}

impl Fetch {
    pub(crate) fn new(principal: Principal) -> Self {
        Self {
            principal,
            start: Mutex::default(),
            progress: Mutex::default(),
            place: OnceLock::new(),
            page_budget: AtomicUsize::new(0),
        }
    }

    pub(crate) fn allow_pages(&self, more: usize) {
        self.page_budget.update(Relaxed, Relaxed, |pages| pages.saturating_add(more));
    }

    pub(crate) fn page_budget(&self) -> usize {
        self.page_budget.load(Relaxed)
    }

    /// For how long ARM has kept a request waiting.
    pub(crate) fn silence(&self) -> Duration {
        self.progress.lock().map_or(Duration::ZERO, |at| at.elapsed())
    }

    /// Ends once the silence has lasted for `limit`.
    pub(crate) async fn stalled(&self, limit: Duration) {
        while self.silence() < limit {
            sleep(limit.saturating_sub(self.silence())).await;
        }
    }
}
