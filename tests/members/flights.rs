//! Readers who wait for a slow fetch.

use std::time::Duration;

use arm_simulator::{CallKind, Fault, Latency, Matcher, SUBSCRIPTION};
use armcache::Config;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::*;

#[tokio::test(start_paused = true)]
async fn list_slower_than_its_ttl_answers_every_reader_from_two_fetches() {
    let cluster = Cluster::new().await;
    cluster.arm.configure(|arm| (arm.page_size, arm.page_latency) = (1, Latency::millis(3_000, 0)));
    let list = instances(&cluster.pool(4));
    // Now it is known to be slow, and not stalled.
    cluster.get(&list).await;
    cluster.arm.reset_counters();
    let read_after = async |seconds| {
        sleep(Duration::from_secs(seconds)).await;
        cluster.get(&list).await
    };
    for reply in join_all((0..12).map(read_after)).await {
        assert_eq!(reply.json()["value"].as_array().unwrap().len(), 4);
        assert!(reply.header("age").is_none_or(|age| age.parse::<u64>().unwrap() < COMPUTE_TTL.as_secs()));
    }
    assert_eq!((cluster.arm.counters().lists, cluster.requests("coalesced")), (2 * 4, 10.0));
}

#[tokio::test(start_paused = true)]
async fn list_overtaken_by_a_write_answers_no_later_member() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(1);
    let (list, vm) = (instances(&pool), instance(&pool, 0));
    cluster.arm.inject(Matcher::any().kind(CallKind::List), Fault::Delay(Duration::from_millis(500)), 1);
    let write_then_read = async {
        sleep(Duration::from_millis(100)).await;
        cluster.patch(&vm, &serde_json::json!({ "tags": { "new": "yes" } })).await;
        cluster.read(&vm).await
    };
    assert_eq!(tokio::join!(cluster.get(&list), write_then_read).1, MISS);
    assert_eq!(cluster.get(&vm).await.json()["tags"]["new"], "yes");
}

#[tokio::test(start_paused = true)]
async fn expired_catalog_is_served_when_arm_never_answers() {
    let cluster = Cluster::new().await;
    let skus = skus();
    let fresh = cluster.get(&skus).await;
    cluster.wait(Duration::from_hours(1)).await;
    cluster.arm.inject(Matcher::any(), Fault::Hang, usize::MAX);
    let impatient = cluster.caller.with("cache-control", "no-cache");
    let link = url(&skus);
    let (refused, stale) = tokio::join!(biased; impatient.get(&link), cluster.get(&skus));
    assert_eq!(refused.status, 504);
    assert_eq!((stale.cache_status(), &stale.body), ("hit; detail=stale", &fresh.body));
}

#[tokio::test(start_paused = true)]
async fn reader_does_not_join_a_fetch_that_a_newer_list_has_overtaken() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(1);
    let (list, vm) = (instances(&pool), instance(&pool, 0));
    cluster.arm.inject(Matcher::any().kind(CallKind::Member), Fault::Delay(Duration::from_secs(2)), 1);
    let see_it_vanish = async {
        sleep(Duration::from_millis(100)).await;
        cluster.arm.delete(&vm);
        assert_eq!(cluster.get(&list).await.json()["value"], serde_json::json!([]));
        cluster.get(&vm).await
    };
    let (early, late) = tokio::join!(cluster.get(&vm), see_it_vanish);
    assert_eq!((early.status.as_u16(), late.status.as_u16()), (200, 400));
}

#[tokio::test(start_paused = true)]
async fn retry_is_not_held_up_by_a_get_that_hangs() {
    for retry in ["plain", "no-cache", "after a write"] {
        let cluster = Cluster::new().await;
        let pool = cluster.pool(1);
        cluster.arm.inject(Matcher::any().method("GET"), Fault::Hang, 1);
        timeout(COMPUTE_TTL, cluster.get(&pool)).await.unwrap_err();
        if retry == "after a write" {
            cluster.scale(&pool, 2).await;
        }
        let read = async { if retry == "no-cache" { cluster.refresh(&pool).await } else { cluster.get(&pool).await } };
        assert_eq!(timeout(Duration::from_millis(100), read).await.expect(retry).status, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn early_retry_loses_at_most_two_seconds_to_a_get_that_hangs() {
    for is_plain in [true, false] {
        let cluster = Cluster::new().await;
        let [other, address] = &cluster.addresses(2)[..] else { unreachable!() };
        cluster.get(other).await;
        cluster.arm.inject(Matcher::any(), Fault::Hang, 1);
        timeout(Duration::from_millis(500), cluster.get(address)).await.unwrap_err();
        let read = async { if is_plain { cluster.get(address).await } else { cluster.refresh(address).await } };
        assert_eq!(timeout(harness::allowed_time(Duration::from_millis(10)), read).await.unwrap().status, 200);
    }
}

fn skus() -> String {
    format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/skus")
}

#[tokio::test(start_paused = true)]
async fn sku_list_that_takes_two_minutes_to_arrive_is_served_and_stored() {
    let cluster = Cluster::new().await;
    cluster.arm.configure(|arm| arm.sku_list_bytes = 4 << 20);
    cluster.arm.inject(Matcher::url("/skus"), Fault::Trickle(Duration::from_millis(30)), 1);
    let (began, skus) = (Instant::now(), skus());
    let (first, joined) = tokio::join!(cluster.get(&skus), cluster.get(&skus));
    assert!(began.elapsed() > Duration::from_mins(2) && first.body.len() >= 4 << 20 && joined.body == first.body);
    assert_eq!((cluster.get(&skus).await.cache_status(), cluster.arm.counters().lists), (HIT, 1));
}

#[tokio::test(start_paused = true)]
async fn list_that_found_no_room_to_be_read_is_stored_the_next_time() {
    let mut config = Config::default();
    config.cache.max_size = "8MiB".parse().unwrap();
    let cluster = Cluster::with(config).await;
    cluster.arm.configure(|arm| arm.sku_list_bytes = 1 << 20);
    let callers = join_all(["a", "b", "c", "d"].map(|name| cluster.sign_in(name))).await;
    cluster.arm.inject(Matcher::url("/skus"), Fault::Trickle(Duration::from_millis(1)), callers.len());
    let skus = url(&skus());
    assert!(
        join_all(callers.iter().map(|caller| caller.get(&skus))).await.iter().all(|reply| reply.body.len() >= 1 << 20)
    );
    let mut refetched = 0;
    for caller in &callers {
        refetched += usize::from(!caller.get(&skus).await.is_hit());
        assert_eq!(caller.get(&skus).await.cache_status(), HIT);
    }
    assert!(refetched > 0, "there was room for all");
}
