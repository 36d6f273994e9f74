//! The check before a write: keeps a write from undoing a change that a hit hid from its sender.
//!
//! A write that follows a hit waits for one fresh read. [`verdict`] compares the two.

mod hits;
mod verdict;

use std::{sync::Arc, time::Duration};

use futures_util::future::Either;
use http::{Method, StatusCode, header};
use prometheus::IntCounterVec;
use tokio::time::timeout;
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use self::{
    hits::{Current, Hit, Hits},
    verdict::Verdict,
};
use super::record::record_id;
use crate::{
    Config,
    arm::{
        authentication::is_early_refusal, claims::Principal, client_rules::is_harmed_by_412, conflict::Write,
        digest::Digest, effect::Effect, error::ArmError, path::ArmPath, route::Action,
    },
    message::{Answer, Call, Failure, Inner, Outcome, Reply, forward_to_inner},
    metrics::Metrics,
    store::{
        Key,
        records::{Event, NewRecord, Records, Snapshot},
    },
    task::offload,
};

/// How many more single reads than its pages a list's hit may cost, before the list itself is read again.
const SPARE_READS: u32 = 2;
/// For an answer that the cache did not read itself.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_COUNTED_LISTS: usize = 4096;

#[derive(Clone)]
pub(crate) struct CheckWrites<S> {
    checker: Arc<Checker>,
    inner: S,
}

struct Checker {
    records: Arc<dyn Records>,
    /// The single reads that each hit on a list has cost.
    reads: quick_cache::sync::Cache<(Principal, u64), u32>,
    max_bytes: usize,
    results: IntCounterVec,
}

/// One write, and the layers below.
struct Check<S> {
    checker: Arc<Checker>,
    /// Whom the token claims to be. A forged one gets ARM's 401 for the check's read too, and learns nothing.
    identity: Principal,
    call: Call,
    inner: S,
}

/// Why ARM did not say how a resource stands.
enum NoAnswer {
    Throttled(Box<Result<Reply, Failure>>),
    Refused,
    Failed,
}

