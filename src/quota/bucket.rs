//! Our estimate of one of ARM's token buckets.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    queue::{Priority, Queue},
    rivals::Rivals,
};

/// How long to sleep when only an answer can make room. The answer ends the sleep early.
const UNTIL_AN_ANSWER: Duration = Duration::from_secs(1);
/// With other replicas about, a level that is older says little.
const FRESH_NEWS: Duration = Duration::from_secs(1);
/// What ARM has reported is kept for this long after the last answer.
const MEMORY: Duration = Duration::from_mins(10);
/// How many urgent reads may pass a queue before it gets a turn.
const MAX_OVERTAKES: u32 = 8;
/// The part of their reserve that even polls leave, for errors of the estimate.
const MARGIN: f64 = 0.3;

#[derive(Clone, Copy)]
pub(super) struct BucketConfig {
    pub(super) capacity: f64,
    pub(super) per_second: f64,
    /// The calls that ordinary reads leave for urgent ones, and that both leave for polls.
    pub(super) urgent_reserve: f64,
    pub(super) poll_reserve: f64,
    /// Until ARM reports otherwise, each of them is taken to spend as much as this one.
    pub(super) replicas: f64,
}

pub(super) struct Bucket {
    config: BucketConfig,
    /// What ARM would have left, had none of the calls in flight reached it.
    level: f64,
    refilled: Instant,
    /// Set while the bucket gains nothing, until it is full at once.
    resets: Option<Instant>,
    /// Calls that hold a token and have no answer yet.
    in_flight: u32,
    /// How far `level` is too high if ARM's reports did not yet count the calls in flight.
    doubt: f64,
    /// All the calls ever charged.
    pub(super) completed: u64,
    reported: Option<Instant>,
    rivals: Rivals,
    overtakes: u32,
    /// Set for as long as a task serves it.
    pub(super) queue: Option<Box<Queue>>,
}

/// ARM's word on a bucket.
#[derive(Clone, Copy)]
pub(super) struct Report {
    pub(super) left: u32,
    pub(super) resets_after: Option<Duration>,
    /// [`Bucket::completed`] when the call left.
    pub(super) completed_before: u64,
}

/// What a bucket has left once the calls in flight are paid for, and what it regains.
#[derive(Clone, Copy)]
pub(crate) struct Headroom {
    pub(crate) level: f64,
    pub(crate) capacity: f64,
    pub(crate) per_second: f64,
    pub(crate) replicas: f64,
}

impl Bucket {
    pub(super) fn new(config: BucketConfig, now: Instant) -> Self {
        Self {
            config,
            level: config.capacity,
            refilled: now,
            resets: None,
            in_flight: 0,
            doubt: 0.0,
            completed: 0,
            reported: None,
            rivals: Rivals::default(),
            overtakes: 0,
            queue: None,
        }
    }

    pub(super) fn refill(&mut self, now: Instant) {
        let gained = match self.resets {
            None => now.saturating_duration_since(self.refilled).as_secs_f64() * self.config.per_second,
            Some(at) if at <= now => f64::INFINITY,
            Some(_) => 0.0,
        };
        self.resets.take_if(|at| *at <= now);
        self.level = (self.level + gained).min(self.config.capacity);
        self.refilled = self.refilled.max(now);
    }

    pub(super) fn headroom(&self) -> Headroom {
        let BucketConfig { capacity, per_second, replicas, .. } = self.config;
        Headroom { level: self.level - f64::from(self.in_flight) * replicas, capacity, per_second, replicas }
    }

    /// Whether a new bucket would do as well.
    pub(super) fn is_idle(&self, now: Instant) -> bool {
        self.in_flight == 0 && self.queue.is_none() && self.reported.is_none_or(|at| at + MEMORY < now)
    }

    /// Whether others keep spending it. Then it holds back no read.
    pub(super) fn is_contested(&self) -> bool {
        self.rivals.are_active(self.refilled)
    }

    /// The level that a read must leave.
    fn floor(&self, priority: Priority) -> f64 {
        let BucketConfig { capacity, urgent_reserve, poll_reserve, replicas, .. } = self.config;
        let reserve = match priority {
            // Or a caller that goes round the proxy could keep the bucket below the reserve, and so starve ours.
            _ if self.in_flight == 0 && replicas == 1.0 => poll_reserve * MARGIN,
            Priority::Ordinary => urgent_reserve + poll_reserve,
            Priority::Urgent => poll_reserve,
            Priority::Poll => poll_reserve * MARGIN * replicas.min(1.0 / MARGIN),
        };
        reserve.min(capacity / 2.0).floor()
    }

