//! Where entries, stamps and guard records are kept: in this process, or shared among replicas.
//!
//! A store only keeps facts. The rules that judge them are in [`Look`] and the layers.

pub(crate) mod buckets;
pub(crate) mod entry;
pub(crate) mod gzip;
pub(crate) mod local;
pub(crate) mod misses;
mod shared;
pub(crate) mod sightings;
pub(crate) mod tombstones;

use std::{sync::Arc, time::Duration};

use http::HeaderValue;
use serde::Serialize;
use tokio::time::Instant;

use self::{
    buckets::{Balance, Draw, SharedBucket},
    entry::Entry,
    misses::{Miss, Tally},
    tombstones::Tombstones,
};
use crate::{
    Config, StartError,
    arm::{
        claims::Principal,
        digest::Digest,
        route::{MAX_SOURCES, Route},
        stamp::Stamp,
    },
    eventual::Eventual,
    metrics::Metrics,
};

/// An answer fetched this soon after a write may not show all of it yet.
pub(crate) const SETTLING: Duration = Duration::from_secs(30);

/// How long after a cached read, or a guarded PUT that failed, a PUT is guarded.
pub(crate) const GUARD_WINDOW: Duration = Duration::from_secs(60);

/// Fails where [`open`] would, but connects to nothing.
pub(crate) fn check(config: &Config) -> Result<(), StartError> {
    config.redis.iter().try_for_each(shared::SharedStore::check_url)
}

/// The store that the config asks for.
pub(crate) async fn open(config: &Config, metrics: &Metrics) -> Result<Arc<dyn Store>, StartError> {
    Ok(match &config.redis {
        Some(url) => Arc::new(shared::SharedStore::open(url, config, metrics).await?),
        None => Arc::new(local::LocalStore::new(config)),
    })
}

pub(crate) trait Store: Send + Sync {
    /// The state of each source of a read.
    fn look(&self, principal: Principal, route: &Arc<Route>) -> Eventual<Look>;

    /// A look for a reader who will be served an answer younger than `max_age`, if there is one.
    /// A remote store records that answer's etag on the same trip, ahead of [`Self::note_etag`].
    fn look_to_serve(&self, principal: Principal, route: &Arc<Route>, _max_age: Duration) -> Eventual<Look> {
        self.look(principal, route)
    }

    /// Notes that a fetch of `route` is leaving now.
    fn begin(&self, principal: Principal, route: &Arc<Route>) -> Eventual<Start>;

    /// Notes that ARM has answered `route`, before any caller gets that answer. `entry` is kept
    /// only if it began after the last answer was noted; whatever was kept before goes.
    fn finish(&self, principal: Principal, route: &Arc<Route>, entry: Option<Arc<Entry>>) -> Eventual<()>;

    /// Moves stamps. Done when no later look, on any replica, can miss it.
    fn bump(&self, stamps: Vec<Stamp>) -> Eventual<()>;

    /// Asks to be the one replica that fetches `route` in `lane`, or waits for the one that is.
    /// An answer whose fetch began after `floor` is as good as one that was waited for.
    fn lease(&self, _lane: Key, _principal: Principal, _route: &Arc<Route>, _floor: Ticket) -> Eventual<Lease> {
        Eventual::Now(Lease::Ours(Box::new(())))
    }

    /// Counts the distinct members of a list that missed within `window`, this one included.
    /// A list that another replica is fetching counts as just past `threshold`.
    fn count_miss(&self, miss: Miss, window: Duration, threshold: usize) -> Eventual<Tally>;

    /// Starts the counts of a family and of some of its lists again.
    fn spend_misses(&self, family: Key, lists: &[Key]) -> Eventual<()>;

    /// Records the etag that the cache gave for the resource of `route`, or forgets it.
    fn note_etag(
        &self,
        principal: Principal,
        route: &Arc<Route>,
        served: Option<(&HeaderValue, Version)>,
    ) -> Eventual<()>;

    /// Records an etag that has guarded a PUT. It lasts for `life`, however the route's stamps move.
    /// A hit on the same etag leaves it held, since one can come between the PUT's failure and its bump.
    fn hold_etag(&self, principal: Principal, route: &Route, etag: &HeaderValue, life: Duration) -> Eventual<()>;

    /// The etag last recorded, if it is held, or is within [`GUARD_WINDOW`] and the route's stamps have not moved.
    fn noted_etag(&self, principal: Principal, route: &Arc<Route>) -> Eventual<Option<HeaderValue>>;

