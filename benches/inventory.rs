//! Times warm inventory lookups at 100 and at 10,000 nodes, in process and on one thread.

use std::time::{Duration, Instant};

use arm_simulator::{GROUP, Role, SUBSCRIPTION, ScaleSet, Simulator};
use armcache::Config;
use harness::{Caller, proxy_before};

const SIZES: [u64; 2] = [100, 10_000];
const SCALE_SETS: u64 = 10;
const ROUNDS: usize = 10;
const LOOKUPS_A_ROUND: usize = 500;

#[derive(Clone, Copy, Debug)]
enum Lookup {
    ComputerName,
    WithAddresses,
    ProviderId,
    UnknownName,
}

struct Cluster {
    arm: Simulator,
    caller: Caller,
    /// Each node's computer name and id.
    nodes: Vec<(String, String)>,
}

impl Cluster {
    async fn new(size: u64) -> Self {
        let arm = Simulator::default();
        let mut nodes = Vec::new();
        for number in 0..SCALE_SETS {
            let set = arm.group().add_scale_set(ScaleSet::uniform(&format!("pool{number}-vmss"), size / SCALE_SETS));
            for id in arm.members(&format!("{set}/virtualMachines")) {
                let name = &arm.resource(&id).unwrap()["properties"]["osProfile"]["computerName"];
                nodes.push((name.as_str().unwrap().to_owned(), id));
            }
        }
        let mut config = Config::default();
        (config.ttl.compute, config.ttl.network) = (Duration::from_hours(1), Duration::from_hours(1));
        let caller = Caller::new(&proxy_before(&arm, config).await, &arm.token("controller", Role::Reader));
        let cluster = Self { arm, caller, nodes };
        cluster.look_up(Lookup::UnknownName, 0).await;
        for node in (0..cluster.nodes.len()).step_by((size / SCALE_SETS) as usize) {
            cluster.look_up(Lookup::WithAddresses, node).await;
        }
        cluster.arm.reset_counters();
        cluster
    }

    /// How long one lookup took. Its answer is checked.
    async fn look_up(&self, lookup: Lookup, node: usize) -> Duration {
        let (name, id) = &self.nodes[node];
        let route = match lookup {
            Lookup::ComputerName => format!("nodes/{name}"),
            Lookup::WithAddresses => format!("nodes/{name}?ips=true"),
            Lookup::ProviderId => format!("instances?providerID=azure://{id}"),
            Lookup::UnknownName => format!("nodes/{name}x"),
        };
        let url = format!("/_armcache/v1/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/{route}");
        let began = Instant::now();
        let reply = self.caller.get(&url).await;
        let took = began.elapsed();
        let answer = reply.json();
        let is_right = match lookup {
            Lookup::ComputerName => answer["id"] == *id,
            Lookup::WithAddresses => answer["id"] == *id && answer["privateIPs"][0].is_string(),
            Lookup::ProviderId => answer["group"].as_str().is_some_and(|group| name.starts_with(group)),
            Lookup::UnknownName => answer["error"]["code"] == "NodeNotFound",
        };
        assert!(is_right, "{route}: {answer}");
        took
    }
}

// The proxy's clock stands still, so that nothing expires however slow the machine is.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    let clusters = [Cluster::new(SIZES[0]).await, Cluster::new(SIZES[1]).await];
    let mut random = fastrand::Rng::with_seed(1);
    println!("| Lookup | Nodes | Median | 99th percentile |\n|---|--:|--:|--:|");
    for lookup in [Lookup::ComputerName, Lookup::WithAddresses, Lookup::ProviderId, Lookup::UnknownName] {
        let mut times = [Vec::new(), Vec::new()];
        // The sizes take turns, so that a busy machine slows both alike.
        for _ in 0..ROUNDS {
            for (cluster, times) in clusters.iter().zip(&mut times) {
                for _ in 0..LOOKUPS_A_ROUND {
                    times.push(cluster.look_up(lookup, random.usize(..cluster.nodes.len())).await);
                }
            }
        }
        for (size, mut times) in SIZES.into_iter().zip(times) {
            times.sort();
            let [median, tail] = [50, 99].map(|percent| times[times.len() * percent / 100].as_micros());
            println!("| {lookup:?} | {size} | {median} µs | {tail} µs |");
        }
    }
    assert!(clusters.iter().all(|cluster| cluster.arm.counters().calls == 0), "a lookup was not warm");
}
