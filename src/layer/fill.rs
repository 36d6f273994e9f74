//! Turns ARM's answer to a miss into an entry, learns what it can from it, and stores it if it may.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{StatusCode, header};
use parking_lot::Mutex;
use prometheus::Histogram;
use tower::{Layer, Service, layer::layer_fn};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    lifetimes::{Lifetimes, UNSETTLED},
    miss::{Fetched, FetchedAnswer, Miss, tells_of_resource},
};
use crate::{
    arm::{claims::Principal, document::Document, error::says_gone, route::Route},
    message::{Answer, Entry, Inner, Outcome, Reply, Token, body, forward_to_inner, gzip},
    metrics::Metrics,
    store::Entries,
    task::offload,
    tombstones::Tombstones,
};

#[derive(Clone)]
pub(crate) struct Fill<S> {
    filler: Arc<Filler>,
    inner: S,
}

struct Filler {
    entries: Arc<dyn Entries>,
    tombstones: Arc<Tombstones>,
    lifetimes: Arc<Lifetimes>,
    max_entry_bytes: usize,
    prepare_seconds: Histogram,
}

impl<S> Fill<S> {
    pub(crate) fn layer(
        entries: Arc<dyn Entries>,
        tombstones: Arc<Tombstones>,
        lifetimes: Arc<Lifetimes>,
        max_entry_bytes: usize,
        metrics: &Metrics,
    ) -> impl Layer<S, Service = Self> + use<S> {
        let prepare_seconds = metrics.histogram("prepare_duration_seconds", "Time to index and compress an answer.");
        let filler = Arc::new(Filler { entries, tombstones, lifetimes, max_entry_bytes, prepare_seconds });
        layer_fn(move |inner| Self { filler: filler.clone(), inner })
    }
}

impl<S: Inner> Service<Miss> for Fill<S> {
    forward_to_inner!(Fetched);

    fn call(&mut self, Miss { call, principal, ttl, .. }: Miss) -> Answer<Fetched> {
        let (filler, route, token) = (self.filler.clone(), call.route.clone(), call.token.clone());
        let answer = self.inner.call(call);
        Box::pin(async move { Ok(filler.fill(principal, route, token, ttl, answer.await?).await) })
    }
}

impl Filler {
    async fn fill(
        &self,
        principal: Principal,
        route: Arc<Route>,
        token: Option<Arc<Token>>,
        ttl: Duration,
        mut reply: Reply,
    ) -> Fetched {
        let status = reply.status();
        let (Some(start), Some(body), Some(read)) = (reply.start, body::in_memory(reply.response.body()), route.read())
        else {
            self.finish(principal, &route, status, None).await;
            return Fetched::Stream(Arc::new(Some(reply).into()));
        };
        let mut headers = std::mem::take(reply.response.headers_mut());
        headers.remove(header::CONTENT_LENGTH);
        // As of the request, however long its answer took.
        let is_trusted = token.as_ref().is_none_or(|token| token.is_trusted(start.sent));
        let is_json = status == StatusCode::OK && !headers.contains_key(header::CONTENT_ENCODING);
        let prepared = if is_json { self.prepare(route.clone(), body.clone()).await } else { None };
        let (is_whole, is_gone) = (prepared.is_some(), is_trusted && says_gone(status, &body));
        let (mut document, gzip) = prepared.unwrap_or_default();
        let seen = std::mem::take(&mut document.seen);
        if is_trusted && is_whole {
            self.tombstones.note_answer(principal, &route, seen, document.has_distinct_members, start.sent).await;
        } else if is_gone {
            self.tombstones.note_absence(principal, &route, &body).await;
        }

        let is_settled = !document.is_transitional && !start.follows_write;
        let life = if is_settled { ttl } else { ttl.min(UNSETTLED) };
        let life = if is_gone { life.min(self.lifetimes.absence) } else { life };
        let outlives_errors = is_whole && is_settled && self.lifetimes.outlives_errors(&route);
        let table = &self.tombstones.table;
        let entry = Entry {
            url: read.url.clone(),
            status,
            headers: Entry::replayed_headers(&headers),
            content: xxh3_64(&body),
            body,
            gzip,
            document,
            pages: reply.pages,
            hits: Arc::default(),
            start,
            life,
            life_on_error: if outlives_errors { life.saturating_add(self.lifetimes.max_stale) } else { Duration::ZERO },
            token: token.map(|token| token.id),
            generation: Entry::next_generation(),
            tombstones: if is_gone { table.shared_tombstones(principal, &route.tracked) } else { Vec::new() },
            unlearned: Mutex::default(),
        };
        let entry = Arc::new(entry.charged_to(self.entries.memory()));
        reply.memory.clear();
        let fits = entry.body.len() <= self.max_entry_bytes;
        let is_storable =
            is_trusted && fits && !life.is_zero() && (is_whole || is_gone && table.cover(principal, &route.tracked));
        self.finish(principal, &route, status, is_storable.then(|| entry.clone())).await;
        let is_complete = is_whole || is_gone;
        Fetched::Answer(FetchedAnswer { entry, headers: Arc::new(headers), is_complete, outcome: Outcome::Miss })
    }

    async fn finish(&self, principal: Principal, route: &Arc<Route>, status: StatusCode, entry: Option<Arc<Entry>>) {
        if tells_of_resource(status) {
            self.entries.finish(principal, route, entry).await;
        }
    }

    /// Indexes and compresses a body, side by side. `None` if it is malformed, or only a part of a list.
    async fn prepare(&self, route: Arc<Route>, body: Bytes) -> Option<(Document, Option<Bytes>)> {
        let _timer = self.prepare_seconds.start_timer();
        let (plain, bytes) = (body.clone(), body.len());
        let gzip = offload(bytes, move || gzip::of(&plain));
        let (gzip, document) = tokio::join!(gzip, offload(bytes, move || Document::read(&route, &body)));
        Some((document?, gzip))
    }
}