impl<S> CheckWrites<S> {
    pub(crate) fn layer(
        config: &Config,
        records: Arc<dyn Records>,
        metrics: &Metrics,
    ) -> impl Layer<S, Service = Self> + use<S> {
        let results = metrics.counters(
            "write_checks_total",
            "Writes that followed a hit, by what their check found.",
            &["result"],
        );
        let reads = quick_cache::sync::Cache::new(MAX_COUNTED_LISTS);
        let checker = Arc::new(Checker { records, reads, max_bytes: config.cache.entry_bytes(), results });
        layer_fn(move |inner| Self { checker: checker.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for CheckWrites<S> {
    forward_to_inner!(Reply, Either<S::Future, Answer>);

    fn call(&mut self, call: Call) -> Self::Future {
        let is_write = matches!(&call.route.action, Action::Write(effect) if *effect != Effect::Nothing);
        match call.token.as_ref().filter(|_| is_write).map(|token| Principal(token.identity)) {
            Some(identity) => Either::Right(Box::pin(
                Check { checker: self.checker.clone(), identity, call, inner: self.inner.clone() }.run(),
            )),
            None => Either::Left(self.inner.call(call)),
        }
    }
}

impl<S: Inner> Check<S> {
    async fn run(mut self) -> Result<Reply, Failure> {
        let etag = self.call.headers.get(header::IF_MATCH).and_then(|etag| etag.to_str().ok());
        let etag = etag.filter(|etag| !["", "*"].contains(etag)).map(str::to_owned);
        let is_conditional = etag.is_some() || self.call.headers.contains_key(header::IF_NONE_MATCH);
        let passed = match if is_conditional { Ok(None) } else { self.check().await } {
            Ok(passed) => passed,
            Err(answer) => return *answer,
        };
        let mut reply = self.inner.clone().oneshot(self.call.clone()).await?;
        if passed.is_some() {
            reply.outcome = Outcome::GuardedWrite;
        }
        if reply.status().is_success() && self.call.route.path.group().is_some() {
            // After a 204 it was gone already, which a hit may have hidden.
            if self.call.method == Method::DELETE && reply.status() != StatusCode::NO_CONTENT {
                self.add(record_id("deleted"), &|| Event::Deleted).await;
            }
            if let Some(etag) = etag {
                self.add(record_id(("matched", &etag)), &|| Event::Matched(etag.clone())).await;
            } else if let Some(fields) = passed.filter(|fields| !fields.is_empty()) {
                self.add(record_id(("wrote", &fields)), &|| Event::Wrote(fields.clone())).await;
            }
        }
        Ok(reply)
    }

    /// `None` if the write needs no check, or else the fields that it changes. An error is the caller's answer.
    async fn check(&mut self) -> Result<Option<Vec<String>>, Box<Result<Reply, Failure>>> {
        let Some((hits, write)) = self.hits().await else { return Ok(None) };
        let mut currents = Vec::new();
        for hit in hits.unsettled() {
            if currents.iter().any(|current: &Current| current.speaks_for(hit)) {
                continue;
            }
            match self.read(hit).await {
                Ok(current) => currents.push(current),
                // The read was only to tell this write's changes from hidden ones later.
                Err(_) if write.is_none() || !hit.shows_target() => {}
                Err(NoAnswer::Refused) => return Ok(self.count("unreadable", None)),
                Err(NoAnswer::Throttled(answer)) => return Err(self.count("throttled", answer)),
                Err(NoAnswer::Failed) => {
                    let etag = write.as_ref().and_then(|write| write.text("etag")).or(hits.last_etag());
                    let passed = self.require(etag).map(Some).ok_or_else(|| Box::new(Err(Failure::Unchecked)));
                    return self.count("unanswered", passed);
                }
            }
        }
        let Some(write) = write else { return Ok(None) };
        match verdict::judge(&hits, &currents, &write) {
            Verdict::Unchecked => {
                let etag =
                    write.text("etag").filter(|_| hits.may_be_lost(&write) && !is_harmed_by_412(self.call.client));
                Ok(self.require(etag).map(|fields| self.count("records_lost", fields)))
            }
            Verdict::Pass(fields) => Ok(self.count("passed", Some(fields))),
            Verdict::Refuse { field, draws } => {
                self.add(record_id(("refused", &draws)), &|| Event::Refused(draws.clone())).await;
                Err(self.count("refused", Box::new(Err(Failure::Outdated(field.into())))))
            }
        }
    }

    /// The hits that bear on this write, and the write itself if it can be judged.
    async fn hits(&self) -> Option<(Hits, Option<Write>)> {
        let Call { route, method, body, client, .. } = self.call.clone();
        let subjects = hits::subjects(&route, &method);
        let paths = hits::paths(&subjects, &route.path);
        let keys: Vec<_> = paths.iter().map(|path| Key(self.identity, Digest::of(&[path]))).collect();
        let target = subjects.last()?.clone();
        let history = self.checker.records.history(&keys).await;
        let snapshots = history.records.iter().flatten().filter_map(|record| record.event.snapshot());
        let bytes: usize = snapshots.map(|snapshot| snapshot.inflated_length.unwrap_or(snapshot.bytes.len())).sum();
        let parsed = offload(bytes + body.len(), move || {
            let is_target = target.path.as_str() == route.path.as_str();
            let write = is_target.then(|| Write::new(&method, target.kind, &body)).flatten();
            (Hits::new(&subjects, paths, history, client), write)
        });
        Some(parsed.await)
    }

    /// Reads what a hit showed from ARM, and records it.
    async fn read(&self, hit: &Hit) -> Result<Current, NoAnswer> {
        if let Some((list, pages)) = hit.list() {
            let key = (self.identity, hit.id());
            let reads = self.checker.reads.get(&key).unwrap_or(0) + 1;
            self.checker.reads.insert(key, reads % (pages + SPARE_READS));
            // One read settles the whole list, and costs what the hit saved.
            if reads == pages + SPARE_READS
                && let Ok(current) = self.read_url(list, hit).await
                && current.resource.is_some()
            {
                return Ok(current);
            }
        }
        self.read_url(&hit.check_url(), hit).await
    }

    async fn read_url(&self, url: &str, hit: &Hit) -> Result<Current, NoAnswer> {
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let read = self.call.get(&format!("{}?{query}", ArmPath::parse(path).encoded())).ok_or(NoAnswer::Failed)?;
        let key = Key(self.identity, read.route.id);
        let mut reply =
            match self.inner.clone().oneshot(Call { max_age: Duration::ZERO, is_urgent: true, ..read }).await {
                Ok(reply) if reply.status() == StatusCode::TOO_MANY_REQUESTS => {
                    return Err(NoAnswer::Throttled(Box::new(Ok(Reply::new(reply.response, Outcome::Write)))));
                }
                Err(failure @ Failure::Throttled { .. }) => return Err(NoAnswer::Throttled(Box::new(Err(failure)))),
                answer => answer.map_err(|_| NoAnswer::Failed)?,
            };
        let body = timeout(BODY_TIMEOUT, reply.read(self.checker.max_bytes)).await;
        let body = body.ok().and_then(Result::ok).flatten().ok_or(NoAnswer::Failed)?;
        match reply.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND if !is_early_refusal(reply.response.headers(), &ArmError::parse(&body)) => {
                return Ok(hit.gone());
            }
            status => return Err(if status.is_client_error() { NoAnswer::Refused } else { NoAnswer::Failed }),
        }
        if let Some(entry) = &reply.served {
            let (id, fetched) = (record_id(("checked", url, entry.content)), Some(entry.start.sequence));
            let event = || Event::Checked(Snapshot::of(entry));
            self.checker.records.add(key, NewRecord { id, client: self.call.client, fetched, event: &event }).await;
        }
        let (subject, path) = (hit.subject().clone(), path.to_owned());
        // ARM sometimes answers 200 with `{}`.
        let found =
            offload(body.len(), move || subject.find(&path, &body).filter(|found| found.get("id").is_some())).await;
        found.map(|found| hit.current(found)).ok_or(NoAnswer::Failed)
    }

    /// Leaves the check to ARM. `None` if there is no etag to do that with.
    fn require(&mut self, etag: Option<&str>) -> Option<Vec<String>> {
        self.call.headers.insert(header::IF_MATCH, etag?.parse().ok()?);
        Some(Vec::new())
    }

    fn count<T>(&self, result: &str, value: T) -> T {
        self.checker.results.with_label_values(&[result]).inc();
        value
    }

    /// Records an event at the write's own path.
    async fn add(&self, id: u64, event: &(dyn Fn() -> Event + Sync)) {
        let new = NewRecord { id, client: self.call.client, fetched: None, event };
        self.checker.records.add(Key(self.identity, self.call.route.id), new).await;
    }
}
