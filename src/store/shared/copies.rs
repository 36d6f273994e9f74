//! The decoded entries that a replica keeps, so that a hit moves no body.
//!
//! A copy answers only when the store has just named its ticket.

use std::sync::Arc;

use ahash::RandomState;
use parking_lot::RwLock;
use quick_cache::{Weighter, unsync};
use tokio::{sync::Semaphore, time::Instant};

use crate::store::{EntrySummary, Key, Ticket, Version, entry::Entry};

const TURNS: usize = 256;

pub(super) struct Copies {
    entries: RwLock<unsync::Cache<Key, Arc<Entry>, EntryWeight, RandomState>>,
    /// By hash of the key, so that many readers of a new entry decode it once.
    turns: Box<[Semaphore]>,
}

struct EntryWeight;

impl Weighter<Key, Arc<Entry>> for EntryWeight {
    fn weight(&self, _: &Key, entry: &Arc<Entry>) -> u64 {
        (256 + entry.weight()) as u64
    }
}

impl Copies {
    pub(super) fn new(max_bytes: u64) -> Self {
        let entries = unsync::Cache::with(max_bytes, EntryWeight, RandomState::new(), Default::default());
        Self { entries: RwLock::new(entries), turns: (0..TURNS).map(|_| Semaphore::new(1)).collect() }
    }

    pub(super) fn get(&self, key: Key) -> Option<Arc<Entry>> {
        self.entries.read().get(&key).cloned()
    }

    pub(super) fn set(&self, key: Key, entry: Option<Arc<Entry>>) {
        let mut entries = self.entries.write();
        // Freed after the lock is released: it may be megabytes.
        let _replaced = entries.remove(&key);
        if let Some(entry) = entry {
            entries.insert(key, entry);
        }
        drop(entries);
    }

    /// The entry that began at `ticket` under `version`: `held` if that is the one, or else from `load`.
    pub(super) async fn resolve(
        &self,
        key: Key,
        (ticket, version): (Ticket, Version),
        held: Option<Arc<Entry>>,
        load: impl Future<Output = Option<Entry>>,
    ) -> Option<Arc<Entry>> {
        let is_named = |entry: &Arc<Entry>| entry.start.ticket == ticket && entry.start.version == version;
        if let Some(held) = held.filter(is_named) {
            return Some(held);
        }
        let _turn = self.turns[(key.0.0.0 ^ key.1.0) as usize % TURNS].acquire().await;
        if let Some(loaded) = self.get(key).filter(is_named) {
            return Some(loaded);
        }
        let entry = Arc::new(load.await?);
        self.set(key, Some(entry.clone()));
        Some(entry).filter(is_named)
    }

    pub(super) fn summaries(&self) -> Vec<EntrySummary> {
        let entries: Vec<_> = self.entries.read().iter().map(|(key, entry)| (key.0, entry.clone())).collect();
        entries.into_iter().map(|(principal, entry)| entry.summary(principal)).collect()
    }

    pub(super) fn size(&self) -> (usize, u64) {
        let entries = self.entries.read();
        (entries.len(), entries.weight())
    }

    pub(super) fn sweep(&self) {
        let now = Instant::now();
        let spent: Vec<_> =
            self.entries.read().iter().filter(|(_, entry)| !entry.is_of_use(now)).map(|(key, _)| *key).collect();
        for key in spent {
            let _spent = self.entries.write().remove_if(&key, |entry| !entry.is_of_use(now));
        }
    }
}
