//! The store that replicas share, on Valkey or Redis.

mod codec;
mod connection;
mod copies;
mod entries;
mod etags;
mod lease;
mod names;
mod script;

use std::{sync::Arc, time::Duration};

use http::HeaderValue;
use redis::{FromRedisValue, ScriptInvocation};
use tokio::sync::Semaphore;

use self::{
    connection::Connection,
    copies::Copies,
    entries::{CARRIERS, blind_look},
    etags::RecentEtags,
    lease::{Referrals, without_lease},
    script::millis,
};
use super::{
    EntrySummary, Key, Lease, Look, Start, Store, Ticket, Version,
    buckets::{Balance, Draw, SharedBucket},
    entry::Entry,
    misses::{FAMILY_MEMORY, Miss, Tally},
    tombstones::Tombstones,
};
use crate::{
    Config, StartError,
    arm::{claims::Principal, digest::Digest, route::Route, stamp::Stamp},
    config::{Secret, TtlConfig},
    eventual::Eventual,
    metrics::Metrics,
};

pub(crate) struct SharedStore(Arc<Replica>);

/// This process's side of the store.
struct Replica {
    connection: Arc<Connection>,
    copies: Copies,
    carriers: Semaphore,
    etags: RecentEtags,
    referrals: Referrals,
    tombstones: Arc<Tombstones>,
    upstream: Digest,
    ttl: TtlConfig,
    max_entry_bytes: usize,
    read_timeout: Duration,
}

impl SharedStore {
    pub(crate) fn check_url(url: &Secret) -> Result<(), StartError> {
        connection::client(url).map(drop)
    }

    /// Fails only for a malformed URL. A store that is down is tried again in the background.
    pub(crate) async fn open(url: &Secret, config: &Config, metrics: &Metrics) -> Result<Self, StartError> {
        Ok(Self(Arc::new(Replica {
            connection: Connection::open(url, metrics).await?,
            copies: Copies::new(config.cache.store_bytes()),
            carriers: Semaphore::new(CARRIERS),
            etags: RecentEtags::new(),
            referrals: Referrals::new(),
            tombstones: Arc::new(Tombstones::new(config)),
            upstream: Digest::of(&[config.upstream_origin().to_string()]),
            ttl: config.ttl.clone(),
            max_entry_bytes: config.cache.entry_bytes(),
            read_timeout: config.limits.read_timeout,
        })))
    }
}

impl Replica {
    /// Runs a script. `read` gets `None` if the store is down.
    fn send<Reply: FromRedisValue + Send, T: Send + 'static>(
        self: &Arc<Self>,
        call: ScriptInvocation<'static>,
        read: impl FnOnce(Option<Reply>) -> T + Send + 'static,
    ) -> Eventual<T> {
        let connection = self.connection.clone();
        Eventual::later(async move { read(connection.run(&call).await) })
    }

    /// Raises a flag for at least `span`.
    fn raise(self: &Arc<Self>, flag: String, span: Duration) -> Eventual<()> {
        let mut call = script::call(&script::FLAGS);
        call.key(flag).arg(millis(span));
        self.send(call, |_: Option<()>| ())
    }

    /// For how much longer each flag is raised. Empty if the store is down.
    fn raised(self: &Arc<Self>, flags: Vec<String>) -> Eventual<Vec<Duration>> {
        let mut call = script::call(&script::FLAGS);
        call.key(flags).arg(0);
        self.send(call, |spans: Option<Vec<u64>>| spans.into_iter().flatten().map(Duration::from_millis).collect())
    }

    fn note_deleting(self: &Arc<Self>, scale_set: Key) -> Eventual<()> {
        self.raise(names::deleting(scale_set), self.ttl.tombstone)
    }
}

impl Store for SharedStore {
    fn look(&self, principal: Principal, route: &Arc<Route>) -> Eventual<Look> {
        self.look_to_serve(principal, route, Duration::ZERO)
    }

    fn look_to_serve(&self, principal: Principal, route: &Arc<Route>, max_age: Duration) -> Eventual<Look> {
        if !self.0.connection.is_up() {
            return Eventual::Now(blind_look());
        }
        let (replica, route) = (self.0.clone(), route.clone());
        Eventual::later(async move { replica.look(principal, &route, max_age).await.unwrap_or_else(blind_look) })
    }

    fn begin(&self, principal: Principal, route: &Arc<Route>) -> Eventual<Start> {
        let (replica, route) = (self.0.clone(), route.clone());
        Eventual::later(async move { replica.begin(principal, &route).await })
    }

