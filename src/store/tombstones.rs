//! Which VMs and scale sets each principal has seen go.
//!
//! A tombstone never answers by itself. It only allows ARM's own 404 to be stored, so losing
//! one costs calls and nothing else, and each replica keeps its own.

use std::time::Duration;

use ahash::{AHashMap, RandomState};
use parking_lot::Mutex;
use quick_cache::{Weighter, unsync};
use tokio::time::Instant;

use super::Key;
use crate::arm::{claims::Principal, digest::Digest, document::Sighting, route::Owner};

/// Over all principals and collections.
const MAX_RESOURCES: u64 = 100_000;

pub(crate) struct Tombstones {
    ttl: Duration,
    collections: Mutex<unsync::Cache<Key, Collection, ResourceCount, RandomState>>,
}

#[derive(Default)]
struct Collection {
    alive: AHashMap<Digest, Sighting>,
    buried: AHashMap<Digest, Tombstone>,
}

#[derive(Clone, Debug)]
pub(crate) struct Tombstone {
    pub(crate) state: Passing,
    /// The last sighting, if there was one.
    pub(crate) last_seen: Option<Sighting>,
    first_noted: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Passing {
    /// ARM said so, or accepted a delete.
    Deleting,
    Gone,
}

struct ResourceCount;

impl Weighter<Key, Collection> for ResourceCount {
    fn weight(&self, _: &Key, collection: &Collection) -> u64 {
        (2 + collection.alive.len() + collection.buried.len()) as u64
    }
}

impl Collection {
    /// Whether this changes the resource's state.
    fn bury(&mut self, id: Digest, state: Passing, seen: Option<Sighting>) -> bool {
        let last_seen = seen.or(self.alive.remove(&id));
        let before = self.buried.remove(&id);
        let changed = before.as_ref().is_none_or(|before| before.state != state);
        let first_noted = before.as_ref().map_or_else(Instant::now, |before| before.first_noted);
        let last_seen = last_seen.or(before.and_then(|before| before.last_seen));
        self.buried.insert(id, Tombstone { state, last_seen, first_noted });
        changed
    }
}

impl Tombstones {
    pub(crate) fn new(ttl: Duration) -> Self {
        let collections = unsync::Cache::with(MAX_RESOURCES, ResourceCount, RandomState::new(), Default::default());
        Self { ttl, collections: Mutex::new(collections) }
    }

    fn is_live(&self, tombstone: &Tombstone) -> bool {
        tombstone.first_noted.elapsed() < self.ttl
    }

    fn update<T>(&self, key: Key, change: impl FnOnce(&mut Collection) -> T) -> T {
        let mut collections = self.collections.lock();
        let mut collection = collections.remove(&key).map(|(_, collection)| collection).unwrap_or_default();
        collection.buried.retain(|_, tombstone| self.is_live(tombstone));
        let result = change(&mut collection);
        if !collection.alive.is_empty() || !collection.buried.is_empty() {
            collections.insert(key, collection);
        }
        result
    }

    /// Notes what ARM showed of a collection. If that `is_all` of it, gives those that newly vanished.
    pub(crate) fn saw(&self, collection: Key, sightings: Vec<Sighting>, is_all: bool) -> Vec<Sighting> {
        let shown: ahash::AHashSet<_> = sightings.iter().map(|sighting| sighting.digest).collect();
        self.update(collection, |collection| {
            for sighting in sightings {
                if sighting.is_deleting {
                    collection.bury(sighting.digest, Passing::Deleting, Some(sighting));
                } else {
                    collection.buried.remove(&sighting.digest);
                    collection.alive.insert(sighting.digest, sighting);
                }
            }
            if !is_all {
                return Vec::new();
            }
            let known = collection.alive.keys().chain(collection.buried.keys());
            let absent: Vec<_> = known.filter(|id| !shown.contains(id)).copied().collect();
            let mut vanish =
                |id| collection.bury(id, Passing::Gone, None).then(|| collection.buried.get(&id)?.last_seen.clone())?;
            absent.into_iter().filter_map(&mut vanish).collect()
        })
    }

    /// ARM said that a resource is not there. True if it was known, and not yet as gone.
    pub(crate) fn missed(&self, principal: Principal, owner: Owner) -> bool {
        self.update(Key(principal, owner.collection), |collection| {
            let is_known = collection.alive.contains_key(&owner.id) || collection.buried.contains_key(&owner.id);
            is_known && collection.bury(owner.id, Passing::Gone, None)
        })
    }

    /// ARM accepted a delete of these members of a collection.
    pub(crate) fn deleted(&self, collection: Key, ids: impl IntoIterator<Item = Digest>) {
        self.update(collection, |collection| {
            for id in ids {
                if !collection.buried.contains_key(&id) {
                    collection.bury(id, Passing::Deleting, None);
                }
            }
        });
    }

    /// ARM accepted a PUT.
    pub(crate) fn revived(&self, principal: Principal, owner: Owner) {
        self.update(Key(principal, owner.collection), |collection| collection.buried.remove(&owner.id));
    }

    pub(crate) fn state(&self, principal: Principal, owner: Owner) -> Option<Passing> {
        let collections = self.collections.lock();
        let tombstone = collections.get(&Key(principal, owner.collection))?.buried.get(&owner.id)?;
        self.is_live(tombstone).then_some(tombstone.state)
    }

    /// Whether any of a path's owners has a tombstone.
    pub(crate) fn cover(&self, principal: Principal, owners: &[Owner]) -> bool {
        owners.iter().any(|owner| self.state(principal, *owner).is_some())
    }

    /// The tombstones in a collection, which is named by the digest of its path.
    pub(crate) fn within(&self, collection: Key) -> Vec<Tombstone> {
        let collections = self.collections.lock();
        let buried = collections.get(&collection).into_iter().flat_map(|collection| collection.buried.values());
        buried.filter(|tombstone| self.is_live(tombstone)).cloned().collect()
    }
}
