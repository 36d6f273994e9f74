//! The store dies, stalls or fills up.

use std::time::{Duration, Instant};

use arm_simulator::{Fault, Matcher, Role, Simulator};
use futures_util::future::join_all;
use harness::{Caller, Redis, Reply, proxy_before};
use redis::cmd;
use serde_json::json;

use crate::fleet::{Fleet, config, eventually, url};

async fn tag(fleet: &Fleet, set: &str, value: &str) {
    let reply = fleet.callers[0].put(set, &json!({ "location": "eastus", "tags": { "state": value } })).await;
    assert!(reply.status.is_success(), "{reply:?}");
}

async fn assert_all_read(fleet: &Fleet, set: &str, value: &str) {
    for reply in join_all(fleet.callers.iter().map(|caller| caller.get(set))).await {
        assert_eq!(reply.json()["tags"]["state"], value);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_the_store_reads_are_coalesced_and_never_hits() {
    let mut fleet = Fleet::start().await;
    let disk = url(&fleet.arm.group().add_disk("data"));
    fleet.warm(&disk).await;
    fleet.store.kill();
    assert!(!fleet.callers[1].get(&disk).await.is_hit());
    fleet.until_down().await;
    assert!(fleet.total("store_errors_total") >= 3.0);

    fleet.slow_reads(100);
    fleet.arm.reset_counters();
    let replies = join_all((0..50).map(|_| fleet.callers[0].get(&disk))).await;
    assert!(replies.iter().all(|reply| reply.status == 200 && !reply.is_hit()));
    assert!(fleet.calls() <= 2, "{} calls", fleet.calls());

    fleet.store.restart().await;
    fleet.warm(&disk).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_the_store_a_read_joins_no_fetch_from_before_a_write() {
    let mut fleet = Fleet::start().await;
    let set = url(&fleet.arm.group().add_availability_set("set"));
    fleet.store.kill();
    fleet.until_down().await;
    let delay = Fault::Delay(Duration::from_secs(3));
    fleet.arm.inject(Matcher::any().method("GET"), delay, 1);
    let write_and_read = async {
        eventually("the slow read has reached ARM", || fleet.calls() == 1).await;
        tag(&fleet, &set, "new").await;
        assert_all_read(&fleet, &set, "new").await;
    };
    tokio::join!(fleet.callers[1].get(&set), write_and_read);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn write_during_a_pause_is_read_on_all_replicas() {
    let fleet = Fleet::start().await;
    let set = url(&fleet.arm.group().add_availability_set("set"));
    fleet.warm(&set).await;
    fleet.store.pause();
    // Or the bump would wait in the socket, and be delivered after all.
    fleet.until_down().await;
    let sent = Instant::now();
    tag(&fleet, &set, "new").await;
    assert!(sent.elapsed() >= Duration::from_secs(1), "the response was not held for two heartbeats");
    fleet.store.resume();
    fleet.until_up().await;
    assert_all_read(&fleet, &set, "new").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn store_restored_from_a_snapshot_revives_nothing() {
    let mut fleet = Fleet::start().await;
    let set = url(&fleet.arm.group().add_availability_set("set"));
    fleet.warm(&set).await;
    fleet.store.query::<()>(&cmd("SAVE"));
    tag(&fleet, &set, "new").await;
    fleet.store.restart().await;
    assert_all_read(&fleet, &set, "new").await;
    fleet.warm(&set).await;
    assert_all_read(&fleet, &set, "new").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn store_that_takes_no_writes_counts_as_down() {
    let fleet = Fleet::start().await;
    let set = url(&fleet.arm.group().add_availability_set("set"));
    fleet.warm(&set).await;
    let limit_memory = |bytes: u8| fleet.store.query::<()>(cmd("CONFIG").arg("SET").arg("maxmemory").arg(bytes));
    limit_memory(1);
    tag(&fleet, &set, "new").await;
    assert_all_read(&fleet, &set, "new").await;
    fleet.until_down().await;
    limit_memory(0);
    fleet.warm(&set).await;
    assert_all_read(&fleet, &set, "new").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn hits_flow_while_the_waiters_are_at_their_limit() {
    let (arm, store) = (Simulator::default(), Redis::start().await);
    let mut config = config(&store.url());
    config.limits.waiters = 1;
    let proxy = proxy_before(&arm, config).await;
    let caller = Caller::new(&proxy, &arm.token("controller", Role::Contributor));
    let [warm, slow, cold] = ["warm", "slow", "cold"].map(|name| url(&arm.group().add_disk(name)));
    caller.get(&warm).await;
    arm.inject(Matcher::url("slow"), Fault::Delay(Duration::from_secs(600)), 1);
    let overload = async {
        eventually("the slow read waits", || arm.counters().faults == 1).await;
        assert_eq!(caller.get(&cold).await.status, 503);
        assert!(join_all((0..50).map(|_| caller.get(&warm))).await.iter().all(Reply::is_hit));
    };
    tokio::select! {
        reply = caller.get(&slow) => panic!("{reply:?}"),
        () = overload => {}
    }
}
