//! When a list is worth fetching in place of its members.
//!
//! A list's *price* is the member reads that it is worth. Its *credit* is its distinct members that missed
//! within one TTL, and its whole price once more if its last answer was hit enough to pay for another.
//! Lists that are read together pool their credit and leave together: a caller that needs several gets on
//! only while all are fresh.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use ahash::{AHashMap, RandomState};
use http::StatusCode;
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use quick_cache::{Weighter, unsync::Cache};
use strum::IntoStaticStr;
use tokio::time::Instant;

use crate::{
    arm::{
        digest::Digest,
        route::Route,
        types::{SCALE_SET_VM, TypeId},
    },
    layer::miss::{Fetched, Miss},
    message::{Entry, Failure},
    metrics::Metrics,
    store::Key,
};

const PRICE_IF_UNKNOWN: usize = 8;
/// What the first fetch of a list may take: 1,000 members, at ARM's usual 100 to a page.
const PAGES_IF_UNKNOWN: usize = 10;
const LOWEST_PRICE: usize = 4;
/// Compute charges a list of scale-set VMs for each VM, though to a bucket many times the size.
const VMS_PER_MISS: usize = 50;
/// An answer that was hit this many times for each page pays for the next.
const PAYBACK: usize = 2;
/// How long that holds. Compute takes a minute to refill the quota for one list of 1,000 VMs.
const MEMORY: Duration = Duration::from_secs(120);
/// A list that is missed this many times less often than another is no part of the same sweep.
const STRAY: usize = 8;
/// A list whose credit is this many times its price waits for no other.
const MOST_CREDIT: usize = 3;
/// How long members are fetched singly after a list was of no use. It doubles while that repeats.
const PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_mins(16);
/// Roles change slowly.
const PAUSE_IF_FORBIDDEN: Duration = Duration::from_secs(600);
const MAX_BYTES: u64 = 4 << 20;
const MAX_LISTS: usize = 512;

pub(super) struct Accounts {
    /// For each principal and subscription, by the list's URL.
    groups: Mutex<Cache<Key, Group, GroupWeight, RandomState>>,
    /// How many misses and hits each one here stands for, since other replicas get the rest.
    weight: usize,
    pauses: IntCounterVec,
}

type Group = AHashMap<Digest, Account>;

/// A list to fetch.
pub(super) struct Order {
    /// The path and query.
    pub(super) target: String,
    pub(super) pages: usize,
    pub(super) reason: Reason,
}

#[derive(Clone, Copy, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Reason {
    /// Its own members' misses paid for it.
    Misses,
    /// Its last answer did.
    PaidBefore,
    /// It is read together with another.
    Together,
}

struct Account {
    target: String,
    kind: Option<TypeId>,
    used: Instant,
    /// When each miss stops counting, by member.
    misses: AHashMap<Digest, Instant>,
    price: Option<usize>,
    last: Option<LastAnswer>,
    /// When the last pause began, and its length.
    pause: Option<(Instant, Duration)>,
}

struct LastAnswer {
    hits: Arc<AtomicUsize>,
    pages: usize,
    sent: Instant,
    expires: Instant,
    /// Whether misses paid for it in advance, so that it still has to earn its pages.
    is_on_trial: bool,
}

struct GroupWeight;

impl Weighter<Key, Group> for GroupWeight {
    fn weight(&self, _: &Key, group: &Group) -> u64 {
        group.values().map(|list| (256 + list.target.len() + 48 * list.misses.capacity()) as u64).sum()
    }
}

impl Accounts {
    pub(super) fn new(replicas: u32, metrics: &Metrics) -> Self {
        let help = "Times that a list was of no use to members, which are then fetched singly for a while.";
        Self {
            groups: Mutex::new(Cache::with(MAX_BYTES, GroupWeight, RandomState::new(), Default::default())),
            // A caller may stay with one replica, so the weight is kept low.
            weight: replicas.min(3) as usize,
            pauses: metrics.counters("prefetch_pauses_total", help, &["reason"]),
        }
    }

