//! All buckets, and the tokens that a call holds in them.

mod share;

use std::{collections::hash_map, sync::Arc, time::Duration};

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout, timeout_at},
};

use self::share::Share;
use super::{
    bucket::{Bucket, Report},
    meters::Waiting,
    plan::{BucketConfigs, Key, Limit, MAX_DRAWS, Plan},
    queue::{Lane, Place},
};
use crate::{
    arm::quota::levels::Levels,
    message::{Call, Failure, Token},
    store::peers::Peers,
};

/// Past this, a bucket that is new to us is not paced. Buckets per resource stop at half of it.
const MAX_BUCKETS: usize = 32_768;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Pacer {
    configs: BucketConfigs,
    buckets: Arc<Mutex<Buckets>>,
    /// Set if there are other replicas.
    peers: Option<Arc<dyn Peers>>,
}

struct Buckets {
    by_key: AHashMap<Key, Bucket>,
    swept: Instant,
}

/// The tokens of one attempt. Dropping it gives them back, unless ARM may have counted the call.
pub(super) struct Permit<'a> {
    pacer: &'a Pacer,
    token: &'a Token,
    plan: Plan,
    /// For each step whose token is held, [`Bucket::completed`] as of the call's departure.
    held: [Option<u64>; MAX_DRAWS],
    queued: Option<(usize, Place)>,
    /// Set once the call is to be charged.
    bill: Option<Levels>,
    share: Option<Share>,
}

impl Pacer {
    pub(super) fn new(configs: BucketConfigs, peers: Option<Arc<dyn Peers>>) -> Self {
        Self {
            configs,
            peers,
            buckets: Arc::new(Mutex::new(Buckets { by_key: AHashMap::new(), swept: Instant::now() })),
        }
    }

    /// Whether Compute's buckets would let a list go now, to its last page.
    pub(super) fn compute_has_room(&self, plan: &Plan) -> bool {
        let (mut buckets, now) = (self.buckets.lock(), Instant::now());
        let mut keys = (0..MAX_DRAWS).filter_map(|step| plan.key(step)).filter(|key| key.0.is_computes());
        keys.all(|key| buckets.get(key, now).is_none_or(|bucket| bucket.has_room(false, true, false)))
    }

    pub(super) fn permit<'a>(&'a self, plan: Plan, token: &'a Token) -> Permit<'a> {
        Permit { pacer: self, token, plan, held: [None; MAX_DRAWS], queued: None, bill: None, share: None }
    }
}

impl Buckets {
    fn get(&mut self, key: Key, now: Instant) -> Option<&mut Bucket> {
        let bucket = self.by_key.get_mut(&key)?;
        bucket.refill(now);
        Some(bucket)
    }

    fn open(&mut self, key: Key, configs: &BucketConfigs, now: Instant) -> Option<&mut Bucket> {
        if self.swept + SWEEP_INTERVAL <= now {
            self.swept = now;
            self.by_key.retain(|_, bucket| {
                bucket.refill(now);
                !bucket.is_idle()
            });
        }
        let most = if matches!(key.0, Limit::Resource(_)) { MAX_BUCKETS / 2 } else { MAX_BUCKETS };
        let is_full = self.by_key.len() >= most;
        let bucket = match self.by_key.entry(key) {
            hash_map::Entry::Occupied(bucket) => bucket.into_mut(),
            hash_map::Entry::Vacant(_) if is_full => return None,
            hash_map::Entry::Vacant(room) => room.insert(Bucket::new(configs.of(key.0), now)),
        };
        bucket.refill(now);
        Some(bucket)
    }

    /// Ends a call's hold on a bucket. One that has nothing to remember goes at once.
    fn release(&mut self, key: Key, now: Instant, end: impl FnOnce(&mut Bucket)) {
        let hash_map::Entry::Occupied(mut bucket) = self.by_key.entry(key) else { return };
        bucket.get_mut().refill(now);
        end(bucket.get_mut());
        if bucket.get().is_idle() {
            bucket.remove();
        }
    }
}

