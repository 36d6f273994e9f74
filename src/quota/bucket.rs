//! Our estimate of one of ARM's token buckets.

use std::time::Duration;

use tokio::time::Instant;

use super::queue::{Lane, Queue};

/// How long to sleep when only an answer can make room. The answer ends the sleep early.
const UNTIL_AN_ANSWER: Duration = Duration::from_secs(1);
/// With other replicas about, a level that is older says little.
const FRESH_NEWS: Duration = Duration::from_secs(1);
/// Calls in flight may yet be refunded, so they add no more than this to a forecast.
const MOST_OWED: Duration = Duration::from_secs(10);
/// How many urgent reads may pass a queue before it gets a turn.
const MAX_OVERTAKES: u32 = 8;

#[derive(Clone, Copy)]
pub(super) struct BucketConfig {
    pub(super) capacity: f64,
    pub(super) per_second: f64,
    /// The share of the capacity that ordinary reads leave.
    pub(super) reserve: f64,
    /// The share that urgent reads leave.
    pub(super) last_reserve: f64,
    /// Until ARM reports otherwise, each of them is taken to spend as much as this one.
    pub(super) replicas: f64,
    /// False until ARM has reported a provider's bucket, which may not exist as documented.
    pub(super) is_charged: bool,
}

impl BucketConfig {
    /// The level that a read must leave.
    pub(super) fn floor(&self, is_urgent: bool) -> f64 {
        (self.capacity * if is_urgent { self.last_reserve } else { self.reserve }).floor()
    }
}

pub(super) struct Bucket {
    config: BucketConfig,
    /// What ARM would have left, had none of the calls in flight reached it.
    level: f64,
    refilled: Instant,
    /// Calls that hold a token and have no answer yet.
    in_flight: u32,
    /// How far `level` is too high if ARM's reports did not yet count the calls in flight.
    doubt: f64,
    /// All the calls ever charged.
    pub(super) completed: u64,
    answered: Option<Instant>,
    overtakes: u32,
    /// The pages so far of the latest list, and the most that any has had.
    pages: u32,
    pub(super) most_pages: u32,
    /// Set for as long as a task serves it.
    pub(super) queue: Option<Box<Queue>>,
}

/// ARM's word on a bucket.
#[derive(Clone, Copy)]
pub(super) struct Report {
    pub(super) left: u32,
    /// [`Bucket::completed`] when the call left.
    pub(super) completed_before: u64,
}

impl Bucket {
    pub(super) fn new(config: BucketConfig, now: Instant) -> Self {
        Self {
            config,
            level: config.capacity,
            refilled: now,
            in_flight: 0,
            doubt: 0.0,
            completed: 0,
            answered: None,
            overtakes: 0,
            pages: 0,
            most_pages: 0,
            queue: None,
        }
    }

    pub(super) fn refill(&mut self, now: Instant) {
        let gained = now.saturating_duration_since(self.refilled).as_secs_f64() * self.config.per_second;
        self.level = (self.level + gained).min(self.config.capacity);
        self.refilled = self.refilled.max(now);
    }

    /// Whether a new bucket would do as well.
    pub(super) fn is_idle(&self) -> bool {
        self.in_flight == 0 && self.queue.is_none() && self.level >= self.config.capacity
    }

    /// The level at which all pages of one more list fit, beside those of the lists under way.
    /// A list that stalls half-way is thrown away, and holds up all its readers until then.
    fn level_for_list(&self) -> f64 {
        if self.most_pages <= 1 {
            return 0.0;
        }
        let is_paging = self.answered.is_some_and(|answered| self.refilled <= answered + FRESH_NEWS);
        let to_come = if is_paging { self.most_pages - self.pages } else { 0 };
        let owed = self.in_flight.saturating_mul(self.most_pages).max(to_come);
        (f64::from(self.most_pages) + f64::from(owed)).min(self.config.capacity)
    }

