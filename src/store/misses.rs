//! The members that missed lately, which pay for fetching their lists.

use std::{collections::VecDeque, time::Duration};

use ahash::{AHashMap, RandomState};
use quick_cache::{Weighter, unsync::Cache};
use tokio::time::Instant;

use super::Key;
use crate::arm::digest::Digest;

/// How many of its latest misses a family remembers.
pub(super) const FAMILY_MEMORY: usize = 512;
const MAX_RUNS: usize = 10_000;
/// For all families. Callers choose the length of a target.
const FAMILY_BYTES: u64 = 2 << 20;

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
    families: Cache<Key, Log, LogWeight, RandomState>,
}

/// Oldest first.
type Log = VecDeque<(Instant, Miss)>;

struct LogWeight;

impl Weighter<Key, Log> for LogWeight {
    fn weight(&self, _: &Key, log: &Log) -> u64 {
        let targets: usize = log.iter().map(|(_, miss)| miss.target.capacity()).sum();
        (256 + log.capacity() * size_of::<(Instant, Miss)>() + targets) as u64
    }
}

impl Misses {
    pub(super) fn new() -> Self {
        let families = Cache::with(FAMILY_BYTES, LogWeight, RandomState::new(), Default::default());
        Self { runs: Cache::new(MAX_RUNS), families }
    }

    pub(super) fn count(&mut self, miss: Miss, window: Duration, threshold: usize) -> Tally {
        let (now, list, family) = (Instant::now(), miss.list, miss.family);
        let mut run = self.runs.remove(&list).map(|(_, run)| run).unwrap_or_default();
        run.retain(|_, missed| now - *missed < window);
        run.insert(miss.member, now);
        let misses = run.len();
        self.runs.insert(list, run);

        let mut log = self.families.remove(&family).map(|(_, log)| log).unwrap_or_default();
        log.drain(..log.partition_point(|(missed, _)| now - *missed >= window));
        log.retain(|(_, earlier)| earlier.member != miss.member);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arm::claims::Principal;

    #[test]
    fn long_targets_of_many_families_stay_within_the_bound() {
        let (mut misses, key) = (Misses::new(), |number| Key(Principal::ANONYMOUS, Digest(number)));
        for number in 0..2000 {
            let miss =
                Miss { member: Digest(number), list: key(number), target: "a".repeat(8000), family: key(number / 20) };
            assert_eq!(misses.count(miss, Duration::MAX, 8).misses, 1);
        }
        let held: usize = misses.families.iter().flat_map(|(_, log)| log).map(|(_, miss)| miss.target.len()).sum();
        assert!((1..=FAMILY_BYTES).contains(&(held as u64)), "{held} bytes");
    }
}
