//! Records in this process's memory. None is evicted: when room runs out, hits stop.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Event, NewRecord, Record, WINDOW};
use crate::{Config, message::Sequence, store::Key};

/// Roughly what a record takes with its share of the table.
const RECORD_BYTES: usize = 320;

pub(crate) struct RecordTable {
    by_key: Mutex<AHashMap<Key, Vec<Held>>>,
    bytes: AtomicUsize,
    max_bytes: usize,
}

struct Held {
    record: Record,
    expires: Instant,
}

impl RecordTable {
    pub(crate) fn new(config: &Config) -> Self {
        let max_bytes = usize::try_from(config.cache.record_bytes()).unwrap_or(usize::MAX);
        Self { by_key: Mutex::default(), bytes: AtomicUsize::new(0), max_bytes }
    }

    /// The last eighth is for the hits under way, and for what follows from earlier hits.
    pub(crate) fn has_room(&self) -> bool {
        self.bytes.load(Relaxed) < self.max_bytes / 8 * 7
    }

    pub(crate) fn contains(&self, key: Key, id: u64) -> bool {
        self.by_key.lock().get(&key).is_some_and(|held| held.iter().any(|held| held.record.id == id))
    }

    pub(crate) fn add(&self, key: Key, new: &NewRecord, at: Sequence) {
        let (now, fetched) = (Instant::now(), new.fetched.unwrap_or(at));
        let mut by_key = self.by_key.lock();
        let is_known_key = match by_key.get_mut(&key).map(|held| held.iter_mut().rfind(|held| held.record.id == new.id))
        {
            Some(Some(Held { record, expires })) => {
                record.count = if now < *expires { record.count.saturating_add(1) } else { 1 };
                (record.at, record.fetched, *expires) = (record.at.max(at), record.fetched.max(fetched), now + WINDOW);
                return;
            }
            held => held.is_some(),
        };
        let event = (new.event)();
        // Without any other event a write is at worst refused, so only a hit has to be kept.
        let limit = match event {
            Event::Hit(_) => usize::MAX,
            Event::Read { .. } if !is_known_key => self.max_bytes / 2,
            _ => self.max_bytes,
        };
        if self.bytes.load(Relaxed) + weight(&event) <= limit {
            self.bytes.fetch_add(weight(&event), Relaxed);
            let record = Record { id: new.id, client: new.client, event: Arc::new(event), count: 1, at, fetched };
            by_key.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(Held { record, expires: now + WINDOW });
        }
    }

    pub(crate) fn get(&self, keys: &[Key]) -> Vec<Vec<Record>> {
        let (by_key, now) = (self.by_key.lock(), Instant::now());
        let live = |key| by_key.get(key).into_iter().flatten().filter(|held| now < held.expires);
        keys.iter().map(|key| live(key).map(|held| held.record.clone()).collect()).collect()
    }

    pub(crate) fn sweep(&self) {
        let (mut spent, now) = (Vec::new(), Instant::now());
        self.by_key.lock().retain(|_, held| {
            spent.extend(held.extract_if(.., |held| now >= held.expires));
            !held.is_empty()
        });
        self.bytes.fetch_sub(spent.iter().map(|held| weight(&held.record.event)).sum(), Relaxed);
    }
}

fn weight(event: &Event) -> usize {
    RECORD_BYTES
        + match event {
            Event::Hit(snapshot) | Event::Checked(snapshot) => snapshot.url.len() + snapshot.bytes.len(),
            Event::Wrote(fields) => fields.iter().map(|field| size_of::<String>() + field.len()).sum(),
            Event::Matched(etag) => etag.len(),
            Event::Refused(fields) => size_of_val(&fields[..]),
            Event::Read { .. } | Event::Deleted => 0,
        }
}
