//! Records what each program is given, before it gets it. `check` judges its writes by that.

use std::{hash::Hash, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::Either;
use http::{Method, StatusCode};
use prometheus::IntCounter;
use tokio::time::Instant;
use tower::{Layer, Service, layer::layer_fn};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    arm::{claims::Principal, query::Query, route::Route},
    message::{Answer, Call, Entry, Inner, Outcome, Reply, Token, forward_to_inner},
    metrics::Metrics,
    store::{
        Key,
        records::{Event, NewRecord, Records, Snapshot},
    },
};

#[derive(Clone)]
pub(crate) struct RecordReads<S> {
    records: Arc<dyn Records>,
    without_room: IntCounter,
    inner: S,
}

impl<S> RecordReads<S> {
    pub(crate) fn layer(records: Arc<dyn Records>, metrics: &Metrics) -> impl Layer<S, Service = Self> + use<S> {
        let without_room =
            metrics.counter("records_full_total", "Reads sent to ARM because there was no room to record a hit.");
        layer_fn(move |inner| Self { records: records.clone(), without_room: without_room.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for RecordReads<S> {
    forward_to_inner!(Reply, Either<S::Future, Answer>);

    fn call(&mut self, mut call: Call) -> Self::Future {
        let is_writable = call.method == Method::GET && call.route.kind.is_some_and(|kind| !kind.is_read_only);
        let Some(token) = call.token.clone().filter(|_| is_writable) else {
            return Either::Left(self.inner.call(call));
        };
        if !self.records.has_room() {
            self.without_room.inc();
            call.max_age = Duration::ZERO;
        }
        let (records, route, client, arrived) = (self.records.clone(), call.route.clone(), call.client, call.arrived);
        let (target, answer) = (call.target.clone(), self.inner.call(call));
        Either::Right(Box::pin(async move {
            let reply = answer.await?;
            let key = Key(Principal(token.identity), route.id);
            let fetched = reply.served.as_ref().map(|entry| entry.start.sequence);
            let url = route.read().map_or(0, |read| read.own().url.0);
            if let Some(entry) = hit_in(&reply, arrived) {
                let member = entry.document.members.get(&route.id).map(|member| &entry.body[member.bytes.clone()]);
                let id = record_id(("hit", client as u8, url, member.map_or(entry.content, xxh3_64)));
                let event = || Event::Hit(snapshot(&route, entry, member));
                records.add(key, NewRecord { id, client, fetched, event: &event }).await;
            } else if is_arms_word(&reply, &token) {
                let event = || Event::Read {
                    url,
                    is_whole: Query::parse(target.query().unwrap_or_default()).lists_everything(),
                };
                records
                    .add(key, NewRecord { id: record_id(("read", client as u8, url)), client, fetched, event: &event })
                    .await;
            }
            Ok(reply)
        }))
    }
}

/// The same on every replica of one build.
pub(super) fn record_id(event: impl Hash) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    event.hash(&mut hasher);
    std::hash::Hasher::finish(&hasher)
}

/// The entry of an answer that may lack a change made before its reader arrived.
pub(super) fn hit_in(reply: &Reply, arrived: Instant) -> Option<&Arc<Entry>> {
    let was_stored = matches!(reply.outcome, Outcome::Hit | Outcome::Member | Outcome::Stale);
    reply.served.as_ref().filter(|entry| entry.status == StatusCode::OK && (was_stored || entry.start.sent < arrived))
}

/// Any token can draw a 404, and a forged one must not speak for the identity that it claims.
fn is_arms_word(reply: &Reply, token: &Token) -> bool {
    let is_absence = reply.status() == StatusCode::NOT_FOUND && reply.outcome != Outcome::Tombstone;
    reply.status() == StatusCode::OK || is_absence && token.is_trusted(Instant::now())
}

/// A member is copied, so that its record does not hold the whole list.
fn snapshot(route: &Route, entry: &Entry, member: Option<&[u8]>) -> Snapshot {
    match member.zip(route.read()) {
        Some((json, read)) => {
            Snapshot { url: read.url.clone(), pages: 1, inflated_length: None, bytes: Bytes::copy_from_slice(json) }
        }
        None => Snapshot::of(entry),
    }
}