impl Permit<'_> {
    /// Takes every token at once, room or not.
    pub(super) fn seize(&mut self) {
        let (mut buckets, now) = (self.pacer.buckets.lock(), Instant::now());
        for (step, held) in self.held.iter_mut().enumerate() {
            if let Some(bucket) = self.plan.key(step).and_then(|key| buckets.open(key, &self.pacer.configs, now)) {
                bucket.take();
                *held = Some(bucket.completed);
            }
        }
    }

    /// Takes each token in turn, waiting for it if need be.
    pub(super) async fn acquire(&mut self, call: &Call, waiting: &mut Waiting<'_>) -> Result<(), Failure> {
        if let Some(peers) = self.pacer.peers.clone()
            && let Some(key) = self.plan.shared_key()
        {
            self.share = Some(Share::claim(peers, self.pacer, key, call, waiting).await?);
        }
        while let Some((step, turn)) = self.advance(call, waiting.deadline)? {
            waiting.begin();
            let _ = timeout_at(waiting.deadline, turn).await;
            self.end_turn(step, call)?;
        }
        Ok(())
    }

    /// Takes tokens until a bucket has no room, and joins its queue.
    fn advance(&mut self, call: &Call, deadline: Instant) -> Result<Option<(usize, oneshot::Receiver<()>)>, Failure> {
        let (mut buckets, now) = (self.pacer.buckets.lock(), Instant::now());
        let is_urgent = is_urgent(call);
        for step in 0..MAX_DRAWS {
            let Some(key) = self.plan.key(step) else { continue };
            if key.0.is_for_unproven() && self.token.is_trusted(now) {
                self.plan.limits[step] = None;
                if self.held[step].take().is_some() {
                    buckets.release(key, now, Bucket::refund);
                }
                continue;
            }
            let Some(bucket) = buckets.open(key, &self.pacer.configs, now) else { continue };
            if self.held[step].is_none() {
                if !bucket.has_room(is_urgent, opens_list(call, key.0), self.plan.is_later_page) {
                    let lane = self.lane(call, key.0, now);
                    let wait = bucket.forecast(lane);
                    if wait >= deadline.saturating_duration_since(now) {
                        return Err(throttled(key.0, wait));
                    }
                    let is_served = bucket.queue.is_some();
                    let queue = bucket.queue.get_or_insert_default();
                    let (place, turn) = queue.join(lane);
                    self.queued = Some((step, place));
                    if is_served {
                        bucket.wake();
                    } else {
                        tokio::spawn(serve(self.pacer.buckets.clone(), key, queue.changed.clone()));
                    }
                    return Ok(Some((step, turn)));
                }
                bucket.take();
            }
            self.held[step] = Some(bucket.completed);
        }
        Ok(None)
    }

    fn lane(&self, call: &Call, limit: Limit, now: Instant) -> Lane {
        let has_own = limit.is_for_unproven() || self.token.is_trusted(now);
        let caller = has_own.then_some((self.token.id, call.client as u8));
        Lane { caller, is_urgent: is_urgent(call), opens_list: opens_list(call, limit) }
    }

    /// Fails if the wait ended before the turn came.
    fn end_turn(&mut self, step: usize, call: &Call) -> Result<(), Failure> {
        let (mut buckets, now) = (self.pacer.buckets.lock(), Instant::now());
        self.leave_queue(&mut buckets, now);
        let Some(key) = self.plan.key(step).filter(|_| self.held[step].is_none()) else { return Ok(()) };
        let wait = buckets.get(key, now).map(|bucket| bucket.forecast(self.lane(call, key.0, now)));
        Err(throttled(key.0, wait.unwrap_or_default()))
    }

    /// A place that is no longer in the queue has become a token.
    fn leave_queue(&mut self, buckets: &mut Buckets, now: Instant) {
        let Some((step, place)) = self.queued.take() else { return };
        let Some(bucket) = self.plan.key(step).and_then(|key| buckets.get(key, now)) else { return };
        match bucket.queue.as_mut().and_then(|queue| queue.leave(place)) {
            Some(_) => bucket.wake(),
            None => self.held[step] = Some(bucket.completed),
        }
    }

    /// From here on ARM may count the call, even if no answer comes.
    pub(super) fn depart(&mut self, is_proven: bool) {
        self.bill = is_proven.then(Levels::default);
    }

    /// Charges the call and learns from `bill`, or refunds it for `None`.
    pub(super) fn settle(mut self, bill: Option<Levels>) {
        self.bill = bill;
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let (mut buckets, now) = (self.pacer.buckets.lock(), Instant::now());
        self.leave_queue(&mut buckets, now);
        for (step, held) in self.held.into_iter().enumerate() {
            let (Some(completed_before), Some(key)) = (held, self.plan.key(step)) else { continue };
            buckets.release(key, now, |bucket| match &self.bill {
                Some(levels) => {
                    bucket.charge(key.0.left(levels).map(|left| Report { left, completed_before }));
                    if matches!(key.0, Limit::Resource(_)) {
                        bucket.note_page(self.plan.is_later_page);
                        if let (Some(share), Some(left)) = (&mut self.share, levels.resource) {
                            share.report(left, bucket.most_pages);
                        }
                    }
                }
                None => bucket.refund(),
            });
        }
    }
}

/// Serves one bucket's queue until it is empty.
async fn serve(buckets: Arc<Mutex<Buckets>>, key: Key, changed: Arc<Notify>) {
    loop {
        let Some(wait) = buckets.lock().get(key, Instant::now()).and_then(Bucket::serve) else { return };
        let _ = timeout(wait, changed.notified()).await;
    }
}

fn is_urgent(call: &Call) -> bool {
    call.is_urgent || call.route.continues_a_list
}

/// Only a resource's bucket is small enough to run dry within one list.
fn opens_list(call: &Call, limit: Limit) -> bool {
    matches!(limit, Limit::Resource(_)) && call.fetch.is_some() && call.route.is_list && !call.route.continues_a_list
}

fn throttled(limit: Limit, retry_after: Duration) -> Failure {
    Failure::Throttled { policy: limit.name().into(), retry_after }
}
