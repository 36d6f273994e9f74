//! What is built from a list: once for each principal and generation, within a bound in bytes.

use std::{any::Any, sync::Arc};

use prometheus::{IntCounter, IntGauge};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter, sync::Cache};
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::problem::Problem;
use crate::{metrics::Metrics, store::Key};

const MAX_LISTS: usize = 16_384;
const SMALLEST_WEIGHT: usize = 512;

/// The little that the inventory keeps of one kind of list.
pub(super) trait Index: Any + Send + Sync {
    /// The fields of a member that are read.
    type Member: DeserializeOwned + Send + 'static;

    fn new(members: Vec<Self::Member>) -> Self;

    /// Roughly the bytes that this holds.
    fn weight(&self) -> usize;

    /// Changes when VMs or scale sets come or go.
    fn fingerprint(&self) -> u64 {
        0
    }
}

/// The same for the same ids in any order.
pub(super) fn fingerprint<'a>(ids: impl Iterator<Item = &'a str>) -> u64 {
    ids.map(|id| xxh3_64(id.as_bytes())).fold(0, u64::wrapping_add)
}

pub(super) type AnyIndex = Arc<dyn Any + Send + Sync>;

pub(super) struct Indexes {
    by_generation: Cache<(Key, u64), (AnyIndex, usize), IndexWeight>,
    /// The generation last built of each list.
    latest: Cache<Key, u64>,
    builds: IntCounter,
    bytes: IntGauge,
}

#[derive(Clone)]
struct IndexWeight;

impl Weighter<(Key, u64), (AnyIndex, usize)> for IndexWeight {
    fn weight(&self, _: &(Key, u64), (_, weight): &(AnyIndex, usize)) -> u64 {
        (SMALLEST_WEIGHT + weight) as u64
    }
}

impl Indexes {
    pub(super) fn new(max_bytes: u64, metrics: &Metrics) -> Self {
        // One shard, or an index larger than a shard's share would be built for every request.
        let mut options = OptionsBuilder::new();
        options.shards(1).estimated_items_capacity(1024).weight_capacity(max_bytes);
        let options = options.build().expect("both capacities are set");
        Self {
            by_generation: Cache::with_options(options, IndexWeight, DefaultHashBuilder::default(), Default::default()),
            latest: Cache::new(MAX_LISTS),
            builds: metrics.counter("inventory_index_builds_total", "Indexes built from stored lists."),
            bytes: metrics.gauge("inventory_index_bytes", "Bytes that the inventory's indexes hold."),
        }
    }

    /// The index of one generation. Callers that ask at once share one run of `build`.
    pub(super) async fn get_or_build<I: Index>(
        &self,
        list: Key,
        generation: u64,
        build: impl Future<Output = Result<I, Problem>>,
    ) -> Result<AnyIndex, Problem> {
        let vacancy = match self.by_generation.get_value_or_guard_async(&(list, generation)).await {
            Ok((index, _)) => return Ok(index),
            Err(vacancy) => vacancy,
        };
        let index = Arc::new(build.await?);
        if let Some(earlier) = self.latest.get(&list).filter(|earlier| *earlier != generation) {
            self.by_generation.remove(&(list, earlier));
        }
        self.latest.insert(list, generation);
        let _ = vacancy.insert((index.clone(), index.weight()));
        self.builds.inc();
        self.bytes.set(self.by_generation.weight() as i64);
        Ok(index)
    }

    /// The index last built of a list, however old.
    pub(super) fn last<I: Index>(&self, list: Key) -> Option<Arc<I>> {
        self.by_generation.get(&(list, self.latest.get(&list)?))?.0.downcast().ok()
    }
}
