//! One fetch for many callers.

use std::time::Duration;

use armcache::Config;
use futures_util::future::join_all;
use harness::Caller;
use serde_json::json;
use tokio::{join, time::timeout};

use crate::rig::*;

/// Reads of the VM take `seconds` and end in `status`, or in `refusal` for a token signed `refused`.
async fn slow(config: Config, seconds: u64, status: u16, refusal: u16) -> Scripted {
    Scripted::new(config, move |request, answer| {
        if request.method() == "GET" && request.uri().path() != GROUP {
            let is_refused = request.headers()["authorization"].as_bytes().ends_with(b".refused");
            (answer.delay, answer.status) = (Duration::from_secs(seconds), if is_refused { refusal } else { status });
        }
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn concurrent_readers_share_one_fetch_and_its_error() {
    for status in [200, 404, 500] {
        let (rig, url) = (slow(config(""), 1, status, 401).await, vm());
        let replies = join_all((0..100).map(|reader| rig.get_after(f64::from(reader) / 200.0, &url))).await;
        assert!(replies.iter().all(|reply| reply.status == status && serial(reply) == 1));
        assert_eq!(replies.iter().filter(|reply| reply.cache_status() == "fwd=miss; collapsed").count(), 99);
        assert_eq!(rig.calls(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn ttl_of_zero_only_shares_fetches_that_leave_after_the_reader_arrived() {
    let (rig, url) = (slow(toml::from_str("ttl.compute = '0s'").unwrap(), 1, 200, 401).await, vm());
    rig.caller.get(GROUP).await;
    let late = join_all((1..50).map(|reader| rig.get_after(f64::from(reader) / 100.0, &url)));
    let (first, late) = join!(rig.caller.get(&url), late);
    assert!(late.iter().all(|reply| serial(reply) == serial(&first) + 1));
    assert_eq!(serial(&rig.caller.get(&url).await), serial(&first) + 2);
}

#[tokio::test(start_paused = true)]
async fn reader_that_arrives_more_than_a_ttl_into_a_fetch_gets_a_later_one() {
    let (rig, url) = (slow(Config::default(), 10, 200, 401).await, vm());
    // Now it is known to be slow, and not stalled.
    rig.caller.get(&url).await;
    let replies = join_all([0.0, 4.0, 5.5, 9.0].map(|arrival| rig.get_after(arrival, &url))).await;
    assert_eq!(replies.iter().map(serial).collect::<Vec<_>>(), [2, 2, 3, 3]);
}

#[tokio::test(start_paused = true)]
async fn fetch_outlives_the_caller_that_began_it() {
    let (rig, url) = (slow(config(""), 1, 200, 401).await, vm());
    let (leader, waiter) = join!(timeout(Duration::from_millis(500), rig.caller.get(&url)), rig.get_after(0.25, &url));
    assert!(leader.is_err());
    assert_eq!((serial(&waiter), rig.calls()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn fill_overtaken_by_write_is_not_served() {
    let (rig, url, body) = (slow(config(""), 2, 200, 401).await, vm(), json!({}));
    let (early, write) = join!(rig.caller.get(&url), after(1.0, rig.caller.put(&url, &body)));
    assert_eq!((serial(&early), serial(&write)), (1, 2));
    assert_eq!(serial(&rig.caller.get(&url).await), 3);
}

#[tokio::test(start_paused = true)]
async fn unproven_token_shares_a_fetch_with_no_other_token() {
    let (rig, url) = (slow(config(""), 1, 200, 401).await, vm());
    let forged = Caller::new(&rig.proxy, &token("alice", "refused"));
    rig.caller.get(GROUP).await;
    for (real_arrives, forged_arrives) in [(0.0, 0.5), (0.5, 0.0)] {
        let real = rig.caller.with("cache-control", "no-cache");
        let (real, forged) = join!(after(real_arrives, real.get(&url)), after(forged_arrives, forged.get(&url)));
        assert_eq!((real.status.as_u16(), forged.status.as_u16()), (200, 401));
    }
}

#[tokio::test(start_paused = true)]
async fn waiter_never_gets_a_refusal_meant_for_another_token() {
    for refusal in [401, 403] {
        let (rig, url) = (slow(config(""), 1, 200, refusal).await, vm());
        let revoked = Caller::new(&rig.proxy, &token("alice", "refused"));
        join!(rig.caller.get(GROUP), revoked.get(GROUP));
        let (leader, waiter) = join!(revoked.get(&url), rig.get_after(0.5, &url));
        assert_eq!((leader.status.as_u16(), waiter.status.as_u16()), (refusal, 200));
    }
}
