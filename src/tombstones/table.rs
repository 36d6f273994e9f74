//! The resources that each principal has seen alive or going, by collection.

use std::time::Duration;

use ahash::{AHashMap, RandomState};
use parking_lot::Mutex;
use quick_cache::{Weighter, unsync};
use tokio::time::Instant;

use crate::{
    Config,
    arm::{claims::Principal, digest::Digest, document::SeenResource, route::TrackedResource},
    message::{SharedTombstone, TombstoneState},
    store::Key,
};

/// Roughly what a resource takes with its id, and a collection with its smallest tables.
const RESOURCE_BYTES: u64 = 448;
const COLLECTION_BYTES: u64 = 768;

pub(crate) struct Table {
    ttl: Duration,
    collections: Mutex<unsync::Cache<Key, Collection, CollectionWeight, RandomState>>,
}

#[derive(Default)]
struct Collection {
    /// Each with the time of the answer that showed it.
    alive: AHashMap<Digest, (SeenResource, Instant)>,
    tombstones: AHashMap<Digest, Tombstone>,
}

#[derive(Clone, Debug)]
pub(crate) struct Tombstone {
    pub(crate) state: TombstoneState,
    /// The last answer that showed it, if there was one.
    pub(crate) last_seen: Option<SeenResource>,
    first_noted: Instant,
}

struct CollectionWeight;

impl Weighter<Key, Collection> for CollectionWeight {
    fn weight(&self, _: &Key, collection: &Collection) -> u64 {
        COLLECTION_BYTES + RESOURCE_BYTES * (collection.alive.len() + collection.tombstones.len()) as u64
    }
}

impl Collection {
    /// Whether what is known of a resource is newer than an answer from `as_of`.
    fn knows_better(&self, id: Digest, as_of: Instant) -> bool {
        self.alive.get(&id).is_some_and(|(_, seen)| *seen > as_of)
            || self.tombstones.get(&id).is_some_and(|tombstone| tombstone.first_noted > as_of)
    }

    /// Gives a resource a tombstone. True if that changes the resource's state.
    fn mark(&mut self, id: Digest, state: TombstoneState, seen: Option<SeenResource>) -> bool {
        let last_seen = seen.or(self.alive.remove(&id).map(|(seen, _)| seen));
        let before = self.tombstones.remove(&id);
        let changed = before.as_ref().is_none_or(|before| before.state != state);
        let first_noted = before.as_ref().map_or_else(Instant::now, |before| before.first_noted);
        let last_seen = last_seen.or(before.and_then(|before| before.last_seen));
        self.tombstones.insert(id, Tombstone { state, last_seen, first_noted });
        changed
    }
}

impl Table {
    pub(super) fn new(config: &Config) -> Self {
        let collections = unsync::Cache::with(
            config.cache.tombstone_bytes(),
            CollectionWeight,
            RandomState::new(),
            Default::default(),
        );
        Self { ttl: config.ttl.tombstone, collections: Mutex::new(collections) }
    }

    fn is_live(&self, tombstone: &Tombstone) -> bool {
        tombstone.first_noted.elapsed() < self.ttl
    }

    fn update<T>(&self, key: Key, change: impl FnOnce(&mut Collection) -> T) -> T {
        let mut collections = self.collections.lock();
        let mut collection = collections.remove(&key).map(|(_, collection)| collection).unwrap_or_default();
        collection.tombstones.retain(|_, tombstone| self.is_live(tombstone));
        let result = change(&mut collection);
        if !collection.alive.is_empty() || !collection.tombstones.is_empty() {
            collections.insert(key, collection);
        }
        result
    }

