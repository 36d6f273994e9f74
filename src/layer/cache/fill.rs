//! Fetches one answer, learns what it can from it, and stores it if it may.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use prometheus::Histogram;
use tokio::time::Instant;

use super::{Cache, Reader, flight::Flight, lifetimes::UNSETTLED};
use crate::{
    Config,
    arm::{digest::Digest, document::Document, error::says_gone, route::Route},
    body,
    budget::Budget,
    call::Call,
    failure::Failure,
    layer::Stack,
    metrics::Metrics,
    offload::offload,
    store::{Key, entry::Entry, gzip::Gzip},
};

/// How long a URL whose answer could not be held whole skips the cache.
const PASS_THROUGH: Duration = Duration::from_secs(60);
const MAX_PASSING_URLS: usize = 4096;

pub(super) struct Filler {
    pub(super) max_entry_bytes: usize,
    /// For the answers that are being read.
    pub(super) memory: Budget,
    passing_until: quick_cache::sync::Cache<Key, Instant>,
    prepare_seconds: Histogram,
    pub(super) metrics: Arc<Metrics>,
}

/// How a flight ended.
#[derive(Clone)]
pub(super) enum Landing {
    Answered(Arc<Answered>),
    Failed(Failure),
    /// Each reader has to stream the answer for itself.
    TooLarge,
    /// Another replica fetched it.
    Elsewhere,
}

pub(super) struct Answered {
    pub(super) entry: Arc<Entry>,
    /// All of ARM's headers, for the reader whose request it was.
    pub(super) headers: HeaderMap,
    /// False for a lone page and for a body that we do not understand: either may hold links.
    pub(super) is_understood: bool,
    token: Option<Digest>,
}

impl Filler {
    pub(super) fn new(config: &Config, metrics: Arc<Metrics>) -> Self {
        Self {
            prepare_seconds: metrics.histogram("prepare_duration_seconds", "Time to index and compress an answer."),
            max_entry_bytes: config.cache.entry_bytes(),
            memory: Budget::new(config.cache.fill_bytes()),
            passing_until: quick_cache::sync::Cache::new(MAX_PASSING_URLS),
            metrics,
        }
    }

    /// Indexes and compresses a body, side by side. `None` if it is malformed.
    async fn prepare(&self, route: Arc<Route>, body: Bytes) -> Option<(Document, Option<Gzip>)> {
        let _timer = self.prepare_seconds.start_timer();
        let (plain, bytes) = (body.clone(), body.len());
        let gzip = offload(bytes, move || Gzip::of(&plain));
        let (gzip, document) = tokio::join!(gzip, offload(bytes, move || Document::read(&route, &body)));
        Some((document?, gzip))
    }

    pub(super) fn passes_through(&self, key: Key) -> bool {
        self.passing_until.get(&key).is_some_and(|until| Instant::now() < until)
    }
}

impl Answered {
    /// The body may have shortened the answer's life since the reader joined.
    pub(super) fn is_fresh_for(&self, reader: &Reader) -> bool {
        let age = self.entry.age(reader.call.arrived);
        age.is_zero() || age < self.entry.life
    }

    pub(super) fn refuses_another_token(&self, reader: &Reader) -> bool {
        matches!(self.entry.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            && self.token != reader.call.token.as_ref().map(|token| token.id)
    }

    pub(super) fn is_arm_failing(&self) -> bool {
        self.entry.status.is_server_error() || self.entry.status == StatusCode::TOO_MANY_REQUESTS
    }
}

/// Whether an answer supersedes what is stored for its URL.
pub(super) fn tells_of_resource(status: StatusCode) -> bool {
    status.is_success() || matches!(status.as_u16(), 304 | 400 | 403 | 404 | 410 | 412)
}

impl Cache {
    pub(super) async fn fill(&self, flight: Arc<Flight>, mut call: Call, next: &Stack) -> Landing {
        let (principal, route, token) = (flight.principal, flight.route.clone(), call.token.clone());
        let Some(read) = route.read() else { return Landing::TooLarge };
        let key = Key(principal, read.own().url);
        call.fill = Some(flight.clone());
        let reply = next.run(call).await;
        let (reply, start) = match (reply, *flight.start.lock()) {
            (Ok(reply), Some(start)) => (reply, start),
            (Ok(_), None) => return Landing::TooLarge,
            (Err(failure), _) => return Landing::Failed(failure),
        };
        let is_proven = token.as_ref().is_none_or(|token| token.is_trusted(Instant::now()));
        let pages = reply.pages;
        let (mut head, body) = reply.into_response().into_parts();
        if pages.is_none() && is_proven && !flight.fare.lock().ran_out {
            self.filler.passing_until.insert(key, Instant::now() + PASS_THROUGH);
        }
        let Some(body) = body::in_memory(&body) else { return Landing::TooLarge };
        head.headers.remove(header::CONTENT_LENGTH);

        let is_candidate =
            head.status == StatusCode::OK && pages.is_some() && !head.headers.contains_key(header::CONTENT_ENCODING);
        let prepared = if is_candidate { self.filler.prepare(route.clone(), body.clone()).await } else { None };
        let is_whole = prepared.is_some();
        let (mut document, gzip) = prepared.unwrap_or_default();
        let is_gone = is_proven && says_gone(head.status, &body);
        let mut life = flight.life(&start);
        if document.is_transitional {
            life = life.min(UNSETTLED);
        }
        if is_gone {
            life = life.min(self.lifetimes.absence);
        }
        if is_proven && is_whole {
            self.note_sightings(principal, &route, &mut document, start.sent).await;
        } else if is_gone {
            self.note_absence(principal, &route, &body).await;
        }

        let is_storable =
            is_proven && !life.is_zero() && (is_whole || is_gone && self.tombstones.cover(principal, &route.tracked));
        let outlives_errors =
            is_whole && !document.is_transitional && !start.follows_write && self.lifetimes.outlives_errors(&route);
        let headers = Entry::replayed_headers(&head.headers);
        if let Some((_, etag)) = headers.iter().find(|(name, _)| name == header::ETAG) {
            document.etag = Some(etag.clone());
        }
        document.seen = Vec::new();
        let entry = Arc::new(Entry {
            url: read.url.clone(),
            status: head.status,
            headers,
            body,
            gzip,
            document,
            pages: pages.unwrap_or(1),
            hits: Default::default(),
            start,
            life,
            life_on_error: if outlives_errors { life.saturating_add(self.lifetimes.max_stale) } else { Duration::ZERO },
            generation: Entry::next_generation(),
        });
        if is_proven && is_whole {
            self.promotion.note_list(key, &route, &entry);
        }
        if tells_of_resource(head.status) {
            self.store.finish(principal, &route, is_storable.then(|| entry.clone())).await;
        }
        let token = token.map(|token| token.id);
        Landing::Answered(Arc::new(Answered {
            entry,
            headers: head.headers,
            is_understood: is_whole || is_gone,
            token,
        }))
    }
}
