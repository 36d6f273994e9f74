//! Runs one job against a simulator with ARM's latencies and quota, direct or proxied, at default settings.

use std::time::Duration;

use arm_simulator::{Latency, Role, ScaleSet, Simulator};
use armcache::Config;
use futures_util::{StreamExt, stream};
use harness::{Caller, allowed_calls, allowed_time, proxy_before};
use http::Method;
use tokio::time::{Instant, sleep};

use crate::cluster::{instance, url};

pub(crate) struct Job {
    pub(crate) arm: Simulator,
    caller: Caller,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub(crate) calls: u64,
    pub(crate) throttled: u64,
    pub(crate) time: Duration,
}

impl Job {
    pub(crate) async fn new(is_proxied: bool, page_size: usize) -> Self {
        let arm = Simulator::new(arm_simulator::Config {
            page_size,
            member_latency: Latency::millis(80, 0),
            page_latency: Latency::millis(200, 0),
            quota: true,
            ..Default::default()
        });
        let (token, proxy) = (arm.token("job", Role::Contributor), proxy_before(&arm, Config::default()).await);
        Self { caller: if is_proxied { Caller::new(&proxy, &token) } else { Caller::direct(&arm, &token) }, arm }
    }

    /// Sits out a 429, as the SDKs do.
    pub(crate) async fn send(&self, method: Method, path: &str, body: &'static str) {
        loop {
            let reply = self.caller.send(method.clone(), &url(path), body).await;
            let is_member = method == Method::GET && reply.status == 200 && path.matches('/').count().is_multiple_of(2);
            let is_right = || reply.json()["id"].as_str().is_some_and(|id| id.eq_ignore_ascii_case(path));
            assert!(!is_member || is_right(), "{path}: {reply:?}");
            let (status, headers) = (reply.status, reply.headers);
            if status != 429 {
                return assert!(status.is_success(), "{path}: {status}");
            }
            sleep(Duration::from_secs(headers["retry-after"].to_str().unwrap().parse().unwrap())).await;
        }
    }

    pub(crate) async fn get(&self, path: &str) {
        self.send(Method::GET, path, "").await;
    }

    /// Reads each id once. Each worker pauses for so many milliseconds after a read.
    pub(crate) async fn sweep(&self, ids: &[String], workers: usize, pause: u64) {
        let read = async |id: &String| {
            self.get(id).await;
            sleep(Duration::from_millis(pause)).await;
        };
        stream::iter(ids).for_each_concurrent(workers, read).await;
    }

    /// The calls include those that go on after the work has ended.
    pub(crate) async fn cost_of(&self, work: impl Future<Output = ()>) -> Cost {
        self.arm.reset_counters();
        let began = Instant::now();
        work.await;
        let time = began.elapsed();
        sleep(Duration::from_secs(20)).await;
        let counters = self.arm.counters();
        Cost { calls: counters.calls, throttled: counters.throttled, time }
    }

    pub(crate) fn add_pools(&self, count: usize, size: u64) -> Vec<String> {
        (0..count).map(|pool| self.arm.group().add_scale_set(ScaleSet::uniform(&format!("pool{pool}"), size))).collect()
    }

    /// Adds scale sets, and gives their NICs in order.
    pub(crate) fn add_nics(&self, pools: usize, size: u64) -> Vec<String> {
        self.add_pools(pools, size).iter().flat_map(|pool| nics(pool, size)).collect()
    }
}

impl Cost {
    /// The calls beyond 1.1 times direct's plus 5, and the time beyond 1.1 times direct's plus 2 s.
    pub(crate) fn excess_over(self, direct: Self) -> (u64, Duration) {
        (self.calls.saturating_sub(allowed_calls(direct.calls)), self.time.saturating_sub(allowed_time(direct.time)))
    }
}

/// Direct, then proxied.
pub(crate) async fn both(page_size: usize, run: impl AsyncFn(&Job) -> Cost) -> (Cost, Cost) {
    (run(&Job::new(false, page_size).await).await, run(&Job::new(true, page_size).await).await)
}

pub(crate) fn nics(pool: &str, size: u64) -> impl Iterator<Item = String> {
    (0..size as usize).map(move |node| format!("{}/networkInterfaces/nic", instance(pool, node)))
}

pub(crate) fn shuffled(mut ids: Vec<String>) -> Vec<String> {
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    ids
}