    /// How long until one more call fits; `None` if it does now.
    fn shortfall(&self, priority: Priority) -> Option<Duration> {
        if self.is_contested() {
            return None;
        }
        let in_flight = f64::from(self.in_flight) * self.config.replicas;
        let is_blind = self.config.replicas > 1.0 && self.reported.is_none_or(|at| at + FRESH_NEWS < self.refilled);
        let needed = 1.0 + self.floor(priority) + in_flight + self.doubt;
        if is_blind && in_flight > self.floor(Priority::Ordinary) || needed > self.config.capacity {
            return Some(UNTIL_AN_ANSWER);
        }
        let refills = || Duration::from_millis(((needed - self.level) / self.config.per_second * 1000.0).ceil() as u64);
        (needed > self.level).then(|| self.resets.map_or_else(refills, |at| at - self.refilled))
    }

    fn waiting(&self) -> Option<&Queue> {
        self.queue.as_deref().filter(|queue| !queue.is_empty())
    }

    /// Whether urgent reads are so many that the queue shares the reserve with them, lest it starve.
    fn is_reserve_shared(&self) -> bool {
        self.waiting().is_some_and(|queue| queue.holds_urgent() || self.overtakes >= MAX_OVERTAKES)
    }

    pub(super) fn has_room(&self, priority: Priority) -> bool {
        let may_pass = match priority {
            Priority::Ordinary => self.waiting().is_none(),
            Priority::Urgent => !self.is_reserve_shared(),
            Priority::Poll => self.waiting().is_none() || self.overtakes < MAX_OVERTAKES,
        };
        may_pass && self.shortfall(priority).is_none()
    }

    /// Takes a token past the queue, whether or not there is room.
    pub(super) fn take(&mut self) {
        self.in_flight += 1;
        if self.waiting().is_some() {
            self.overtakes += 1;
            self.wake();
        }
    }

    /// Lets waiting reads go, and gives the time until the next can. Drops a queue that is empty.
    pub(super) fn serve(&mut self) -> Option<Duration> {
        while self.waiting().is_some() {
            let priority = if self.is_reserve_shared() { Priority::Urgent } else { Priority::Ordinary };
            if let Some(wait) = self.shortfall(priority) {
                return Some(wait.max(Duration::from_millis(1)));
            }
            self.queue.as_mut()?.serve_first();
            self.in_flight += 1;
            self.overtakes = 0;
        }
        self.queue = None;
        None
    }

    /// Ends a call that cost nothing.
    pub(super) fn refund(&mut self) {
        self.in_flight -= 1;
        let unexplained = (self.doubt - f64::from(self.in_flight)).max(0.0);
        self.level -= unexplained;
        self.doubt -= unexplained;
        self.wake();
    }

    /// Ends a call that ARM counted.
    pub(super) fn charge(&mut self, report: Option<Report>) {
        self.in_flight -= 1;
        let in_flight = f64::from(self.in_flight);
        // A call that finds the bucket empty takes nothing from it.
        self.level = (self.level - self.config.replicas).max(0.0);
        if let Some(Report { left, resets_after, completed_before }) = report {
            let (left, expected) = (f64::from(left), self.level);
            let since_report = self.reported.map_or(Duration::ZERO, |at| self.refilled - at);
            // The bucket is as large as ARM has shown it to be, counting the calls that left with this one.
            if self.reported.replace(self.refilled).is_none() {
                self.config.capacity = self.config.capacity.min(left + 1.0 + in_flight);
            }
            self.config.capacity = self.config.capacity.max(left + 1.0);
            // ARM may have counted this call before those answered since it left, or after those in flight.
            let answered_since = self.completed.saturating_sub(completed_before) as f64 * self.config.replicas;
            self.level = self.level.clamp(left - answered_since, left + in_flight);
            self.doubt = self.doubt.max(self.level - left);
            // What other replicas spend cannot be told from what rivals do.
            if self.config.replicas == 1.0 {
                let refilled = since_report.as_secs_f64() * self.config.per_second;
                self.rivals.note_report(expected - self.level, refilled, self.refilled);
            }
            self.resets = resets_after.map(|wait| self.refilled + wait);
        }
        self.doubt = self.doubt.min(in_flight);
        self.completed += 1;
        self.wake();
    }

    pub(super) fn wake(&self) {
        if let Some(queue) = &self.queue {
            queue.changed.notify_one();
        }
    }
}
