//! Where entries, stamps and records are kept: in this process, or shared among replicas.
//!
//! A store only keeps facts. The rules that judge them are in [`Stored`] and the layers.

#[cfg(test)]
#[path = "../tests/unit/stores.rs"]
mod conformance;
pub(crate) mod local;
pub(crate) mod peers;
pub(crate) mod records;
mod shared;

use std::{hash::Hash, sync::Arc, time::Duration};

use async_trait::async_trait;

use self::{local::LocalStore, peers::Peers, records::Records, shared::SharedStore};
use crate::{
    Config, StartError,
    arm::{
        claims::Principal,
        digest::Digest,
        route::{MAX_SOURCES, Route},
        stamp::Stamp,
    },
    message::{Budget, Entry, Sequence, Start, Version},
    metrics::Metrics,
};

/// An answer fetched this soon after a write may not show all of it yet.
pub(crate) const SETTLING: Duration = Duration::from_secs(30);

/// The parts of one store. Each user takes only the part that it needs.
pub(crate) struct Store {
    pub(crate) entries: Arc<dyn Entries>,
    pub(crate) records: Arc<dyn Records>,
    /// `None` for a single process.
    pub(crate) peers: Option<Arc<dyn Peers>>,
}

impl Store {
    /// Fails where [`Self::open`] would, but connects to nothing.
    pub(crate) fn check(config: &Config) -> Result<(), StartError> {
        config.redis.iter().try_for_each(SharedStore::check_url)
    }

    pub(crate) async fn open(config: &Config, metrics: &Metrics) -> Result<Self, StartError> {
        let Some(url) = &config.redis else {
            let store = Arc::new(LocalStore::new(config));
            return Ok(Self { entries: store.clone(), records: store, peers: None });
        };
        let store = Arc::new(SharedStore::open(url, config, metrics).await?);
        Ok(Self { entries: store.clone(), records: store.clone(), peers: Some(store) })
    }
}

/// ARM's answers, and the stamps that outdate them.
#[async_trait]
pub(crate) trait Entries: Send + Sync {
    /// The state of each source of a read.
    async fn lookup(&self, principal: Principal, route: &Route) -> Stored;

    /// Notes that a fetch of `route` is leaving now.
    async fn begin(&self, principal: Principal, route: &Route) -> Start;

    /// Notes that ARM has answered `route`, before any caller gets that answer. `entry` is kept
    /// only if it began after the last answer was noted; whatever was kept before goes.
    async fn finish(&self, principal: Principal, route: &Arc<Route>, entry: Option<Arc<Entry>>);

    /// Moves stamps. Done when no later lookup, on any replica, can miss it.
    async fn invalidate(&self, stamps: &[Stamp]);

    /// The entries that this process holds.
    fn held(&self) -> Vec<(Principal, Arc<Entry>)>;

    /// How many those are, and their bytes.
    fn size(&self) -> (usize, u64);

    /// For all answers in this process: stored, being read from ARM, or evicted and yet to be sent.
    fn memory(&self) -> &Budget;

    /// Frees what is too old to be of use.
    fn sweep(&self);
}

/// One principal's view of one URL or resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(pub(crate) Principal, pub(crate) Digest);

/// What a store knows about one source of a read.
#[derive(Clone, Default)]
pub(crate) struct SourceState {
    pub(crate) version: Version,
    /// When ARM's last answer for this source was noted, or any later time.
    pub(crate) answered: Sequence,
    /// That answer, if it was kept.
    pub(crate) entry: Option<Arc<Entry>>,
}

/// What a store knows about a read.
#[derive(Clone, Default)]
pub(crate) struct Stored {
    /// In the order of the read's sources.
    pub(crate) sources: [SourceState; MAX_SOURCES],
    /// Whether one of the read's own stamps moved within [`SETTLING`].
    pub(crate) follows_write: bool,
}

impl Stored {
    /// The entry, and its source, that no write has touched and no other answer has overtaken.
    ///
    /// Of two fetches that overlapped, ARM may have served either first, so neither counts.
    pub(crate) fn latest(&self) -> Option<(usize, &Arc<Entry>)> {
        self.sources.iter().enumerate().find_map(|(position, source)| {
            let entry = source.entry.as_ref().filter(|entry| entry.start.version == source.version)?;
            let mut others = self.sources.iter().enumerate().filter(|(other, _)| *other != position);
            others.all(|(_, other)| entry.start.sequence > other.answered).then_some((position, entry))
        })
    }

    /// A fetch must have begun after this to be no older than any answer already given.
    pub(crate) fn min_sequence(&self) -> Sequence {
        self.sources.iter().map(|source| source.answered).max().unwrap_or_default()
    }
}
