//! When a list is worth fetching in place of its members, for one principal in one subscription.
//!
//! Misses are the evidence that a list will pay, and the [`Budget`] bounds what is lost when it does not.

use std::{sync::Arc, time::Duration};

use ahash::AHashMap;
use strum::IntoStaticStr;
use tokio::{sync::Notify, time::Instant};

use super::{
    account::{Account, Flight, MOST_MISSES, Size},
    budget::Budget,
};
use crate::{arm::digest::Digest, layer::miss::Miss, message::Entry};

/// Fewer misses are scattered reads.
const RUN: usize = 4;
/// So many misses among siblings are a sweep, and any list that is missed twice is a part of it.
const SWEEP: usize = 8;
/// The pages with which the first list of a family is tried. Lists no longer than this do not wait for each other.
const SHORT: usize = 3;
/// If it has more, it takes so many misses.
const LONG_RUN: usize = 16;
/// The most that is risked on a list of unknown length: 1,000 members at 50 to a page, and room.
const LONG: usize = 21;
/// A third of the bucket of a scale set's VM list.
const SCARCE_LONG: usize = 10;
/// A list of unknown length may take this share of the savings.
const GUESS_SHARE: usize = 4;
/// Misses over so many groups go to the subscription's list.
const SPREAD: usize = 3;
/// A list that is missed this many times less often than another is no part of the same sweep.
const STRAY: usize = 8;
/// A list whose misses are this many times its price waits for no other.
const LONELY: usize = 3;
const MAX_LISTS: usize = 2048;

pub(super) struct Ledger {
    pub(super) budget: Budget,
    /// By URL.
    pub(super) lists: AHashMap<Digest, Account>,
    /// Told whenever a prefetch ends.
    pub(super) landings: Arc<Notify>,
    /// How many misses and hits each one here stands for, since other replicas get the rest.
    pub(super) weight: usize,
    pub(super) now: Instant,
}

/// A list to fetch, which the budget has paid for.
pub(super) struct Order {
    pub(super) url: Digest,
    /// The path and query.
    pub(super) target: String,
    pub(super) pages: usize,
    pub(super) reason: Reason,
}

#[derive(Clone, Copy, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Reason {
    /// A run of its own members missed.
    Misses,
    /// A long run of a scale set's NICs missed, and their list may cost more than the budget has.
    Overdraft,
    PaidBefore,
    /// Its siblings have paid, or are being swept.
    Siblings,
    /// It is the subscription's, and members of many groups missed.
    Groups,
    /// It is read together with another.
    Together,
}

pub(super) enum Verdict {
    /// The list, and those that leave with it.
    Fetch(Order, Vec<Order>),
    /// It is worth fetching, but the budget is short.
    Unfunded,
    /// It is worth fetching, but would have to wait for quota.
    NoRoom,
    /// A sibling is under way, which will show what such lists are worth.
    Undecided,
    NotWorthIt,
}

/// What the lists of one family show together.
#[derive(Default)]
struct Family {
    misses: usize,
    hits: usize,
    hits_to_pay: usize,
    smallest: Option<Size>,
    largest: Option<Size>,
    has_flight: bool,
}

impl Ledger {
    pub(super) fn new(weight: usize, now: Instant) -> Self {
        Self { budget: Budget::new(now), lists: AHashMap::new(), landings: Arc::default(), weight, now }
    }

    pub(super) fn advance(&mut self, now: Instant) {
        // Hits first: they came soon after the last update, and fade from then.
        self.budget.note_hits(self.lists.values_mut().map(|list| list.advance(now)).sum());
        self.budget.advance(now);
        self.now = now;
    }

    pub(super) fn account(&mut self, list: &Miss) -> &mut Account {
        let (url, now) = (list.key().1, self.now);
        if self.lists.len() >= MAX_LISTS
            && !self.lists.contains_key(&url)
            && let Some((&oldest, _)) = self.lists.iter().min_by_key(|(_, list)| list.used)
        {
            self.lists.remove(&oldest);
        }
        let account = self.lists.entry(url).or_insert_with(|| Account::new(list, now));
        account.used = now;
        account
    }

    /// Those who waited for it pay at once, since others decide by the budget before they have been answered.
    pub(super) fn note_answer(&mut self, list: &Miss, entry: &Entry, is_on_trial: bool) {
        let now = self.now;
        let answered = self.account(list).note_answer(list, entry, is_on_trial, now);
        self.budget.note_hits(answered);
    }

