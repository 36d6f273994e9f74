//! The operations in flight, and how often each is polled.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use ahash::AHashMap;
use http::{HeaderMap, Method};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::wave::Wave;
use crate::{
    arm::{digest::Digest, operation, quota::refusal::retry_after, route::Route},
    message::Call,
};

/// The polls of any more are not held.
const MAX_OPERATIONS: usize = 16_384;
/// An operation that nobody has polled for this long is forgotten.
const MEMORY: Duration = Duration::from_mins(2);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// A caller whose poll is this late has stopped, or its workers all wait for held polls.
const OVERDUE: Duration = Duration::from_secs(2);
/// No SDK polls more often than once a second, so a shorter pause is a retry or a second reader.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(900);

pub(super) struct Operations {
    table: Mutex<Table>,
    /// The resources that may be polled themselves, so that other reads need not lock the table.
    watched: Cache<Digest, ()>,
}

struct Table {
    by_bucket: AHashMap<Bucket, AHashMap<Name, Operation>>,
    /// The newest wave of each kind.
    waves: AHashMap<(Bucket, Digest), Arc<Wave>>,
    count: usize,
    swept: Instant,
}

/// A subscription and an identity.
type Bucket = (Digest, Digest);

/// What a caller polls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Link(Digest),
    /// A resource, and the client family that wrote it. Any other is merely reading it.
    Resource(Digest, u8),
}

struct Operation {
    wave: Arc<Wave>,
    /// The caller's pause between polls. Until it is known, they are not held.
    interval: Option<Duration>,
    /// When the caller last got an answer, to its write or to a poll.
    answered: Instant,
    caller: Caller,
    /// The other name of a delete, until its caller shows that it follows the link.
    resource: Option<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    /// It has been told that the operation runs, so its next poll shows its interval.
    Pausing,
    Polling,
    Unknown,
}

/// An operation, while one poll of it is under way.
pub(super) struct Polled<'a> {
    operations: &'a Operations,
    bucket: Bucket,
    name: Name,
    pub(super) wave: Arc<Wave>,
    pub(super) interval: Option<Duration>,
}

impl Operations {
    pub(super) fn new() -> Self {
        let table = Table { by_bucket: AHashMap::new(), waves: AHashMap::new(), count: 0, swept: Instant::now() };
        Self { table: table.into(), watched: Cache::new(MAX_OPERATIONS) }
    }

    pub(super) fn may_watch(&self, route: &Route) -> bool {
        self.watched.contains_key(&route.id)
    }

    pub(super) fn start(&self, write: &Call, headers: &HeaderMap) {
        let Some(bucket) = bucket_of(write) else { return };
        let (link, resource) = (operation::name_in(headers), Name::Resource(write.route.id, write.client as u8));
        // With no link, clients poll the resource. Terraform does so after any delete.
        let is_watched = write.method == Method::DELETE || link.is_none() && write.method != Method::POST;
        let mut table = self.table.lock();
        table.remove(bucket, resource);
        if is_watched && table.add(bucket, resource, write).is_some() {
            self.watched.insert(write.route.id, ());
        }
        if let Some(operation) = link.and_then(|link| table.add(bucket, Name::Link(link), write)) {
            operation.interval = asked_interval(headers).or(operation.interval);
            operation.resource = is_watched.then_some(resource);
        }
    }

    /// `None` for a token that may be forged, for a plain read, and while another poll of the operation is under way.
    pub(super) fn arrive(&self, call: &Call) -> Option<Polled<'_>> {
        let bucket = bucket_of(call).filter(|_| call.has_trusted_token())?;
        let name = match call.route.poll_link {
            Some(_) => Name::Link(operation::name_of(&call.route.path)),
            None => Name::Resource(call.route.id, call.client as u8),
        };
        let mut table = self.table.lock();
        // Its write went through another replica, or came before a restart.
        if matches!(name, Name::Link(_)) {
            table.add(bucket, name, call);
        }
        let operation = table.get(bucket, name).filter(|operation| operation.caller != Caller::Polling)?;
        if std::mem::replace(&mut operation.caller, Caller::Polling) == Caller::Pausing {
            operation.interval = Some(operation.answered.elapsed()).filter(|pause| *pause >= SHORTEST_INTERVAL);
        }
        let (wave, interval) = (operation.wave.clone(), operation.interval);
        if let Some(resource) = operation.resource.take() {
            table.remove(bucket, resource);
        }
        Some(Polled { operations: self, bucket, name, wave, interval })
    }
}

