//! When a list is worth fetching in place of its members, for one principal in one subscription.
//!
//! Misses are the evidence that a list will pay, and the [`Allowance`] bounds what is lost when it does not.

use std::{sync::Arc, time::Duration};

use ahash::AHashMap;
use strum::IntoStaticStr;
use tokio::{sync::Notify, time::Instant};

use super::{
    allowance::Allowance,
    history::{ListHistory, MOST_MISSES, Running, Size},
};
use crate::{arm::digest::Digest, layer::miss::Miss, message::Entry};

/// Fewer misses are scattered reads.
const RUN: usize = 4;
/// So many misses among siblings are a sweep, and any list that is missed twice is a part of it.
const SWEEP: usize = 8;
/// The pages with which the first of some sibling lists is tried. Lists no longer than this do not wait for each other.
const SHORT: usize = 3;
/// The misses after which a list that was given up as too long is tried again, or may overdraw.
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
    pub(super) allowance: Allowance,
    /// By URL.
    pub(super) lists: AHashMap<Digest, ListHistory>,
    /// Told whenever a prefetch ends.
    pub(super) ends: Arc<Notify>,
    /// How many misses and hits each one here stands for, since other replicas get the rest.
    pub(super) weight: usize,
    pub(super) now: Instant,
}

/// A list to fetch, which the allowance has paid for.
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
    /// A long run of a scale set's NICs missed, and their list may cost more than the allowance has.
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
    /// It is worth fetching, but the allowance is short.
    Unfunded,
    /// It is worth fetching, but would have to wait for quota.
    NoRoom,
    /// A sibling is under way, which will show what such lists are worth.
    Undecided,
    NotWorthIt,
}

/// What sibling lists show together.
#[derive(Default)]
struct Siblings {
    misses: usize,
    hits: usize,
    hits_to_pay: usize,
    smallest: Option<Size>,
    largest: Option<Size>,
    has_running: bool,
}

impl Ledger {
    pub(super) fn new(weight: usize, now: Instant) -> Self {
        Self { allowance: Allowance::new(now), lists: AHashMap::new(), ends: Arc::default(), weight, now }
    }

    pub(super) fn advance(&mut self, now: Instant) {
        // Hits first: they came soon after the last update, and fade from then.
        self.allowance.note_hits(self.lists.values_mut().map(|list| list.advance(now)).sum());
        self.allowance.advance(now);
        self.now = now;
        if self.allowance.readers.is_crowd() {
            self.lists.values_mut().filter_map(|list| list.running.as_mut()).for_each(|list| list.is_awaited = true);
        }
    }

    pub(super) fn history(&mut self, list: &Miss) -> &mut ListHistory {
        let (url, now) = (list.key().1, self.now);
        if self.lists.len() >= MAX_LISTS
            && !self.lists.contains_key(&url)
            && let Some((&oldest, _)) = self.lists.iter().min_by_key(|(_, list)| list.used)
        {
            self.lists.remove(&oldest);
        }
        let history = self.lists.entry(url).or_insert_with(|| ListHistory::new(list, now));
        history.used = now;
        history
    }

    /// Those who waited for it pay at once, since others decide by the allowance before they have been answered.
    pub(super) fn note_answer(&mut self, list: &Miss, entry: &Entry, is_on_trial: bool) {
        let now = self.now;
        let answered = self.history(list).note_answer(list, entry, is_on_trial, now);
        self.allowance.note_hits(answered);
    }

