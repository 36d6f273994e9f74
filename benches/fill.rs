//! How long large lists take to fill, and how long another caller's hits wait meanwhile.
//!
//! The proxy runs on one thread, before a transport that replays the simulator's pages at once.
//! `cargo bench --bench fill -- SKUs` runs only the lists whose names hold that text.

#[path = "../src/bin/armcache/allocator.rs"]
mod allocator;

use std::{
    collections::HashMap,
    convert::Infallible,
    io::Write,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use arm_simulator::{Role, SUBSCRIPTION, ScaleSet, Simulator};
use armcache::{Config, Proxy, Transport};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::{StreamExt, stream};
use harness::{Caller, metric};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use serde::Deserialize;
use tokio::{sync::mpsc, task::yield_now};

const ORIGIN: &str = "https://arm.test";
const VERSION: &str = "api-version=2024-11-01";
const FILLS: usize = if cfg!(debug_assertions) { 1 } else { 9 };
const HIT_INTERVAL: Duration = Duration::from_micros(500);
/// What one read from a socket gives.
const CHUNK_BYTES: usize = 16 << 10;

/// ARM's answers by request target.
type Pages = HashMap<String, Bytes>;

struct Case {
    name: &'static str,
    /// The list to fill.
    url: String,
    /// What the other caller reads.
    hit_url: String,
    token: String,
    pages: Pages,
}

impl Case {
    /// With no VMs, the list is that of SKUs.
    async fn record(name: &'static str, vms: u64, page_size: usize) -> Self {
        let arm = Simulator::new(arm_simulator::Config { page_size, sku_list_bytes: 78_000_000, ..Default::default() });
        let url = match vms {
            0 => format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/skus?{VERSION}"),
            _ => format!("{}/virtualMachines?{VERSION}", arm.group().add_scale_set(ScaleSet::uniform("pool", vms))),
        };
        let hit_url = format!("{}?{VERSION}", arm.group().add_vm("vm", None));
        let token = arm.token("controller", Role::Reader);
        let (mut pages, mut targets) = (Pages::new(), vec![url.clone(), hit_url.clone()]);
        while let Some(target) = targets.pop() {
            #[derive(Deserialize)]
            #[serde(rename_all = "camelCase")]
            struct Page {
                next_link: Option<String>,
            }
            let request = Request::get(&target).header("authorization", format!("Bearer {token}")).body(Bytes::new());
            let body = arm.handle(request.unwrap()).await.unwrap().collect().await.unwrap().to_bytes();
            targets
                .extend(serde_json::from_slice::<Page>(&body).unwrap().next_link.map(|link| link.replace(ORIGIN, "")));
            pages.insert(target, body);
        }
        Self { name, url, hit_url, token, pages }
    }

    /// With `is_wired`, pages come compressed and in chunks, as ARM's do.
    async fn proxy(&self, is_wired: bool) -> Proxy {
        let encode =
            |(target, body): (&String, &Bytes)| (target.clone(), if is_wired { gzip(body) } else { body.clone() });
        let pages: Arc<Pages> = Arc::new(self.pages.iter().map(encode).collect());
        let replay = tower::service_fn(move |request: Request<Full<Bytes>>| {
            let page = pages[request.uri().path_and_query().unwrap().as_str()].clone();
            let size = if is_wired { CHUNK_BYTES } else { page.len() };
            let chunks: Vec<_> = page.chunks(size).map(|chunk| page.slice_ref(chunk)).collect();
            let body = StreamBody::new(stream::iter(chunks).then(|chunk| async {
                yield_now().await;
                Ok::<_, Infallible>(Frame::data(chunk))
            }));
            let head = Response::builder().header("content-type", "application/json");
            std::future::ready(if is_wired { head.header("content-encoding", "gzip") } else { head }.body(body))
        });
        let mut config = Config { upstream: Some(ORIGIN.parse().unwrap()), ..Config::default() };
        config.ttl.compute = Duration::from_hours(1);
        config.quota.pacing = false;
        Proxy::with_transport(&config, Transport::new(replay, config.limits.read_timeout)).await.unwrap()
    }

    async fn measure(&self, is_wired: bool) {
        let proxy = self.proxy(is_wired).await;
        let caller = Caller::new(&proxy, &self.token).with("accept-encoding", "gzip");
        let filler = caller.with("cache-control", "no-cache");
        let fill = async {
            let prepared = || metric(&proxy.render_metrics(), "prepare_duration_seconds_sum", &[]);
            let (mut times, mut preparations) = (Vec::new(), Vec::new());
            for _ in 0..FILLS {
                let (before, began) = (prepared(), Instant::now());
                let reply = filler.get(&self.url).await;
                times.push(began.elapsed());
                preparations.push(Duration::from_secs_f64(prepared() - before));
                assert_eq!((reply.status.as_u16(), reply.cache_status()), (200, "fwd=miss"));
            }
            [times, preparations]
        };
        let (times, hits) = self.hits_during(&proxy, fill).await;
        assert!(caller.get(&self.url).await.is_hit(), "{} was not stored", self.name);
        let [fill, preparation] = times.map(|mut times| {
            times.sort();
            millis(times[FILLS / 2])
        });
        let megabytes = self.pages.values().map(Bytes::len).sum::<usize>() as f64 / 1e6;
        let name = format!("{}{}", self.name, if is_wired { ", gzip in chunks" } else { "" });
        println!("| {name} | {megabytes:.1} | {fill} | {preparation} | {} |", summary(hits));
    }

    /// Another thread sets the times at which hits are due, so that a stall counts against each one that it delays.
    async fn hits_during<T>(&self, proxy: &Proxy, work: impl Future<Output = T>) -> (T, Vec<Duration>) {
        let request = Request::get(&self.hit_url).header("authorization", format!("Bearer {}", self.token));
        let (proxy, request) = (proxy.clone(), request.body(Full::default()).unwrap());
        proxy.handle(request.clone()).await;
        let (ticker, mut ticks) = mpsc::unbounded_channel();
        let stopper = ticker.clone();
        thread::spawn(move || {
            while ticker.send(Some(Instant::now())).is_ok() {
                thread::sleep(HIT_INTERVAL);
            }
        });
        let hits = tokio::spawn(async move {
            let mut waits = Vec::new();
            while let Some(due) = ticks.recv().await.flatten() {
                // Once a minute, ARM has to vouch for the token again.
                if proxy.handle(request.clone()).await.headers()["cache-status"] == "armcache; hit" {
                    waits.push(due.elapsed());
                }
            }
            waits
        });
        let result = work.await;
        stopper.send(None).unwrap();
        (result, hits.await.unwrap())
    }
}

fn gzip(body: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap().into()
}

fn millis(time: Duration) -> String {
    format!("{:.2}", time.as_secs_f64() * 1e3)
}

fn summary(mut waits: Vec<Duration>) -> String {
    waits.sort();
    format!("{} | {} | {}", waits.len(), millis(waits[waits.len() * 99 / 100]), millis(waits[waits.len() - 1]))
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    allocator::return_memory_promptly();
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with("--")).unwrap_or_default();
    println!("| List | MB | Median fill, ms | Index and compress, ms | Hits meanwhile | p99 hit, ms | Worst hit, ms |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let idle = Case::record("none", 1, 1).await;
    let proxy = idle.proxy(false).await;
    let ((), hits) = idle.hits_during(&proxy, tokio::time::sleep(Duration::from_secs(1))).await;
    println!("| {} | | | | {} |", idle.name, summary(hits));
    for (name, vms, page_size) in [
        ("1,000 VMs, 1 page", 1_000, usize::MAX),
        ("1,000 VMs, 10 pages", 1_000, 100),
        ("10,000 VMs, 1 page", 10_000, usize::MAX),
        ("10,000 VMs, 100 pages", 10_000, 100),
        ("SKUs", 0, usize::MAX),
    ] {
        if !name.contains(&wanted) {
            continue;
        }
        let case = Case::record(name, vms, page_size).await;
        case.measure(false).await;
        case.measure(true).await;
    }
}
