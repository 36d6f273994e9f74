//! What the simulator has been asked.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use serde::Serialize;
use tokio::time::Instant;

use crate::{CallKind, Simulator, call::Call, reply::Reply};

/// Totals since the start or the last reset. Logins and `/_simulator/` requests are left out.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counters {
    /// All requests, counted on arrival.
    pub calls: u64,
    /// GETs of one resource or instance view.
    pub members: u64,
    /// GETs of a list: one for each page.
    pub lists: u64,
    /// PUTs, PATCHes, POSTs and DELETEs.
    pub writes: u64,
    /// GETs of an operation.
    pub polls: u64,
    /// GETs of `/metadata/endpoints`.
    pub metadata: u64,
    /// Batches, and GETs of their results. Their parts count as the calls that they are.
    pub batches: u64,
    /// Requests with no `Via` header.
    pub without_via: u64,
    /// The charge of the calls that were let in: 1 each, but 1 per VM for a page of scale-set VMs.
    pub charged: u64,
    /// 429s from an empty bucket. Injected ones count as faults.
    pub throttled: u64,
    /// Requests hit by an injected fault.
    pub faults: u64,
    /// Answers by status.
    pub by_status: BTreeMap<u16, u64>,
    /// Requests by resource type, in lower case.
    pub by_type: BTreeMap<String, u64>,
    /// Tokens taken by policy, whether or not quota is enforced.
    pub by_policy: BTreeMap<String, u64>,
}

/// One request in the log.
#[derive(Clone, Debug, Serialize)]
pub struct LoggedRequest {
    /// Its place among all requests, from 0.
    pub sequence: u64,
    /// When it arrived.
    #[serde(skip)]
    pub at: Instant,
    /// What it was for.
    pub kind: CallKind,
    /// Its method.
    pub method: String,
    /// Its path and query, as sent.
    pub url: String,
    /// `HTTP/1.1` or `HTTP/2.0`.
    pub version: String,
    /// Whom its token was issued to.
    pub principal: Option<String>,
    /// Its headers by lower-case name, except those that carry tokens.
    pub headers: BTreeMap<String, String>,
    /// The answer's status, once there is one.
    pub status: Option<u16>,
    /// The answer's body, with [`log_bodies`](crate::Config::log_bodies).
    #[serde(skip)]
    pub body: Bytes,
    /// The simulator's revision when the request met the state, if it did.
    #[serde(skip)]
    pub revision: Option<u64>,
    /// Once it is answered or reset: the sequence number of the first request to arrive after that.
    #[serde(skip)]
    pub ended_before: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Journal {
    pub(crate) counters: Counters,
    log: VecDeque<LoggedRequest>,
    next_sequence: u64,
}

impl Journal {
    /// Returns the request's sequence number.
    pub(crate) fn arrived(&mut self, call: &Call, principal: Option<String>, capacity: usize) -> u64 {
        let counters = &mut self.counters;
        counters.calls += 1;
        counters.without_via += u64::from(call.header("via").is_none());
        *counters.by_type.entry(call.path.kind.clone()).or_default() += 1;
        *match call.kind {
            CallKind::Member => &mut counters.members,
            CallKind::List => &mut counters.lists,
            CallKind::Write => &mut counters.writes,
            CallKind::Poll => &mut counters.polls,
            CallKind::Metadata => &mut counters.metadata,
            CallKind::Batch => &mut counters.batches,
        } += 1;

        let sequence = self.next_sequence;
        self.next_sequence += 1;
        let headers = (call.request.headers().iter())
            .filter(|(name, _)| !name.as_str().contains("authorization"))
            .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()));
        self.log.push_back(LoggedRequest {
            sequence,
            at: Instant::now(),
            kind: call.kind,
            method: call.method().to_string(),
            url: call.url().to_owned(),
            version: format!("{:?}", call.request.version()),
            principal,
            headers: headers.collect(),
            status: None,
            body: Bytes::new(),
            revision: None,
            ended_before: None,
        });
        self.log.drain(..self.log.len().saturating_sub(capacity));
        sequence
    }

    /// `reply` is `None` for a reset.
    pub(crate) fn ended(&mut self, sequence: u64, revision: Option<u64>, reply: Option<&Reply>, keeps_body: bool) {
        if let Some(reply) = reply {
            *self.counters.by_status.entry(reply.status).or_default() += 1;
        }
        if let Ok(index) = self.log.binary_search_by_key(&sequence, |request| request.sequence) {
            let request = &mut self.log[index];
            request.status = reply.map(|reply| reply.status);
            request.body = reply.filter(|_| keeps_body).map(|reply| reply.body.clone()).unwrap_or_default();
            request.revision = revision;
            request.ended_before = Some(self.next_sequence);
        }
    }
}

/// Counters and the request log.
impl Simulator {
    /// The totals so far.
    pub fn counters(&self) -> Counters {
        self.lock().journal.counters.clone()
    }

    /// The latest requests, oldest first.
    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.lock().journal.log.iter().cloned().collect()
    }

    /// Zeroes the counters and empties the log.
    pub fn reset_counters(&self) {
        let journal = &mut self.lock().journal;
        journal.counters = Counters::default();
        journal.log.clear();
    }

    /// Fills every quota bucket.
    pub fn reset_quota(&self) {
        self.lock().quota = Default::default();
    }
}
