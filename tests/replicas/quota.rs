//! Replicas stay inside a scale set's bucket for lists, which holds 30 pages.

use arm_simulator::{Latency, ScaleSet};
use futures_util::future::join_all;
use harness::Caller;
use redis::cmd;

use crate::fleet::{Fleet, eventually, url, with_healthy_fleet};

/// A list of ten pages.
fn long_list(fleet: &Fleet) -> String {
    fleet.arm.configure(|arm| (arm.quota, arm.page_size, arm.page_latency) = (true, 1, Latency::millis(20, 0)));
    url(&format!("{}/virtualMachines", fleet.arm.group().add_scale_set(ScaleSet::uniform("pool", 10))))
}

async fn refresh(caller: &Caller, list: &str) -> u16 {
    caller.with("cache-control", "no-cache").get(list).await.status.as_u16()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn replica_starts_no_list_on_a_bucket_that_another_has_emptied() {
    with_healthy_fleet(async |fleet| {
        let list = long_list(fleet);
        // Each query is an entry of its own.
        for (number, (replica, status)) in [(0, 200), (0, 200), (0, 200), (1, 429), (2, 429)].into_iter().enumerate() {
            assert_eq!(refresh(&fleet.callers[replica], &format!("{list}&n={number}")).await, status);
        }
        assert_eq!((fleet.arm.counters().lists, fleet.arm.counters().throttled), (30, 0));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn shared_level_is_what_arm_last_reported() {
    with_healthy_fleet(async |fleet| {
        assert_eq!(refresh(&fleet.callers[0], &long_list(fleet)).await, 200);
        let field = |name| {
            let bucket = fleet.store.keys("bucket").pop()?;
            fleet.store.query::<Option<f64>>(cmd("HGET").arg(bucket).arg(name))
        };
        eventually("the last page is reported", || field("pages") == Some(10.0)).await;
        assert_eq!(field("level").map(f64::fract), Some(0.0));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn lists_that_replicas_start_at_once_all_fit() {
    with_healthy_fleet(async |fleet| {
        let list = long_list(fleet);
        assert_eq!(refresh(&fleet.callers[0], &list).await, 200);
        let read = async |(number, caller)| refresh(caller, &format!("{list}&n={number}")).await;
        let mut statuses = join_all(fleet.callers.iter().enumerate().map(read)).await;
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 200, 429]);
        assert_eq!((fleet.arm.counters().lists, fleet.arm.counters().throttled), (30, 0));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn list_that_arm_refuses_gives_its_pages_back() {
    with_healthy_fleet(async |fleet| {
        let list = long_list(fleet);
        assert_eq!(refresh(&fleet.callers[0], &list).await, 200);
        for number in 0..4 {
            let forger = Caller::new(&fleet.proxies[1], &format!("forged-{number}"));
            assert_eq!(refresh(&forger, &list).await, 401);
        }
        assert_eq!(refresh(&fleet.callers[2], &format!("{list}&n=1")).await, 200);
    })
    .await;
}
