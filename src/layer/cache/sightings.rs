//! Learns from ARM's answers which VMs and scale sets have come and gone.

use ahash::AHashMap;

use super::Cache;
use crate::{
    arm::{
        claims::Principal,
        digest::Digest,
        document::{Document, Sighting},
        error::ArmError,
        route::{Owner, Route},
        stamp::Stamp,
        types::SCALE_SET,
    },
    metrics::Cause,
    store::{Key, offload::offload, tombstones::Passing},
};

/// Noting a sighting takes about as long as parsing this many bytes.
const SIGHTING_BYTES: usize = 256;

impl Cache {
    pub(super) async fn note_sightings(&self, principal: Principal, route: &Route, document: &mut Document) {
        self.note_enclosing_scale_set(principal, route);
        let sightings = std::mem::take(&mut document.sightings);
        if let Some(owner) = route.own_mortal() {
            self.tombstones.saw(Key(principal, owner.collection), sightings, false);
            return;
        }
        if !route.is_list || !route.kind.is_some_and(|kind| kind.gets_tombstones) {
            return;
        }
        let (tombstones, work) = (self.tombstones.clone(), sightings.len() * SIGHTING_BYTES);
        if route.path.group().is_none() {
            let note = move |(list, sightings)| drop(tombstones.saw(Key(principal, list), sightings, false));
            return offload(work, move || by_collection(sightings).into_iter().for_each(note)).await;
        }
        let is_all = document.is_beyond_doubt && route.read().is_some_and(|read| read.lists_everything);
        let collection = Key(principal, route.id);
        let vanished = offload(work, move || tombstones.saw(collection, sightings, is_all)).await;
        if route.is(SCALE_SET) {
            let stamps = vanished.iter().map(|set| Stamp::resource(&set.id.to_ascii_lowercase()));
            self.forget_scale_sets(stamps.collect()).await;
        }
    }

    /// An answer from under a scale set shows that it exists, to a caller that may never read the set itself.
    fn note_enclosing_scale_set(&self, principal: Principal, route: &Route) {
        if let Some((set, id)) = scale_set_of(route).filter(|(set, _)| set.id != route.id)
            && self.tombstones.state(principal, set) != Some(Passing::Deleting)
        {
            let sighting = Sighting { digest: set.id, id: id.into(), computer_name: None, is_deleting: false };
            self.tombstones.saw(Key(principal, set.collection), vec![sighting], false);
        }
    }

    /// ARM answered `route` with `error`, which says that something is not there.
    pub(super) async fn note_absence(&self, principal: Principal, route: &Route, error: &[u8]) {
        let error = ArmError::parse(error);
        let is_top_gone = error.has_code("ParentResourceNotFound") || error.has_code("ResourceGroupNotFound");
        let top = route.owners.first().copied().filter(|_| is_top_gone);
        for owner in route.own_mortal().into_iter().chain(top) {
            if self.tombstones.missed(principal, owner)
                && let Some((_, id)) = scale_set_of(route).filter(|(set, _)| set.id == owner.id)
            {
                self.forget_scale_sets(vec![Stamp::resource(id)]).await;
            }
        }
    }

    /// A scale set that is gone takes its VMs' entries with it.
    async fn forget_scale_sets(&self, stamps: Vec<Stamp>) {
        if !stamps.is_empty() {
            self.store.bump(stamps).await;
            self.filler.metrics.invalidated(Cause::ScaleSetGone);
        }
    }
}

/// The scale set that a path names or sits under, and its id.
fn scale_set_of(route: &Route) -> Option<(Owner, &str)> {
    let set = route.owners.first().filter(|_| route.kind.is_some_and(|kind| kind.name.starts_with(SCALE_SET)))?;
    Some((*set, route.path.prefix(route.path.provided()?.offset + 2)))
}

/// Splits a subscription's list into those of its groups.
fn by_collection(sightings: Vec<Sighting>) -> AHashMap<Digest, Vec<Sighting>> {
    let mut collections = AHashMap::<_, Vec<_>>::new();
    for sighting in sightings {
        if let Some((collection, _)) = sighting.id.rsplit_once('/') {
            collections.entry(Digest::of_id(collection)).or_default().push(sighting);
        }
    }
    collections
}