    /// How long until one more call fits; `None` if it does now.
    fn shortfall(&self, is_urgent: bool, opens_list: bool) -> Option<Duration> {
        let in_flight = f64::from(self.in_flight) * self.config.replicas;
        let is_blind =
            self.config.replicas > 1.0 && self.answered.is_none_or(|answered| answered + FRESH_NEWS < self.refilled);
        if is_blind && in_flight > self.config.floor(false) {
            return Some(UNTIL_AN_ANSWER);
        }
        let needed = 1.0 + self.config.floor(is_urgent) + in_flight + self.doubt;
        let for_list = if opens_list { self.level_for_list() } else { 0.0 };
        if needed <= self.level && self.level < for_list {
            // What the lists under way are owed can lapse with no answer to wake us.
            return Some(self.time_to_reach(for_list).min(UNTIL_AN_ANSWER));
        }
        (needed > self.level)
            .then(|| if needed > self.config.capacity { UNTIL_AN_ANSWER } else { self.time_to_reach(needed) })
    }

    fn time_to_reach(&self, level: f64) -> Duration {
        let millis = ((level - self.level) / self.config.per_second * 1000.0).ceil();
        Duration::from_millis(millis as u64)
    }

    fn waiting(&self) -> Option<&Queue> {
        self.queue.as_deref().filter(|queue| !queue.is_empty())
    }

    /// Whether urgent reads are so many that the queue shares the reserve with them, lest it starve.
    fn is_reserve_shared(&self) -> bool {
        self.waiting().is_some_and(|queue| queue.holds_urgent() || self.overtakes >= MAX_OVERTAKES)
    }

    pub(super) fn has_room(&self, is_urgent: bool, opens_list: bool, is_later_page: bool) -> bool {
        let is_paid_for = is_later_page && self.pages < self.most_pages;
        let may_pass = self.waiting().is_none() || is_paid_for || is_urgent && !self.is_reserve_shared();
        may_pass && self.shortfall(is_urgent, opens_list).is_none()
    }

    pub(super) fn note_page(&mut self, is_later_page: bool) {
        self.pages = if is_later_page { self.pages.saturating_add(1) } else { 1 };
        self.most_pages = self.most_pages.max(self.pages);
    }

    /// Learns what other replicas have seen.
    pub(super) fn adopt(&mut self, level: u32, most_pages: u32) {
        // Theirs is rounded down.
        self.level = self.level.min(f64::from(level) + 1.0);
        self.most_pages = self.most_pages.max(most_pages);
        self.config.is_charged = true;
    }

    /// Takes a token past the queue, whether or not there is room.
    pub(super) fn take(&mut self) {
        self.in_flight += 1;
        if self.waiting().is_some() {
            self.overtakes += 1;
            self.wake();
        }
    }

    /// How long the next read of `lane` is likely to wait.
    pub(super) fn forecast(&self, lane: Lane) -> Duration {
        if !self.config.is_charged {
            return Duration::ZERO;
        }
        let ahead = self.waiting().map_or(0, |queue| queue.ahead_of(lane)) as f64;
        let floor = self.config.floor(lane.is_urgent || self.is_reserve_shared());
        let owed = (f64::from(self.in_flight)).min(self.config.per_second * MOST_OWED.as_secs_f64());
        let pages = if lane.opens_list { f64::from(self.most_pages).clamp(1.0, self.config.capacity) } else { 1.0 };
        self.time_to_reach(pages.max(1.0 + floor) + owed + ahead * pages)
    }

    /// Lets waiting reads go, and gives the time until the next can. Drops a queue that is empty.
    pub(super) fn serve(&mut self) -> Option<Duration> {
        while let Some(first) = self.waiting().and_then(Queue::first) {
            if let Some(wait) = self.shortfall(self.is_reserve_shared(), first.opens_list) {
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
        self.config.is_charged |= report.is_some();
        if self.config.is_charged {
            // A call that finds the bucket empty takes nothing from it.
            self.level = (self.level - self.config.replicas).max(0.0);
        }
        if let Some(Report { left, completed_before }) = report {
            let left = f64::from(left);
            self.config.capacity = self.config.capacity.max(left + 1.0);
            // ARM may have counted this call before those answered since it left, or after those in flight.
            let answered_since = self.completed.saturating_sub(completed_before) as f64 * self.config.replicas;
            self.level = self.level.clamp(left - answered_since, left + in_flight);
            self.doubt = self.doubt.max(self.level - left);
        }
        self.doubt = self.doubt.min(in_flight);
        self.completed += 1;
        self.answered = Some(self.refilled);
        self.wake();
    }

    pub(super) fn wake(&self) {
        if let Some(queue) = &self.queue {
            queue.changed.notify_one();
        }
    }
}