    fn finish(&self, principal: Principal, route: &Arc<Route>, entry: Option<Arc<Entry>>) -> Eventual<()> {
        let (replica, route) = (self.0.clone(), route.clone());
        Eventual::later(async move { replica.finish(principal, route, entry).await })
    }

    fn bump(&self, stamps: Vec<Stamp>) -> Eventual<()> {
        let connection = self.0.connection.clone();
        Eventual::later(async move { connection.bump(&stamps).await })
    }

    fn lease(&self, lane: Key, principal: Principal, route: &Arc<Route>, floor: Ticket) -> Eventual<Lease> {
        let is_kept = route.kind.is_some_and(|kind| !self.0.ttl.of(kind).is_zero());
        match route.read().filter(|_| is_kept) {
            Some(read) => {
                Eventual::later(self.0.clone().lease(lane, Key(principal, read.own().url), route.clone(), floor))
            }
            None => Eventual::Now(without_lease()),
        }
    }

    fn count_miss(&self, miss: Miss, window: Duration, threshold: usize) -> Eventual<Tally> {
        // A list that cannot be kept would answer one reader for the price of all its pages.
        if !self.0.connection.is_up() {
            return Eventual::Now(Tally::default());
        }
        let mut call = script::call(&script::COUNT_MISS);
        call.key(names::miss_run(miss.list)).key(names::lease(miss.list)).key(names::miss_run(miss.family));
        call.arg(miss.member.to_string()).arg(millis(window)).arg(threshold).arg(miss.target).arg(FAMILY_MEMORY);
        self.0.send(call, |reply| reply.map(|(misses, family)| Tally { misses, family }).unwrap_or_default())
    }

    fn spend_misses(&self, family: Key, lists: &[Key]) -> Eventual<()> {
        let mut call = script::call(&script::SPEND_MISSES);
        call.key(names::miss_run(family)).key(lists.iter().copied().map(names::miss_run).collect::<Vec<_>>());
        self.0.send(call, |_: Option<()>| ())
    }

    fn note_etag(
        &self,
        principal: Principal,
        route: &Arc<Route>,
        served: Option<(&HeaderValue, Version)>,
    ) -> Eventual<()> {
        self.0.note_etag(Key(principal, route.id), route, served)
    }

    fn hold_etag(&self, principal: Principal, route: &Route, etag: &HeaderValue, life: Duration) -> Eventual<()> {
        self.0.hold_etag(Key(principal, route.id), etag, life)
    }

    fn noted_etag(&self, principal: Principal, route: &Arc<Route>) -> Eventual<Option<HeaderValue>> {
        self.0.noted_etag(Key(principal, route.id), route)
    }

    fn note_deleting(&self, scale_set: Key) -> Eventual<()> {
        self.0.note_deleting(scale_set)
    }

    fn is_noted_deleting(&self, scale_set: Key) -> Eventual<bool> {
        let spans = self.0.raised(vec![names::deleting(scale_set)]);
        spans.then(&(), |(), spans| Eventual::Now(spans.iter().any(|span| !span.is_zero())))
    }

    fn tombstones(&self) -> Arc<Tombstones> {
        self.0.tombstones.clone()
    }

    fn close_gate(&self, gate: Digest, wait: Duration) -> Eventual<()> {
        self.0.raise(names::gate(gate), wait)
    }

    fn closed_gates(&self, gates: &[Digest]) -> Eventual<Vec<(Digest, Duration)>> {
        let gates = gates.to_vec();
        self.0.raised(gates.iter().copied().map(names::gate).collect()).then(&(), |(), waits| {
            Eventual::Now(gates.into_iter().zip(waits).filter(|(_, wait)| !wait.is_zero()).collect())
        })
    }

    fn draw(&self, bucket: SharedBucket, draw: Draw) -> Eventual<Balance> {
        if !self.0.connection.is_up() {
            return Eventual::Now(Balance::default());
        }
        let mut call = script::call(&script::BUCKET);
        call.key(names::bucket(bucket.name)).arg(bucket.capacity).arg(bucket.per_second);
        match draw {
            Draw::Claim { is_list, least } => call.arg("claim").arg(u8::from(is_list)).arg(least),
            Draw::Report { left, pages } => call.arg("report").arg(left).arg(pages),
            Draw::Release(calls) => call.arg("release").arg(calls).arg(0),
        };
        let balance = |(level, pages, wait)| Balance { level, pages, wait: Duration::from_millis(wait) };
        self.0.send(call, move |reply| reply.map(balance).unwrap_or_default())
    }

    fn entries(&self) -> Vec<EntrySummary> {
        self.0.copies.summaries()
    }

    fn size(&self) -> (usize, u64) {
        self.0.copies.size()
    }

    fn sweep(&self) {
        self.0.copies.sweep();
    }
}
