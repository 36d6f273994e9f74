//! All buckets, and the tokens that a call holds in them.

use std::{collections::hash_map, sync::Arc, time::Duration};

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout, timeout_at},
};

use super::{
    bucket::{Bucket, Headroom, Report},
    limits::{self, Key, Limit, Limits},
    meters::Waiting,
    queue::{Lane, Place, Priority, Queue},
};
use crate::{
    Config,
    arm::{
        quota::levels::Levels,
        route::{Action, Route},
    },
    message::{Call, Token},
};

/// Past this, a bucket that is new to us is not paced.
const MAX_BUCKETS: usize = 32_768;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Pacer(Arc<Mutex<Buckets>>);

struct Buckets {
    limits: Limits,
    by_key: AHashMap<Key, Bucket>,
    swept: Instant,
}

/// The tokens of one attempt. Dropping it gives them back, unless ARM may have counted the call.
pub(super) struct Permit<'a> {
    pacer: &'a Pacer,
    /// Each bucket whose token is held, with [`Bucket::completed`] as of the call's departure.
    held: Vec<(Key, u64)>,
    queued: Option<(Key, Place)>,
    has_left: bool,
}

impl Pacer {
    pub(super) fn new(config: &Config) -> Self {
        let buckets = Buckets { limits: Limits::new(config), by_key: AHashMap::new(), swept: Instant::now() };
        Self(Arc::new(buckets.into()))
    }

    /// The name and configured size of each of ARM's buckets for reads.
    pub(super) fn capacities(&self) -> impl Iterator<Item = (String, u32)> {
        let capacity = |limit: Limit| (limit.name().into(), self.0.lock().limits.of(limit).capacity as u32);
        [Limit::Principal, Limit::Global].into_iter().map(capacity)
    }

    pub(super) fn headroom(&self, route: &Route, token: &Token) -> Option<Headroom> {
        let [narrowest, _] = limits::keys(route, token);
        Some(self.0.lock().open(narrowest?)?.headroom())
    }

    /// Takes each token in turn, waiting for it until the deadline. Then it is taken all the same.
    pub(super) async fn acquire(&self, call: &Call, token: &Token, waiting: &mut Waiting<'_>) -> Permit<'_> {
        let priority = match call.route.action {
            Action::Poll(_) => Priority::Poll,
            _ if call.is_urgent || call.route.continues_a_list => Priority::Urgent,
            _ => Priority::Ordinary,
        };
        let lane = Lane { token: token.id, client: call.client as u8, kind: call.route.kind, priority };
        let mut permit = self.permit();
        for key in limits::keys(&call.route, token).into_iter().flatten() {
            if let Some(turn) = permit.take(key, Some(lane)) {
                waiting.begin();
                let _ = timeout_at(waiting.deadline, turn).await;
                if !permit.leave_queue(&mut self.0.lock()) {
                    permit.take(key, None);
                }
            }
        }
        permit
    }

    /// Takes the tokens of a call that has left without them.
    pub(super) fn seize(&self, route: &Route, token: &Token) -> Permit<'_> {
        let mut permit = self.permit();
        for key in limits::keys(route, token).into_iter().flatten() {
            permit.take(key, None);
        }
        // Nobody knows how many were answered since it left, so its report can only lower a level.
        permit.held.iter_mut().for_each(|(_, completed_before)| *completed_before = 0);
        permit
    }

    fn permit(&self) -> Permit<'_> {
        Permit { pacer: self, held: Vec::new(), queued: None, has_left: false }
    }
}

impl Buckets {
    fn get(&mut self, key: Key) -> Option<&mut Bucket> {
        let bucket = self.by_key.get_mut(&key)?;
        bucket.refill(Instant::now());
        Some(bucket)
    }

    fn open(&mut self, key: Key) -> Option<&mut Bucket> {
        let now = Instant::now();
        if self.swept + SWEEP_INTERVAL <= now {
            self.swept = now;
            self.by_key.retain(|_, bucket| !bucket.is_idle(now));
        }
        if self.by_key.len() < MAX_BUCKETS {
            self.by_key.entry(key).or_insert_with(|| Bucket::new(self.limits.of(key.0), now));
        }
        self.get(key)
    }

    /// Ends a call's hold on a bucket. One that has nothing to remember goes at once.
    fn release(&mut self, key: Key, end: impl FnOnce(&mut Bucket)) {
        let (hash_map::Entry::Occupied(mut bucket), now) = (self.by_key.entry(key), Instant::now()) else { return };
        bucket.get_mut().refill(now);
        end(bucket.get_mut());
        if bucket.get().is_idle(now) {
            bucket.remove();
        }
    }
}

impl Permit<'_> {
    /// Takes a token, or joins the bucket's queue in `lane` if it has no room. With no lane, it takes one anyway.
    fn take(&mut self, key: Key, lane: Option<Lane>) -> Option<oneshot::Receiver<()>> {
        let mut buckets = self.pacer.0.lock();
        let bucket = buckets.open(key)?;
        let Some(lane) = lane.filter(|lane| !bucket.has_room(lane.priority)) else {
            bucket.take();
            self.held.push((key, bucket.completed));
            return None;
        };
        bucket.wake();
        let queue = bucket.queue.get_or_insert_with(|| {
            let queue = Box::<Queue>::default();
            tokio::spawn(serve(self.pacer.0.clone(), key, queue.changed.clone()));
            queue
        });
        let (place, turn) = queue.join(lane);
        self.queued = Some((key, place));
        Some(turn)
    }

    /// Whether the turn had come: a place that is no longer in the queue has become a token.
    fn leave_queue(&mut self, buckets: &mut Buckets) -> bool {
        let Some((key, place)) = self.queued.take() else { return false };
        let Some(bucket) = buckets.get(key) else { return false };
        let is_served = bucket.queue.as_mut().and_then(|queue| queue.leave(place)).is_none();
        self.held.extend(is_served.then_some((key, bucket.completed)));
        is_served
    }

    /// From here on ARM may count the call, even if no answer comes.
    pub(super) fn depart(&mut self) {
        self.has_left = true;
    }

    /// Charges the buckets that the answer reports on, and refunds the others. True if one is contested.
    pub(super) fn settle(mut self, levels: Option<&Levels>) -> bool {
        let (mut buckets, mut is_contested) = (self.pacer.0.lock(), false);
        for (key, completed_before) in self.held.drain(..) {
            let report = levels.and_then(|levels| {
                let resets_after = levels.resets_after.filter(|_| key.0 == Limit::ResourceGraph);
                Some(Report { left: levels.left(key.0.name())?, resets_after, completed_before })
            });
            buckets.release(key, |bucket| {
                if report.is_some() {
                    bucket.charge(report)
                } else {
                    bucket.refund()
                }
                is_contested |= bucket.is_contested();
            });
        }
        is_contested
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.held.is_empty() && self.queued.is_none() {
            return;
        }
        let mut buckets = self.pacer.0.lock();
        self.leave_queue(&mut buckets);
        for (key, _) in self.held.drain(..) {
            buckets.release(key, |bucket| if self.has_left { bucket.charge(None) } else { bucket.refund() });
        }
    }
}

/// Serves one bucket's queue until it is empty.
async fn serve(buckets: Arc<Mutex<Buckets>>, key: Key, changed: Arc<Notify>) {
    loop {
        let Some(wait) = buckets.lock().get(key).and_then(Bucket::serve) else { return };
        let _ = timeout(wait, changed.notified()).await;
    }
}
