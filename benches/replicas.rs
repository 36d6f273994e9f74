//! What a hit costs with a shared store and without: round trips and time, with no HTTP between.
//!
//! `cargo bench --bench replicas` needs redis-server or valkey-server, and takes about 15 s.

use std::time::{Duration, Instant};

use arm_simulator::{Role, ScaleSet, Simulator};
use armcache::{Config, Proxy};
use futures_util::future::join_all;
use harness::{Caller, Redis, metric, proxy_before};
use tokio::time::sleep;

const SPAN: Duration = Duration::from_secs(1);
const NODES: u64 = 1000;

fn url(id: &str) -> String {
    format!("{id}?api-version=2024-11-01")
}

fn reading(proxy: &Proxy, name: &str) -> f64 {
    metric(&proxy.render_metrics(), name, &[])
}

/// Reads `targets` in turn for [`SPAN`], and gives the time of each hit. `None` after a miss.
async fn time_hits(caller: &Caller, targets: &[String]) -> Option<Vec<Duration>> {
    let (began, mut times) = (Instant::now(), Vec::new());
    for target in targets.iter().cycle().take_while(|_| began.elapsed() < SPAN) {
        let asked = Instant::now();
        caller.get(target).await.is_hit().then(|| times.push(asked.elapsed()))?;
    }
    Some(times)
}

/// The time that the store has spent on scripts.
fn script_micros(store: &Redis) -> f64 {
    let statistics: redis::InfoDict = store.query(redis::cmd("INFO").arg("commandstats"));
    let line: String = statistics.get("cmdstat_evalsha").unwrap_or_default();
    line.split(',').find_map(|field| field.strip_prefix("usec=")?.parse().ok()).unwrap_or(0.0)
}

/// One row's figures. `None` if a read missed.
async fn measure(proxy: &Proxy, store: &Redis, callers: &[Caller], targets: &[String]) -> Option<String> {
    let (trips, micros, began) = (reading(proxy, "store_round_trips_total"), script_micros(store), Instant::now());
    let times = join_all(callers.iter().map(|caller| time_hits(caller, targets))).await;
    let mut times = times.into_iter().collect::<Option<Vec<_>>>()?.concat();
    let hits = times.len() as f64;
    let rate = hits / began.elapsed().as_secs_f64();
    let trips = (reading(proxy, "store_round_trips_total") - trips) / hits;
    let micros = (script_micros(store) - micros) / hits;
    // One finds the entry, and one records what was served.
    assert!(trips <= 2.0, "a hit cost {trips} round trips");
    times.sort();
    let [median, p99] = [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e6);
    Some(format!("{trips:.2} | {micros:.0} | {median:.1} | {p99:.1} | {rate:.0}"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (arm, store) = (Simulator::default(), Redis::start().await);
    let pool = arm.group().add_scale_set(ScaleSet::uniform("pool", NODES));
    let nics = (0..NODES).map(|node| url(&format!("{pool}/virtualMachines/{node}/networkInterfaces/nic")));
    let (address, list) = (url(&arm.group().add_public_ip("ip")), url(&format!("{pool}/networkInterfaces")));
    let workloads =
        [("one resource", vec![address.clone()]), ("list members", nics.collect()), ("whole list", vec![list.clone()])];
    let token = arm.token("controller", Role::Contributor);

    println!(
        "| Store | Hit | Callers | Round trips per hit | µs in the store | Median µs | p99 µs | Hits per second |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for (name, redis) in [("local", None), ("shared", Some(store.url().into()))] {
        let mut config = Config { redis, ..Config::default() };
        config.ttl.compute = Duration::from_secs(600);
        config.ttl.network = Duration::from_secs(600);
        let proxy = proxy_before(&arm, config).await;
        let caller = Caller::new(&proxy, &token);
        let fill = async || {
            // A list answers members only once one of them has equalled its own GET.
            for target in [&address, &list, &workloads[1].1[0]] {
                assert_eq!(caller.get(target).await.status, 200);
            }
            // For the leases to be given back.
            sleep(SPAN / 4).await;
        };
        fill().await;
        for (hit, targets) in &workloads {
            // A local hit never waits, so more callers would only take turns.
            for count in if name == "local" { vec![1] } else { vec![1, 32] } {
                let row = loop {
                    let errors = reading(&proxy, "store_errors_total");
                    if let Some(row) = measure(&proxy, &store, &vec![caller.clone(); count], targets).await {
                        break row;
                    }
                    sleep(SPAN * 3).await;
                    assert!(reading(&proxy, "store_errors_total") > errors, "a read missed with the store up");
                    eprintln!("the machine stalled for longer than a heartbeat; measuring again");
                    fill().await;
                };
                println!("| {name} | {hit} | {count} | {row} |");
            }
        }
    }
}
