//! Turns a run of member misses into one fetch of their list.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use tokio::time::Instant;

use super::{Cache, Reader, fill::Landing};
use crate::{
    arm::{route::Route, types::SCALE_SET_VM},
    layer::Stack,
    store::{Key, Look},
};

const PAGES_IF_UNKNOWN: usize = 8;
const FEWEST_MISSES: usize = 4;
/// Compute charges a list of scale-set VMs for each VM, though to a bucket many times the size.
const VMS_PER_MISS: usize = 50;
const MAX_LISTS: usize = 16_384;
/// How long members are fetched singly after a list was of no use.
const PAUSE: Duration = Duration::from_secs(60);
/// Roles change slowly.
const PAUSE_IF_FORBIDDEN: Duration = Duration::from_secs(600);

pub(super) struct Promotion {
    /// How many misses each list is worth, from its last fetch.
    costs: quick_cache::sync::Cache<Key, usize>,
    paused_until: quick_cache::sync::Cache<Key, Instant>,
}

impl Promotion {
    pub(super) fn new() -> Self {
        Self { costs: quick_cache::sync::Cache::new(MAX_LISTS), paused_until: quick_cache::sync::Cache::new(MAX_LISTS) }
    }

    pub(super) fn note_list(&self, list: Key, route: &Route, pages: u32, members: usize) {
        if route.is_list && route.read().is_some_and(|read| read.holds_twins) {
            let charge = if route.is(SCALE_SET_VM) { members / VMS_PER_MISS } else { 0 };
            self.costs.insert(list, charge.max(pages as usize).max(FEWEST_MISSES));
        }
    }

    fn note_landing(&self, list: Key, landing: &Landing) {
        let pause = match landing {
            Landing::Elsewhere => return,
            Landing::Answered(list) if list.entry.status == StatusCode::FORBIDDEN => PAUSE_IF_FORBIDDEN,
            Landing::Answered(list)
                if list.entry.document.members.is_empty() || list.entry.age(Instant::now()) >= list.entry.life =>
            {
                PAUSE
            }
            Landing::Answered(_) => return,
            Landing::Failed(_) | Landing::TooLarge => PAUSE,
        };
        self.paused_until.insert(list, Instant::now() + pause);
    }
}

impl Cache {
    /// Waits for a member's list, if that is under way or worth fetching.
    pub(super) async fn fetch_list_for(
        self: &Arc<Self>,
        reader: &Reader,
        look: &Look,
        next: &Stack,
    ) -> Option<Landing> {
        let route = &reader.call.route;
        let list = Key(reader.principal, route.read()?.list()?.url);
        let window = self.max_age(reader);
        let state = &look.sources[1];
        // A fresh list has had its say, and a second would say the same.
        let is_fresh = state.entry.as_ref().is_some_and(|entry| {
            entry.start.version == state.version && entry.age(reader.call.arrived) < entry.life.min(window)
        });
        if !reader.is_proven
            || window.is_zero()
            || is_fresh
            || self.promotion.paused_until.get(&list).is_some_and(|until| Instant::now() < until)
            || self.filler.passes_through(list)
            || self.tombstones.cover(reader.principal, &route.owners)
        {
            return None;
        }
        let needs = self.needs(reader, look, 1);
        let flight = match self.flights.joinable(list, &needs) {
            Some(flight) => flight,
            None => {
                let cost = self.promotion.costs.get(&list).unwrap_or(PAGES_IF_UNKNOWN);
                if self.store.count_miss(list, route.id, window, cost).await <= cost {
                    return None;
                }
                let call = reader.call.get(&route.read()?.list_target(reader.call.target.as_str())?)?;
                let list_reader = Reader { call, ..*reader };
                if list_reader.key() != list || !self.quota.has_room(&list_reader.call) {
                    return None;
                }
                self.board(&list_reader, &needs, false, next).ok()?.0
            }
        };
        let landing = flight.landing().await;
        self.promotion.note_landing(list, &landing);
        Some(landing)
    }
}
