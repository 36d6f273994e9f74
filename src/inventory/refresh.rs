//! The refresh that an unknown node or id forces: one for each principal, resource group and TTL.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use prometheus::IntCounter;
use quick_cache::unsync::Cache;
use tokio::{sync::SetOnce, time::Instant};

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
    metrics::Metrics,
    store::Key,
};

const MAX_REMEMBERED: usize = 16_384;
const LISTS_AT_ONCE: usize = 4;

pub(super) struct Refreshes {
    /// Zero only if none of the lists that a search reads is cached.
    interval: Duration,
    latest: Mutex<Cache<Key, Arc<Refresh>>>,
    forced: IntCounter,
}

struct Refresh {
    began: Instant,
    end: SetOnce<Result<(), Problem>>,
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
            latest: Mutex::new(Cache::new(MAX_REMEMBERED)),
            forced: metrics.counter("inventory_refreshes_total", help),
        }
    }

    /// The refresh that holds now, and whether the caller has to run it.
    fn join(&self, key: Key) -> (Arc<Refresh>, bool) {
        let mut latest = self.latest.lock();
        let holds = |refresh: &&Arc<Refresh>| match refresh.end.get() {
            None => true,
            Some(Ok(())) => refresh.began.elapsed() < self.interval,
            // It has shown nothing, so no 404 may rest on it.
            Some(Err(_)) => false,
        };
        if let Some(refresh) = latest.get(&key).filter(holds) {
            return (refresh.clone(), false);
        }
        let refresh = Arc::new(Refresh { began: Instant::now(), end: SetOnce::new() });
        latest.insert(key, refresh.clone());
        (refresh, true)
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
    let mut lists = reader.forget_cached_lists();
    loop {
        let (refresh, is_ours) = refreshes.join(key);
        if is_ours {
            refreshes.forced.inc_by((!lists.is_empty()).into());
            // Detached, so that a caller who hangs up takes nothing from those who wait.
            tokio::spawn(run(refresh.clone(), reader.clone(), std::mem::take(&mut lists)));
        }
        match refresh.end.wait().await {
            Ok(()) => return Ok(if is_ours { Refreshed::ForThis } else { Refreshed::ForAnother }),
            Err(problem) if !is_ours && is_about_its_sender(problem) => {}
            Err(problem) => return Err(problem.clone()),
        }
    }
}

async fn run(refresh: Arc<Refresh>, reader: Arc<Reader>, lists: Vec<Target>) {
    let force = |list| {
        let reader = reader.clone();
        async move { reader.force(&list).await }
    };
    let _ = refresh.end.set(stream::iter(lists).map(force).buffered(LISTS_AT_ONCE).try_collect().await);
}

/// Another request may have another token, and other lists.
fn is_about_its_sender(problem: &Problem) -> bool {
    matches!(problem.arm_status(), Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND))
}
