//! The write guard's records, which any replica may need for the PUT that follows a read.

use std::{sync::Arc, time::Duration};

use http::HeaderValue;
use tokio::time::Instant;

use super::{Replica, names, script};
use crate::{
    arm::route::Route,
    eventual::Eventual,
    store::{GUARD_WINDOW, Key, Version},
};

/// How long after a look its record counts as that of the answer.
const RECENT: Duration = Duration::from_secs(1);
pub(super) const RECORD_LIFE: Duration = GUARD_WINDOW.saturating_add(RECENT);
const MAX_RECENT: usize = 16_384;

/// What the last look at each resource recorded.
pub(super) struct RecentEtags(quick_cache::sync::Cache<Key, (Arc<[u8]>, Version, Instant)>);

impl RecentEtags {
    pub(super) fn new() -> Self {
        Self(quick_cache::sync::Cache::new(MAX_RECENT))
    }

    pub(super) fn recorded(&self, resource: Key, etag: Option<Vec<u8>>, version: Version) {
        match etag {
            Some(etag) => self.0.insert(resource, (etag.into(), version, Instant::now())),
            None => drop(self.0.remove(&resource)),
        }
    }

    fn has(&self, resource: Key, (etag, version): (&HeaderValue, Version)) -> bool {
        self.0.get(&resource).is_some_and(|(recorded, under, at)| {
            *recorded == *etag.as_bytes() && under == version && at.elapsed() < RECENT
        })
    }
}

impl Replica {
    pub(super) fn note_etag(
        self: &Arc<Self>,
        resource: Key,
        route: &Route,
        served: Option<(&HeaderValue, Version)>,
    ) -> Eventual<()> {
        if served.is_some_and(|served| self.etags.has(resource, served)) {
            return Eventual::Now(());
        }
        self.etags.0.remove(&resource);
        let mut call = script::call(&script::NOTE_ETAG);
        call.key(names::guard_record(resource));
        if let Some((etag, version)) = served {
            call.arg([script::version_text(version).as_bytes(), etag.as_bytes()].concat());
            call.arg(script::millis(RECORD_LIFE)).key(names::stamps(&route.stamps));
        }
        self.send(call, |_: Option<()>| ())
    }

    pub(super) fn hold_etag(self: &Arc<Self>, resource: Key, etag: &HeaderValue, life: Duration) -> Eventual<()> {
        let mut call = script::call(&script::HOLD_ETAG);
        call.key(names::guard_record(resource)).arg(etag.as_bytes()).arg(script::millis(life));
        self.send(call, |_: Option<()>| ())
    }

    pub(super) fn noted_etag(self: &Arc<Self>, resource: Key, route: &Route) -> Eventual<Option<HeaderValue>> {
        let mut call = script::call(&script::NOTED_ETAG);
        call.key(names::guard_record(resource)).key(names::stamps(&route.stamps));
        self.send(call, |etag: Option<Option<Vec<u8>>>| etag??.try_into().ok())
    }
}
