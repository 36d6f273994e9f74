//! When a poll may leave.
//!
//! While a bucket's refill covers the polls of its operations, each leaves at once. Otherwise they wait in their wave.

mod operations;
mod places;
mod wave;

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Method};
use prometheus::{Histogram, IntCounter, IntCounterVec, IntGauge};
use strum::{IntoStaticStr, VariantArray};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use self::{
    operations::{Operations, Polled},
    places::{Place, Places},
};
use crate::{
    Config,
    message::Call,
    metrics::Metrics,
    quota::{Headroom, Quota},
};

/// Leaves `pace` time of its own within a client's 60 s. The usual intervals fit into it with little left over.
const MAX_HOLD: Duration = Duration::from_secs(32);
/// How often the first in a wave's queue looks whether it may leave.
const TICK: Duration = Duration::from_millis(25);
/// A held poll takes up one of its caller's connections. The CSI drivers and the controller manager have 100 for all
/// their calls, as do several HTTP libraries. The rest is for ten writes a second, and the reads beside them.
const HELD_PER_CLIENT: u32 = 80;
/// Held bodies take up only memory.
const BODIES_PER_CLIENT: u32 = 1000;
/// The part of a bucket's refill that polls may take unheld. The rest is for the reads that follow them.
/// Those that are held already wait until half of it is enough, since they would all leave at once.
const POLLS_SHARE: f64 = 0.8;
/// A bucket that would last this long with no refill is ample too, as the hourly ones of some clouds are.
const AMPLE_SECONDS: f64 = 60.0;
/// Above this part of its size, a bucket's refill is about to be lost.
const NEARLY_FULL: f64 = 0.9;

pub(crate) struct Polls {
    operations: Operations,
    places: Places,
    body_places: Places,
    quota: Arc<Quota>,
    max_hold: Duration,
    stopping: CancellationToken,
    held: IntGauge,
    releases: IntCounterVec,
    hold_seconds: Histogram,
    overflows: IntCounter,
    held_bodies: IntCounter,
}

/// Why a held poll left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Release {
    /// Quota is no longer short, or few of its wave are left.
    Ample,
    /// To find out whether its wave has begun to end.
    Probe,
    /// Another of its wave has just ended.
    Follow,
    /// Its wave has been ending for a while, and the bucket is nearly full.
    Spare,
    Deadline,
    Shutdown,
}

/// A caller's poll, from its arrival until it is answered or the caller hangs up.
pub(crate) struct Poll<'a> {
    polls: &'a Polls,
    polled: Polled<'a>,
    arrived: Instant,
    /// Set from its first wait on.
    place: Option<Place<'a>>,
}

impl Polls {
    pub(crate) fn new(config: &Config, quota: Arc<Quota>, stopping: CancellationToken, metrics: &Metrics) -> Self {
        let releases = metrics.counters("poll_releases_total", "Held polls sent to ARM, by reason.", &["reason"]);
        for reason in Release::VARIANTS {
            releases.with_label_values::<&str>(&[reason.into()]);
        }
        Self {
            operations: Operations::new(),
            places: Places::new(HELD_PER_CLIENT, config.replicas()),
            body_places: Places::new(BODIES_PER_CLIENT, config.replicas()),
            quota,
            max_hold: MAX_HOLD.min(config.quota.max_wait).min(config.limits.read_timeout),
            stopping,
            held: metrics.gauge("polls_held", "Polls that are being held."),
            releases,
            held_bodies: metrics
                .counter("poll_bodies_held_total", "Polls held after the head of their answer was sent."),
            hold_seconds: metrics.histogram("poll_hold_seconds", "Time from a held poll's arrival to its answer."),
            overflows: metrics
                .counter("poll_overflows_total", "Polls sent at once, since their client had too many held."),
        }
    }

    /// Cheap enough for every hit.
    pub(crate) fn may_concern(&self, call: &Call) -> bool {
        call.method == Method::GET && (call.route.poll_link.is_some() || self.operations.may_watch(&call.route))
    }

    /// Notes a write that ARM accepted.
    pub(crate) fn note_write(&self, write: &Call, headers: &HeaderMap) {
        self.operations.start(write, headers);
    }

    /// `None` if the call polls nothing that can be held.
    pub(crate) fn arrive(&self, call: &Call) -> Option<Poll<'_>> {
        let polled = self.operations.arrive(call)?;
        Some(Poll { polls: self, polled, arrived: call.arrived, place: None })
    }
}

