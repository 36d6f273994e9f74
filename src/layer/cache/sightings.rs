//! Learns from ARM's answers which VMs and scale sets have come and gone.

use std::{mem, sync::Arc};

use ahash::AHashMap;
use http::Method;
use tokio::time::Instant;

use super::Cache;
use crate::{
    arm::{
        claims::Principal,
        document::{Document, Sighting},
        error::ArmError,
        route::{Owner, Route},
        stamp::Stamp,
        types::SCALE_SET,
    },
    metrics::Cause,
    offload::offload,
    store::tombstones::{TombstoneState, Tombstones},
};

/// Noting a sighting takes about as long as parsing this many bytes.
const SIGHTING_BYTES: usize = 256;

impl Cache {
    /// Takes the sightings out of an answer whose fetch left at `sent`.
    pub(super) async fn note_sightings(
        &self,
        principal: Principal,
        route: &Arc<Route>,
        document: &mut Document,
        sent: Instant,
    ) {
        let (tombstones, route, mut own) = (self.tombstones.clone(), route.clone(), mem::take(document));
        let stamps;
        (*document, stamps) = offload(own.sightings.len() * SIGHTING_BYTES, move || {
            for (path, sightings) in implied(&tombstones, principal, &route, &own) {
                let mut part = Document { sightings, ..Document::default() };
                tombstones.learn(principal, &Route::new(&Method::GET, &path, None), &mut part, sent);
            }
            let stamps = tombstones.learn(principal, &route, &mut own, sent);
            (own, stamps)
        })
        .await;
        self.forget_scale_sets(stamps).await;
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

/// What an answer shows of other paths, which its caller may never read.
fn implied(
    tombstones: &Tombstones,
    principal: Principal,
    route: &Route,
    document: &Document,
) -> AHashMap<String, Vec<Sighting>> {
    let mut by_path = AHashMap::<_, Vec<_>>::new();
    if route.path.group().is_none() {
        // A subscription's list holds parts of its groups' lists.
        for sighting in &document.sightings {
            if let Some((list, _)) = sighting.id.rsplit_once('/') {
                by_path.entry(list.to_owned()).or_default().push(sighting.clone());
            }
        }
    } else if let Some((set, id)) = scale_set_of(route).filter(|(set, _)| set.id != route.id)
        && tombstones.state(principal, set) != Some(TombstoneState::Deleting)
    {
        // An answer from under a scale set shows that the set exists.
        let sighting = Sighting { digest: set.id, id: id.into(), computer_name: None, is_deleting: false };
        by_path.insert(id.to_owned(), vec![sighting]);
    }
    by_path
}
