//! A simulator, a proxy before it, and a caller whose token ARM has accepted.

use std::time::Duration;

use arm_simulator::{Group, Latency, Role, ScaleSet, Simulator};
use armcache::{Config, Proxy};
use harness::{Caller, Reply, metric, proxy_before};
use http::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

pub(crate) const HIT: &str = "hit";
pub(crate) const MEMBER: &str = "hit; detail=member";
pub(crate) const TOMBSTONE: &str = "hit; detail=tombstone";
pub(crate) const MISS: &str = "fwd=miss";
pub(crate) const LISTED: &str = "fwd=miss; collapsed; detail=listed";

pub(crate) const COMPUTE_TTL: Duration = Duration::from_secs(5);

pub(crate) struct Cluster {
    pub(crate) arm: Simulator,
    pub(crate) group: Group,
    pub(crate) proxy: Proxy,
    pub(crate) caller: Caller,
}

pub(crate) fn url(path: &str) -> String {
    format!("{path}?api-version=2024-11-01")
}

pub(crate) fn instance(scale_set: &str, number: usize) -> String {
    format!("{scale_set}/virtualMachines/{number}")
}

pub(crate) fn instances(scale_set: &str) -> String {
    format!("{scale_set}/virtualMachines")
}

impl Cluster {
    pub(crate) async fn new() -> Self {
        Self::with(Config::default()).await
    }

    pub(crate) async fn with(config: Config) -> Self {
        fastrand::seed(1);
        let arm = Simulator::new(arm_simulator::Config {
            member_latency: Latency::millis(10, 0),
            page_latency: Latency::millis(20, 0),
            reuse_instance_ids: true,
            ..Default::default()
        });
        let proxy = proxy_before(&arm, config).await;
        let cluster = Self { group: arm.group(), caller: Caller::anonymous(&proxy), arm, proxy };
        Self { caller: cluster.sign_in("controller").await, ..cluster }
    }

    /// A new token, proven. Resets the simulator's counters.
    pub(crate) async fn sign_in(&self, principal: &str) -> Caller {
        let caller = Caller::new(&self.proxy, &self.arm.token(principal, Role::Contributor));
        self.prove(&caller).await;
        caller
    }

    /// Waits, and renews the trust in the caller's token. Resets the simulator's counters.
    pub(crate) async fn wait(&self, time: Duration) {
        sleep(time).await;
        self.prove(&self.caller).await;
    }

    /// Has the proxy compare an item of `list` with its GET, and lets both expire.
    pub(crate) async fn verify(&self, list: &str, member: &str) {
        self.get(list).await;
        assert_eq!(self.read(member).await, MISS);
        self.wait(Duration::from_secs(15)).await;
    }

    async fn prove(&self, caller: &Caller) {
        assert_eq!(caller.get(&url(self.group.id())).await.status, 200);
        self.arm.reset_counters();
    }

    pub(crate) fn pool(&self, size: u64) -> String {
        self.group.add_scale_set(ScaleSet::uniform("pool", size))
    }

    pub(crate) fn addresses(&self, count: usize) -> Vec<String> {
        (0..count).map(|number| self.group.add_public_ip(&format!("ip-{number}"))).collect()
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        self.caller.get(&url(path)).await
    }

    pub(crate) async fn refresh(&self, path: &str) -> Reply {
        self.caller.with("cache-control", "no-cache").get(&url(path)).await
    }

    /// Reads a resource, checks that the answer is ARM's current one, and gives its `Cache-Status`.
    pub(crate) async fn read(&self, id: &str) -> String {
        let reply = self.get(id).await;
        assert_eq!(Some(reply.json()), self.arm.resource(id));
        reply.cache_status().to_owned()
    }

    pub(crate) async fn put(&self, id: &str, body: &Value) -> Reply {
        self.caller.put(&url(id), body).await
    }

    pub(crate) async fn patch(&self, id: &str, body: &Value) -> Reply {
        self.caller.send(Method::PATCH, &url(id), body.to_string()).await
    }

    pub(crate) async fn delete(&self, id: &str) -> Reply {
        self.caller.delete(&url(id)).await
    }

    pub(crate) async fn scale(&self, scale_set: &str, capacity: u64) -> Reply {
        self.patch(scale_set, &json!({ "sku": { "capacity": capacity } })).await
    }

    /// Polls a write's operation to its end.
    pub(crate) async fn finish(&self, write: Reply) {
        let link = write.header("azure-asyncoperation").unwrap_or_else(|| panic!("{write:?}"));
        while self.caller.get(link).await.json()["status"] == "InProgress" {
            sleep(Duration::from_millis(400)).await;
        }
    }

    /// The calls to ARM that `work` causes.
    pub(crate) async fn calls_in<T>(&self, work: impl Future<Output = T>) -> u64 {
        let before = self.arm.counters().calls;
        work.await;
        self.arm.counters().calls - before
    }

    pub(crate) fn requests(&self, outcome: &str) -> f64 {
        metric(&self.proxy.render_metrics(), "requests_total", &[("outcome", outcome)])
    }
}
