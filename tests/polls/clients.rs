//! Callers that start operations and wait for them, as the disk driver and Terraform do.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use arm_simulator::{Latency, Role, ScaleSet, Simulator};
use armcache::{Config, Proxy};
use bytes::Bytes;
use futures_util::future::join_all;
use harness::{PROXY_ORIGIN, Reply, metric, proxy_before};
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

pub(crate) const DRIVER: &str = "disk.csi.azure.com";
pub(crate) const TERRAFORM: &str = "terraform-provider-azurerm";

/// An ARM, and the replicas in front of it, which take requests in turn. With none, callers go direct.
pub(crate) struct Site {
    pub(crate) arm: Simulator,
    pub(crate) proxies: Vec<Proxy>,
    token: String,
    requests: AtomicUsize,
    /// The driver takes one of these for each request, until the head of the answer has come.
    transports: Semaphore,
}

/// How a caller waits for its operation.
#[derive(Clone, Copy)]
pub(crate) struct Client {
    pub(crate) agent: &'static str,
    /// The header whose link it polls.
    pub(crate) link: &'static str,
    pub(crate) interval: Duration,
}

/// What a storm cost.
#[derive(Debug)]
pub(crate) struct Cost {
    pub(crate) calls: u64,
    pub(crate) throttled: u64,
    pub(crate) seconds: f64,
    pub(crate) mean_seconds: f64,
}

impl Client {
    pub(crate) const DRIVER: Self = Self { agent: DRIVER, link: "azure-asyncoperation", interval: seconds(5) };
}

impl Site {
    pub(crate) async fn new(replicas: usize) -> Self {
        // Paused time rules out a shared store, and without one replicas must not cache.
        let several = format!("quota.replicas = {replicas}\nrules = [{{ client = 'azuredisk-csi', max_ttl = '0s' }}]");
        Self::with(replicas, if replicas > 1 { &several } else { "" }).await
    }

    pub(crate) async fn with(replicas: usize, settings: &str) -> Self {
        fastrand::seed(1);
        let arm = Simulator::new(arm_simulator::Config {
            quota: true,
            lump_phase: Some(seconds(60)),
            member_latency: Latency::millis(60, 40),
            page_latency: Latency::millis(180, 40),
            write_latency: Latency::millis(60, 40),
            poll_retry_after: 0,
            ..Default::default()
        });
        let proxy = |_| proxy_before(&arm, toml::from_str::<Config>(settings).unwrap());
        let proxies = join_all((0..replicas).map(proxy)).await;
        Self {
            token: arm.token("controller", Role::Contributor),
            arm,
            proxies,
            requests: 0.into(),
            transports: Semaphore::new(100),
        }
    }

    /// Sets the lengths of the operations that start from now on.
    pub(crate) fn lengths(&self, least: f64, most: f64) {
        self.arm.configure(|config| {
            config.operation_duration = Duration::from_secs_f64(least);
            config.operation_spread = Duration::from_secs_f64(most - least);
        });
    }

    /// Pairs of a disk and a VM, in sets of 50.
    pub(crate) fn targets(&self, prefix: &str, count: usize) -> Vec<(String, String)> {
        let group = self.arm.group();
        let sets = (0..count.div_ceil(50)).map(|n| group.add_scale_set(ScaleSet::uniform(&format!("{prefix}{n}"), 50)));
        let vms = sets.flat_map(|set| (0..50).map(move |number| format!("{set}/virtualMachines/{number}")));
        (0..count).map(|number| group.add_disk(&format!("{prefix}{number}"))).zip(vms).collect()
    }