    /// Notes what ARM showed of a collection. If that `is_all` of it, gives those that newly vanished.
    pub(super) fn saw(
        &self,
        collection: Key,
        resources: Vec<SeenResource>,
        is_all: bool,
        as_of: Instant,
    ) -> Vec<SeenResource> {
        let shown: ahash::AHashSet<_> = resources.iter().map(|seen| seen.digest).collect();
        self.update(collection, |collection| {
            for seen in resources {
                if collection.knows_better(seen.digest, as_of) {
                    continue;
                }
                if seen.is_deleting {
                    collection.mark(seen.digest, TombstoneState::Deleting, Some(seen));
                } else {
                    collection.tombstones.remove(&seen.digest);
                    collection.alive.insert(seen.digest, (seen, as_of));
                }
            }
            if !is_all {
                return Vec::new();
            }
            let known = collection.alive.keys().chain(collection.tombstones.keys());
            let absent: Vec<_> =
                known.filter(|id| !shown.contains(id) && !collection.knows_better(**id, as_of)).copied().collect();
            let mut vanish = |id| {
                collection
                    .mark(id, TombstoneState::Gone, None)
                    .then(|| collection.tombstones.get(&id)?.last_seen.clone())?
            };
            absent.into_iter().filter_map(&mut vanish).collect()
        })
    }

    /// ARM said that a resource is not there. True if it was known, and not yet as gone.
    pub(super) fn missed(&self, principal: Principal, resource: TrackedResource) -> bool {
        self.update(Key(principal, resource.collection), |collection| {
            let is_known =
                collection.alive.contains_key(&resource.id) || collection.tombstones.contains_key(&resource.id);
            is_known && collection.mark(resource.id, TombstoneState::Gone, None)
        })
    }

    /// ARM accepted a delete of these members of a collection.
    pub(super) fn deleted(&self, collection: Key, ids: impl IntoIterator<Item = Digest>) {
        self.update(collection, |collection| {
            for id in ids {
                if !collection.tombstones.contains_key(&id) {
                    collection.mark(id, TombstoneState::Deleting, None);
                }
            }
        });
    }

    /// ARM accepted a PUT.
    pub(super) fn revived(&self, principal: Principal, resource: TrackedResource) {
        self.update(Key(principal, resource.collection), |collection| collection.tombstones.remove(&resource.id));
    }

    pub(crate) fn state(&self, principal: Principal, resource: TrackedResource) -> Option<TombstoneState> {
        let collections = self.collections.lock();
        let tombstone = collections.get(&Key(principal, resource.collection))?.tombstones.get(&resource.id)?;
        self.is_live(tombstone).then_some(tombstone.state)
    }

    /// Whether any of a path's tracked resources has a tombstone.
    pub(crate) fn cover(&self, principal: Principal, tracked: &[TrackedResource]) -> bool {
        tracked.iter().any(|resource| self.state(principal, *resource).is_some())
    }

    /// The tombstones of a path's tracked resources.
    pub(crate) fn shared_tombstones(&self, principal: Principal, tracked: &[TrackedResource]) -> Vec<SharedTombstone> {
        let collections = self.collections.lock();
        let shared = |(position, resource): (usize, &TrackedResource)| {
            let tombstone = collections.get(&Key(principal, resource.collection))?.tombstones.get(&resource.id)?;
            Some(SharedTombstone { position, state: tombstone.state, age: tombstone.first_noted.elapsed() })
        };
        tracked.iter().enumerate().filter_map(shared).collect()
    }

    /// Takes on another replica's tombstones from `as_of`. They end when the originals do.
    pub(super) fn adopt(
        &self,
        principal: Principal,
        tracked: &[TrackedResource],
        shared_tombstones: &[SharedTombstone],
        as_of: Instant,
    ) {
        for SharedTombstone { position, state, age } in shared_tombstones {
            let (Some(resource), Some(first_noted)) = (tracked.get(*position), as_of.checked_sub(*age)) else {
                continue;
            };
            self.update(Key(principal, resource.collection), |collection| {
                let is_gone =
                    collection.tombstones.get(&resource.id).is_some_and(|own| own.state == TombstoneState::Gone);
                if !is_gone && !collection.knows_better(resource.id, as_of) {
                    collection.mark(resource.id, *state, None);
                    collection
                        .tombstones
                        .entry(resource.id)
                        .and_modify(|own| own.first_noted = own.first_noted.min(first_noted));
                }
            });
        }
    }

    /// The tombstones in a collection, which is named by the digest of its path.
    pub(crate) fn within(&self, collection: Key) -> Vec<Tombstone> {
        let collections = self.collections.lock();
        let tombstones = collections.get(&collection).into_iter().flat_map(|collection| collection.tombstones.values());
        tombstones.filter(|tombstone| self.is_live(tombstone)).cloned().collect()
    }
}
