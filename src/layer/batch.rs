//! Answers a `/batch` of GETs by sending each down the stack, as its caller's own read.
//!
//! Any other batch is forwarded as it came. So is one that cannot be finished here, since ARM may do better.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    future::Either,
    stream::{self, FuturesUnordered},
};
use http::{HeaderValue, Method, Response, StatusCode, header, uri::PathAndQuery};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::time::timeout;
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use super::{classify::route_of, observe::cache_status};
use crate::{
    Config, Origin,
    arm::{
        batch::{self, Part},
        query::Query,
    },
    config::TtlConfig,
    message::{Answer, Budget, Call, Failure, Inner, Outcome, Reply, Reservation, body, forward_to_inner},
    metrics::Metrics,
};

/// ARM's own limit.
const MAX_PARTS: usize = 500;
/// Ansible's batches have 100 parts, which ARM runs side by side.
const READS_AT_ONCE: usize = 100;
/// How long the other parts wait for the first to prove a new token, after which they can be hits.
const PROOF_WAIT: Duration = Duration::from_secs(1);
/// What the answers to all batches may hold together.
const MAX_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub(crate) struct Batch<S> {
    splitter: Arc<Splitter>,
    inner: S,
}

struct Splitter {
    /// What a part's URL may start with, beside the name that its caller used.
    origins: Vec<Origin>,
    scheme: &'static str,
    longest_url: u64,
    ttl: TtlConfig,
    memory: Budget,
    metrics: Arc<Metrics>,
}

struct Read {
    position: usize,
    name: Option<String>,
    call: Call,
}

/// One item of the batch's answer.
struct Answered {
    position: usize,
    json: Vec<u8>,
    _memory: Reservation,
}

impl<S> Batch<S> {
    pub(crate) fn layer(config: &Config, metrics: Arc<Metrics>) -> impl Layer<S, Service = Self> + use<S> {
        let origins = [config.upstream_origin(), config.cloud.origin()].into_iter().chain(config.public_url.clone());
        let splitter = Arc::new(Splitter {
            origins: origins.collect(),
            scheme: if config.plain_http { "http" } else { "https" },
            longest_url: config.limits.url.as_u64(),
            ttl: config.ttl.clone(),
            memory: Budget::new(MAX_BYTES),
            metrics,
        });
        layer_fn(move |inner| Self { splitter: splitter.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for Batch<S> {
    forward_to_inner!(Reply, Either<S::Future, Answer>);

    fn call(&mut self, call: Call) -> Self::Future {
        let Some(reads) = self.splitter.split(&call) else { return Either::Left(self.inner.call(call)) };
        let (splitter, inner) = (self.splitter.clone(), self.inner.clone());
        Either::Right(Box::pin(async move {
            match splitter.read_all(reads, call.has_trusted_token(), &inner).await {
                Some(answers) => Ok(put_together(answers)),
                None => inner.oneshot(call).await,
            }
        }))
    }
}

impl Splitter {
    /// `None` for any call but a sound batch of GETs.
    fn split(&self, call: &Call) -> Option<Vec<Read>> {
        if call.method != Method::POST || !call.route.path.is_batch() || call.token.is_none() {
            return None;
        }
        Query::parse(call.target.query()?).api_version()?;
        let parts = batch::Batch::parse(&call.body)?.requests;
        if !(1..=MAX_PARTS).contains(&parts.len()) {
            return None;
        }
        let read =
            |(position, part): (usize, Part)| Some(Read { position, call: self.get(call, &part)?, name: part.name });
        parts.into_iter().enumerate().map(read).collect()
    }

    fn get(&self, batch: &Call, part: &Part) -> Option<Call> {
        let addressed = batch.addressed.origin(self.scheme);
        let url = self.origins.iter().chain(&addressed).find_map(|origin| origin.strip(&part.url)).unwrap_or(&part.url);
        if !part.is_plain_get() || !url.starts_with('/') || url.starts_with("//") || url.len() as u64 > self.longest_url
        {
            return None;
        }
        let mut target = url.parse::<PathAndQuery>().ok().filter(|target| target == url)?;
        let route = Arc::new(route_of(&Method::GET, &mut target, &self.ttl).ok()?);
        Some(Call { target, route, addressed: batch.addressed.clone(), cause: None, ..batch.get(url)? })
    }

    /// `None` as soon as one read is better left to ARM.
    async fn read_all(&self, reads: Vec<Read>, is_proven: bool, inner: &impl Inner) -> Option<Vec<Answered>> {
        let (mut waiting, mut running, mut answers) = (reads.into_iter(), FuturesUnordered::new(), Vec::new());
        if !is_proven {
            running.push(self.read(waiting.next()?, inner.clone()));
            if let Ok(first) = timeout(PROOF_WAIT, running.next()).await {
                answers.push(first??);
            }
        }
        loop {
            for read in waiting.by_ref().take(READS_AT_ONCE - running.len()) {
                running.push(self.read(read, inner.clone()));
            }
            let Some(answer) = running.next().await else { return Some(answers) };
            answers.push(answer?);
        }
    }

    async fn read(&self, Read { position, name, call }: Read, inner: impl Inner) -> Option<Answered> {
        let (kind, client, arrived) = (call.route.kind, call.client, call.arrived);
        let mut reply = match inner.oneshot(call).await {
            // ARM refuses a bad token once, for the whole batch, and that is what makes a client renew it.
            Ok(reply) if reply.status() == StatusCode::UNAUTHORIZED => return None,
            Ok(reply) => reply,
            // ARM would refuse the one too, and the other has used up the caller's time.
            Err(failure @ (Failure::Throttled { .. } | Failure::Timeout)) => failure.into(),
            Err(_) => return None,
        };
        let mut memory = self.memory.reservation();
        let content = body::buffer(reply.response.body_mut(), |length| memory.grow_to(length)).await.ok()??;
        if !memory.grow_to(content.len()) {
            return None;
        }
        self.metrics.answered(kind, reply.outcome, client, arrived.elapsed().as_secs_f64());
        reply.miss_cause.inspect(|cause| self.metrics.missed(*cause));
        let (status, cache_status) = (reply.status(), cache_status(reply.outcome, reply.miss_cause));
        let headers = reply.response.headers_mut();
        headers.append("cache-status", cache_status);
        let json = batch::answer_to_part(name.as_deref(), status, headers, &content).ok()?;
        Some(Answered { position, json, _memory: memory })
    }
}

impl AsRef<[u8]> for Answered {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

/// Each item keeps its share of the budget until it has been sent.
fn put_together(mut answers: Vec<Answered>) -> Reply {
    answers.sort_by_key(|answer| answer.position);
    let items = answers.into_iter().flat_map(|answer| {
        let before = if answer.position == 0 { "{\"responses\":[" } else { "," };
        [Bytes::from(before), Bytes::from_owner(answer)]
    });
    let frames = items.chain([Bytes::from("]}")]).map(|bytes| Ok::<_, Infallible>(Frame::data(bytes)));
    let mut response = Response::new(body::streamed(StreamBody::new(stream::iter(frames))));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"));
    Reply::new(response, Outcome::Batch)
}
