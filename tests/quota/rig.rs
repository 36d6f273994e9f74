//! A proxy, its simulator and a caller.

use std::time::Duration;

use arm_simulator::{Latency, Role, ScaleSet, Simulator};
use armcache::{Config, Proxy, Transport};
use bytes::Bytes;
use futures_util::future::join_all;
use harness::{Caller, Reply, metric, proxy_before};
use http::{Request, Response};
use http_body_util::Full;
use tokio::time::{Instant, sleep};

pub(crate) const ALWAYS: usize = usize::MAX;
/// The simulator's longest latency.
pub(crate) const ONE_CALL: Duration = Duration::from_millis(100);

pub(crate) struct Rig {
    pub(crate) arm: Simulator,
    pub(crate) proxy: Proxy,
    pub(crate) token: String,
    /// Its token is unproven until its first read.
    pub(crate) caller: Caller,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::with("").await
    }

    pub(crate) async fn with(settings: &str) -> Self {
        Self::before(Self::enforcing(0), settings).await
    }

    pub(crate) fn enforcing(seed: u64) -> Simulator {
        let latency = Latency::millis(30, 70);
        Simulator::new(arm_simulator::Config {
            seed,
            quota: true,
            lump_phase: Some(seconds(60)),
            member_latency: latency,
            page_latency: latency,
            ..Default::default()
        })
    }

    pub(crate) async fn before(arm: Simulator, settings: &str) -> Self {
        // The proxy draws its jitter from this thread.
        fastrand::seed(1);
        let proxy = proxy_before(&arm, toml::from_str::<Config>(settings).unwrap()).await;
        let token = arm.token("controller", Role::Contributor);
        Self { caller: Caller::new(&proxy, &token), arm, proxy, token }
    }

    pub(crate) fn other(&self, principal: &str) -> Caller {
        Caller::new(&self.proxy, &self.arm.token(principal, Role::Contributor))
    }

    pub(crate) fn scale_set(&self, name: &str) -> String {
        self.arm.group().add_scale_set(ScaleSet::uniform(name, 2))
    }

    /// URLs that no list and no other read can answer, and that draw on ARM's own buckets alone.
    pub(crate) fn distinct(&self, name: &str, count: usize) -> Vec<String> {
        let disk = self.arm.group().add_disk(name);
        (0..count).map(|number| variant(&disk, number)).collect()
    }

    /// Proves the caller's token, and zeroes the simulator's counters.
    pub(crate) async fn prove(&self) {
        assert_eq!(self.caller.get(&self.distinct("proof", 1)[0]).await.status, 200);
        self.arm.reset_counters();
    }

    /// Spends quota as a caller that goes round the proxy.
    pub(crate) async fn spend(&self, url: &str, calls: usize) {
        let request = || http::Request::get(url).header("authorization", format!("Bearer {}", self.token));
        join_all((0..calls).map(|_| self.arm.handle(request().body(Bytes::new()).unwrap()))).await;
    }

    pub(crate) fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        metric(&self.proxy.render_metrics(), name, labels)
    }

    /// The 429s that ARM made, and those that the proxy made.
    pub(crate) fn throttled(&self) -> [f64; 2] {
        ["arm", "local"].map(|source| self.metric("throttled_total", &[("source", source)]))
    }
}

/// A caller of a proxy in front of an ARM that gives `answer` for each URL, half-way through [`ONE_CALL`].
pub(crate) async fn scripted(answer: impl Fn(&str) -> Response<String> + Clone + Send + Sync + 'static) -> Caller {
    let arm = tower::service_fn(move |request: Request<Full<Bytes>>| {
        let answer = answer.clone();
        async move {
            sleep(ONE_CALL / 2).await;
            let response = answer(&request.uri().to_string());
            sleep(ONE_CALL / 2).await;
            Ok::<_, std::io::Error>(response.map(Full::<Bytes>::from))
        }
    });
    let config = Config::default();
    let proxy = Proxy::with_transport(&config, Transport::new(arm, config.limits.read_timeout)).await.unwrap();
    Caller::new(&proxy, &Simulator::default().token("controller", Role::Contributor))
}

pub(crate) fn url(id: &str) -> String {
    format!("{id}?api-version=2024-11-01")
}

pub(crate) fn list(scale_set: &str) -> String {
    url(&format!("{scale_set}/virtualMachines"))
}

pub(crate) fn variant(id: &str, number: usize) -> String {
    format!("{}&variant={number}", url(id))
}

pub(crate) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (work.await, start.elapsed())
}

/// Sends all at once.
pub(crate) async fn burst(caller: &Caller, urls: &[String]) -> Vec<Reply> {
    join_all(urls.iter().map(|url| caller.get(url))).await
}

pub(crate) fn count(replies: &[Reply], status: u16) -> usize {
    replies.iter().filter(|reply| reply.status == status).count()
}

pub(crate) fn retry_after(reply: &Reply) -> u64 {
    assert_eq!(reply.status, 429, "{reply:?}");
    reply.header("retry-after").unwrap().parse().unwrap()
}
