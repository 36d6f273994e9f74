//! One answer from ARM, made ready to be served many times.

use std::{
    sync::atomic::{AtomicU64, AtomicUsize, Ordering},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use tokio::time::Instant;

use super::{EntrySummary, Start, gzip::Gzip};
use crate::arm::{claims::Principal, document::Document};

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
    pub(crate) gzip: Option<Gzip>,
    pub(crate) document: Document,
    /// How many calls to ARM it took.
    pub(crate) pages: u32,
    /// The readers that it has answered in this process, as far as [`Self::reaches_hits`] counts them.
    pub(crate) hits: AtomicUsize,
    pub(crate) start: Start,
    /// How long after `start.sent` it may answer.
    pub(crate) life: Duration,
    /// How long after `start.sent` it may answer when ARM fails.
    pub(crate) life_on_error: Duration,
    pub(crate) generation: u64,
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

    /// Counts a reader, and is true for the one that makes it `goal`. Later ones write nothing.
    pub(crate) fn reaches_hits(&self, goal: usize) -> bool {
        self.hits.load(Ordering::Relaxed) < goal && self.hits.fetch_add(1, Ordering::Relaxed) + 1 == goal
    }

    pub(crate) fn is_of_use(&self, now: Instant) -> bool {
        self.age(now) < self.life.max(self.life_on_error)
    }

    pub(crate) fn weight(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(_, value)| value.len() + 112).sum();
        let bodies = self.body.len() + self.gzip.as_ref().map_or(0, Gzip::weight);
        size_of::<Self>() + self.url.len() + headers + bodies + self.document.weight()
    }

    pub(crate) fn summary(&self, principal: Principal) -> EntrySummary {
        EntrySummary {
            principal: principal.0.to_string(),
            url: self.url.to_string(),
            status: self.status.as_u16(),
            age_seconds: self.age(Instant::now()).as_secs_f64(),
            ttl_seconds: self.life.as_secs_f64(),
            bytes: self.weight(),
            members: self.document.members.len(),
        }
    }
}
