//! Confirms a cached list of a scale set's VMs with the group's list of scale sets, which has 36 times its quota.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus::IntCounterVec;
use quick_cache::unsync::Cache;
use serde::Deserialize;
use tokio::time::Instant;
use tower::ServiceExt;

use crate::{
    arm::{claims::Principal, digest::Digest, page::Envelope, path::ArmPath, query::Query},
    message::{Call, Entry, Inner},
    metrics::Metrics,
    store::Key,
    task::offload,
};

/// Earlier versions give no etag.
const FIRST_WITH_ETAG: &str = "2023-09-01";
const MAX_REMEMBERED: usize = 16_384;
/// In tenths of a call. A check that fails is a call more than going direct, so checks are made only
/// while they cost a group a few calls and a tenth of its reads, beyond the pages that they saved.
const CALL: i64 = 10;
const FIRST_CREDIT: i64 = 3 * CALL;
const MOST_CREDIT: i64 = 10 * CALL;

pub(super) struct Confirmer {
    /// Each scale set's etag, and since when it has been known.
    etags: Mutex<Cache<Key, (String, Instant)>>,
    groups: Mutex<Cache<Key, Group>>,
    results: IntCounterVec,
}

struct Group {
    credit: i64,
    /// Of its list of scale sets.
    pages: u32,
}

#[derive(Deserialize)]
pub(super) struct ScaleSet {
    id: String,
    etag: Option<String>,
    sku: Option<Sku>,
    properties: Properties,
}

#[derive(Deserialize)]
struct Sku {
    capacity: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    provisioning_state: Option<String>,
    orchestration_mode: Option<String>,
}

impl Confirmer {
    pub(super) fn new(metrics: &Metrics) -> Self {
        let help = "Hits on a scale set's VM list that a controller needed confirmed, by result.";
        Self {
            etags: Mutex::new(Cache::new(MAX_REMEMBERED)),
            groups: Mutex::new(Cache::new(MAX_REMEMBERED)),
            results: metrics.counters("list_confirmations_total", help, &["result"]),
        }
    }

    fn group<T>(&self, call: &Call, change: impl FnOnce(&mut Group) -> T) -> T {
        let (mut groups, key) = (self.groups.lock(), key(call, call.route.path.prefix(4)));
        let mut group = groups.remove(&key).map_or(Group { credit: FIRST_CREDIT, pages: 1 }, |(_, group)| group);
        let result = change(&mut group);
        group.credit = group.credit.min(MOST_CREDIT);
        groups.insert(key, group);
        result
    }

    pub(super) fn note_read(&self, call: &Call) {
        self.group(call, |group| group.credit += 1);
    }

    /// Whether the scale set is as it was when `list` was fetched.
    pub(super) async fn confirm(&self, call: &Call, list: &Arc<Entry>, inner: impl Inner) -> bool {
        let set = call.route.path.prefix(8);
        let etag_before =
            self.etags.lock().get(&key(call, set)).filter(|(_, since)| *since <= list.start.sent).cloned();
        let is_known = self.etags.lock().peek(&key(call, set)).is_some();
        let cost = self.group(call, |group| {
            Some(group.pages).filter(|pages| *pages <= list.pages && group.credit >= CALL * i64::from(*pages))
        });
        // A first check can confirm nothing, but it learns the etag for the next.
        let (Some(cost), false) = (cost, list.document.is_transitional || is_known && etag_before.is_none()) else {
            self.results.with_label_values(&["skipped"]).inc();
            return false;
        };
        let sets = self.read_sets(call, inner).await.unwrap_or_default();
        let now = sets.into_iter().find(|own| own.id.eq_ignore_ascii_case(set));
        let is_confirmed = now.zip(etag_before).is_some_and(|(now, (etag, _))| {
            now.is_settled_and_uniform()
                && now.etag == Some(etag)
                && now.sku.and_then(|sku| sku.capacity) == Some(list.document.length)
        });
        let saved = if is_confirmed { list.pages } else { 0 };
        self.group(call, |group| group.credit += CALL * (i64::from(saved) - i64::from(cost)));
        self.results.with_label_values(&[if is_confirmed { "confirmed" } else { "changed" }]).inc();
        is_confirmed
    }

    async fn read_sets(&self, call: &Call, inner: impl Inner) -> Option<Vec<ScaleSet>> {
        let query = Query::parse(call.target.query()?);
        let (path, version) =
            (ArmPath::parse(call.route.path.prefix(7)).encoded(), query.api_version()?.max(FIRST_WITH_ETAG));
        let read = call.get(&format!("{path}?api-version={}", crate::arm::path::encode(version)))?;
        let reply = inner.oneshot(Call { max_age: Duration::ZERO, ..read }).await.ok()?;
        self.note_sets(call, reply.served?).await
    }

    /// Learns the etags in a list of scale sets.
    pub(super) async fn note_sets(&self, call: &Call, list: Arc<Entry>) -> Option<Vec<ScaleSet>> {
        self.group(call, |group| group.pages = list.pages);
        let sets: Envelope<Vec<ScaleSet>> =
            offload(list.body.len(), move || serde_json::from_slice(&list.body)).await.ok()?;
        let mut etags = self.etags.lock();
        for (key, etag) in sets.value.iter().filter_map(|set| Some((key(call, &set.id), set.etag.as_ref()?))) {
            if etags.peek(&key).is_none_or(|(known, _)| known != etag) {
                etags.insert(key, (etag.clone(), Instant::now()));
            }
        }
        Some(sets.value)
    }
}

impl ScaleSet {
    fn is_settled_and_uniform(&self) -> bool {
        let Properties { provisioning_state, orchestration_mode } = &self.properties;
        provisioning_state.as_ref().is_some_and(|state| state.eq_ignore_ascii_case("Succeeded"))
            && orchestration_mode.as_ref().is_none_or(|mode| mode.eq_ignore_ascii_case("Uniform"))
    }
}

fn key(call: &Call, id: &str) -> Key {
    Key(call.claimed_principal().unwrap_or(Principal::ANONYMOUS), Digest::of_id(id))
}