    /// Weighs a list that a member has missed, and pays for it if it is to be fetched.
    pub(super) fn weigh(&mut self, url: Digest, is_wide: bool, has_room: bool) -> Verdict {
        let Some(own) = self.lists.get(&url) else { return Verdict::NotWorthIt };
        let family = self.family(own);
        let size = family.expected(own);
        let Some(reason) = self.reason(own, &family, size, is_wide) else {
            let is_scouted = family.misses >= SWEEP && family.has_flight && family.hits_to_pay == 0;
            return if is_scouted { Verdict::Undecided } else { Verdict::NotWorthIt };
        };
        if !has_room {
            return Verdict::NoRoom;
        }
        // With no length to go by, it may take whatever can be risked.
        let is_open_ended = own.cut_at.is_some() || own.size.is_none();
        let is_first = family.largest.is_none() && own.cut_at.is_none();
        if is_first && family.has_flight {
            return Verdict::Undecided;
        }
        let mut others = if size.pages > SHORT { self.companions(url, own) } else { Vec::new() };
        let total = size.pages + others.iter().map(|(_, size)| size.pages).sum::<usize>();
        let is_proved = reason != Reason::Siblings || size.pages <= SHORT || family.misses * 2 >= total;
        if !others.is_empty() && !(is_proved && self.budget.covers(total)) {
            if reason != Reason::PaidBefore && self.misses(own) < own.price(size) * LONELY {
                return Verdict::Unfunded;
            }
            others.clear();
        } else if !is_proved {
            return Verdict::NotWorthIt;
        }
        let least = if is_first && !own.is_scarce { SHORT } else { size.pages };
        let most = self.most_pages(own, is_wide, 0);
        let is_long_run = self.misses(own) >= long_run(own) && others.is_empty();
        let is_unbounded = own.cut_at.is_some() || is_open_ended && family.largest.is_none();
        let can_overdraw = is_long_run && self.can_overdraw(own) && size.pages <= LONG;
        let (pages, reason) = if can_overdraw && is_unbounded {
            (LONG, Reason::Overdraft)
        } else if is_long_run && is_unbounded && own.is_scarce && most < longest(own) {
            // Each try that falls short drains the bucket for nothing.
            return Verdict::Unfunded;
        } else if is_long_run && is_unbounded && most >= least {
            (most, reason)
        } else if self.budget.can_spare(2 * total) {
            // Room for growth, and for a sibling that is longer than the rest.
            let guess = if is_open_ended && !own.is_scarce { LONG.min(self.budget.savings() / GUESS_SHARE) } else { 0 };
            (guess.max(2 * size.pages).max(least), reason)
        } else if self.budget.covers(least) {
            (least, reason)
        } else if can_overdraw {
            (LONG, Reason::Overdraft)
        } else {
            return Verdict::Unfunded;
        };
        let growth = if self.budget.can_spare(2 * total) { 2 } else { 1 };
        let others = others.into_iter().map(|(url, size)| self.order(url, growth * size.pages, size, Reason::Together));
        let others = others.flatten().collect();
        self.order(url, pages, size, reason).map_or(Verdict::NotWorthIt, |own| Verdict::Fetch(own, others))
    }

    /// The further pages that a list under way may take, now that more of its members have missed.
    pub(super) fn extend(&mut self, url: Digest, is_wide: bool) -> usize {
        let Some(own) = self.lists.get(&url).filter(|own| own.size.is_none()) else { return 0 };
        let (misses, paid) = (self.misses(own), own.flight.as_ref().map_or(0, |flight| flight.pages));
        let is_overdraft = misses >= LONG_RUN && self.can_overdraw(own);
        let is_run = misses >= if own.is_scarce || own.may_overdraw { long_run(own) } else { SWEEP };
        let pages = if is_overdraft { LONG } else { self.most_pages(own, is_wide, paid) };
        let patience_ends = is_overdraft.then(|| self.now + self.patience());
        let Some(flight) = self.lists.get_mut(&url).and_then(|own| own.flight.as_mut()).filter(|_| is_run) else {
            return 0;
        };
        let more = pages.saturating_sub(paid);
        flight.pages += more;
        flight.patience_ends = flight.patience_ends.or(patience_ends);
        self.budget.spend(more);
        more
    }

    /// The lists to fetch beside one that a reader asks for.
    pub(super) fn order_beside(&mut self, url: Digest) -> Vec<Order> {
        let Some(own) = self.lists.get(&url).filter(|own| own.is_hot(self.weight, self.now)) else { return Vec::new() };
        let others = self.companions(url, own);
        let order = |(url, size): (Digest, Size)| {
            self.budget.covers(size.pages + 1).then(|| self.order(url, size.pages + 1, size, Reason::Together))?
        };
        others.into_iter().filter_map(order).collect()
    }

    pub(super) fn patience(&self) -> Duration {
        self.budget.patience().min(super::LONGEST_WAIT)
    }

    fn misses(&self, list: &Account) -> usize {
        list.misses() * self.weight
    }