    /// Weighs a list that a member has missed, and pays for it if it is to be fetched.
    pub(super) fn weigh(&mut self, url: Digest, is_wide: bool, has_room: bool) -> Verdict {
        let Some(own) = self.lists.get(&url) else { return Verdict::NotWorthIt };
        let siblings = self.siblings(own);
        let size = siblings.expected(own);
        let Some(reason) = self.reason(own, &siblings, size, is_wide) else {
            let is_being_tried = siblings.misses >= SWEEP && siblings.has_running && siblings.hits_to_pay == 0;
            return if is_being_tried { Verdict::Undecided } else { Verdict::NotWorthIt };
        };
        if !has_room {
            return Verdict::NoRoom;
        }
        // With no length to go by, it may take whatever can be risked.
        let is_open_ended = own.cut_at.is_some() || own.size.is_none();
        let is_first = siblings.largest.is_none() && own.cut_at.is_none();
        if is_first && siblings.has_running {
            return Verdict::Undecided;
        }
        let mut others = if size.pages > SHORT { self.companions(url, own) } else { Vec::new() };
        let total = size.pages + others.iter().map(|(_, size)| size.pages).sum::<usize>();
        let has_enough_misses = reason != Reason::Siblings || size.pages <= SHORT || siblings.misses * 2 >= total;
        let can_fetch_all = has_enough_misses && self.allowance.covers(total);
        if !others.is_empty() && !can_fetch_all {
            if reason != Reason::PaidBefore && self.misses(own) < own.price(size) * LONELY {
                return Verdict::Unfunded;
            }
            others.clear();
        } else if !has_enough_misses {
            return Verdict::NotWorthIt;
        }
        let least = if is_first && !own.is_scarce { SHORT } else { size.pages };
        let most = self.most_pages(own, is_wide, 0);
        let is_long_run = self.misses(own) >= long_run(own) && others.is_empty();
        let is_unbounded = own.cut_at.is_some() || is_open_ended && siblings.largest.is_none();
        let can_overdraw = is_long_run && self.can_overdraw(own) && size.pages <= LONG;
        let (pages, reason) = if can_overdraw && is_unbounded {
            (LONG, Reason::Overdraft)
        } else if is_long_run && is_unbounded && own.is_scarce && most < longest(own) {
            // Each try that falls short drains the bucket for nothing.
            return Verdict::Unfunded;
        } else if is_long_run && is_unbounded && most >= least {
            (most, reason)
        } else if self.allowance.can_spare(2 * total) {
            // Room for growth, and for a sibling that is longer than the rest.
            let guess =
                if is_open_ended && !own.is_scarce { LONG.min(self.allowance.savings() / GUESS_SHARE) } else { 0 };
            (guess.max(2 * size.pages).max(least), reason)
        } else if self.allowance.covers(least) {
            (least, reason)
        } else if can_overdraw {
            (LONG, Reason::Overdraft)
        } else {
            return Verdict::Unfunded;
        };
        let growth = if self.allowance.can_spare(2 * total) { 2 } else { 1 };
        let others = others.into_iter().map(|(url, size)| self.order(url, growth * size.pages, size, Reason::Together));
        let others = others.flatten().collect();
        self.order(url, pages, size, reason).map_or(Verdict::NotWorthIt, |own| Verdict::Fetch(own, others))
    }

    /// The further pages that a list under way may take, now that more of its members have missed.
    pub(super) fn extend(&mut self, url: Digest, is_wide: bool) -> usize {
        let Some(own) = self.lists.get(&url).filter(|own| own.size.is_none()) else { return 0 };
        let (misses, paid) = (self.misses(own), own.running.as_ref().map_or(0, |running| running.pages));
        let is_overdraft = misses >= LONG_RUN && self.can_overdraw(own);
        let is_run = misses >= if own.is_scarce || own.may_overdraw { long_run(own) } else { SWEEP };
        let pages = if is_overdraft { LONG } else { self.most_pages(own, is_wide, paid) };
        let patience_ends = is_overdraft.then(|| self.now + self.patience());
        let Some(running) = self.lists.get_mut(&url).and_then(|own| own.running.as_mut()).filter(|_| is_run) else {
            return 0;
        };
        let more = pages.saturating_sub(paid);
        running.pages += more;
        running.patience_ends = running.patience_ends.or(patience_ends);
        self.allowance.spend(more);
        more
    }

    /// The lists to fetch beside one that a reader asks for.
    pub(super) fn order_beside(&mut self, url: Digest) -> Vec<Order> {
        let Some(own) = self.lists.get(&url).filter(|own| own.is_hot(self.weight, self.now)) else { return Vec::new() };
        let others = self.companions(url, own);
        let order = |(url, size): (Digest, Size)| {
            self.allowance.covers(size.pages + 1).then(|| self.order(url, size.pages + 1, size, Reason::Together))?
        };
        others.into_iter().filter_map(order).collect()
    }

    pub(super) fn patience(&self) -> Duration {
        self.allowance.patience().min(super::LONGEST_WAIT)
    }

    fn misses(&self, list: &ListHistory) -> usize {
        list.misses() * self.weight
    }

    fn siblings(&self, own: &ListHistory) -> Siblings {
        let mut siblings = Siblings::default();
        for list in self.lists.values().filter(|list| list.sibling_key == own.sibling_key) {
            let (hits, hits_to_pay) = list.earnings(self.now).unwrap_or_default();
            siblings.misses += self.misses(list);
            siblings.hits += hits * self.weight;
            siblings.hits_to_pay += hits_to_pay;
            siblings.smallest = siblings.smallest.into_iter().chain(list.size).min_by_key(|size| size.pages);
            siblings.largest = siblings.largest.into_iter().chain(list.size).max_by_key(|size| size.pages);
            siblings.has_running |= list.running.is_some();
        }
        siblings
    }