    /// Works on a list's account, and on the others of its group.
    fn update<T>(&self, list: &Miss, change: impl FnOnce(&mut Account, &mut Group) -> T) -> T {
        let (key, url, now) = (group_of(list), list.key().1, Instant::now());
        let mut groups = self.groups.lock();
        let mut others = groups.remove(&key).map(|(_, group)| group).unwrap_or_default();
        let mut own = others.remove(&url).unwrap_or_else(|| Account::new(list));
        if others.len() >= MAX_LISTS
            && let Some((&oldest, _)) = others.iter().min_by_key(|(_, list)| list.used)
        {
            others.remove(&oldest);
        }
        own.used = now;
        let result = change(&mut own, &mut others);
        others.insert(url, own);
        groups.insert(key, others);
        result
    }

    pub(super) fn is_paused(&self, list: &Miss) -> bool {
        self.groups
            .lock()
            .get(&group_of(list))
            .and_then(|group| group.get(&list.key().1))
            .is_some_and(Account::is_paused)
    }

    /// Counts a member's miss, and gives the lists to fetch now, the member's own last.
    pub(super) fn note_miss(&self, list: &Miss, member: Digest, has_room: bool) -> Vec<Order> {
        let (now, weight) = (Instant::now(), self.weight);
        self.update(list, |own, others| {
            if let Some(last) = own.last.as_mut().filter(|last| last.is_on_trial) {
                last.is_on_trial = false;
                if last.hits.load(Relaxed) * weight < last.pages {
                    self.pause(own, "unprofitable", PAUSE);
                    return Vec::new();
                }
                own.pause = None;
            }
            own.misses.retain(|_, ends| *ends > now);
            own.misses.insert(member, now + list.call.max_age.min(MEMORY));
            let (credit, price, misses) = (own.credit(weight), own.price(), own.misses());
            if credit <= price {
                return Vec::new();
            } else if !has_room {
                own.misses.clear();
                return Vec::new();
            }
            let is_swept_too = |other: &Account| other.kind == own.kind && other.misses() * STRAY >= misses;
            let is_together =
                |other: &Account| is_swept_too(other) || other.has_paid(weight) && other.was_read_beside(own);
            let mut together: Vec<_> =
                others.values_mut().filter(|other| !other.is_paused() && is_together(other)).collect();
            let pooled: usize = together.iter().map(|other| other.credit(weight)).sum();
            if credit + pooled <= price + together.iter().map(|other| other.pages()).sum::<usize>() {
                if credit <= price * MOST_CREDIT && !own.has_paid(weight) {
                    return Vec::new();
                }
                together.retain(|other| other.credit(weight) > other.price());
            }
            let reason = if own.has_paid(weight) { Reason::PaidBefore } else { Reason::Misses };
            together.into_iter().map(|other| other.order(Reason::Together)).chain([own.order(reason)]).collect()
        })
    }

    /// The lists to fetch beside one that a reader asks for.
    pub(super) fn note_reader(&self, list: &Miss) -> Vec<Order> {
        self.update(list, |own, others| {
            let is_hot = own.has_paid(self.weight) && own.last.as_ref().is_some_and(|last| last.pages > 1);
            let together =
                others.values_mut().filter(|other| is_hot && other.has_paid(self.weight) && other.was_read_beside(own));
            together.map(|other| other.order(Reason::Together)).collect()
        })
    }

    /// A list has been fetched whole.
    pub(super) fn note_answer(&self, list: &Miss, entry: &Entry) {
        self.update(list, |own, _| own.note_answer(&list.call.route, entry, false));
    }

