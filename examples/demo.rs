//! Shows what armcache saves, with no Azure account: `cargo run --release --example demo`.
//!
//! A modelled controller reads the NIC of each of 1,000 nodes from a simulated ARM on loopback, first
//! directly and then through the proxy.

// The savings benchmark's model of a controller.
#[path = "../benches/savings/answer.rs"]
mod answer;
#[allow(dead_code)]
#[path = "../benches/savings/client.rs"]
mod client;
#[allow(dead_code)]
#[path = "../benches/savings/cluster.rs"]
mod cluster;
#[allow(dead_code)]
#[path = "../benches/savings/sweep.rs"]
mod sweep;

use std::{
    error::Error,
    future::pending,
    net::Ipv4Addr,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use arm_simulator::Simulator;
use armcache::{Config, Server};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{client::Target, cluster::Cluster};

const NODES: u64 = 1000;

struct Run {
    name: &'static str,
    calls: u64,
    throttled: u64,
    time: Duration,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arm = cluster::arm(cluster::PAGE_LATENCY);
    let cluster = Cluster::new(&arm, NODES);
    let upstream = arm.serve().await?;
    let any_port = (Ipv4Addr::LOCALHOST, 0).into();
    let proxy = Server::bind(&Config {
        upstream: Some(upstream.url().parse()?),
        listen: any_port,
        admin_listen: any_port,
        plain_http: true,
        ..Config::default()
    })
    .await?;
    let proxy_url = format!("http://{}", proxy.address());
    tokio::spawn(proxy.run(pending()));

    println!("A controller reads the NIC of each of {NODES} nodes, 8 at a time, from a simulated Azure");
    println!("Resource Manager that enforces the documented quota: 250 reads, then 25 a second.\n");
    let runs = [
        play("direct", upstream.url(), &arm, &cluster).await?,
        play("through armcache", &proxy_url, &arm, &cluster).await?,
    ];

    println!("{:<16} {:>10} {:>6} {:>8}", "", "ARM calls", "429s", "time");
    for Run { name, calls, throttled, time } in &runs {
        println!("{name:<16} {calls:>10} {throttled:>6} {:>6.1} s", time.as_secs_f64());
    }
    println!("\nA sweep like this is where armcache saves most; an idle cluster saves almost nothing.");
    println!("To measure real clients, run `benches/clients/run`.");
    Ok(())
}

async fn play(name: &'static str, endpoint: &str, arm: &Simulator, cluster: &Cluster) -> Result<Run, Box<dyn Error>> {
    arm.reset_counters();
    arm.reset_quota();
    let style = ProgressStyle::with_template("{prefix:<16} {bar:40} {pos:>4}/{len} nodes, {elapsed}")?;
    let progress = ProgressBar::new(NODES).with_style(style).with_prefix(name);
    progress.enable_steady_tick(Duration::from_millis(200));
    let (target, start) = (Target::new(arm, endpoint.to_owned(), Duration::ZERO), Instant::now());
    sweep::plain(cluster, &target, &progress).await;
    progress.finish_and_clear();
    let counters = arm.counters();
    let throttled = counters.throttled + target.tally.throttled_locally.load(Relaxed);
    Ok(Run { name, calls: counters.calls, throttled, time: start.elapsed() })
}
