//! Two stand-ins for ARM: wiremock over loopback, and a function for tests that pause the clock.
//!
//! Unless told otherwise both number their answers, so a body shows which call it came from.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use armcache::{Config, Proxy, Transport};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use harness::{Caller, Reply};
use http::{Request, Response};
use http_body_util::Full;
use parking_lot::Mutex;
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, Respond, ResponseTemplate, matchers::any};

pub(crate) const GROUP: &str = "/subscriptions/s1/resourceGroups/rg";
pub(crate) const OPERATION: &str = "/subscriptions/s1/providers/Microsoft.Compute/locations/west/operations/1";
pub(crate) const METADATA: &str = "/metadata/endpoints?api-version=2019-05-01";
pub(crate) const SKUS: &str = "/subscriptions/s1/providers/Microsoft.Compute/skus?api-version=1";

pub(crate) fn compute(tail: &str) -> String {
    format!("{GROUP}/providers/Microsoft.Compute/{tail}?api-version=1")
}

pub(crate) fn network(tail: &str) -> String {
    format!("{GROUP}/providers/Microsoft.Network/{tail}?api-version=1")
}

pub(crate) fn vm() -> String {
    compute("virtualMachines/vm")
}

pub(crate) fn path_of(url: &str) -> &str {
    url.split('?').next().unwrap()
}

pub(crate) fn jwt(claims: &Value, signature: &str) -> String {
    format!("e30.{}.{signature}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// Tokens with one `oid` name one principal.
pub(crate) fn token(oid: &str, signature: &str) -> String {
    jwt(&json!({"tid": "tenant", "oid": oid, "appid": "app"}), signature)
}

/// Nothing expires in a test's time, and each read is tried once.
pub(crate) fn config(toml: &str) -> Config {
    let mut config: Config = toml::from_str(toml).unwrap();
    (config.ttl.compute, config.ttl.network) = (Duration::from_secs(600), Duration::from_secs(600));
    config.retry.max_retries = 0;
    config
}

/// Passes for a resource and for a list.
fn numbered(serial: u64) -> Value {
    json!({"serial": serial, "value": []})
}

pub(crate) fn serial(reply: &Reply) -> u64 {
    reply.json()["serial"].as_u64().unwrap_or_else(|| panic!("{reply:?}"))
}

pub(crate) fn ok(body: Value) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(body)
}

pub(crate) fn error(status: u16, code: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({"error": {"code": code, "message": "from ARM"}}))
}

#[track_caller]
pub(crate) fn assert_own_error(reply: &Reply, status: u16, code: &str) {
    let error = &reply.json()["error"];
    assert_eq!((reply.status.as_u16(), error["code"].as_str()), (status, Some(code)), "{reply:?}");
    assert!(error["message"].as_str().unwrap().contains("armcache"), "{reply:?}");
    assert_eq!(reply.header("content-type"), Some("application/json; charset=utf-8"));
}

/// By method and path. A wiremock mock cannot be replaced once it is mounted.
type Answers = HashMap<(String, String), Box<dyn Respond>>;

pub(crate) struct Wired {
    pub(crate) arm: MockServer,
    pub(crate) proxy: Proxy,
    pub(crate) caller: Caller,
    answers: Arc<Mutex<Answers>>,
}

impl Wired {
    pub(crate) async fn new() -> Self {
        Self::with(config("")).await
    }

    pub(crate) async fn with(config: Config) -> Self {
        // Not from wiremock's pool, where a proxy of another test may still hold a connection.
        let arm = MockServer::builder().start().await;
        let (calls, answers) = (AtomicU64::new(0), Arc::<Mutex<Answers>>::default());
        let told = answers.clone();
        let answer = move |request: &wiremock::Request| match told
            .lock()
            .get(&(request.method.to_string(), request.url.path().to_owned()))
        {
            Some(answer) => answer.respond(request),
            None => ok(numbered(calls.fetch_add(1, Relaxed) + 1)),
        };
        Mock::given(any()).respond_with(answer).with_priority(u8::MAX).mount(&arm).await;
        let proxy = Proxy::new(&Config { upstream: Some(arm.uri().parse().unwrap()), ..config }).await.unwrap();
        Self { caller: Caller::new(&proxy, &token("alice", "first")), arm, proxy, answers }
    }

