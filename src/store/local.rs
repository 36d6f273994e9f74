//! The store of a single process.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use ahash::RandomState;
use async_trait::async_trait;
use parking_lot::RwLock;
use quick_cache::{Lifecycle, OptionsBuilder, Weighter, unsync};
use tokio::time::Instant;

use super::{
    Entries, Key, SETTLING, SourceState, Stored,
    records::{History, NewRecord, RecordTable, Records, WINDOW},
};
use crate::{
    Config,
    arm::{claims::Principal, route::Route, stamp::Stamp},
    message::{Budget, Entry, Sequence, Start, Version},
};

const CELLS: usize = 1 << 16;
/// The rest is for entries that have yet to be read again. With the default 3%, a list would not fit in.
const HOT_SHARE: f64 = 0.6;
/// Longer than any fetch, so that forgetting an answer this old costs no entry.
const ANSWER_MEMORY: Duration = Duration::from_secs(120);

pub(crate) struct LocalStore {
    clock: Clock,
    memory: Budget,
    /// When each stamp last moved.
    stamps: Cells,
    slots: RwLock<unsync::Cache<Key, Slot, SlotWeight, RandomState, Evicted>>,
    evicted: Evicted,
    /// Each slot with an entry holds a clone, so the count is right however a slot goes.
    entry_count: Arc<()>,
    records: RecordTable,
}

struct Slot {
    answered: Sequence,
    entry: Option<Arc<Entry>>,
    _counted: Option<Arc<()>>,
}

/// Nanoseconds since start, never the same twice.
struct Clock {
    epoch: Instant,
    last: AtomicU64,
}

impl Clock {
    fn tick(&self) -> u64 {
        let now = self.nanos();
        let next = |last: u64| now.max(last + 1);
        next(self.last.update(SeqCst, SeqCst, next))
    }

    fn nanos(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    fn is_within(&self, tick: u64, span: Duration) -> bool {
        tick != 0 && Duration::from_nanos(self.nanos().saturating_sub(tick)) < span
    }
}

/// Times indexed by hash. They only rise, so a collision errs on the side of a miss.
#[derive(Clone)]
struct Cells(Arc<[AtomicU64]>);

impl Cells {
    fn new() -> Self {
        Self((0..CELLS).map(|_| AtomicU64::new(0)).collect())
    }

    fn at(&self, hash: u64) -> &AtomicU64 {
        &self.0[hash as usize % CELLS]
    }
}

/// When the slots that were evicted had last been answered, so that an older list cannot answer in their place.
#[derive(Clone)]
struct Evicted(Cells);

impl Evicted {
    fn of(&self, key: &Key) -> &AtomicU64 {
        self.0.at((key.0.0.0 ^ key.1.0) as u64)
    }
}

impl Lifecycle<Key, Slot> for Evicted {
    /// Evicted entries, freed once the operation is over.
    type RequestState = Vec<Slot>;

    fn on_evict(&self, evicted: &mut Vec<Slot>, key: Key, slot: Slot) {
        self.of(&key).fetch_max(slot.answered.0, SeqCst);
        evicted.push(slot);
    }
}

struct SlotWeight;

impl Weighter<Key, Slot> for SlotWeight {
    fn weight(&self, _: &Key, slot: &Slot) -> u64 {
        // With the cache's own bookkeeping for the slot and its ghost.
        (256 + slot.entry.as_ref().map_or(0, |entry| entry.weight())) as u64
    }
}

impl LocalStore {
    pub(crate) fn new(config: &Config) -> Self {
        let max_bytes = config.cache.store_bytes();
        let evicted = Evicted(Cells::new());
        let options = OptionsBuilder::new()
            .weight_capacity(max_bytes)
            .hot_allocation(HOT_SHARE)
            .estimated_items_capacity((max_bytes / 8192).max(1) as usize)
            .build()
            .expect("both capacities are set");
        Self {
            clock: Clock { epoch: Instant::now(), last: AtomicU64::new(0) },
            memory: Budget::new(config.cache.max_size.as_u64()),
            stamps: Cells::new(),
            slots: RwLock::new(unsync::Cache::with_options(options, SlotWeight, RandomState::new(), evicted.clone())),
            evicted,
            entry_count: Arc::default(),
            records: RecordTable::new(config),
        }
    }

