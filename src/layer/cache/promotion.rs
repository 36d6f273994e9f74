//! Turns a run of member misses into one fetch of their list.
//!
//! Each miss pays for one page, so that promotion costs at most twice the calls of no cache.

mod convoy;

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use tokio::time::Instant;

use super::{
    Cache, Reader,
    fill::Landing,
    flight::{Flight, Needs},
};
use crate::{
    arm::{digest::Digest, route::Route, types::SCALE_SET_VM},
    config::Limits,
    failure::Failure,
    layer::Stack,
    store::{Key, Look, entry::Entry, misses::Miss},
};

const PAGES_IF_UNKNOWN: usize = 8;
/// What the first fetch of a list may take: 1,000 members, at ARM's usual 100 to a page.
const FIRST_PAGES: usize = 10;
const FEWEST_MISSES: usize = 4;
/// Compute charges a list of scale-set VMs for each VM, though to a bucket many times the size.
const VMS_PER_MISS: usize = 50;
const MAX_LISTS: usize = 16_384;
/// How long members are fetched singly after a list was of no use. It doubles while that repeats.
const PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_mins(16);
/// Roles change slowly.
const PAUSE_IF_FORBIDDEN: Duration = Duration::from_secs(600);

pub(super) struct Promotion {
    /// How many misses each list is worth, from its last fetch.
    costs: quick_cache::sync::Cache<Key, usize>,
    /// When each list's last pause began, and its length.
    pauses: quick_cache::sync::Cache<Key, (Instant, Duration)>,
    /// How long a member waits for its list. It leaves time to fetch the member after all.
    patience: Duration,
}

/// Who waits for a flight.
#[derive(Clone, Copy)]
pub(super) enum Passenger {
    /// Asked for the flight's own URL, and so for all of its pages.
    Reader,
    /// Wants one member of the list, and pays for this many pages.
    Member(usize),
    /// Nobody yet: the list's earlier hits have paid for it.
    Companion,
}

/// The pages of a list that were fetched, and those that were paid for.
#[derive(Clone, Copy, Default)]
pub(super) struct Fare {
    later_pages: usize,
    /// `None` unless a member waits.
    paid: Option<usize>,
    is_whole_paid: bool,
    pub(super) ran_out: bool,
}

impl Fare {
    pub(super) fn admit(&mut self, passenger: Passenger) {
        match passenger {
            Passenger::Reader | Passenger::Companion => self.is_whole_paid = true,
            Passenger::Member(pages) => *self.paid.get_or_insert(0) += pages,
        }
    }

    pub(super) fn turn_page(&mut self) -> bool {
        self.ran_out = !self.is_whole_paid && self.paid.is_some_and(|paid| self.pages() >= paid);
        self.later_pages += usize::from(!self.ran_out);
        !self.ran_out
    }

    pub(super) fn has_member(&self) -> bool {
        self.paid.is_some()
    }

    fn pages(&self) -> usize {
        1 + self.later_pages
    }
}

/// How many reads of single members a list is worth. `route` is the list's own, or a member's.
#[inline]
pub(super) fn cost(route: &Route, list: &Entry) -> usize {
    let charge = if route.is(SCALE_SET_VM) { list.document.members.len() / VMS_PER_MISS } else { 0 };
    charge.max(list.pages as usize).max(FEWEST_MISSES)
}

