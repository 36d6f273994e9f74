//! Three replicas make at most 1.3 times the calls of one process.

use arm_simulator::{Latency, ScaleSet};
use armcache::Config;
use futures_util::{StreamExt, stream};
use harness::{Caller, proxy_before};

use crate::fleet::{Fleet, config, url, with_healthy_fleet};

/// Reads each id through a random one of `callers`, and gives the calls that reached ARM.
async fn calls_for(fleet: &Fleet, callers: &[Caller], ids: &[String], parallel: usize) -> u64 {
    let mut random = fastrand::Rng::with_seed(7);
    fleet.arm.reset_counters();
    let reads = ids.iter().map(|id| (id, &callers[random.usize(..callers.len())]));
    let read = async |(id, caller): (&String, &Caller)| {
        let reply = caller.get(&url(id)).await;
        assert!(reply.json()["id"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(id)), "{reply:?}");
    };
    stream::iter(reads).for_each_concurrent(parallel, read).await;
    fleet.calls()
}

async fn assert_costs_about_the_same(fleet: &Fleet, ids: &[String], parallel: usize) {
    let alone = proxy_before(&fleet.arm, Config { redis: None, ..config("") }).await;
    let alone = [Caller::new(&alone, &fleet.token)];
    alone[0].get(&url(&fleet.arm.group().compute("snapshots"))).await;
    fleet
        .arm
        .configure(|arm| (arm.member_latency, arm.page_latency) = (Latency::millis(40, 20), Latency::millis(100, 0)));
    let one = calls_for(fleet, &alone, ids, parallel).await;
    let three = calls_for(fleet, &fleet.callers, ids, parallel).await;
    println!("{} reads, {parallel} at a time: {one} calls from one process, {three} from three replicas", ids.len());
    assert!(three * 10 <= one * 13, "{three} calls against {one}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn sweep_of_a_thousand_nics() {
    for parallel in [1, 8] {
        with_healthy_fleet(async |fleet| {
            let pool = fleet.arm.group().add_scale_set(ScaleSet::uniform("pool", 1000));
            let nics: Vec<_> =
                (0..1000).map(|node| format!("{pool}/virtualMachines/{node}/networkInterfaces/nic")).collect();
            assert_costs_about_the_same(fleet, &nics, parallel).await;
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn refresh_of_five_hundred_public_ips() {
    with_healthy_fleet(async |fleet| {
        let addresses: Vec<_> =
            (0..500).map(|number| fleet.arm.group().add_public_ip(&format!("ip-{number}"))).collect();
        assert_costs_about_the_same(fleet, &addresses, 10).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn storm_of_readers_on_a_few_scale_sets() {
    with_healthy_fleet(async |fleet| {
        let pools = ["a", "b", "c", "d"].map(|name| fleet.arm.group().add_scale_set(ScaleSet::uniform(name, 1)));
        let reads: Vec<_> = pools.into_iter().cycle().take(600).collect();
        assert_costs_about_the_same(fleet, &reads, 60).await;
    })
    .await;
}
