//! A simulated cluster behind a proxy.

use std::time::Duration;

use arm_simulator::{GROUP, Role, SUBSCRIPTION, Simulator};
use armcache::{Config, Proxy};
use harness::{Caller, Reply, metric, proxy_before};
use serde_json::{Value, json};

pub(crate) const TTL: Duration = Duration::from_secs(5);
pub(crate) const VERSION: &str = "api-version=2025-04-01";

pub(crate) struct Cluster {
    pub(crate) arm: Simulator,
    pub(crate) proxy: Proxy,
    pub(crate) token: String,
    pub(crate) caller: Caller,
}

pub(crate) fn url(route: &str) -> String {
    format!("/_armcache/v1/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/{route}")
}

impl Cluster {
    pub(crate) async fn new() -> Self {
        Self::configured("").await
    }

    pub(crate) async fn configured(config: &str) -> Self {
        let arm = Simulator::default();
        let proxy = proxy_before(&arm, toml::from_str::<Config>(config).unwrap()).await;
        let token = arm.token("operator", Role::Contributor);
        Self { caller: Caller::new(&proxy, &token), arm, proxy, token }
    }

    pub(crate) fn add_tagged_vm(&self, name: &str, tags: Value) -> String {
        let id = self.arm.group().add_vm(name, None);
        self.arm.edit(&id, |vm| vm["tags"] = tags);
        id
    }

    pub(crate) async fn get(&self, route: &str) -> Reply {
        self.caller.get(&url(route)).await
    }

    pub(crate) async fn json(&self, route: &str) -> Value {
        let reply = self.get(route).await;
        assert_eq!(reply.status, 200, "{route}: {reply:?}");
        reply.json()
    }

    /// The status and the error code.
    pub(crate) async fn error(&self, route: &str) -> (u16, String) {
        let reply = self.get(route).await;
        (reply.status.as_u16(), reply.json()["error"]["code"].as_str().unwrap_or_else(|| panic!("{reply:?}")).into())
    }

    pub(crate) async fn assert_unknown(&self, node: &str) {
        assert_eq!(self.error(&format!("nodes/{node}")).await, (404, "NodeNotFound".into()), "{node}");
    }

    /// The calls that reached ARM since this was last asked.
    pub(crate) fn calls(&self) -> u64 {
        let calls = self.arm.counters().calls;
        self.arm.reset_counters();
        calls
    }

    pub(crate) fn metric(&self, name: &str) -> f64 {
        metric(&self.proxy.render_metrics(), &format!("inventory_{name}"), &[])
    }
}

/// Some fields of an object, as an array.
pub(crate) fn fields(object: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| object[name].clone()).collect()
}

/// Those fields of each member of a list.
pub(crate) fn rows(list: &Value, names: &[&str]) -> Value {
    json!(list["value"].as_array().unwrap().iter().map(|member| fields(member, names)).collect::<Vec<_>>())
}
