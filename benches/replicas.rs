//! What a hit costs with a shared store and without: round trips and time, with no HTTP between.
//!
//! `cargo bench --bench replicas` needs redis-server or valkey-server, and takes about 20 s.

#[path = "../tests/replicas/server.rs"]
#[expect(dead_code, reason = "the benchmark causes no outage")]
mod server;

use std::time::{Duration, Instant};

use arm_simulator::{Role, ScaleSet, Simulator};
use armcache::{Config, Proxy};
use futures_util::future::join_all;
use harness::{Caller, metric, proxy_before};

const SPAN: Duration = Duration::from_secs(1);
const NODES: u64 = 1000;

fn url(id: &str) -> String {
    format!("{id}?api-version=2024-11-01")
}

fn round_trips(proxy: &Proxy) -> f64 {
    metric(&proxy.render_metrics(), "store_round_trips_total", &[])
}

/// Reads `targets` in turn for [`SPAN`], and gives the time of each hit.
async fn time_hits(caller: &Caller, targets: &[String]) -> Vec<Duration> {
    let (began, mut times) = (Instant::now(), Vec::new());
    for target in targets.iter().cycle().take_while(|_| began.elapsed() < SPAN) {
        let asked = Instant::now();
        let reply = caller.get(target).await;
        times.push(asked.elapsed());
        assert!(reply.is_hit(), "not a hit, so the machine may have stalled: {}", reply.cache_status());
    }
    times
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (arm, store) = (Simulator::default(), server::Server::start().await);
    let pool = arm.group().add_scale_set(ScaleSet::uniform("pool", NODES));
    let nics = (0..NODES).map(|node| url(&format!("{pool}/virtualMachines/{node}/networkInterfaces/nic")));
    let (address, list) = (url(&arm.group().add_public_ip("ip")), url(&format!("{pool}/networkInterfaces")));
    let workloads =
        [("one resource", vec![address.clone()]), ("list members", nics.collect()), ("whole list", vec![list.clone()])];
    let token = arm.token("controller", Role::Contributor);

    println!("| Store | Hit | Callers | Round trips per hit | Median µs | p99 µs | Hits per second |");
    println!("|---|---|--:|--:|--:|--:|--:|");
    for (name, redis) in [("local", None), ("shared", Some(store.url().into()))] {
        let mut config = Config { redis, ..Config::default() };
        config.ttl.network = Duration::from_secs(600);
        let proxy = proxy_before(&arm, config).await;
        let caller = Caller::new(&proxy, &token);
        for target in [&address, &list] {
            assert_eq!(caller.get(target).await.status, 200);
        }
        for (hit, targets) in &workloads {
            // A local hit never waits, so more callers would only take turns.
            for callers in if name == "local" { vec![1] } else { vec![1, 32] } {
                let (before, began) = (round_trips(&proxy), Instant::now());
                let mut times = join_all((0..callers).map(|_| time_hits(&caller, targets))).await.concat();
                let (hits, seconds) = (times.len() as f64, began.elapsed().as_secs_f64());
                let trips = (round_trips(&proxy) - before) / hits;
                times.sort();
                let [median, p99] = [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e6);
                println!(
                    "| {name} | {hit} | {callers} | {trips:.2} | {median:.1} | {p99:.1} | {:.0} |",
                    hits / seconds
                );
                // The fill's lease may be given back during the first row.
                assert!(trips * hits < hits + 2.5, "a hit cost more than one round trip");
            }
        }
    }
}