    pub(super) fn note_prefetch(&self, list: &Miss, reason: Reason, fetched: &Result<Fetched, Failure>) {
        self.update(list, |own, _| {
            let answer = match fetched {
                Ok(Fetched::Answer(answer)) => answer,
                Ok(Fetched::LookAgain) => return,
                Err(Failure::Timeout) => return self.pause(own, "slow", PAUSE),
                _ => return self.pause(own, "failed", PAUSE),
            };
            let (entry, budget) = (&answer.entry, list.call.fetch.as_ref().map_or(0, |fetch| fetch.page_budget()));
            match entry.status {
                // That is about one token, not the list.
                StatusCode::UNAUTHORIZED => {}
                StatusCode::FORBIDDEN => self.pause(own, "forbidden", PAUSE_IF_FORBIDDEN),
                _ if entry.age(Instant::now()) >= entry.life => self.pause(own, "slow", PAUSE),
                _ if !answer.is_understood && entry.pages as usize == budget => own.price = Some(budget * 2),
                _ if entry.document.members.is_empty() => self.pause(own, "failed", PAUSE),
                _ => own.note_answer(&list.call.route, entry, reason == Reason::Misses),
            }
        });
    }

    fn pause(&self, list: &mut Account, reason: &str, least: Duration) {
        let doubled = list.pause.map_or(least, |(_, last)| last * 2);
        list.pause = Some((Instant::now(), doubled.clamp(least, LONGEST_PAUSE)));
        self.pauses.with_label_values(&[reason]).inc();
    }
}

impl Account {
    fn new(list: &Miss) -> Self {
        let (target, kind) = (list.call.target.to_string(), list.call.route.kind);
        Self { target, kind, used: Instant::now(), misses: AHashMap::new(), price: None, last: None, pause: None }
    }

    fn price(&self) -> usize {
        self.price.unwrap_or(PRICE_IF_UNKNOWN)
    }

    /// The pages that a fetch may take, with room for growth.
    fn pages(&self) -> usize {
        self.price.map_or(PAGES_IF_UNKNOWN, |price| price + 1)
    }

    fn misses(&self) -> usize {
        let now = Instant::now();
        self.misses.values().filter(|ends| **ends > now).count()
    }

    fn has_paid(&self, weight: usize) -> bool {
        let was_hit = |last: &LastAnswer| last.hits.load(Relaxed) * weight >= PAYBACK * last.pages.max(LOWEST_PRICE);
        self.last.as_ref().is_some_and(|last| last.sent.elapsed() < MEMORY && was_hit(last))
    }

    fn credit(&self, weight: usize) -> usize {
        self.misses() * weight + if self.has_paid(weight) { self.pages() } else { 0 }
    }

    fn is_paused(&self) -> bool {
        self.pause.is_some_and(|(began, length)| began.elapsed() < length)
    }

    /// Whether this list's last answer was still fresh when the other's was fetched, or is now.
    fn was_read_beside(&self, other: &Self) -> bool {
        let since = other.last.as_ref().map_or_else(Instant::now, |last| last.sent);
        self.last.as_ref().is_some_and(|last| last.pages > 1 && last.expires > since)
    }

    /// Spends the credit.
    fn order(&mut self, reason: Reason) -> Order {
        (self.misses, self.last) = (AHashMap::new(), None);
        Order { target: self.target.clone(), pages: self.pages(), reason }
    }

    fn note_answer(&mut self, route: &Route, list: &Entry, is_on_trial: bool) {
        let (pages, sent) = (list.pages as usize, list.start.sent);
        let views = if route.is(SCALE_SET_VM) { list.document.members.len() / VMS_PER_MISS } else { 0 };
        self.price = Some(pages.max(views).max(LOWEST_PRICE));
        self.last = Some(LastAnswer {
            hits: list.hits.clone(),
            pages,
            sent,
            expires: sent + list.life.min(MEMORY),
            is_on_trial,
        });
    }
}

fn group_of(list: &Miss) -> Key {
    Key(list.principal, list.call.route.subscription.unwrap_or_default())
}
