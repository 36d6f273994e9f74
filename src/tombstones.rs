//! Which VMs and scale sets each principal has seen go, and every rule by which that is learned.
//!
//! A tombstone lets ARM's own 404 be stored, makes the inventory call a node `gone`, and has a write
//! to a scale set checked. Losing one costs calls, turns `gone` into a 404, and leaves that write for
//! ARM to refuse. Each replica keeps its own, and learns from the others' entries as from its own.

mod table;
mod writes;

use std::{sync::Arc, time::Duration};

use ahash::AHashMap;
use http::{Method, StatusCode};
use tokio::time::Instant;

use self::table::Table;
use crate::{
    Config,
    arm::{
        claims::Principal,
        digest::Digest,
        document::SeenResource,
        error::ArmError,
        route::{Route, TrackedResource},
        stamp::Stamp,
        types::SCALE_SET,
    },
    message::{Entry, TombstoneState},
    metrics::{Cause, Metrics},
    store::{
        Entries, Key, Store,
        peers::{Flag, Peers},
    },
    task::offload,
};

/// Noting a resource takes about as long as parsing this many bytes.
const BYTES_PER_RESOURCE: usize = 256;

pub(crate) struct Tombstones {
    pub(crate) table: Arc<Table>,
    entries: Arc<dyn Entries>,
    peers: Option<Arc<dyn Peers>>,
    ttl: Duration,
    metrics: Arc<Metrics>,
}

impl Tombstones {
    pub(crate) fn new(config: &Config, store: &Store, metrics: Arc<Metrics>) -> Self {
        let (entries, peers) = (store.entries.clone(), store.peers.clone());
        Self { table: Arc::new(Table::new(config)), entries, peers, ttl: config.ttl.tombstone, metrics }
    }

    /// Learns from an answer whose fetch left at `sent`. `is_whole` tells that it shows every item distinctly.
    pub(crate) async fn note_answer(
        &self,
        principal: Principal,
        route: &Arc<Route>,
        seen: Vec<SeenResource>,
        is_whole: bool,
        sent: Instant,
    ) {
        for set in seen.iter().filter(|seen| seen.is_deleting && route.is(SCALE_SET)) {
            self.tell_peers_of_deletion(Key(principal, set.digest)).await;
        }
        self.learn(principal, route.clone(), seen, is_whole, sent).await;
    }

    /// Learns from an entry that another replica fetched, the first time that it is looked up here.
    pub(crate) async fn note_entry(&self, principal: Principal, entry: &Entry) {
        let Some(seen) = entry.unlearned.lock().take() else { return };
        let (route, sent) = (Arc::new(Route::new(&Method::GET, &entry.url, None)), entry.start.sent);
        self.table.adopt(principal, &route.tracked, &entry.tombstones, sent);
        if entry.status == StatusCode::OK {
            Box::pin(self.learn(principal, route, seen, entry.document.has_distinct_members, sent)).await;
        }
    }

    /// ARM answered `route` with `error`, which says that something is not there.
    pub(crate) async fn note_absence(&self, principal: Principal, route: &Route, error: &[u8]) {
        let error = ArmError::parse(error);
        let is_top_gone = error.has_code("ParentResourceNotFound") || error.has_code("ResourceGroupNotFound");
        let top = route.tracked.first().copied().filter(|_| is_top_gone);
        for resource in route.own_tracked().into_iter().chain(top) {
            if self.table.missed(principal, resource)
                && let Some((_, id)) = scale_set_of(route).filter(|(set, _)| set.id == resource.id)
            {
                self.invalidate_scale_sets(&[Stamp::resource(id)]).await;
            }
        }
    }

    /// Whether any replica last saw a scale set being deleted. Only a reason to ask ARM: it may have been made anew.
    pub(crate) async fn may_be_deleting(&self, principal: Principal, set: TrackedResource) -> bool {
        match (self.table.state(principal, set), &self.peers) {
            (Some(TombstoneState::Deleting), _) => true,
            (_, Some(peers)) => !peers.raised(&[Flag::Deleting(Key(principal, set.id))]).await.is_empty(),
            (_, None) => false,
        }
    }

    async fn tell_peers_of_deletion(&self, scale_set: Key) {
        if let Some(peers) = &self.peers {
            peers.raise(Flag::Deleting(scale_set), self.ttl).await;
        }
    }

    async fn learn(
        &self,
        principal: Principal,
        route: Arc<Route>,
        seen: Vec<SeenResource>,
        is_whole: bool,
        sent: Instant,
    ) {
        let table = self.table.clone();
        let bytes = seen.len() * BYTES_PER_RESOURCE;
        let vanished_sets = offload(bytes, move || {
            for (collection, resources) in implied(&table, principal, &route, &seen) {
                table.saw(Key(principal, collection), resources, false, sent);
            }
            let is_tracked_list = route.is_list && route.path.group().is_some() && route.kind?.gets_tombstones;
            let collection = route.own_tracked().map(|own| own.collection).or(is_tracked_list.then_some(route.id))?;
            let is_all = is_tracked_list && is_whole && route.read()?.lists_everything;
            Some(table.saw(Key(principal, collection), seen, is_all, sent)).filter(|_| route.is(SCALE_SET))
        });
        let vanished_sets = vanished_sets.await.into_iter().flatten();
        let stamps: Vec<_> = vanished_sets.map(|set| Stamp::resource(&set.id.to_ascii_lowercase())).collect();
        self.invalidate_scale_sets(&stamps).await;
    }

    /// A scale set that is gone takes its VMs' entries with it.
    async fn invalidate_scale_sets(&self, stamps: &[Stamp]) {
        if !stamps.is_empty() {
            self.entries.invalidate(stamps).await;
            self.metrics.invalidated(Cause::ScaleSetGone);
        }
    }
}

/// The scale set that a path names or sits under, and its id.
fn scale_set_of(route: &Route) -> Option<(TrackedResource, &str)> {
    let set = route.tracked.first().filter(|_| route.kind.is_some_and(|kind| kind.name.starts_with(SCALE_SET)))?;
    Some((*set, route.path.prefix(route.path.provided()?.offset + 2)))
}

/// What an answer shows of other collections, which its caller may never read.
fn implied(
    table: &Table,
    principal: Principal,
    route: &Route,
    seen: &[SeenResource],
) -> AHashMap<Digest, Vec<SeenResource>> {
    let mut by_collection = AHashMap::<_, Vec<_>>::new();
    if route.path.group().is_none() {
        // A subscription's list holds parts of its groups' lists.
        for resource in seen {
            if let Some((list, _)) = resource.id.rsplit_once('/') {
                by_collection.entry(Digest::of_id(list)).or_default().push(resource.clone());
            }
        }
    } else if let Some((set, id)) = scale_set_of(route).filter(|(set, _)| set.id != route.id)
        && table.state(principal, set) != Some(TombstoneState::Deleting)
    {
        // An answer from under a scale set shows that the set exists.
        let alive = SeenResource { digest: set.id, id: id.into(), computer_name: None, is_deleting: false };
        by_collection.insert(set.collection, vec![alive]);
    }
    by_collection
}