impl Promotion {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            costs: quick_cache::sync::Cache::new(MAX_LISTS),
            pauses: quick_cache::sync::Cache::new(MAX_LISTS),
            patience: limits.list_timeout.min(limits.read_timeout / 3 * 2),
        }
    }

    pub(super) fn note_list(&self, key: Key, route: &Route, list: &Entry) {
        if route.is_list && route.read().is_some_and(|read| read.may_answer_members) {
            self.costs.insert(key, cost(route, list));
        }
    }

    /// Stops promoting a list that let down the members that waited for it.
    pub(super) fn note_landing(&self, list: Key, fare: Fare, landing: &Landing) {
        if !fare.has_member() {
            return;
        }
        if fare.ran_out {
            self.costs.insert(list, fare.pages() * 2);
        }
        match landing {
            Landing::Elsewhere => {}
            Landing::Failed(_) | Landing::TooLarge => self.pause(list, PAUSE),
            Landing::Answered(answered) => match &*answered.entry {
                // That is about one token, not the list.
                entry if entry.status == StatusCode::UNAUTHORIZED => {}
                entry if entry.status == StatusCode::FORBIDDEN => self.pause(list, PAUSE_IF_FORBIDDEN),
                entry if entry.age(Instant::now()) >= entry.life => self.pause(list, PAUSE),
                entry if entry.document.members.is_empty() && !fare.ran_out => self.pause(list, PAUSE),
                _ => drop(self.pauses.remove(&list)),
            },
        }
    }

    /// The pages that a list may take when it leaves with another.
    fn pages_for(&self, list: Key) -> usize {
        self.costs.get(&list).map_or(FIRST_PAGES, |cost| cost + 1)
    }

    fn pause(&self, list: Key, least: Duration) {
        let doubled = self.pauses.get(&list).map_or(least, |(_, last)| last * 2);
        self.pauses.insert(list, (Instant::now(), doubled.clamp(least, LONGEST_PAUSE)));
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
        let is_fresh = state
            .entry
            .as_ref()
            .is_some_and(|entry| entry.start.version == state.version && self.is_fresh(entry, reader));
        if !reader.is_proven || window.is_zero() || is_fresh || !self.may_promote(list, route) {
            return None;
        }
        let needs = self.needs(reader, look, 1);
        let flight = match self.flights.joinable(list, &needs) {
            Some(flight) => {
                // A list that waits for quota must not hold up members, which have buckets of their own.
                let has_left = flight.start.lock().is_some();
                if !has_left {
                    self.list_reader(reader, list)?;
                }
                flight.fare.lock().admit(Passenger::Member(1));
                flight
            }
            None => self.promote(reader, list, &needs, next).await?,
        };
        let landing = flight.landing(reader.call.arrived + self.promotion.patience).await;
        Some(landing.unwrap_or(Landing::Failed(Failure::Timeout)))
    }

    /// `route` is the list's own, or a member's.
    fn may_promote(&self, list: Key, route: &Route) -> bool {
        self.promotion.pauses.get(&list).is_none_or(|(began, length)| began.elapsed() >= length)
            && !self.filler.passes_through(list)
            && !self.flights.is_overdue(list)
            && !self.tombstones.cover(list.0, &route.tracked)
    }

    /// The read of a member's list, if it need not wait for quota.
    fn list_reader(&self, member: &Reader, list: Key) -> Option<Reader> {
        let call = member.call.get(&list_target(member)?)?;
        Some(Reader { call, ..*member }).filter(|own| own.key() == list && self.quota.has_room(&own.call))
    }

    /// Counts a member's miss. Once the misses have paid for its list and that list's siblings, starts them.
    async fn promote(self: &Arc<Self>, member: &Reader, list: Key, needs: &Needs, next: &Stack) -> Option<Arc<Flight>> {
        let route = &member.call.route;
        let family = Key(member.principal, Digest::of(&[route.path.subscription()?, route.kind?.name]));
        let known_cost = self.promotion.costs.get(&list);
        let cost = known_cost.unwrap_or(PAGES_IF_UNKNOWN);
        let miss = Miss { member: route.id, list, target: list_target(member)?, family };
        let tally = self.store.count_miss(miss, needs.max_age, cost).await;
        if tally.misses <= cost {
            return None;
        }
        let Some(reader) = self.list_reader(member, list) else {
            self.store.spend_misses(family, &[list]).await;
            return None;
        };
        let convoy = self.convoy(&reader, cost + 1, &tally)?;
        // With no family, the list is another replica's, which has spent the misses.
        if !tally.family.is_empty() {
            self.store.spend_misses(family, &convoy.lists().chain([list]).collect::<Vec<_>>()).await;
        }
        let pages =
            if known_cost.is_some() && convoy.is_empty() { tally.misses } else { self.promotion.pages_for(list) };
        self.launch(convoy, next);
        Some(self.board(&reader, needs, Passenger::Member(pages), false, next).ok()?.0)
    }
}

fn list_target(member: &Reader) -> Option<String> {
    member.call.route.read()?.list_target(member.call.target.as_str())
}