    /// Tells other replicas that a scale set, named by its id, is being deleted.
    fn note_deleting(&self, _scale_set: Key) -> Eventual<()> {
        Eventual::Now(())
    }

    /// Whether any replica has lately said so. Only a reason to ask ARM: it may have been made anew.
    fn is_noted_deleting(&self, _scale_set: Key) -> Eventual<bool> {
        Eventual::Now(false)
    }

    /// This process's tombstones.
    fn tombstones(&self) -> Arc<Tombstones>;

    /// Tells other replicas that ARM wants no reads behind `gate` for a while.
    fn close_gate(&self, _gate: Digest, _wait: Duration) -> Eventual<()> {
        Eventual::Now(())
    }

    /// For how much longer other replicas have closed each of `gates`; empty if none is.
    fn closed_gates(&self, _gates: &[Digest]) -> Eventual<Vec<(Digest, Duration)>> {
        Eventual::Now(Vec::new())
    }

    /// Draws on a quota bucket together with the other replicas.
    fn draw(&self, _bucket: SharedBucket, _draw: Draw) -> Eventual<Balance> {
        Eventual::Now(Balance::default())
    }

    /// The entries that this process holds.
    fn entries(&self) -> Vec<EntrySummary>;

    /// How many entries this process holds, and their bytes.
    fn size(&self) -> (usize, u64);

    /// Frees what is too old to be served.
    fn sweep(&self);
}

/// One principal's view of one URL or resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(pub(crate) Principal, pub(crate) Digest);

/// The state of some stamps. Only equality means anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Version(pub(crate) u64);

/// A point in the order of fetches' starts and ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

/// When, and under which stamps, a fetch left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Start {
    pub(crate) ticket: Ticket,
    pub(crate) version: Version,
    pub(crate) sent: Instant,
    /// Whether a stamp moved within [`SETTLING`] before.
    pub(crate) follows_write: bool,
}

pub(crate) enum Lease {
    /// Fetch. Dropping the value gives the lease back.
    Ours(#[expect(dead_code, reason = "held for its Drop")] Box<dyn Send>),
    /// Another replica has fetched meanwhile: look again.
    Elsewhere,
}

/// What a store knows about one source of a read.
#[derive(Default)]
pub(crate) struct SourceState {
    pub(crate) version: Version,
    /// When ARM's last answer for this source was noted, or any later time.
    pub(crate) answered: Ticket,
    /// That answer, if it was kept.
    pub(crate) entry: Option<Arc<Entry>>,
}

#[derive(Default)]
pub(crate) struct Look {
    /// In the order of the read's sources.
    pub(crate) sources: [SourceState; MAX_SOURCES],
    /// Whether one of the read's own stamps moved within [`SETTLING`].
    pub(crate) follows_write: bool,
}

impl Look {
    /// The entry, and its source, that no write has touched and no other answer has overtaken.
    ///
    /// Of two fetches that overlapped, ARM may have served either first, so neither counts.
    pub(crate) fn latest(&self) -> Option<(usize, &Arc<Entry>)> {
        self.sources.iter().enumerate().find_map(|(position, source)| {
            let entry = source.entry.as_ref().filter(|entry| entry.start.version == source.version)?;
            let mut others = self.sources.iter().enumerate().filter(|(other, _)| *other != position);
            others.all(|(_, other)| entry.start.ticket > other.answered).then_some((position, entry))
        })
    }

    /// A fetch must have begun after this to be no older than any answer already given.
    pub(crate) fn floor(&self) -> Ticket {
        self.sources.iter().map(|source| source.answered).max().unwrap_or_default()
    }
}

/// Which stored answer a reply came from.
pub(crate) struct Served {
    /// Differs between any two answers.
    pub(crate) generation: u64,
    /// The read's own stamps when it arrived.
    pub(crate) version: Version,
    /// From the header, or else the body.
    pub(crate) etag: Option<HeaderValue>,
}

/// What the admin API shows of an entry.
#[derive(Debug, Serialize)]
pub(crate) struct EntrySummary {
    /// A digest: it tells principals apart, and no more.
    pub(crate) principal: String,
    pub(crate) url: String,
    pub(crate) status: u16,
    pub(crate) age_seconds: f64,
    pub(crate) ttl_seconds: f64,
    pub(crate) bytes: usize,
    pub(crate) members: usize,
}