    /// Why the list would pay, if it would.
    fn reason(&self, own: &ListHistory, siblings: &Siblings, size: Size, is_wide: bool) -> Option<Reason> {
        let (misses, earnings) = (self.misses(own), own.earnings(self.now));
        let is_guessed = own.cut_at.is_some_and(|cut| siblings.largest.is_none_or(|largest| largest.pages <= cut));
        let needed = if is_guessed { own.price(size).max(long_run(own)) } else { own.price(size).max(RUN) };
        let is_run = misses >= needed.min(MOST_MISSES);
        let have_siblings_paid =
            siblings.hits_to_pay > 0 && siblings.hits >= siblings.hits_to_pay && earnings.is_none();
        let is_cheap = !is_guessed && (size.pages == 1 || !own.is_scarce) && size.views < LONG_RUN * RUN;
        if own.cut_at.is_none() && earnings.is_some_and(|(hits, to_pay)| hits * self.weight >= to_pay) {
            Some(Reason::PaidBefore)
        } else if is_wide {
            // It has to be cheaper than the lists that it stands for.
            (is_run && own.spread() >= size.pages.max(SPREAD)).then_some(Reason::Groups)
        } else if is_run {
            Some(Reason::Misses)
        } else {
            let is_swept = siblings.misses >= SWEEP && own.misses() > 1;
            (is_cheap && (is_swept || have_siblings_paid && size.pages <= SHORT)).then_some(Reason::Siblings)
        }
    }

    /// The most pages that the allowance can risk on a list for which it has `paid` so many already.
    fn most_pages(&self, own: &ListHistory, is_wide: bool, paid: usize) -> usize {
        let most = longest(own).min(paid + self.allowance.calls());
        if is_wide { most.min(own.spread()) } else { most }
    }

    /// Not while more than a first try is still to be earned back.
    fn can_overdraw(&self, own: &ListHistory) -> bool {
        own.may_overdraw && self.allowance.has_lost_at_most(SHORT)
    }

    /// The long lists that are read with this one. A caller that needs several gets on only while all are fresh.
    fn companions(&self, url: Digest, own: &ListHistory) -> Vec<(Digest, Size)> {
        let (siblings, since) = (self.siblings(own), own.last.as_ref().map_or(self.now, |last| last.sent));
        let size_if_together = |other: &ListHistory| {
            let is_swept =
                other.sibling_key == own.sibling_key && other.misses() > 0 && other.misses() * STRAY >= own.misses();
            let was_fresh_too = other.last.as_ref().is_some_and(|last| last.expires > since);
            let size =
                if is_swept { Some(siblings.expected(other)).filter(|_| siblings.largest.is_some()) } else { None };
            size.or(other.size.filter(|_| was_fresh_too && other.is_hot(self.weight, self.now)))
        };
        let idle = self.lists.iter().filter(|(_, list)| list.running.is_none() && !list.is_paused(self.now));
        idle.filter(|(other, _)| **other != url)
            .filter_map(|(url, other)| Some((*url, size_if_together(other).filter(|size| size.pages > 1)?)))
            .collect()
    }

    fn order(&mut self, url: Digest, pages: usize, size: Size, reason: Reason) -> Option<Order> {
        let patience_ends = (reason == Reason::Overdraft).then(|| self.now + self.patience());
        let is_awaited = patience_ends.is_some() || self.allowance.may_wait_for(size.took);
        let list = self.lists.get_mut(&url)?;
        list.running = Some(Running { pages, is_awaited, patience_ends, fetch: None });
        self.allowance.spend(pages);
        Some(Order { url, target: list.target.clone(), pages, reason })
    }
}

impl Siblings {
    /// What a list will cost: what it did, or else what its siblings do.
    fn expected(&self, list: &ListHistory) -> Size {
        let Some(cut) = list.cut_at else { return list.size.or(self.smallest).unwrap_or(Size::ONE_PAGE) };
        self.largest.filter(|size| size.pages > cut).unwrap_or(Size { pages: 2 * cut, ..Size::ONE_PAGE })
    }
}

fn long_run(list: &ListHistory) -> usize {
    if list.is_scarce { list.price(Size { pages: SCARCE_LONG, ..Size::ONE_PAGE }) } else { LONG_RUN }
}

/// A scarce list's first try has drawn on the same third of its bucket.
fn longest(list: &ListHistory) -> usize {
    if list.is_scarce { SCARCE_LONG - usize::from(list.cut_at.is_some()) } else { LONG }
}