    fn moves(&self, stamps: &[Stamp]) -> impl Iterator<Item = u64> {
        stamps.iter().map(|stamp| self.stamps.at(stamp.0).load(SeqCst))
    }

    fn version(&self, stamps: &[Stamp]) -> Version {
        Version(self.moves(stamps).fold(0, u64::wrapping_add))
    }

    fn follows_write(&self, stamps: &[Stamp]) -> bool {
        self.clock.is_within(self.moves(stamps).max().unwrap_or(0), SETTLING)
    }

    fn answered(&self, key: &Key, slot: Option<&Slot>) -> Sequence {
        slot.map_or_else(|| Sequence(self.evicted.of(key).load(SeqCst)), |slot| slot.answered)
    }
}

#[async_trait]
impl Entries for LocalStore {
    async fn lookup(&self, principal: Principal, route: &Route) -> Stored {
        let mut stored = Stored { follows_write: self.follows_write(&route.stamps), ..Stored::default() };
        let slots = self.slots.read();
        for (state, source) in stored.sources.iter_mut().zip(route.read().iter().flat_map(|read| &read.sources)) {
            let key = Key(principal, source.url);
            let slot = slots.get(&key);
            *state = SourceState {
                version: self.version(&source.stamps),
                answered: self.answered(&key, slot),
                entry: slot.and_then(|slot| slot.entry.clone()),
            };
        }
        stored
    }

    async fn begin(&self, _: Principal, route: &Route) -> Start {
        Start {
            sequence: Sequence(self.clock.tick()),
            version: self.version(&route.stamps),
            sent: Instant::now(),
            follows_write: self.follows_write(&route.stamps),
        }
    }

    async fn finish(&self, principal: Principal, route: &Arc<Route>, entry: Option<Arc<Entry>>) {
        if let Some(read) = route.read() {
            let key = Key(principal, read.own().url);
            let mut freed = Vec::new();
            let mut slots = self.slots.write();
            let last = slots.peek(&key);
            // Freed after the lock is released: it may be megabytes.
            let _replaced = last.and_then(|slot| slot.entry.clone());
            let entry = entry.filter(|entry| entry.start.sequence > self.answered(&key, last));
            let _counted = entry.is_some().then(|| self.entry_count.clone());
            slots.insert_with_lifecycle(
                key,
                Slot { answered: Sequence(self.clock.tick()), entry, _counted },
                &mut freed,
            );
            drop(slots);
        }
    }

    async fn invalidate(&self, stamps: &[Stamp]) {
        for stamp in stamps {
            self.stamps.at(stamp.0).fetch_max(self.clock.tick(), SeqCst);
        }
    }

    fn held(&self) -> Vec<(Principal, Arc<Entry>)> {
        self.slots.read().iter().filter_map(|(key, slot)| Some((key.0, slot.entry.clone()?))).collect()
    }

    fn memory(&self) -> &Budget {
        &self.memory
    }

    fn size(&self) -> (usize, u64) {
        (Arc::strong_count(&self.entry_count) - 1, self.slots.read().weight())
    }

    fn sweep(&self) {
        let now = Instant::now();
        let is_spent = |slot: &Slot| {
            !self.clock.is_within(slot.answered.0, ANSWER_MEMORY)
                && !slot.entry.as_ref().is_some_and(|entry| entry.is_of_use(now))
        };
        let spent: Vec<_> = self.slots.read().iter().filter(|(_, slot)| is_spent(slot)).map(|(key, _)| *key).collect();
        // One lock each, so that hits get through in between.
        for key in spent {
            let mut slots = self.slots.write();
            if let Some((_, slot)) = slots.remove_if(&key, is_spent) {
                self.evicted.of(&key).fetch_max(slot.answered.0, SeqCst);
                drop(slots);
            }
        }
        self.records.sweep();
    }
}

#[async_trait]
impl Records for LocalStore {
    fn has_room(&self) -> bool {
        self.records.has_room()
    }

    async fn add(&self, key: Key, new: NewRecord<'_>) {
        self.records.add(key, &new, Sequence(self.clock.tick()));
    }

    async fn history(&self, keys: &[Key]) -> History {
        // An earlier process may have given hits.
        let lost_before = (self.clock.epoch.elapsed() < WINDOW).then_some(Sequence(0));
        History { records: self.records.get(keys), lost_before }
    }
}