    fn family(&self, own: &Account) -> Family {
        let mut family = Family::default();
        for list in self.lists.values().filter(|list| list.family == own.family) {
            let (hits, hits_to_pay) = list.earnings(self.now).unwrap_or_default();
            family.misses += self.misses(list);
            family.hits += hits * self.weight;
            family.hits_to_pay += hits_to_pay;
            family.smallest = family.smallest.into_iter().chain(list.size).min_by_key(|size| size.pages);
            family.largest = family.largest.into_iter().chain(list.size).max_by_key(|size| size.pages);
            family.has_flight |= list.flight.is_some();
        }
        family
    }

    /// Why the list would pay, if it would.
    fn reason(&self, own: &Account, family: &Family, size: Size, is_wide: bool) -> Option<Reason> {
        let (misses, earnings) = (self.misses(own), own.earnings(self.now));
        let is_guessed = own.cut_at.is_some_and(|cut| family.largest.is_none_or(|largest| largest.pages <= cut));
        let needed = if is_guessed { own.price(size).max(long_run(own)) } else { own.price(size).max(RUN) };
        let is_run = misses >= needed.min(MOST_MISSES);
        let have_siblings_paid = family.hits_to_pay > 0 && family.hits >= family.hits_to_pay && earnings.is_none();
        let is_cheap = !is_guessed && (size.pages == 1 || !own.is_scarce) && size.views < LONG_RUN * RUN;
        if own.cut_at.is_none() && earnings.is_some_and(|(hits, to_pay)| hits * self.weight >= to_pay) {
            Some(Reason::PaidBefore)
        } else if is_wide {
            // It has to be cheaper than the lists that it stands for.
            (is_run && own.spread() >= size.pages.max(SPREAD)).then_some(Reason::Groups)
        } else if is_run {
            Some(Reason::Misses)
        } else {
            let is_swept = family.misses >= SWEEP && own.misses() > 1;
            (is_cheap && (is_swept || have_siblings_paid && size.pages <= SHORT)).then_some(Reason::Siblings)
        }
    }

    /// The most pages that the budget can risk on a list for which it has `paid` so many already.
    fn most_pages(&self, own: &Account, is_wide: bool, paid: usize) -> usize {
        let most = longest(own).min(paid + self.budget.calls());
        if is_wide { most.min(own.spread()) } else { most }
    }

    /// Not while more than a first try is still to be earned back.
    fn can_overdraw(&self, own: &Account) -> bool {
        own.may_overdraw && self.budget.has_lost_at_most(SHORT)
    }

    /// The long lists that are read with this one. A caller that needs several gets on only while all are fresh.
    fn companions(&self, url: Digest, own: &Account) -> Vec<(Digest, Size)> {
        let (family, since) = (self.family(own), own.last.as_ref().map_or(self.now, |last| last.sent));
        let size_if_together = |other: &Account| {
            let is_swept = other.family == own.family && other.misses() > 0 && other.misses() * STRAY >= own.misses();
            let was_fresh_too = other.last.as_ref().is_some_and(|last| last.expires > since);
            let size = if is_swept { Some(family.expected(other)).filter(|_| family.largest.is_some()) } else { None };
            size.or(other.size.filter(|_| was_fresh_too && other.is_hot(self.weight, self.now)))
        };
        let idle = self.lists.iter().filter(|(_, list)| list.flight.is_none() && !list.is_paused(self.now));
        idle.filter(|(other, _)| **other != url)
            .filter_map(|(url, other)| Some((*url, size_if_together(other).filter(|size| size.pages > 1)?)))
            .collect()
    }

    fn order(&mut self, url: Digest, pages: usize, size: Size, reason: Reason) -> Option<Order> {
        let patience_ends = (reason == Reason::Overdraft).then(|| self.now + self.patience());
        let is_awaited = patience_ends.is_some() || self.budget.may_wait_for(size.took);
        let list = self.lists.get_mut(&url)?;
        list.flight = Some(Flight { pages, is_awaited, patience_ends, fetch: None });
        self.budget.spend(pages);
        Some(Order { url, target: list.target.clone(), pages, reason })
    }
}

impl Family {
    /// What a list will cost: what it did, or else what its siblings do.
    fn expected(&self, list: &Account) -> Size {
        let Some(cut) = list.cut_at else { return list.size.or(self.smallest).unwrap_or(Size::ONE_PAGE) };
        self.largest.filter(|size| size.pages > cut).unwrap_or(Size { pages: 2 * cut, ..Size::ONE_PAGE })
    }
}

fn long_run(list: &Account) -> usize {
    if list.is_scarce { list.price(Size { pages: SCARCE_LONG, ..Size::ONE_PAGE }) } else { LONG_RUN }
}

/// A scarce list's first try has drawn on the same third of its bucket.
fn longest(list: &Account) -> usize {
    if list.is_scarce { SCARCE_LONG - usize::from(list.cut_at.is_some()) } else { LONG }
}
