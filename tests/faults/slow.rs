//! Answers that hang or take long, on paused time.

use std::time::Duration;

use arm_simulator::{Fault, Latency, Matcher, Role, SUBSCRIPTION, Simulator};
use futures_util::future::join_all;
use harness::{Caller, proxy_before};
use http::Method;
use tokio::time::{Instant, sleep, timeout};

const SKU_BYTES: usize = 1 << 20;

/// Callers of two principals.
async fn scene(settings: &str) -> (Simulator, [Caller; 2]) {
    let (member_latency, sku_list_bytes) = (Latency::millis(100, 0), SKU_BYTES);
    let arm = Simulator::new(arm_simulator::Config { member_latency, sku_list_bytes, ..Default::default() });
    let proxy = proxy_before(&arm, toml::from_str(settings).unwrap()).await;
    let callers = ["a", "b"].map(|principal| Caller::new(&proxy, &arm.token(principal, Role::Contributor)));
    (arm, callers)
}

fn skus() -> String {
    format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/skus?api-version=2021-07-01")
}

#[tokio::test(start_paused = true)]
async fn retry_of_a_read_that_hangs_does_not_wait_for_it() {
    for retry in ["plain", "no-cache", "after a write"] {
        let (arm, [caller, _]) = scene("").await;
        let url = format!("{}?api-version=2024-11-01", arm.group().add_public_ip("ip"));
        arm.inject(Matcher::any(), Fault::Hang, 1);
        assert!(timeout(Duration::from_secs(1), caller.get(&url)).await.is_err());
        if retry == "after a write" {
            assert!(caller.send(Method::PATCH, &url, "{}").await.status.is_success());
        }
        let caller = if retry == "no-cache" { caller.with("cache-control", retry) } else { caller };
        let began = Instant::now();
        assert_eq!(caller.get(&url).await.status, 200);
        assert!(began.elapsed() <= harness::allowed_time(Duration::from_millis(100)), "{retry}: {:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn list_that_is_always_slow_is_fetched_twice_only_until_it_has_been_timed() {
    let (arm, [caller, _]) = scene("").await;
    arm.configure(|arm| arm.page_latency = Latency::millis(4000, 0));
    let url = format!("{}?api-version=2024-11-01", arm.group().network("publicIPAddresses"));
    for fetches in [2, 1, 1] {
        arm.reset_counters();
        join_all((0..10).map(|_| caller.get(&url))).await;
        sleep(Duration::from_secs(20)).await;
        assert_eq!(arm.counters().lists, fetches);
    }
}

#[tokio::test(start_paused = true)]
async fn sku_list_that_arrives_steadily_for_minutes_is_served_and_stored() {
    for pause in [64, 120] {
        let (arm, [caller, _]) = scene("").await;
        arm.inject(Matcher::url("skus"), Fault::Trickle(Duration::from_millis(pause)), usize::MAX);
        let began = Instant::now();
        let first = caller.get(&skus()).await;
        assert!(first.status == 200 && first.body.len() >= SKU_BYTES && began.elapsed().as_secs() >= pause);
        let second = caller.get(&skus()).await;
        assert!(second.body == first.body && arm.counters().lists == 1, "{}", second.cache_status());
    }
}

#[tokio::test(start_paused = true)]
async fn list_that_found_no_room_to_be_read_is_stored_the_next_time() {
    // Room to read one such list, and to keep two.
    let (arm, callers) = scene("cache.max_size = '6 MiB'").await;
    arm.inject(Matcher::url("skus"), Fault::Trickle(Duration::from_millis(1)), usize::MAX);
    let url = skus();
    let replies = join_all(callers.iter().map(|caller| caller.get(&url))).await;
    assert!(replies.iter().all(|reply| reply.status == 200 && reply.body.len() >= SKU_BYTES));
    sleep(Duration::from_secs(1)).await;
    for caller in &callers {
        caller.get(&url).await;
        assert!(caller.get(&url).await.is_hit());
    }
    assert!(arm.counters().lists > 2, "both found room at once");
}
