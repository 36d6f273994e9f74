//! What reads of many members cost in calls to ARM, at default settings.

use std::time::Duration;

use arm_simulator::{Latency, Role, ScaleSet, Simulator};
use armcache::Config;
use futures_util::{StreamExt, stream};
use harness::{Caller, proxy_before};
use tokio::time::sleep;

const VERSION: &str = "api-version=2024-11-01";

fn arm() -> Simulator {
    Simulator::new(arm_simulator::Config {
        page_size: 100,
        member_latency: Latency::millis(40, 20),
        page_latency: Latency::millis(200, 0),
        ..Default::default()
    })
}

/// Reads each id, checks that the answer is that resource, and gives the calls that reached ARM.
async fn calls_for(arm: &Simulator, ids: &[String], callers: usize) -> u64 {
    calls_with_pauses(arm, ids, callers, Duration::ZERO).await
}

/// Each caller pauses after each read, since a hit takes no simulated time.
async fn calls_with_pauses(arm: &Simulator, ids: &[String], callers: usize, pause: Duration) -> u64 {
    let proxy = proxy_before(arm, Config::default()).await;
    let caller = Caller::new(&proxy, &arm.token("controller", Role::Contributor));
    let read = async |id: &String| {
        let reply = caller.get(&format!("{id}?{VERSION}")).await;
        assert!(reply.json()["id"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(id)), "{reply:?}");
        if !pause.is_zero() {
            sleep(pause).await;
        }
    };
    stream::iter(ids).for_each_concurrent(callers, read).await;
    arm.counters().calls
}

#[tokio::test(start_paused = true)]
async fn refresh_of_five_hundred_public_ips_costs_at_most_fifty_calls() {
    let arm = arm();
    let addresses: Vec<_> = (0..500).map(|number| arm.group().add_public_ip(&format!("ip-{number}"))).collect();
    // Terraform's default parallelism.
    let calls = calls_for(&arm, &addresses, 10).await;
    assert!(calls <= 50, "{calls} calls");
}

#[tokio::test(start_paused = true)]
async fn three_scattered_reads_cause_no_list() {
    let arm = arm();
    let pool = arm.group().add_scale_set(ScaleSet::uniform("pool", 1000));
    let vms = [3, 512, 998].map(|node| format!("{pool}/virtualMachines/{node}"));
    assert_eq!(calls_for(&arm, &vms, 1).await, 3);
    assert_eq!(arm.counters().members, 3);
}

/// The NICs of `sets` scale sets, in random order. Each list has ten pages.
fn shuffled_nics(arm: &Simulator, sets: usize, size: u64, seed: u64) -> Vec<String> {
    arm.configure(|arm| (arm.quota, arm.page_size) = (true, size as usize / 10));
    let mut nics = Vec::new();
    for set in 0..sets {
        let pool = arm.group().add_scale_set(ScaleSet::uniform(&format!("pool-{set}"), size));
        nics.extend((0..size).map(|node| format!("{pool}/virtualMachines/{node}/networkInterfaces/nic")));
    }
    fastrand::Rng::with_seed(seed).shuffle(&mut nics);
    nics
}

#[tokio::test(start_paused = true)]
async fn sweep_that_outlasts_its_lists_costs_an_eighth() {
    let arm = arm();
    let nics = shuffled_nics(&arm, 5, 1000, 1);
    // The hits take 5 s in all, and the lists are good for 3 s once they have landed.
    let calls = calls_with_pauses(&arm, &nics, 8, Duration::from_millis(8)).await;
    assert!(arm.counters().lists > 50, "the sets were listed only once");
    assert!(calls * 8 <= nics.len() as u64, "{calls} calls");
}

#[tokio::test(start_paused = true)]
async fn stray_reads_of_other_scale_sets_neither_delay_a_list_nor_cause_theirs() {
    let arm = arm();
    let pools: Vec<_> =
        (0..6).map(|set| arm.group().add_scale_set(ScaleSet::uniform(&format!("p{set}"), 50))).collect();
    let strays = pools[1..].iter().map(|pool| format!("{pool}/virtualMachines/0"));
    let ids: Vec<_> = strays.chain((0..50).map(|node| format!("{}/virtualMachines/{node}", pools[0]))).collect();
    calls_for(&arm, &ids, 1).await;
    assert_eq!((arm.counters().members, arm.counters().lists), (5 + 3, 1));
}
