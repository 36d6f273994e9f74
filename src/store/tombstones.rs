//! Which VMs and scale sets each principal has seen go.
//!
//! A tombstone lets ARM's own 404 be stored, makes the inventory call a node `gone`, and makes the
//! guard check a write to a scale set. Losing one costs calls, turns `gone` into a 404, and leaves
//! that write for ARM to refuse. Each replica keeps its own, and learns from the answers that other
//! replicas fetched as it does from its own.

use std::time::Duration;

use ahash::{AHashMap, RandomState};
use parking_lot::Mutex;
use quick_cache::{Weighter, unsync};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Key;
use crate::{
    Config,
    arm::{
        claims::Principal,
        digest::Digest,
        document::{Document, SeenResource},
        route::{Route, TrackedResource},
        stamp::Stamp,
        types::SCALE_SET,
    },
};

/// Roughly what a resource takes with its id, and a collection with its smallest tables.
const RESOURCE_BYTES: u64 = 448;
const COLLECTION_BYTES: u64 = 768;

pub(crate) struct Tombstones {
    ttl: Duration,
    collections: Mutex<unsync::Cache<Key, Collection, CollectionWeight, RandomState>>,
}

#[derive(Default)]
struct Collection {
    /// Each with the time of the answer that showed it.
    alive: AHashMap<Digest, (SeenResource, Instant)>,
    buried: AHashMap<Digest, Tombstone>,
}

#[derive(Clone, Debug)]
pub(crate) struct Tombstone {
    pub(crate) state: TombstoneState,
    /// The last sighting, if there was one.
    pub(crate) last_seen: Option<SeenResource>,
    first_noted: Instant,
}

/// What a replica passes on of the tombstone under which it stored a 404.
#[derive(Serialize, Deserialize)]
pub(crate) struct Epitaph {
    /// The position among the route's owners.
    owner: usize,
    state: TombstoneState,
    age: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TombstoneState {
    /// ARM said so, or accepted a delete.
    Deleting,
    Gone,
}

struct CollectionWeight;

impl Weighter<Key, Collection> for CollectionWeight {
    fn weight(&self, _: &Key, collection: &Collection) -> u64 {
        COLLECTION_BYTES + RESOURCE_BYTES * (collection.alive.len() + collection.buried.len()) as u64
    }
}

impl Collection {
    /// Whether what is known of a resource is newer than an answer from `as_of`.
    fn knows_better(&self, id: Digest, as_of: Instant) -> bool {
        self.alive.get(&id).is_some_and(|(_, seen)| *seen > as_of)
            || self.buried.get(&id).is_some_and(|tombstone| tombstone.first_noted > as_of)
    }

    /// Whether this changes the resource's state.
    fn bury(&mut self, id: Digest, state: TombstoneState, seen: Option<SeenResource>) -> bool {
        let last_seen = seen.or(self.alive.remove(&id).map(|(sighting, _)| sighting));
        let before = self.buried.remove(&id);
        let changed = before.as_ref().is_none_or(|before| before.state != state);
        let first_noted = before.as_ref().map_or_else(Instant::now, |before| before.first_noted);
        let last_seen = last_seen.or(before.and_then(|before| before.last_seen));
        self.buried.insert(id, Tombstone { state, last_seen, first_noted });
        changed
    }
}

impl Tombstones {
    pub(crate) fn new(config: &Config) -> Self {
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
        collection.buried.retain(|_, tombstone| self.is_live(tombstone));
        let result = change(&mut collection);
        if !collection.alive.is_empty() || !collection.buried.is_empty() {
            collections.insert(key, collection);
        }
        result
    }

    /// Notes the sightings in an answer that ARM gave no earlier than `as_of`, and takes them out of it.
    /// Gives the stamps to move: a scale set that is gone takes its VMs' entries with it.
    pub(super) fn learn(
        &self,
        principal: Principal,
        route: &Route,
        document: &mut Document,
        as_of: Instant,
    ) -> Vec<Stamp> {
        let sightings = std::mem::take(&mut document.seen);
        let (collection, is_all) = match route.own_tracked() {
            Some(owner) => (owner.collection, false),
            None if route.is_list
                && route.path.group().is_some()
                && route.kind.is_some_and(|kind| kind.gets_tombstones) =>
            {
                (route.id, document.has_distinct_members && route.read().is_some_and(|read| read.lists_everything))
            }
            None => return Vec::new(),
        };
        let vanished = self.saw_as_of(Key(principal, collection), sightings, is_all, as_of);
        let scale_sets = vanished.iter().filter(|_| route.is(SCALE_SET));
        scale_sets.map(|set| Stamp::resource(&set.id.to_ascii_lowercase())).collect()
    }

