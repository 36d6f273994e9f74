//! One answer from ARM, made ready to be served many times.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Budget, Call, Start, body};
use crate::arm::{
    digest::Digest,
    document::{Document, SeenResource},
};

/// All that a later caller may see. The rest is about one request: ids, quota, cookies.
const REPLAYED_HEADERS: [HeaderName; 5] = [
    header::CONTENT_TYPE,
    header::CACHE_CONTROL,
    header::X_CONTENT_TYPE_OPTIONS,
    header::ETAG,
    HeaderName::from_static("x-ms-failure-cause"),
];

#[derive(Debug)]
pub(crate) struct Entry {
    /// The normalised path and query.
    pub(crate) url: Box<str>,
    pub(crate) status: StatusCode,
    pub(crate) headers: Box<[(HeaderName, HeaderValue)]>,
    pub(crate) body: Bytes,
    pub(crate) gzip: Option<Bytes>,
    pub(crate) document: Document,
    /// How many calls to ARM it took.
    pub(crate) pages: u32,
    /// The readers that a list has answered in this process. `prefetch` reads it after the entry is gone.
    pub(crate) hits: Arc<AtomicUsize>,
    pub(crate) start: Start,
    /// How long after `start.sent` it may answer.
    pub(crate) life: Duration,
    /// How long after `start.sent` it may answer when ARM fails.
    pub(crate) life_on_error: Duration,
    /// The id of the token that ARM gave it to.
    pub(crate) token: Option<Digest>,
    /// Equal for equal bodies.
    pub(crate) content: u64,
    /// Differs between any two entries.
    pub(crate) generation: u64,
    /// The tombstones under which a 404 was stored, for other replicas.
    pub(crate) tombstones: Vec<SharedTombstone>,
    /// What another replica's entry shows, until this one's tombstones have learned it.
    pub(crate) unlearned: Mutex<Option<Vec<SeenResource>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SharedTombstone {
    /// Among the route's tracked resources.
    pub(crate) position: usize,
    pub(crate) state: TombstoneState,
    pub(crate) age: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TombstoneState {
    /// ARM said so, or accepted a delete.
    Deleting,
    Gone,
}

impl Entry {
    pub(crate) fn next_generation() -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(0);
        LAST.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Copies the values, which would otherwise pin the connection's whole read buffer.
    pub(crate) fn replayed_headers(headers: &HeaderMap) -> Box<[(HeaderName, HeaderValue)]> {
        let copy = |name| {
            let value = HeaderValue::from_bytes(headers.get(&name)?.as_bytes()).ok()?;
            Some((name, value))
        };
        REPLAYED_HEADERS.into_iter().filter_map(copy).collect()
    }

    /// How old the answer is for a reader who arrived at `arrived`.
    pub(crate) fn age(&self, arrived: Instant) -> Duration {
        arrived.saturating_duration_since(self.start.sent)
    }

    /// Whether it is young enough for `call`, whose `max_age` includes the TTL.
    pub(crate) fn is_fresh_for(&self, call: &Call) -> bool {
        self.age(call.arrived) < self.life.min(call.max_age)
    }

    pub(crate) fn is_of_use(&self, now: Instant) -> bool {
        self.age(now) < self.life.max(self.life_on_error)
    }

    /// Counts it against `memory` until the last of its bytes is dropped, which an unread answer puts off.
    pub(crate) fn charged_to(self, memory: &Budget) -> Self {
        let charge = Arc::new(memory.charge(self.weight()));
        let gzip = self.gzip.map(|gzip| body::keeping(gzip, charge.clone()));
        Self { body: body::keeping(self.body, charge), gzip, ..self }
    }

    pub(crate) fn weight(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(_, value)| value.len() + 112).sum();
        let bodies = self.body.len() + self.gzip.as_ref().map_or(0, Bytes::len);
        size_of::<Self>() + self.url.len() + headers + bodies + self.document.weight()
    }
}
