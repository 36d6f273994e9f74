//! A simulated ARM that enforces its quota, and clients that retry as the SDKs do.

use std::time::Duration;

use arm_simulator::{Config, Latency, Role, ScaleSet, Simulator};
use armcache::Proxy;
use futures_util::{StreamExt, stream};
use harness::{Caller, Reply, proxy_before};
use serde_json::Value;
use tokio::time::sleep;

pub(crate) const VERSION: &str = "api-version=2024-11-01";

pub(crate) struct Rig {
    pub(crate) arm: Simulator,
    pub(crate) proxy: Proxy,
}

impl Rig {
    pub(crate) async fn new(toml: &str) -> Self {
        let (member_latency, page_latency) = (Latency::millis(60, 40), Latency::millis(200, 0));
        let arm = Simulator::new(Config { quota: true, member_latency, page_latency, ..Config::default() });
        Self { proxy: proxy_before(&arm, toml::from_str(toml).unwrap()).await, arm }
    }

    pub(crate) fn caller(&self, identity: &str, agent: &str) -> Caller {
        Caller::new(&self.proxy, &self.arm.token(identity, Role::Contributor)).with("user-agent", agent)
    }

    /// Adds a scale set, and gives the URLs of its NICs.
    pub(crate) fn nics(&self, name: &str, count: u64) -> Vec<String> {
        let set = self.arm.group().add_scale_set(ScaleSet::uniform(name, count));
        (0..count)
            .map(|vm| format!("{set}/virtualMachines/{vm}/networkInterfaces/nic?api-version=2018-10-01"))
            .collect()
    }

    /// Adds resources of a type that is not cached, and gives their URLs.
    pub(crate) fn sites(&self, count: usize) -> Vec<String> {
        let ids =
            (0..count).map(|number| format!("{}/providers/Microsoft.Web/sites/site{number}", self.arm.group().id()));
        ids.inspect(|id| self.arm.put(id, serde_json::json!({"location": "eastus"}))).map(|id| url(&id)).collect()
    }

    /// The trial's report, once it has caught up.
    pub(crate) async fn report(&self) -> Value {
        sleep(Duration::from_secs(120)).await;
        let report = self.proxy.report().unwrap();
        assert_eq!(report["pending_calls"], 0);
        report
    }
}

pub(crate) fn url(id: &str) -> String {
    format!("{id}?{VERSION}")
}

pub(crate) fn number(json: &Value) -> u64 {
    json.as_u64().unwrap_or_else(|| panic!("{json} is no count"))
}

/// Sits out each 429.
pub(crate) async fn read(caller: &Caller, url: &str) -> Reply {
    loop {
        let reply = caller.get(url).await;
        if reply.status != 429 {
            assert_eq!(reply.status, 200, "{url}: {reply:?}");
            return reply;
        }
        sleep(Duration::from_secs(reply.header("retry-after").unwrap().parse().unwrap())).await;
    }
}

/// Reads each URL, and each page of a list.
pub(crate) async fn read_all(caller: &Caller, urls: &[String], workers: usize) {
    let whole = async |url: &String| {
        let mut next = Some(url.clone());
        while let Some(url) = next {
            next = read(caller, &url).await.json()["nextLink"].as_str().map(String::from);
        }
    };
    stream::iter(urls).for_each_concurrent(workers, whole).await;
}