    /// Notes what ARM showed of a collection. If that `is_all` of it, gives those that newly vanished.
    fn saw_as_of(
        &self,
        collection: Key,
        sightings: Vec<SeenResource>,
        is_all: bool,
        as_of: Instant,
    ) -> Vec<SeenResource> {
        let shown: ahash::AHashSet<_> = sightings.iter().map(|sighting| sighting.digest).collect();
        self.update(collection, |collection| {
            for sighting in sightings {
                if collection.knows_better(sighting.digest, as_of) {
                    continue;
                }
                if sighting.is_deleting {
                    collection.bury(sighting.digest, TombstoneState::Deleting, Some(sighting));
                } else {
                    collection.buried.remove(&sighting.digest);
                    collection.alive.insert(sighting.digest, (sighting, as_of));
                }
            }
            if !is_all {
                return Vec::new();
            }
            let known = collection.alive.keys().chain(collection.buried.keys());
            let absent: Vec<_> =
                known.filter(|id| !shown.contains(id) && !collection.knows_better(**id, as_of)).copied().collect();
            let mut vanish = |id| {
                collection
                    .bury(id, TombstoneState::Gone, None)
                    .then(|| collection.buried.get(&id)?.last_seen.clone())?
            };
            absent.into_iter().filter_map(&mut vanish).collect()
        })
    }

    /// ARM said that a resource is not there. True if it was known, and not yet as gone.
    pub(crate) fn missed(&self, principal: Principal, owner: TrackedResource) -> bool {
        self.update(Key(principal, owner.collection), |collection| {
            let is_known = collection.alive.contains_key(&owner.id) || collection.buried.contains_key(&owner.id);
            is_known && collection.bury(owner.id, TombstoneState::Gone, None)
        })
    }

    /// ARM accepted a delete of these members of a collection.
    pub(crate) fn deleted(&self, collection: Key, ids: impl IntoIterator<Item = Digest>) {
        self.update(collection, |collection| {
            for id in ids {
                if !collection.buried.contains_key(&id) {
                    collection.bury(id, TombstoneState::Deleting, None);
                }
            }
        });
    }

    /// ARM accepted a PUT.
    pub(crate) fn revived(&self, principal: Principal, owner: TrackedResource) {
        self.update(Key(principal, owner.collection), |collection| collection.buried.remove(&owner.id));
    }

    pub(crate) fn state(&self, principal: Principal, owner: TrackedResource) -> Option<TombstoneState> {
        let collections = self.collections.lock();
        let tombstone = collections.get(&Key(principal, owner.collection))?.buried.get(&owner.id)?;
        self.is_live(tombstone).then_some(tombstone.state)
    }

    /// Whether any of a path's owners has a tombstone.
    pub(crate) fn cover(&self, principal: Principal, owners: &[TrackedResource]) -> bool {
        owners.iter().any(|owner| self.state(principal, *owner).is_some())
    }

    /// The tombstones of a path's owners.
    pub(crate) fn epitaphs(&self, principal: Principal, owners: &[TrackedResource]) -> Vec<Epitaph> {
        let collections = self.collections.lock();
        let epitaph = |(position, owner): (usize, &TrackedResource)| {
            let tombstone = collections.get(&Key(principal, owner.collection))?.buried.get(&owner.id)?;
            Some(Epitaph { owner: position, state: tombstone.state, age: tombstone.first_noted.elapsed() })
        };
        owners.iter().enumerate().filter_map(epitaph).collect()
    }

    /// Takes on another replica's tombstones from `as_of`. They end when the originals do.
    pub(crate) fn adopt(&self, principal: Principal, owners: &[TrackedResource], epitaphs: &[Epitaph], as_of: Instant) {
        for Epitaph { owner, state, age } in epitaphs {
            let (Some(owner), Some(first_noted)) = (owners.get(*owner), as_of.checked_sub(*age)) else { continue };
            self.update(Key(principal, owner.collection), |collection| {
                let is_gone = collection.buried.get(&owner.id).is_some_and(|own| own.state == TombstoneState::Gone);
                if !is_gone && !collection.knows_better(owner.id, as_of) {
                    collection.bury(owner.id, *state, None);
                    collection
                        .buried
                        .entry(owner.id)
                        .and_modify(|own| own.first_noted = own.first_noted.min(first_noted));
                }
            });
        }
    }

    /// The tombstones in a collection, which is named by the digest of its path.
    pub(crate) fn within(&self, collection: Key) -> Vec<Tombstone> {
        let collections = self.collections.lock();
        let buried = collections.get(&collection).into_iter().flat_map(|collection| collection.buried.values());
        buried.filter(|tombstone| self.is_live(tombstone)).cloned().collect()
    }
}
