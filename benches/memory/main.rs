//! Resident memory of the real binary, on Linux: `cargo bench --bench memory -- --help`.

mod capped;
mod origin;
mod rig;

use std::{
    cell::Cell,
    collections::BTreeSet,
    time::{Duration, Instant},
};

use arm_simulator::{Fault, Matcher, Role};
use bytesize::ByteSize;
use clap::Parser;
use futures_util::{StreamExt, future::join_all, stream};
use http::Method;

use self::rig::{Rig, connect, megabytes, report, send};

const CALLERS: usize = 8;
const POOL_SIZE: u64 = 1000;
const SOAK_SAMPLES: u32 = 60;
const IDLE_GOAL: ByteSize = ByteSize::mb(20);
const CLUSTER_GOAL: ByteSize = ByteSize::mb(150);
/// So that nothing expires before it is measured.
const LONG_TTL: (&str, &str) = ("ARMCACHE_TTL", "24h");

/// Measures armcache's resident memory: idle, with 5,000 nodes cached, under floods, within its allowance and in a soak.
#[derive(Parser)]
struct Flags {
    /// cache.max_size in the floods and the soak; armcache's default is 512MiB
    #[arg(long, default_value = "64MiB")]
    cap: ByteSize,
    /// How long the soak lasts
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..))]
    soak: u64,
    /// What to measure after the idle figure
    #[arg(long, value_delimiter = ',', default_value = "cluster,flood,unread,tiny,huge,soak")]
    cases: Vec<Case>,
    /// The armcache to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_armcache"), hide_default_value = true)]
    binary: String,
    /// Set by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Case {
    Cluster,
    Flood,
    /// Answers that nobody reads, under a memory limit
    Unread,
    /// Lists of 100 MB of tiny items, under a memory limit
    Tiny,
    /// 50,000 nodes, under a memory limit
    Huge,
    Soak,
}

async fn idle(binary: &str) -> ByteSize {
    let rig = Rig::start(binary, &[]).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let resident = rig.resident();
    let detail = format!("{:.1} MB of it is code and other files", megabytes(rig.kernel_figure("RssFile:")));
    report("idle", resident, IDLE_GOAL, &detail);
    resident
}

/// Lists each pool's VMs, with and without instance views, and its NICs. Then reads each VM and NIC.
async fn cluster(binary: &str) {
    let rig = Rig::start(binary, &[LONG_TTL]).await;
    let token = rig.arm.token("controller", Role::Contributor);
    let pools: Vec<_> = (0..5).map(|number| rig.add_pool(&format!("pool{number}"), POOL_SIZE)).collect();
    let lists = [("virtualMachines", "&$expand=instanceView"), ("virtualMachines", ""), ("networkInterfaces", "")];
    let mut members = BTreeSet::new();
    for pool in &pools {
        for (list, parameters) in lists {
            let list = rig.read(&rig.url(&format!("{pool}/{list}"), parameters), &token).await.json();
            let items = list["value"].as_array().unwrap();
            members.extend(items.iter().map(|item| rig.url(item["id"].as_str().unwrap(), "")));
        }
    }
    assert_eq!(members.len() as u64, 2 * 5 * POOL_SIZE);
    let is_hit = async |url: &String| rig.read(url, &token).await.is_hit();
    let hits: Vec<_> = stream::iter(&members).map(is_hit).buffer_unordered(CALLERS).collect().await;
    // A few go to ARM, to check the lists against them.
    let misses = hits.iter().filter(|hit| !**hit).count();
    assert!(misses < members.len() / 100, "{misses} members are not cached");
    let detail = format!("peak {:.1} MB, {:.1} MB cached", megabytes(rig.peak()), megabytes(rig.cached().await));
    report("5,000 nodes cached", rig.resident(), CLUSTER_GOAL, &detail);
}

/// Each request has its own URL, token and principal. `tail_of` says what the nth one reads.
async fn flood(binary: &str, case: &str, cap: ByteSize, idle: ByteSize, tail_of: fn(u64) -> &'static str) {
    let rig = Rig::start(binary, &[LONG_TTL, ("ARMCACHE_CACHE__MAX_SIZE", &cap.as_u64().to_string())]).await;
    for (name, nodes) in [("small", 20), ("large", POOL_SIZE)] {
        rig.add_pool(name, nodes);
    }
    let sets = rig.arm.group().compute("virtualMachineScaleSets");
    let (requests, bytes, repeated, stored) = (Cell::new(0), Cell::new(0), Cell::new(0), Cell::new(0));
    let caller = async || {
        while bytes.get() < 10 * cap.as_u64() {
            let number = requests.replace(requests.get() + 1);
            let token = rig.arm.token(&format!("caller {number}"), Role::Reader);
            let url = rig.url(&format!("{sets}/{}", tail_of(number)), &format!("&flood={number}"));
            let length = rig.read(&url, &token).await.body.len() as u64;
            bytes.update(|bytes| bytes + length);
            if number % 97 == 0 {
                let is_hit = rig.read(&url, &token).await.is_hit();
                repeated.update(|count| count + 1);
                stored.update(|count| count + u64::from(is_hit));
            }
        }
    };
    join_all((0..CALLERS).map(|_| caller())).await;
    let (cached, repeated, stored) = (rig.cached().await, repeated.get(), stored.get());
    assert!(cached.as_u64() > cap.as_u64() / 2, "the flood did not fill the cache: it holds {cached}");
    let detail = format!(
        "{} answers, {:.0} MB; {stored} of {repeated} repeats hit; {:.1} MB cached",
        requests.get(),
        megabytes(ByteSize(bytes.get())),
        megabytes(cached),
    );
    report(case, rig.peak(), ByteSize(cap.as_u64() * 3 / 2) + idle, &detail);
}

