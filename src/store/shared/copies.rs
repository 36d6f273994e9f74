//! The decoded entries that a replica keeps, so that a hit moves no body.
//!
//! A copy answers only when the store has just named its sequence.

use std::sync::Arc;

use ahash::RandomState;
use parking_lot::RwLock;
use quick_cache::{Weighter, unsync};
use tokio::time::Instant;

use crate::{
    arm::claims::Principal,
    message::{Entry, Sequence, Version},
    store::Key,
    task::InFlight,
};

pub(super) struct Copies {
    entries: RwLock<unsync::Cache<Key, Arc<Entry>, EntryWeight, RandomState>>,
    /// So that many readers of a new entry decode it once.
    loads: InFlight<(Key, u64), Option<Arc<Entry>>>,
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
        Self { entries: RwLock::new(entries), loads: InFlight::default() }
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

    /// The entry that began at `sequence` under `version`: `held` if that is the one, or else from `load`.
    pub(super) async fn resolve(
        self: &Arc<Self>,
        key: Key,
        (sequence, version): (Sequence, Version),
        held: Option<Arc<Entry>>,
        load: impl Future<Output = Option<Entry>> + Send + 'static,
    ) -> Option<Arc<Entry>> {
        let is_named = |entry: &Arc<Entry>| entry.start.sequence == sequence && entry.start.version == version;
        if let Some(held) = held.filter(is_named).or_else(|| self.get(key).filter(is_named)) {
            return Some(held);
        }
        let copies = self.clone();
        let (loading, _) = self.loads.join_or_start((key, sequence.0), async move {
            let entry = Arc::new(load.await?);
            copies.set(key, Some(entry.clone()));
            Some(entry)
        });
        loading.result().await?.filter(is_named)
    }

    pub(super) fn all(&self) -> Vec<(Principal, Arc<Entry>)> {
        self.entries.read().iter().map(|(key, entry)| (key.0, entry.clone())).collect()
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
