//! Operations of one kind that began together, and so are likely to end together.
//!
//! A wave learns only from its own polls, so what one storm showed cannot delay the next.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Release;

/// A wave takes no more operations after a pause this long, or once it is this old.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_START: Duration = Duration::from_secs(5);
/// Holding the polls of this many would save next to nothing.
const FEW: u32 = 4;
/// One in this many of the polls that a wave's callers would send goes ahead as a probe.
const POLLS_PER_PROBE: u32 = 25;
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(2);
/// The polls that each end lets go. They multiply once more than three in four find an end.
const FOLLOWERS: f64 = 4.0 / 3.0;

pub(super) struct Wave {
    /// Held polls queue for this lock, which is fair. Its holder is the next to leave.
    pub(super) queue: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

struct State {
    began: Instant,
    last_joined: Instant,
    last_probe: Instant,
    running: u32,
    first_end: Option<Instant>,
    followers: f64,
}

impl Wave {
    /// A wave of one operation.
    pub(super) fn new() -> Self {
        let now = Instant::now();
        let state =
            State { began: now, last_joined: now, last_probe: now, running: 1, first_end: None, followers: 0.0 };
        Self { queue: Default::default(), state: state.into() }
    }

    pub(super) fn is_open(&self) -> bool {
        let state = self.state.lock();
        state.last_joined.elapsed() < LONGEST_PAUSE && state.began.elapsed() < LONGEST_START
    }

    pub(super) fn join(&self) {
        let mut state = self.state.lock();
        state.last_joined = Instant::now();
        state.running += 1;
    }

    pub(super) fn note_end(&self) {
        let mut state = self.state.lock();
        state.running -= 1;
        state.first_end.get_or_insert_with(Instant::now);
        state.followers += FOLLOWERS;
    }

    pub(super) fn is_small(&self) -> bool {
        self.state.lock().running <= FEW
    }

    /// Lets one poll go, if there is a reason to. `interval` is its caller's.
    pub(super) fn release(&self, interval: Duration, is_quota_spare: bool) -> Option<Release> {
        let mut state = self.state.lock();
        let probe_gap = (interval * POLLS_PER_PROBE / state.running.max(1)).min(LONGEST_PROBE_GAP);
        if state.followers >= 1.0 {
            state.followers -= 1.0;
            Some(Release::Follow)
        } else if state.last_probe.elapsed() >= probe_gap {
            state.last_probe = Instant::now();
            Some(Release::Probe)
        } else {
            // Most waves end within an interval, and their first end says little about the next poll.
            let ends_slowly = state.first_end.is_some_and(|first| first.elapsed() >= interval);
            (ends_slowly && is_quota_spare).then_some(Release::Spare)
        }
    }
}
