//! The members that missed lately, which pay for fetching their lists.

use std::{collections::VecDeque, time::Duration};

use ahash::AHashMap;
use quick_cache::unsync::Cache;
use tokio::time::Instant;

use super::Key;
use crate::arm::digest::Digest;

/// How many of its latest misses a family remembers.
pub(super) const FAMILY_MEMORY: usize = 512;
const MAX_RUNS: usize = 10_000;
const MAX_FAMILIES: usize = 256;

pub(crate) struct Miss {
    pub(crate) member: Digest,
    pub(crate) list: Key,
    /// The list's path and query.
    pub(crate) target: String,
    /// Names one principal's lists of one type in one subscription.
    pub(crate) family: Key,
}

#[derive(Default)]
pub(crate) struct Tally {
    /// The list's distinct members that missed.
    pub(crate) misses: usize,
    /// The same for each target in its family. Empty until `misses` has passed the threshold.
    pub(crate) family: Vec<(String, usize)>,
}

/// The misses of a single process.
pub(super) struct Misses {
    runs: Cache<Key, AHashMap<Digest, Instant>>,
    /// Oldest first.
    families: Cache<Key, VecDeque<(Instant, Miss)>>,
}

impl Misses {
    pub(super) fn new() -> Self {
        Self { runs: Cache::new(MAX_RUNS), families: Cache::new(MAX_FAMILIES) }
    }

    pub(super) fn count(&mut self, miss: Miss, window: Duration, threshold: usize) -> Tally {
        let (now, list, family) = (Instant::now(), miss.list, miss.family);
        let mut run = self.runs.remove(&list).map(|(_, run)| run).unwrap_or_default();
        run.retain(|_, missed| now - *missed < window);
        run.insert(miss.member, now);
        let misses = run.len();
        self.runs.insert(list, run);

        let mut log = self.families.remove(&family).map(|(_, log)| log).unwrap_or_default();
        log.retain(|(missed, earlier)| now - *missed < window && earlier.member != miss.member);
        if log.len() >= FAMILY_MEMORY {
            log.pop_front();
        }
        log.push_back((now, miss));
        let mut counts = AHashMap::<&str, usize>::new();
        if misses > threshold {
            log.iter().for_each(|(_, miss)| *counts.entry(&miss.target).or_default() += 1);
        }
        let counts = counts.into_iter().map(|(target, count)| (target.to_owned(), count)).collect();
        self.families.insert(family, log);
        Tally { misses, family: counts }
    }

    pub(super) fn spend(&mut self, family: Key, lists: &[Key]) {
        self.families.remove(&family);
        for list in lists {
            self.runs.remove(list);
        }
    }
}