    /// Answers one method on the path of `url` from now on.
    pub(crate) fn on(&self, method: &str, url: &str, answer: impl Respond + 'static) {
        self.answers.lock().insert((method.into(), path_of(url).into()), Box::new(answer));
    }

    pub(crate) fn link(&self, target: &str) -> String {
        format!("{}{target}", self.arm.uri())
    }

    pub(crate) async fn requests(&self) -> Vec<wiremock::Request> {
        self.arm.received_requests().await.unwrap()
    }

    pub(crate) async fn calls(&self) -> usize {
        self.requests().await.len()
    }

    pub(crate) async fn last_request(&self) -> wiremock::Request {
        self.requests().await.pop().unwrap()
    }

    /// The path and query that ARM last got.
    pub(crate) async fn last_target(&self) -> String {
        let url = self.last_request().await.url;
        url.query().map_or(url.path().to_owned(), |query| format!("{}?{query}", url.path()))
    }

    /// Reads `url`, and tells whether ARM was spared.
    pub(crate) async fn is_cached(&self, url: &str) -> bool {
        let calls = self.calls().await;
        let reply = self.caller.get(url).await;
        assert_eq!(reply.is_hit(), self.calls().await == calls, "{url}: {reply:?}");
        reply.is_hit()
    }

    pub(crate) async fn warm(&self, url: &str) {
        self.caller.get(url).await;
        assert!(self.is_cached(url).await, "{url} was not stored");
    }

    /// Starts an operation on `url`, and gives the link to poll.
    pub(crate) async fn begin_operation(&self, url: &str) -> String {
        let link = self.link(&format!("{OPERATION}?api-version=1"));
        self.on("PUT", url, ResponseTemplate::new(201).insert_header("azure-asyncoperation", link));
        self.caller.put(url, &json!({})).await.header("azure-asyncoperation").unwrap().to_owned()
    }

    pub(crate) fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        harness::metric(&self.proxy.render_metrics(), name, labels)
    }
}

/// What a [`Scripted`] ARM is about to answer. It starts as a numbered 200, at once.
pub(crate) struct Answer {
    pub(crate) serial: u64,
    pub(crate) status: u16,
    pub(crate) body: Value,
    pub(crate) delay: Duration,
}

pub(crate) struct Scripted {
    pub(crate) proxy: Proxy,
    pub(crate) caller: Caller,
    calls: Arc<AtomicU64>,
}

impl Scripted {
    pub(crate) const ORIGIN: &str = "https://arm.test";

    pub(crate) async fn new(
        mut config: Config,
        script: impl Fn(&Request<Full<Bytes>>, &mut Answer) + Clone + Send + Sync + 'static,
    ) -> Self {
        config.upstream = Some(Self::ORIGIN.parse().unwrap());
        config.retry.max_retries = 0;
        let calls = Arc::new(AtomicU64::new(0));
        let counter = calls.clone();
        let arm = tower::service_fn(move |request| {
            let serial = counter.fetch_add(1, Relaxed) + 1;
            let mut answer = Answer { serial, status: 200, body: numbered(serial), delay: Duration::ZERO };
            script(&request, &mut answer);
            async move {
                tokio::time::sleep(answer.delay).await;
                let body = Full::<Bytes>::from(answer.body.to_string());
                Ok::<_, Infallible>(Response::builder().status(answer.status).body(body).unwrap())
            }
        });
        let proxy = Proxy::with_transport(&config, Transport::new(arm, config.limits.read_timeout)).await.unwrap();
        Self { caller: Caller::new(&proxy, &token("alice", "first")), proxy, calls }
    }

    pub(crate) fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    /// Reads `url` after `seconds` of paused time.
    pub(crate) async fn get_after(&self, seconds: f64, url: &str) -> Reply {
        after(seconds, self.caller.get(url)).await
    }
}

pub(crate) async fn after<T>(seconds: f64, then: impl Future<Output = T>) -> T {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
    then.await
}