impl Table {
    fn get(&mut self, bucket: Bucket, name: Name) -> Option<&mut Operation> {
        self.by_bucket.get_mut(&bucket)?.get_mut(&name)
    }

    /// Adds an operation to the wave of those whose first `call` was alike. `None` if it is known, or there is no room.
    fn add(&mut self, bucket: Bucket, name: Name, call: &Call) -> Option<&mut Operation> {
        self.sweep();
        if self.count >= MAX_OPERATIONS || self.get(bucket, name).is_some() {
            return None;
        }
        let is_link = matches!(name, Name::Link(_));
        let polled = if is_link { "link" } else { "resource" };
        let kind = Digest::of(&[call.client.into(), call.method.as_str(), &call.route.path.type_name(), polled]);
        let newest = self.waves.entry((bucket, kind));
        let wave = newest.and_modify(|wave| if wave.is_open() { wave.join() } else { *wave = Wave::new().into() });
        let operation = Operation {
            wave: wave.or_insert_with(|| Wave::new().into()).clone(),
            interval: call.client.poll_interval().filter(|_| is_link),
            answered: Instant::now(),
            caller: Caller::Unknown,
            resource: None,
        };
        self.count += 1;
        Some(self.by_bucket.entry(bucket).or_default().entry(name).or_insert(operation))
    }

    fn remove(&mut self, bucket: Bucket, name: Name) -> Option<Operation> {
        let operation = self.by_bucket.get_mut(&bucket)?.remove(&name)?;
        self.count -= 1;
        Some(operation)
    }

    fn sweep(&mut self) {
        if self.swept.elapsed() < SWEEP_INTERVAL {
            return;
        }
        self.swept = Instant::now();
        self.waves.retain(|_, wave| wave.is_open());
        self.by_bucket.retain(|_, operations| {
            operations.retain(|_, each| each.caller == Caller::Polling || each.answered.elapsed() < MEMORY);
            !operations.is_empty()
        });
        self.count = self.by_bucket.values().map(|operations| operations.len()).sum();
    }
}

impl Operation {
    fn polls_per_second(&self, now: Instant) -> Option<f64> {
        let interval = self.interval?;
        let is_followed = self.caller == Caller::Polling || now - self.answered < interval + OVERDUE;
        is_followed.then(|| interval.as_secs_f64().recip())
    }
}

impl Polled<'_> {
    /// Whether the operations that share this one's bucket would be polled more than `limit` times a second.
    pub(super) fn rate_exceeds(&self, limit: f64) -> bool {
        let (table, now, mut sum) = (self.operations.table.lock(), Instant::now(), 0.0);
        let operations = table.by_bucket.get(&self.bucket).into_iter().flat_map(|operations| operations.values());
        operations.filter_map(|operation| operation.polls_per_second(now)).any(|rate| {
            sum += rate;
            sum > limit
        })
    }

    /// Slows down if a poll's answer asks for it, as the caller would have.
    pub(super) fn heed(&mut self, headers: &HeaderMap) {
        self.interval = self.interval.max(asked_interval(headers));
    }

    pub(super) fn note_answer(&self, is_hit: bool) {
        if let Some(operation) = self.operations.table.lock().get(self.bucket, self.name) {
            operation.answered = Instant::now();
            operation.caller = if is_hit { Caller::Unknown } else { Caller::Pausing };
            operation.interval = self.interval.filter(|_| !is_hit);
        }
    }

    pub(super) fn note_end(&self) {
        if let Some(operation) = self.operations.table.lock().remove(self.bucket, self.name) {
            operation.wave.note_end();
        }
        if let Name::Resource(id, _) = self.name {
            self.operations.watched.remove(&id);
        }
    }
}

impl Drop for Polled<'_> {
    fn drop(&mut self) {
        let mut table = self.operations.table.lock();
        if let Some(operation) = table.get(self.bucket, self.name).filter(|each| each.caller == Caller::Polling) {
            operation.caller = Caller::Unknown;
        }
    }
}

fn bucket_of(call: &Call) -> Option<Bucket> {
    Some((call.route.subscription?, call.token.as_ref()?.identity))
}

fn asked_interval(headers: &HeaderMap) -> Option<Duration> {
    let asked = retry_after(headers, SystemTime::now())?;
    (asked >= SHORTEST_INTERVAL).then(|| asked.min(MEMORY))
}
