//! One token bucket, and the ways in which it can refill.

use std::time::Duration;

use tokio::time::Instant;

pub(super) const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub(super) capacity: f64,
    pub(super) refill: Refill,
}

#[derive(Clone, Copy)]
pub(super) enum Refill {
    /// This many tokens a second.
    Steady(f64),
    /// `size` tokens each minute, first at `phase` after the bucket's first use.
    Lump { size: f64, phase: Duration },
    /// To the brim, once this long has passed since it was last filled.
    Window(Duration),
}

pub(super) struct Bucket {
    pub(super) level: f64,
    /// Of the last refill if it is steady, else of the next.
    moment: Instant,
}

impl Bucket {
    pub(super) fn full(limit: Limit) -> Self {
        let first = match limit.refill {
            Refill::Steady(_) => Duration::ZERO,
            Refill::Lump { phase: wait, .. } | Refill::Window(wait) => wait,
        };
        Self { level: limit.capacity, moment: Instant::now() + first }
    }

    pub(super) fn refill(&mut self, limit: Limit) {
        let now = Instant::now();
        let Some(elapsed) = now.checked_duration_since(self.moment) else {
            return;
        };
        let (gain, moment) = match limit.refill {
            // The nudge keeps rounding from refusing a caller that waited exactly long enough.
            Refill::Steady(per_second) => (elapsed.as_secs_f64() * per_second + 1e-9, now),
            Refill::Lump { size, .. } => {
                let lumps = (elapsed.as_secs() / MINUTE.as_secs()) as u32 + 1;
                (size * f64::from(lumps), self.moment + MINUTE * lumps)
            }
            Refill::Window(length) => (limit.capacity, now + length),
        };
        *self = Self { level: (self.level + gain).min(limit.capacity), moment };
    }

    /// Whole seconds until `cost` fits, if it does not fit now.
    pub(super) fn wait(&self, limit: Limit, cost: f64) -> Option<u64> {
        let seconds = match limit.refill {
            Refill::Steady(per_second) => (cost - self.level) / per_second,
            Refill::Lump { .. } | Refill::Window(_) => (self.moment - Instant::now()).as_secs_f64(),
        };
        (self.level < cost).then_some((seconds.ceil() as u64).max(1))
    }
}
