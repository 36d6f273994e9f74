//! A simulator behind one process, or behind three replicas that take a program's requests in turn.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arm_simulator::{CallKind, Group, Role, Simulator};
use armcache::{Config, Proxy};
use futures_util::future::join_all;
use harness::{Caller, Redis, Reply, proxy_before};
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

pub(crate) const CHECKED: &str = "fwd=method; detail=guarded-write";
pub(crate) const UNCHECKED: &str = "fwd=method";
/// How long records last, and so how long a new process may have lost some.
pub(crate) const WINDOW: Duration = Duration::from_secs(120);

pub(crate) struct Rig {
    pub(crate) arm: Simulator,
    pub(crate) group: Group,
    pub(crate) store: Option<Redis>,
    pub(crate) program: Program,
    config: Config,
}

#[derive(Clone)]
pub(crate) struct Program {
    pub(crate) proxies: Arc<Mutex<Vec<Proxy>>>,
    pub turn: Arc<AtomicUsize>,
    pub(crate) token: String,
    pub(crate) agent: &'static str,
    pub(crate) version: &'static str,
    pub(crate) header: Option<(&'static str, String)>,
}

impl Rig {
    pub(crate) async fn alone() -> Self {
        Self::with(Config::default(), None).await
    }

    /// With TTLs that no test outlasts, however slow the machine.
    pub(crate) async fn replicas() -> Self {
        let store = Redis::start().await;
        let mut config = Config { redis: Some(store.url().into()), ..Config::default() };
        (config.ttl.compute, config.ttl.network) = (Duration::from_secs(600), Duration::from_secs(600));
        Self::with(config, Some(store)).await
    }

    pub(crate) async fn with(config: Config, store: Option<Redis>) -> Self {
        let arm = Simulator::default();
        let proxies =
            join_all((0..if store.is_some() { 3 } else { 1 }).map(|_| proxy_before(&arm, config.clone()))).await;
        let program = Program::new(proxies, arm.token("controller", Role::Contributor));
        Self { group: arm.group(), arm, store, program, config }
    }

    /// Replaces the process, or every replica.
    pub(crate) async fn restart(&self) {
        let count = self.program.proxies.lock().len();
        *self.program.proxies.lock() = join_all((0..count).map(|_| proxy_before(&self.arm, self.config.clone()))).await;
    }

    /// Changes a resource at ARM between a read of `source` and a hit on it, and gives the hit.
    pub(crate) async fn hide(&self, source: &str, change: impl FnOnce()) -> Value {
        self.program.warm(source).await;
        change();
        let hit = self.program.get(source).await;
        assert!(hit.is_hit(), "{hit:?}");
        hit.json()
    }

    pub(crate) fn tag_outside(&self, id: &str) {
        assert!(self.arm.edit(id, |body| body["tags"]["outside"] = json!("yes")));
    }

    /// A public IP, and what a hit gave after it was tagged outside.
    pub(crate) async fn outdated_address(&self) -> (String, Value) {
        let address = self.group.add_public_ip("ip");
        let body = self.hide(&address, || self.tag_outside(&address)).await;
        self.arm.reset_counters();
        (address, body)
    }

    /// The `If-Match` of the last write that reached ARM.
    pub(crate) fn if_match(&self) -> Option<String> {
        self.arm
            .requests()
            .into_iter()
            .rfind(|request| request.kind == CallKind::Write)
            .unwrap()
            .headers
            .remove("if-match")
    }
}

impl Program {
    pub(crate) fn new(proxies: Vec<Proxy>, token: String) -> Self {
        let (proxies, turn) = (Arc::new(proxies.into()), Arc::default());
        Self { proxies, turn, token, agent: "AZURECLI/2", version: "2024-11-01", header: None }
    }

    pub(crate) fn named(&self, agent: &'static str) -> Self {
        Self { agent, ..self.clone() }
    }

    pub(crate) fn with(&self, name: &'static str, value: &str) -> Self {
        Self { header: Some((name, value.into())), ..self.clone() }
    }

    pub(crate) async fn send(&self, method: Method, path: &str, body: String) -> Reply {
        let proxies = self.proxies.lock().clone();
        let caller = Caller::new(&proxies[self.turn.fetch_add(1, Relaxed) % proxies.len()], &self.token)
            .with("user-agent", self.agent);
        let caller = self.header.as_ref().map_or(caller.clone(), |(name, value)| caller.with(name, value));
        let separator = if path.contains('?') { '&' } else { '?' };
        caller.send(method, &format!("{path}{separator}api-version={}", self.version), body).await
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        self.send(Method::GET, path, String::new()).await
    }

    pub(crate) async fn put(&self, path: &str, body: &Value) -> Reply {
        self.send(Method::PUT, path, body.to_string()).await
    }

    pub(crate) async fn patch(&self, path: &str, body: &Value) -> Reply {
        self.send(Method::PATCH, path, body.to_string()).await
    }

    pub(crate) async fn delete(&self, path: &str) -> Reply {
        self.send(Method::DELETE, path, String::new()).await
    }

    /// Reads until the answer is a hit. Replicas that have just started give none.
    pub(crate) async fn warm(&self, path: &str) -> Value {
        for _ in 0..300 {
            let reply = self.get(path).await;
            if reply.is_hit() {
                return reply.json();
            }
            sleep(Duration::from_millis(20)).await;
        }
        panic!("{path} is never a hit");
    }
}

#[track_caller]
pub(crate) fn assert_refused(reply: &Reply, field: &str) {
    assert_eq!((reply.status.as_u16(), reply.cache_status()), (412, "detail=refused-write"), "{reply:?}");
    let error = &reply.json()["error"];
    assert!(error["code"] == "PreconditionFailed" && error["message"].as_str().unwrap().contains(field), "{error}");
}

#[track_caller]
pub(crate) fn assert_written(reply: &Reply) {
    assert!(reply.status.is_success(), "{reply:?}");
}

pub(crate) fn without_etag(mut body: Value) -> Value {
    body.as_object_mut().unwrap().remove("etag");
    body
}

pub(crate) fn capacity(capacity: u64) -> Value {
    json!({"sku": {"capacity": capacity}})
}