/// One caller of the soak. It has a new connection and a new token every 200 requests.
async fn mixed_traffic(rig: &Rig, seed: u64, until: Instant) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (disk, pool) =
        (rig.arm.group().add_disk(&format!("disk{seed}")), rig.arm.group().compute("virtualMachineScaleSets/pool"));
    while Instant::now() < until {
        let connections = connect(&rig.proxy);
        let token = rig.arm.token(&format!("controller {}", seed % 2), Role::Contributor);
        let get = async |url: &str| send(&connections, Method::GET, url, &token, "").await;
        for _ in (0..200).take_while(|_| Instant::now() < until) {
            let vm = format!("{pool}/virtualMachines/{}", random.u64(..POOL_SIZE));
            let (url, status) = match random.u8(..100) {
                0 => (rig.url(&format!("{pool}/virtualMachines"), "&$expand=instanceView"), 200),
                1 => {
                    let write = send(&connections, Method::PATCH, &rig.url(&disk, ""), &token, r#"{"tags":{}}"#).await;
                    assert!(write.status.is_success(), "{write:?}");
                    (write.header("azure-asyncoperation").map_or_else(|| rig.url(&disk, ""), Into::into), 200)
                }
                2..7 => (rig.url(&format!("{disk}-{}", random.u32(..)), ""), 404),
                7..17 => (rig.url(&disk, ""), 200),
                17..37 => (rig.url(&vm, &format!("&once={}", random.u64(..))), 200),
                37..67 => (rig.url(&format!("{vm}/networkInterfaces/nic"), ""), 200),
                _ => (rig.url(&vm, ""), 200),
            };
            assert_eq!(get(&url).await.status, status, "{url}");
        }
        rig.arm.inject(Matcher::url(&format!("failing={seed}")), Fault::Status(503), 1);
        get(&rig.url(&disk, &format!("&failing={seed}"))).await;
    }
}

async fn soak(binary: &str, cap: ByteSize, length: Duration) {
    let rig = Rig::start(binary, &[("ARMCACHE_CACHE__MAX_SIZE", &cap.as_u64().to_string())]).await;
    rig.add_pool("pool", POOL_SIZE);
    let began = Instant::now();
    let watch = async {
        println!("\nsoak\n{:>8} {:>12} {:>10} {:>10}", "seconds", "resident MB", "cached MB", "requests");
        let mut samples = Vec::new();
        for number in 1..=SOAK_SAMPLES {
            tokio::time::sleep_until((began + length * number / SOAK_SAMPLES).into()).await;
            let (seconds, resident) = (began.elapsed().as_secs_f64(), megabytes(rig.resident()));
            samples.push((seconds / 60.0, resident));
            if number % 3 == 0 {
                let (cached, requests) = (megabytes(rig.cached().await), rig.metric("requests_total", &[]).await);
                println!("{seconds:>8.0} {resident:>12.1} {cached:>10.1} {requests:>10}");
            }
        }
        samples
    };
    let callers = join_all((0..CALLERS as u64).map(|seed| mixed_traffic(&rig, seed, began + length)));
    let (samples, _) = tokio::join!(watch, callers);
    // The first half is left out: the cache is still filling.
    let (slope, error) = fit_slope(&samples[samples.len() / 2..]);
    println!("slope over the second half: {slope:+.2} ± {error:.2} MB a minute; peak {:.1} MB", megabytes(rig.peak()));
}

/// The least-squares slope, and its standard error.
fn fit_slope(points: &[(f64, f64)]) -> (f64, f64) {
    let sum = |term: &dyn Fn(f64, f64) -> f64| points.iter().map(|&(x, y)| term(x, y)).sum::<f64>();
    let count = points.len() as f64;
    let (mean_x, mean_y) = (sum(&|x, _| x) / count, sum(&|_, y| y) / count);
    let spread = sum(&|x, _| (x - mean_x).powi(2));
    let slope = sum(&|x, y| (x - mean_x) * (y - mean_y)) / spread;
    let residue = sum(&|x, y| (y - mean_y - slope * (x - mean_x)).powi(2));
    (slope, (residue / (count - 2.0) / spread).sqrt())
}

async fn floods(binary: &str, cap: ByteSize, idle: ByteSize) {
    println!("\npeak in a flood of ten times a cap of {cap}");
    flood(binary, "single VMs", cap, idle, |_| "small/virtualMachines/0").await;
    let mixed = |number| match number % 500 {
        0 => "large/virtualMachines",
        1..50 => "small/virtualMachines",
        _ => "small/virtualMachines/0",
    };
    flood(binary, "VMs, lists of 20 and 1,000", cap, idle, mixed).await;
}

#[tokio::main]
async fn main() {
    let flags = Flags::parse();
    if !flags.bench {
        return;
    }
    let binary = &flags.binary;
    let idle = idle(binary).await;
    for case in flags.cases {
        match case {
            Case::Cluster => cluster(binary).await,
            Case::Flood => floods(binary, flags.cap, idle).await,
            Case::Unread => capped::unread(binary).await,
            Case::Tiny => capped::tiny_items(binary).await,
            Case::Huge => capped::huge_cluster(binary).await,
            Case::Soak => soak(binary, flags.cap, Duration::from_secs(flags.soak)).await,
        }
    }
}
