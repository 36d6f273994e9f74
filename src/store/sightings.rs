//! Turns the VMs and scale sets that an answer shows into tombstones, whichever replica fetched it.

use std::{mem, sync::Arc};

use ahash::AHashMap;
use http::Method;
use tokio::time::Instant;

use super::tombstones::{TombstoneState, Tombstones};
use crate::{
    arm::{
        claims::Principal,
        document::{Document, SeenResource},
        route::{Route, TrackedResource},
        stamp::Stamp,
        types::SCALE_SET,
    },
    offload::offload,
};

/// Noting a sighting takes about as long as parsing this many bytes.
const SIGHTING_BYTES: usize = 256;

/// Takes the sightings out of an answer whose fetch left at `sent`, and gives the stamps to move.
pub(crate) async fn learn(
    tombstones: &Arc<Tombstones>,
    principal: Principal,
    route: &Arc<Route>,
    document: &mut Document,
    sent: Instant,
) -> Vec<Stamp> {
    let (tombstones, route, mut own) = (tombstones.clone(), route.clone(), mem::take(document));
    let stamps;
    (*document, stamps) = offload(own.seen.len() * SIGHTING_BYTES, move || {
        for (path, sightings) in implied(&tombstones, principal, &route, &own) {
            let mut part = Document { seen: sightings, ..Document::default() };
            tombstones.learn(principal, &Route::new(&Method::GET, &path, None), &mut part, sent);
        }
        let stamps = tombstones.learn(principal, &route, &mut own, sent);
        (own, stamps)
    })
    .await;
    stamps
}

/// The scale set that a path names or sits under, and its id.
pub(crate) fn scale_set_of(route: &Route) -> Option<(TrackedResource, &str)> {
    let set = route.tracked.first().filter(|_| route.kind.is_some_and(|kind| kind.name.starts_with(SCALE_SET)))?;
    Some((*set, route.path.prefix(route.path.provided()?.offset + 2)))
}

/// What an answer shows of other paths, which its caller may never read.
fn implied(
    tombstones: &Tombstones,
    principal: Principal,
    route: &Route,
    document: &Document,
) -> AHashMap<String, Vec<SeenResource>> {
    let mut by_path = AHashMap::<_, Vec<_>>::new();
    if route.path.group().is_none() {
        // A subscription's list holds parts of its groups' lists.
        for sighting in &document.seen {
            if let Some((list, _)) = sighting.id.rsplit_once('/') {
                by_path.entry(list.to_owned()).or_default().push(sighting.clone());
            }
        }
    } else if let Some((set, id)) = scale_set_of(route).filter(|(set, _)| set.id != route.id)
        && tombstones.state(principal, set) != Some(TombstoneState::Deleting)
    {
        // An answer from under a scale set shows that the set exists.
        let sighting = SeenResource { digest: set.id, id: id.into(), computer_name: None, is_deleting: false };
        by_path.insert(id.to_owned(), vec![sighting]);
    }
    by_path
}