impl<'a> Poll<'a> {
    /// Waits until the poll may leave. Says whether it had to.
    pub(crate) async fn turn(&mut self, call: &Call) -> bool {
        let (polls, wave) = (self.polls, self.polled.wave.clone());
        let Some(deadline) = self.deadline() else { return false };
        let (mut has_waited, mut first) = (false, wave.queue.try_lock().ok());
        let release = loop {
            if let Some(release) = self.release(call, deadline, first.is_some()) {
                break release;
            }
            if self.place.is_none() && !self.take_place(&polls.places, call) {
                polls.overflows.inc();
                return false;
            }
            has_waited = true;
            tokio::select! {
                biased;
                () = polls.stopping.cancelled() => {}
                () = sleep_until(deadline) => {}
                () = sleep(TICK), if first.is_some() => {}
                lock = wave.queue.lock(), if first.is_none() => first = Some(lock),
            }
        };
        if self.place.is_some() {
            polls.releases.with_label_values::<&str>(&[release.into()]).inc();
        }
        has_waited
    }

    /// Holds a poll that was sent at once after all, if quota is short. Its caller gets the head of the answer now.
    pub(crate) fn hold_body(&mut self, call: &Call) -> bool {
        let is_due = self.place.is_none() && self.deadline() > Some(Instant::now()) && self.shortage(call).is_some();
        let is_held = is_due && self.take_place(&self.polls.body_places, call);
        self.polls.held_bodies.inc_by(is_held.into());
        is_held
    }

    fn take_place(&mut self, places: &'a Places, call: &Call) -> bool {
        self.place = places.take(call);
        self.polls.held.add(self.place.is_some().into());
        self.place.is_some()
    }

    fn release(&self, call: &Call, deadline: Instant, is_first: bool) -> Option<Release> {
        if self.polls.stopping.is_cancelled() {
            return Some(Release::Shutdown);
        } else if deadline <= Instant::now() {
            return Some(Release::Deadline);
        }
        let Some(room) = self.shortage(call) else { return Some(Release::Ample) };
        let interval = self.polled.interval.filter(|_| is_first)?;
        self.polled.wave.release(interval, room.level >= room.capacity * NEARLY_FULL)
    }

    /// The state of the poll's bucket, if that is short.
    fn shortage(&self, call: &Call) -> Option<Headroom> {
        let room = self.polls.quota.headroom(&call.route, call.token.as_ref()?)?;
        let share = if self.place.is_some() { POLLS_SHARE / 2.0 } else { POLLS_SHARE };
        let affordable = (room.per_second * share).max(room.level / AMPLE_SECONDS) / room.replicas;
        (!self.polled.wave.is_small() && self.polled.rate_exceeds(affordable)).then_some(room)
    }

    /// The last moment within the bound at which the caller would have polled anyway.
    fn deadline(&self) -> Option<Instant> {
        let interval = self.polled.interval?;
        Some(self.arrived + interval * self.polls.max_hold.div_duration_f64(interval) as u32)
    }

    /// After a late poll that found the operation running, waits until its caller would have polled again.
    ///
    /// Given that answer, the caller would sleep through this moment, and might see the end later than with no proxy.
    /// False if the time is used up.
    pub(crate) async fn wait_for_next(&mut self, headers: &HeaderMap) -> bool {
        self.polled.heed(headers);
        let Some((interval, deadline)) = self.polled.interval.zip(self.deadline()) else { return false };
        let next = self.arrived + interval * (self.arrived.elapsed().div_duration_f64(interval) as u32 + 1);
        next <= deadline && self.polls.stopping.run_until_cancelled(sleep_until(next)).await.is_some()
    }

    /// The caller is told that the operation runs. A poll that the cache answered costs no quota, and is not counted.
    pub(crate) fn goes_on(self, is_hit: bool) {
        self.polled.note_answer(is_hit);
    }

    pub(crate) fn ends(self) {
        self.polled.note_end();
    }
}

impl Drop for Poll<'_> {
    fn drop(&mut self) {
        if self.place.is_some() {
            self.polls.held.dec();
            self.polls.hold_seconds.observe(self.arrived.elapsed().as_secs_f64());
        }
    }
}
