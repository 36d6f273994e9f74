//! A model of the Azure SDK for Go, as the Kubernetes controllers read with it.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use arm_simulator::{Role, Simulator};
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use indicatif::ProgressBar;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::answer::{Answer, Decoder};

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
    /// Time-outs, broken connections, and every other status of 400 and up.
    pub(crate) errors: AtomicU64,
}

/// Where the clients of one run send their requests, and what they share.
pub(crate) struct Target {
    arm: Simulator,
    /// Each request goes to one of them, at random.
    endpoints: Vec<String>,
    random: Mutex<fastrand::Rng>,
    http: legacy::Client<HttpConnector, Empty<Bytes>>,
    decoder: Decoder,
    /// How long a client is taken to need for each megabyte of JSON.
    decoding_time: Duration,
    pub(crate) tally: Tally,
}

impl Target {
    pub(crate) fn new(arm: &Simulator, endpoints: Vec<String>, decoding_time: Duration) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self {
            arm: arm.clone(),
            endpoints,
            random: Mutex::new(fastrand::Rng::with_seed(1)),
            http: legacy::Client::builder(TokioExecutor::new()).build(connector),
            decoder: Decoder::default(),
            decoding_time,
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
    /// A 429 stops all reads of its resource type.
    blocked_until: Mutex<HashMap<String, Instant>>,
}

impl Client<'_> {
    /// Reads a resource, or every page of a list, as one step of a workload.
    pub(crate) async fn step(&self, url: &str, progress: &ProgressBar) {
        let mut next = Some(url.to_owned());
        while let Some(url) = next {
            next = self.get(&url).await.next_link.map(|link| self.target.follow(&link));
        }
        progress.inc(1);
    }

    async fn get(&self, url: &str) -> Answer {
        let tally = &self.target.tally;
        let gate = resource_type(url);
        loop {
            self.wait_for(&gate).await;
            if let Ok(Some(response)) = timeout(TIMEOUT, self.exchange(url)).await {
                let answer = self.target.decoder.decode(&response);
                if response.status().is_success() {
                    let decoding = self.target.decoding_time.mul_f64(answer.json_bytes as f64 / 1e6);
                    // A timer cannot wait less than a millisecond.
                    if decoding >= Duration::from_millis(1) {
                        sleep(decoding).await;
                    }
                    return answer;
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

    async fn wait_for(&self, gate: &str) {
        let blocked = || self.blocked_until.lock().get(gate).copied().filter(|until| *until > Instant::now());
        while let Some(until) = blocked() {
            sleep_until(until).await;
        }
    }

    async fn exchange(&self, url: &str) -> Option<Response<Bytes>> {
        let Target { endpoints, random, .. } = self.target;
        let endpoint = &endpoints[random.lock().usize(..endpoints.len())];
        let request = Request::get(format!("{endpoint}{url}"))
            .header(header::AUTHORIZATION, &self.authorization)
            .header(header::USER_AGENT, format!("{} azsdk-go", self.principal))
            .header(header::ACCEPT_ENCODING, "gzip");
        let request = request.body(Empty::new()).expect("URLs are valid");
        let (head, body) = self.target.http.request(request).await.ok()?.into_parts();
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
