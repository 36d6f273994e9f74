//! Lists that one principal keeps reading side by side are fetched side by side.
//!
//! A list of ten pages takes two of its five seconds to arrive. A caller that needs several such lists
//! gets on only while all are fresh, so if each left by itself they would take turns in holding it up,
//! and a list that waited a minute for quota could expire unread.

use std::{sync::Arc, time::Duration};

use ahash::AHashMap;
use parking_lot::Mutex;
use quick_cache::unsync;
use tokio::time::{Instant, sleep};

use super::{Cache, Reader, promotion};
use crate::{
    arm::digest::Digest,
    layer::Stack,
    store::{Key, entry::Entry},
};

/// A list is hot once its hits have saved this many times the cost of fetching it.
const HOT: usize = 2;
/// A caller may stay with one replica, and even then must cost at most twice the calls of no cache.
const MOST_WEIGHT: u32 = 3;
/// Compute takes a minute to refill the quota for one list of 1,000 VMs.
const MEMORY: Duration = Duration::from_secs(120);
/// Lists that left together get their quota back within moments of each other.
const QUOTA_PAUSE: Duration = Duration::from_millis(100);
const QUOTA_TRIES: usize = 5;
const MAX_SETS: usize = 128;
const MAX_LISTS: usize = 64;
const LONGEST_TARGET: usize = 1024;

/// For each principal and subscription, the lists that were hot lately.
pub(super) struct WorkingSets {
    sets: Mutex<unsync::Cache<Key, AHashMap<Digest, HotList>>>,
    /// How many hits each one here stands for, since other replicas answer the rest.
    weight: usize,
}

struct HotList {
    /// The life of the answer that was hot.
    sent: Instant,
    expires: Instant,
    is_paged: bool,
    /// The path and query. Taken by the list's next fetch, since its hits pay for only one.
    target: Option<String>,
}

impl WorkingSets {
    pub(super) fn new(replicas: u32) -> Self {
        Self { sets: Mutex::new(unsync::Cache::new(MAX_SETS)), weight: replicas.min(MOST_WEIGHT) as usize }
    }

    /// Counts a reader who was answered from `list`, whole or with one member.
    #[inline]
    pub(super) fn count_hit(&self, reader: &Reader, list: &Entry) {
        if list.reaches_hits((HOT * promotion::cost(&reader.call.route, list)).div_ceil(self.weight)) {
            self.add(reader, list);
        }
    }

    fn add(&self, reader: &Reader, list: &Entry) -> Option<()> {
        let (route, target) = (&reader.call.route, reader.call.target.as_str());
        let read = route.read().filter(|_| target.len() <= LONGEST_TARGET)?;
        let (url, target) = match route.is_list {
            true => (read.own().url, target.to_owned()),
            false => (read.list()?.url, read.list_target(target)?),
        };
        let (key, sent) = (set_of(reader)?, list.start.sent);
        let hot =
            HotList { sent, expires: sent.checked_add(list.life)?, is_paged: list.pages > 1, target: Some(target) };
        let mut sets = self.sets.lock();
        let mut lists = sets.remove(&key).map(|(_, lists)| lists).unwrap_or_default();
        lists.retain(|_, list| list.sent.elapsed() < MEMORY);
        if lists.len() < MAX_LISTS || lists.contains_key(&url) {
            lists.insert(url, hot);
        }
        sets.insert(key, lists);
        Some(())
    }

    /// Whether the reader's own URL is a list of several pages that was hot lately.
    pub(super) fn is_hot_and_paged(&self, reader: &Reader) -> bool {
        let sets = self.sets.lock();
        let list = set_of(reader).and_then(|key| sets.get(&key)?.get(&reader.key().1));
        list.is_some_and(|list| list.is_paged && list.sent.elapsed() < MEMORY)
    }

    /// The lists that were hot beside the one that `leader` is fetching.
    fn companions(&self, leader: &Reader, is_promoted: bool) -> Option<Vec<String>> {
        let mut sets = self.sets.lock();
        let mut lists = sets.get_mut(&set_of(leader)?)?;
        let own = lists.get_mut(&leader.key().1).filter(|own| own.sent.elapsed() < MEMORY);
        let last_hot = own.and_then(|own| own.target.take().map(|_| own.sent));
        let since = last_hot.or(is_promoted.then(Instant::now))?;
        let beside = lists.values().filter(|list| list.expires > since);
        Some(beside.filter_map(|list| list.target.clone()).collect())
    }

    /// False if another fetch has already spent the list's hits.
    fn spend(&self, list: &Reader) -> bool {
        let mut sets = self.sets.lock();
        set_of(list).and_then(|key| sets.get_mut(&key)?.get_mut(&list.key().1)?.target.take()).is_some()
    }
}

fn set_of(reader: &Reader) -> Option<Key> {
    Some(Key(reader.principal, reader.call.route.subscription?))
}

impl Cache {
    /// Starts the companions of a list that turns out to have several pages, and waits for none.
    pub(super) fn fetch_companions(self: &Arc<Self>, leader: &Reader, is_promoted: bool, next: &Stack) {
        let now = Instant::now();
        if !leader.call.token.as_ref().is_some_and(|token| token.is_trusted(now)) {
            return;
        }
        // One that stays fresh for most of the leader's life is left alone.
        let horizon = now + self.lifetimes.ttl(&leader.call.route).min(MEMORY) / 4 * 3;
        for target in self.working_sets.companions(leader, is_promoted).unwrap_or_default() {
            let Some(mut call) = leader.call.get(&target) else { continue };
            call.arrived = horizon;
            let list = Reader { call, is_proven: true, max_age: Duration::MAX, ..*leader };
            tokio::spawn(self.clone().fetch_companion(list, next.clone()));
        }
    }

    async fn fetch_companion(self: Arc<Self>, list: Reader, next: Stack) {
        for _ in 0..QUOTA_TRIES {
            if self.filler.passes_through(list.key()) {
                return;
            } else if self.quota.has_room(&list.call) {
                let spend = || self.working_sets.spend(&list).then_some(promotion::Passenger::Companion);
                return self.prefetch(&list, spend, &next).await;
            }
            sleep(QUOTA_PAUSE).await;
        }
    }
}
