//! The refresh that an unknown node or id forces: one for each principal, resource group and TTL.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use prometheus::IntCounter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::{
    problem::Problem,
    reader::Reader,
    resource_group::{ResourceGroup, Target},
};
use crate::{
    arm::{
        digest::Digest,
        types::{SCALE_SET, SCALE_SET_VM, TypeId, VM},
    },
    config::TtlConfig,
    message::Failure,
    metrics::Metrics,
    store::Key,
    task::InFlight,
};

const MAX_REMEMBERED: usize = 16_384;
const LISTS_AT_ONCE: usize = 4;

pub(super) struct Refreshes {
    /// Zero only if none of the lists that a search reads is cached.
    interval: Duration,
    running: InFlight<Key, Result<(), Problem>>,
    /// When the last refresh that succeeded began. One that failed has shown nothing, so no 404 may rest on it.
    latest: Cache<Key, Instant>,
    forced: IntCounter,
}

/// Whose refresh a request has waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Refreshed {
    /// Its own: every list that it had read is now newer than the request.
    ForThis,
    /// One that may have been of other lists, or up to a TTL ago.
    ForAnother,
}

impl Refreshes {
    pub(super) fn new(ttl: &TtlConfig, metrics: &Metrics) -> Self {
        let help = "Refreshes that an unknown node or provider id forced.";
        let mut ttls = [SCALE_SET_VM, SCALE_SET, VM].into_iter().filter_map(TypeId::named).map(|kind| ttl.of(kind));
        Self {
            interval: ttls.find(|ttl| !ttl.is_zero()).unwrap_or_default(),
            running: InFlight::default(),
            latest: Cache::new(MAX_REMEMBERED),
            forced: metrics.counter("inventory_refreshes_total", help),
        }
    }
}

/// Fetches again the lists that a fruitless search has read, if it is time. Search once more afterwards.
pub(super) async fn refresh(reader: &Arc<Reader>, home: &ResourceGroup) -> Result<Refreshed, Problem> {
    let refreshes = &reader.inventory.refreshes;
    // With no TTL, or no trust in the token, nothing was answered from the cache.
    let Some(principal) = reader.principal().filter(|_| !refreshes.interval.is_zero()) else {
        return Ok(Refreshed::ForThis);
    };
    let key = Key(principal, Digest::of(&[&home.subscription, &home.name]));
    let lists = reader.forget_cached_lists();
    while refreshes.latest.get(&key).is_none_or(|began| began.elapsed() >= refreshes.interval) {
        let (refresh, is_ours) = refreshes.running.join_or_start(key, run(key, reader.clone(), lists.clone()));
        refreshes.forced.inc_by((is_ours && !lists.is_empty()).into());
        match refresh.result().await.unwrap_or_else(|| Err(Failure::Upstream("the refresh was aborted".into()).into()))
        {
            Ok(()) => return Ok(if is_ours { Refreshed::ForThis } else { Refreshed::ForAnother }),
            Err(problem) if !is_ours && is_about_its_sender(&problem) => {}
            Err(problem) => return Err(problem),
        }
    }
    Ok(Refreshed::ForAnother)
}

async fn run(key: Key, reader: Arc<Reader>, lists: Vec<Target>) -> Result<(), Problem> {
    let began = Instant::now();
    let force = |list| {
        let reader = reader.clone();
        async move { reader.force(&list).await }
    };
    stream::iter(lists).map(force).buffered(LISTS_AT_ONCE).try_collect::<()>().await?;
    reader.inventory.refreshes.latest.insert(key, began);
    Ok(())
}

/// Another request may have another token, and other lists.
fn is_about_its_sender(problem: &Problem) -> bool {
    matches!(problem.arm_status(), Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND))
}