    pub(crate) fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.proxies.iter().map(|proxy| metric(&proxy.render_metrics(), name, labels)).sum()
    }

    pub(crate) fn polls_held(&self) -> f64 {
        self.metric("poll_hold_seconds_count", &[]) + self.metric("polls_held", &[])
    }

    /// Sends a request until it is not throttled, with csi-attacher's pauses.
    pub(crate) async fn send(&self, agent: &str, method: Method, url: &str, body: &str) -> Reply {
        for pause in (0..).map(|attempt| seconds(1 << attempt.min(5))) {
            let start = Instant::now();
            let reply = self.send_once(agent, method.clone(), url, body.to_owned()).await;
            assert!(start.elapsed() < seconds(50), "{method} {url} took {:?}", start.elapsed());
            if reply.status != 429 {
                return reply;
            }
            sleep(pause).await;
        }
        unreachable!()
    }

    async fn send_once(&self, agent: &str, method: Method, url: &str, body: String) -> Reply {
        let target = url.trim_start_matches("https://arm.test").trim_start_matches(PROXY_ORIGIN);
        let request = Request::builder().method(method).uri(target).header("user-agent", agent);
        let request = request.header("authorization", format!("Bearer {}", self.token));
        let request = request.header("content-type", "application/json");
        let transport = if agent == DRIVER { self.transports.acquire().await.ok() } else { None };
        if self.proxies.is_empty() {
            let (head, body) = self.arm.handle(request.body(Bytes::from(body)).unwrap()).await.unwrap().into_parts();
            return Reply {
                status: head.status,
                headers: head.headers,
                body: body.collect().await.unwrap().to_bytes(),
            };
        }
        let proxy = &self.proxies[self.requests.fetch_add(1, Relaxed) % self.proxies.len()];
        let request = request.header("host", "proxy.test").body(Full::<Bytes>::from(body)).unwrap();
        let (head, body) = proxy.handle(request).await.into_parts();
        drop(transport);
        Reply { status: head.status, headers: head.headers, body: body.collect().await.unwrap().to_bytes() }
    }

    pub(crate) async fn get(&self, agent: &str, url: &str) -> Reply {
        self.send(agent, Method::GET, url, "").await
    }

    /// Starts an operation, and polls it at once, or after `Retry-After`, and then at the client's interval.
    pub(crate) async fn operate(&self, client: Client, method: Method, url: &str, body: &str) {
        let asked = |reply: &Reply| Some(seconds(reply.header("retry-after")?.parse().ok().filter(|n| *n > 0)?));
        let started = self.send(client.agent, method, url, body).await;
        let link = started.header(client.link).unwrap_or_else(|| panic!("{started:?}"));
        sleep(asked(&started).unwrap_or_default()).await;
        loop {
            let poll = self.get(client.agent, link).await;
            assert!(poll.status.is_success(), "{poll:?}");
            if poll.status == 200 && (client.link == "location" || poll.json()["status"] == "Succeeded") {
                return;
            }
            sleep(asked(&poll).unwrap_or(client.interval)).await;
        }
    }

    pub(crate) async fn attach(&self, client: Client, (disk, vm): &(String, String)) {
        assert_eq!(self.get(client.agent, &url(disk)).await.status, 200);
        // The driver waits for more disks for the same node.
        sleep(seconds(1)).await;
        self.set_disks(client, vm, json!([{"lun": 0, "createOption": "Attach", "managedDisk": {"id": disk}}])).await;
    }

    pub(crate) async fn set_disks(&self, client: Client, vm: &str, disks: serde_json::Value) {
        let body = json!({"properties": {"storageProfile": {"dataDisks": disks}}});
        self.operate(client, Method::PUT, &url(vm), &body.to_string()).await;
        let read = self.get(client.agent, &url(vm)).await;
        assert_eq!(read.json()["properties"]["provisioningState"], "Succeeded");
    }

    /// Deletes as Terraform does: it ignores the link, and reads the resource until that is gone.
    pub(crate) async fn destroy(&self, id: &str) {
        assert_eq!(self.send(TERRAFORM, Method::DELETE, &url(id), "").await.status, 202);
        while self.get(TERRAFORM, &url(id)).await.status != 404 {
            sleep(seconds(10)).await;
        }
    }

    /// Runs the jobs side by side, started 2 ms apart.
    pub(crate) async fn storm(&self, jobs: impl IntoIterator<Item = impl Future<Output = ()>>) -> Cost {
        let (before, start) = (self.arm.counters(), Instant::now());
        let job = async |(job, number): (_, u64)| {
            sleep(Duration::from_millis(2 * number)).await;
            job.await;
            start.elapsed().as_secs_f64()
        };
        let ends = join_all(jobs.into_iter().zip(0..).map(job)).await;
        let after = self.arm.counters();
        Cost {
            calls: after.calls - before.calls,
            throttled: after.throttled - before.throttled,
            seconds: start.elapsed().as_secs_f64(),
            mean_seconds: ends.iter().sum::<f64>() / ends.len() as f64,
        }
    }

    pub(crate) async fn attaches(&self, client: Client, prefix: &str, count: usize) -> Cost {
        self.storm(self.targets(prefix, count).iter().map(|target| self.attach(client, target))).await
    }
}

pub(crate) fn url(id: &str) -> String {
    format!("{id}?api-version=2024-11-01")
}

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
