//! Three replicas in one process, between one simulated ARM and one store.

use std::{panic::AssertUnwindSafe, time::Duration};

use arm_simulator::{Latency, Role, Simulator};
use armcache::{Config, Proxy};
use futures_util::{FutureExt, future::join_all};
use harness::{Caller, Redis, metric, proxy_before};
use tokio::time::{Instant, sleep};

pub(crate) struct Fleet {
    pub(crate) arm: Simulator,
    pub(crate) store: Redis,
    pub(crate) proxies: [Proxy; 3],
    pub(crate) token: String,
    /// One for each replica, all with `token`.
    pub(crate) callers: [Caller; 3],
}

pub(crate) fn url(id: &str) -> String {
    format!("{id}?api-version=2024-11-01")
}

/// With TTLs that no test outlasts, however slow the machine.
pub(crate) fn config(store_url: &str) -> Config {
    let mut config = Config { redis: Some(store_url.to_owned().into()), ..Config::default() };
    config.ttl.compute = Duration::from_secs(600);
    config.ttl.network = Duration::from_secs(600);
    config
}

pub(crate) fn reading(proxy: &Proxy, name: &str) -> f64 {
    metric(&proxy.render_metrics(), name, &[])
}

pub(crate) async fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

/// Runs a scenario that needs a healthy store. A stall of the machine makes replicas miss a
/// heartbeat and rightly stop caching, so a failure after one does not count.
pub(crate) async fn with_healthy_fleet(scenario: impl AsyncFn(&Fleet)) {
    for attempts_left in (0..5).rev() {
        let fleet = Fleet::start().await;
        let errors = fleet.total("store_errors_total");
        let Err(panic) = AssertUnwindSafe(scenario(&fleet)).catch_unwind().await else { return };
        sleep(Duration::from_secs(1)).await;
        if attempts_left == 0 || fleet.total("store_errors_total") == errors {
            std::panic::resume_unwind(panic);
        }
    }
}

impl Fleet {
    pub(crate) async fn start() -> Self {
        let (arm, store) = (Simulator::default(), Redis::start().await);
        let proxies = join_all([(); 3].map(|()| proxy_before(&arm, config(&store.url())))).await;
        let proxies = [0, 1, 2].map(|replica| proxies[replica].clone());
        let token = arm.token("controller", Role::Contributor);
        let fleet =
            Self { callers: proxies.each_ref().map(|proxy| Caller::new(proxy, &token)), arm, store, proxies, token };
        fleet.until_up().await;
        // Each replica proves the token for itself.
        for caller in &fleet.callers {
            assert_eq!(caller.get(&url(&fleet.arm.group().compute("snapshots"))).await.status, 200);
        }
        fleet.arm.reset_counters();
        fleet
    }

    pub(crate) fn total(&self, name: &str) -> f64 {
        self.proxies.iter().map(|proxy| reading(proxy, name)).sum()
    }

    pub(crate) async fn until_up(&self) {
        eventually("every replica uses the store", || self.total("store_up") == 3.0).await;
    }

    pub(crate) async fn until_down(&self) {
        eventually("no replica uses the store", || self.total("store_up") == 0.0).await;
    }

    /// Reads `target` until every replica answers it from the cache.
    pub(crate) async fn warm(&self, target: &str) {
        for _ in 0..20 {
            self.until_up().await;
            if join_all(self.callers.iter().map(|caller| caller.get(target))).await.iter().all(harness::Reply::is_hit) {
                return;
            }
        }
        panic!("{target} is never a hit");
    }

    pub(crate) fn slow_reads(&self, milliseconds: u64) {
        self.arm.configure(|arm| arm.member_latency = Latency::millis(milliseconds, 0));
    }

    pub(crate) fn calls(&self) -> u64 {
        self.arm.counters().calls
    }
}
