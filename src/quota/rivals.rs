//! Notices callers who go round the proxy and keep spending a bucket that we pace by.
//!
//! Pacing costs no time while we are alone. Beside such callers it would leave ours only what they do not want.

use std::time::Duration;

use tokio::time::Instant;

/// The part of the refill that others may take. Our callers' jobs get longer by about as much.
const TOLERATED: f64 = 0.08;
/// Fewer missing tokens than this may be an error of the estimate.
const NOISE: f64 = 5.0;
/// Two losses that are closer together are one burst, which is over.
const ONE_BURST: Duration = Duration::from_millis(500);
const MEMORY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Rivals {
    /// The tokens that have gone missing since the last loss, less those that are tolerated.
    missing: f64,
    last_loss: Option<Instant>,
    active_until: Option<Instant>,
}

impl Rivals {
    /// ARM's report has lowered the estimate by `correction`, and `refilled` tokens have come since the one before.
    pub(super) fn note_report(&mut self, correction: f64, refilled: f64, now: Instant) {
        self.missing = (self.missing + correction - refilled * TOLERATED).max(0.0);
        if self.missing < NOISE {
            return;
        }
        self.missing = 0.0;
        match self.last_loss.map(|at| now - at) {
            Some(gap) if gap < ONE_BURST => return,
            Some(gap) if gap < MEMORY => self.active_until = Some(now + MEMORY),
            _ => {}
        }
        self.last_loss = Some(now);
    }

    pub(super) fn are_active(&self, now: Instant) -> bool {
        self.active_until.is_some_and(|until| now < until)
    }
}
