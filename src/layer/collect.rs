//! Notes when a fetch really leaves, and reads its answer to the end. Short answers are read whole too.
//!
//! It stands below `pace`, so that waiting for quota does not age an answer, and below `retry`, so
//! that an answer that breaks off is a failure like any other.

use std::{sync::Arc, time::Duration};

use http::header;
use tokio::time::{Instant, timeout};
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use crate::{
    Config,
    message::{Answer, Budget, Call, Failure, Fetch, Inner, Reply, body, forward_to_inner},
    store::Entries,
};

/// A body this short keeps its `Content-Length` if its links are rewritten.
const SHORT_BODY: usize = 16 * 1024;
/// Less than this is a trickle, not progress.
const PROGRESS_BYTES: usize = 16 * 1024;

#[derive(Clone)]
pub(crate) struct Collect<S> {
    collector: Arc<Collector>,
    inner: S,
}

struct Collector {
    entries: Arc<dyn Entries>,
    /// For all answers that are being read.
    reading: Budget,
    max_bytes: usize,
    read_timeout: Duration,
}

impl<S> Collect<S> {
    pub(crate) fn layer(config: &Config, entries: Arc<dyn Entries>) -> impl Layer<S, Service = Self> + use<S> {
        let (reading, max_bytes) = (Budget::new(config.cache.fill_bytes()), config.cache.entry_bytes());
        let collector = Arc::new(Collector { entries, reading, max_bytes, read_timeout: config.limits.read_timeout });
        layer_fn(move |inner| Self { collector: collector.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for Collect<S> {
    forward_to_inner!(Reply);

    fn call(&mut self, call: Call) -> Answer {
        if let Some(fetch) = call.fetch.clone() {
            return Box::pin(self.collector.clone().attempt(fetch, call, self.inner.clone()));
        }
        let (answer, read_timeout) = (self.inner.call(call), self.collector.read_timeout);
        Box::pin(async move {
            let mut reply = answer.await?;
            if promised_length(&reply).is_some_and(|length| length <= SHORT_BODY) {
                timeout(read_timeout, reply.read(SHORT_BODY)).await.map_err(|_| Failure::Timeout)??;
            }
            Ok(reply)
        })
    }
}

impl Collector {
    async fn attempt(self: Arc<Self>, fetch: Arc<Fetch>, call: Call, inner: impl Inner) -> Result<Reply, Failure> {
        // A list's age counts from its first page alone.
        let is_first_page = fetch.start.lock().is_none();
        if is_first_page {
            let start = self.entries.begin(fetch.principal, &call.route).await;
            *fetch.start.lock() = Some(start);
        }
        *fetch.progress.lock() = Some(Instant::now());
        let result = tokio::select! {
        biased;
        result = self.read(&fetch, call, inner) => result,
        () = fetch.stalled(self.read_timeout) => Err(Failure::Timeout),
        };
        *fetch.progress.lock() = None;
        let may_be_retried =
            !result.as_ref().is_ok_and(|reply| !reply.status().is_server_error() && reply.status() != 429);
        if is_first_page && may_be_retried {
            // Readers who come meanwhile can still share the next attempt.
            *fetch.start.lock() = None;
        }
        result
    }

    /// An answer for which there is no room stays a stream.
    async fn read(&self, fetch: &Fetch, call: Call, inner: impl Inner) -> Result<Reply, Failure> {
        let mut reply = inner.oneshot(call).await?;
        let mut memory = vec![self.reading.reservation(), self.entries.memory().reservation()];
        let (promised, mut noted) = (promised_length(&reply).unwrap_or(0), 0);
        let fits = |length: usize| {
            if length - noted >= PROGRESS_BYTES {
                (noted, *fetch.progress.lock()) = (length, Some(Instant::now()));
            }
            length.max(promised) <= self.max_bytes && memory.iter_mut().all(|memory| memory.grow_to(length))
        };
        if body::buffer(reply.response.body_mut(), fits).await?.is_none() {
            // What was read stays in memory until the caller has taken it.
            let read = memory.pop();
            reply.response = reply.response.map(|body| body::holding(body, read));
        }
        Ok(Reply { start: *fetch.start.lock(), memory, ..reply })
    }
}

fn promised_length(reply: &Reply) -> Option<usize> {
    reply.response.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
