//! A model of the Azure SDK for Go, as the Kubernetes controllers and Terraform use it.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use arm_simulator::{Role, Simulator};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use indicatif::ProgressBar;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    answer::{Answer, Decoder},
    ledger::Ledger,
};

const TIMEOUT: Duration = Duration::from_secs(60);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(5);

/// What the clients of one run have met.
#[derive(Default)]
pub(crate) struct Tally {
    /// 429s that came from ARM.
    pub(crate) throttled_by_arm: AtomicU64,
    /// 429s that the proxy made itself.
    pub(crate) throttled_locally: AtomicU64,
    /// Answers from before a write that had been acknowledged.
    pub(crate) stale: AtomicU64,
    /// Time-outs, broken connections, and every other status of 400 and up.
    pub(crate) errors: AtomicU64,
}

/// Where the clients of one run send their requests, and what they share.
pub(crate) struct Target {
    arm: Simulator,
    endpoints: Vec<String>,
    http: legacy::Client<HttpConnector, Full<Bytes>>,
    random: Mutex<fastrand::Rng>,
    decoder: Decoder,
    /// How long a client is taken to need for each megabyte of JSON.
    decoding_time: Duration,
    ledger: Ledger,
    pub(crate) tally: Tally,
}

impl Target {
    /// Each request goes to one of `endpoints`, at random.
    pub(crate) fn new(arm: &Simulator, endpoints: Vec<String>, decoding_time: Duration) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self {
            arm: arm.clone(),
            endpoints,
            http: legacy::Client::builder(TokioExecutor::new()).build(connector),
            random: Mutex::new(fastrand::Rng::with_seed(1)),
            decoder: Decoder::default(),
            decoding_time,
            ledger: Ledger::new(arm),
            tally: Tally::default(),
        }
    }

    /// A process that has just signed in as `principal`, with a token that nobody has seen.
    pub(crate) fn sign_in(&self, principal: &'static str) -> Client<'_> {
        let authorization = format!("Bearer {}", self.arm.token(principal, Role::Contributor));
        Client { target: self, principal, authorization, blocked_until: Mutex::default() }
    }

    /// A link's path and query. The endpoints stand for one Service, so a link to one leads to any.
    fn follow(&self, link: &str) -> String {
        let local = self.endpoints.iter().find_map(|endpoint| link.strip_prefix(endpoint)?.strip_prefix('/'));
        format!("/{}", local.unwrap_or_else(|| panic!("{link} leads round the contender")))
    }
}

/// One process of a controller. It retries until it is answered, as its work queue would.
pub(crate) struct Client<'a> {
    target: &'a Target,
    principal: &'static str,
    authorization: String,
    /// A 429 stops all reads, or all writes, of its resource type.
    blocked_until: Mutex<HashMap<(bool, String), Instant>>,
}

impl Client<'_> {
    /// Reads a resource, or every page of a list, and judges the answer.
    pub(crate) async fn get(&self, url: &str) {
        let Target { ledger, tally, .. } = self.target;
        let floors = ledger.floors(path_of(url));
        let (mut pages, mut next) = (Vec::new(), Some(url.to_owned()));
        while let Some(url) = next {
            let (_, answer) = self.send(Method::GET, &url, None).await;
            next = answer.next_link.map(|link| self.target.follow(&link));
            pages.push(answer.revisions);
        }
        tally.stale.fetch_add(ledger.is_stale(&floors, &pages).into(), Relaxed);
    }

    /// A read that is one step of a workload.
    pub(crate) async fn step(&self, url: &str, progress: &ProgressBar) {
        self.get(url).await;
        progress.inc(1);
    }

    /// Sends a PUT, waits for its operation, and reads the resource back. The write also changes `others`.
    pub(crate) async fn put(&self, url: &str, body: &Value, others: &[String]) {
        self.write(Method::PUT, url, body, &[others, &[path_of(url).to_owned()]].concat()).await;
        self.get(url).await;
    }

    /// Sends a write that changes the resources `changed`, and polls until its operation ends.
    pub(crate) async fn write(&self, method: Method, url: &str, body: &Value, changed: &[String]) {
        let ledger = &self.target.ledger;
        let mark = ledger.mark();
        let (headers, _) = self.send(method, url, Some(body)).await;
        changed.iter().for_each(|id| ledger.accepted(id, mark));
        let link = headers["azure-asyncoperation"].to_str().expect("a link is ASCII");
        let poll = self.target.follow(link);
        let mut pause = retry_after(&headers);
        loop {
            sleep(pause).await;
            let (headers, answer) = self.send(Method::GET, &poll, None).await;
            if answer.operation_status.as_deref() != Some("InProgress") {
                return changed.iter().for_each(|id| ledger.ended(id));
            }
            pause = retry_after(&headers);
        }
    }

    async fn send(&self, method: Method, url: &str, body: Option<&Value>) -> (HeaderMap, Answer) {
        let tally = &self.target.tally;
        let gate = (method == Method::GET, resource_type(url));
        loop {
            self.wait_for(&gate).await;
            if let Ok(Some(response)) = timeout(TIMEOUT, self.exchange(method.clone(), url, body)).await {
                let answer = self.target.decoder.decode(&response);
                if response.status().is_success() {
                    let decoding = self.target.decoding_time.mul_f64(answer.json_bytes as f64 / 1e6);
                    // A timer cannot wait less than a millisecond.
                    if decoding >= Duration::from_millis(1) {
                        sleep(decoding).await;
                    }
                    return (response.into_parts().0.headers, answer);
                }
                if response.status() == StatusCode::TOO_MANY_REQUESTS {
                    let is_local = answer.error_code.as_deref() == Some("TooManyRequests");
                    if is_local { &tally.throttled_locally } else { &tally.throttled_by_arm }.fetch_add(1, Relaxed);
                    self.blocked_until.lock().insert(gate.clone(), Instant::now() + retry_after(response.headers()));
                    continue;
                }
            }
            tally.errors.fetch_add(1, Relaxed);
            sleep(PAUSE_AFTER_ERROR).await;
        }
    }

    async fn wait_for(&self, gate: &(bool, String)) {
        let blocked = || self.blocked_until.lock().get(gate).copied().filter(|until| *until > Instant::now());
        while let Some(until) = blocked() {
            sleep_until(until).await;
        }
    }

    async fn exchange(&self, method: Method, url: &str, body: Option<&Value>) -> Option<Response<Bytes>> {
        let Target { endpoints, random, http, .. } = self.target;
        let endpoint = &endpoints[random.lock().usize(..endpoints.len())];
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{endpoint}{url}"))
            .header(header::AUTHORIZATION, &self.authorization)
            .header(header::USER_AGENT, format!("{} azsdk-go", self.principal))
            .header(header::ACCEPT_ENCODING, "gzip");
        if body.is_some() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into()).expect("URLs are valid");
        let (head, body) = http.request(request).await.ok()?.into_parts();
        Some(Response::from_parts(head, body.collect().await.ok()?.to_bytes()))
    }
}

fn path_of(url: &str) -> &str {
    url.split_once('?').map_or(url, |(path, _)| path)
}

/// Such as `virtualMachineScaleSets/virtualMachines`, for a member and for its list.
fn resource_type(url: &str) -> String {
    path_of(url)
        .split('/')
        .skip_while(|segment| *segment != "providers")
        .skip(2)
        .step_by(2)
        .collect::<Vec<_>>()
        .join("/")
}

fn retry_after(headers: &HeaderMap) -> Duration {
    let seconds = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    seconds.map_or(DEFAULT_RETRY_AFTER, Duration::from_secs)
}
