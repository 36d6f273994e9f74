//! Shows what armcache saves, with no Azure account: `cargo run --release --example demo`.
//!
//! A modelled controller reads the NIC of each of 1,000 nodes from a simulated ARM on loopback, first
//! directly and then through the proxy. In a terminal it goes on, so that the status page can be watched.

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
    io::{self, IsTerminal},
    net::Ipv4Addr,
    process::{Command, Stdio},
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use arm_simulator::Simulator;
use armcache::{Config, Server};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{client::Target, cluster::Cluster};

const NODES: u64 = 1000;
const PAUSE: Duration = Duration::from_secs(10);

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
    let page = format!("http://{}/", proxy.admin_address());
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

    if io::stdout().is_terminal() {
        println!(
            "\nThe controller now repeats its sweep. Watch it on the status page, and stop with Ctrl-C:\n\n  {page}"
        );
        open_in_browser(&page);
        let target = Target::new(&arm, vec![proxy_url], Duration::ZERO);
        loop {
            tokio::time::sleep(PAUSE).await;
            sweep::plain(&cluster, &target, &ProgressBar::hidden()).await;
        }
    }
    Ok(())
}

/// Only on a desktop. The printed link serves elsewhere, and if this fails.
fn open_in_browser(url: &str) {
    if ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some()) {
        let _ = Command::new("xdg-open").arg(url).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}

async fn play(name: &'static str, endpoint: &str, arm: &Simulator, cluster: &Cluster) -> Result<Run, Box<dyn Error>> {
    arm.reset_counters();
    arm.reset_quota();
    let style = ProgressStyle::with_template("{prefix:<16} {bar:40} {pos:>4}/{len} nodes, {elapsed}")?;
    let progress = ProgressBar::new(NODES).with_style(style).with_prefix(name);
    progress.enable_steady_tick(Duration::from_millis(200));
    let (target, start) = (Target::new(arm, vec![endpoint.to_owned()], Duration::ZERO), Instant::now());
    sweep::plain(cluster, &target, &progress).await;
    progress.finish_and_clear();
    let counters = arm.counters();
    let throttled = counters.throttled + target.tally.throttled_locally.load(Relaxed);
    Ok(Run { name, calls: counters.calls, throttled, time: start.elapsed() })
}
