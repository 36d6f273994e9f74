//! Reads stay inside ARM's buckets.

use std::time::Duration;

use arm_simulator::{Simulator, revision_of};
use armcache::Config;
use bytes::Bytes;
use futures_util::future::{join, join_all};
use harness::Caller;
use tokio::time::{Instant, sleep, timeout};

use crate::rig::*;

async fn spend_behind_the_proxy(rig: &Rig, url: &str, calls: usize) {
    let request = || http::Request::get(url).header("authorization", format!("Bearer {}", rig.token));
    join_all((0..calls).map(|_| rig.arm.handle(request().body(Bytes::new()).unwrap()))).await;
}

#[tokio::test(start_paused = true)]
async fn burst_of_400_distinct_reads_gets_no_refusal() {
    for is_proven in [false, true] {
        let rig = Rig::new().await;
        if is_proven {
            rig.prove().await;
        }
        let vms: Vec<_> = (0..400).map(|number| rig.arm.group().add_vm(&format!("vm-{number}"), None)).collect();
        let read = async |vm: &String| {
            sleep(Duration::from_millis(1)).await;
            rig.arm.touch(vm);
            let current = rig.arm.history(vm).last().map(|version| version.revision);
            assert_eq!(revision_of(&rig.caller.get(&url(vm)).await.json()), current);
        };
        let (_, took) = timed(join_all(vms.iter().map(read))).await;
        assert_eq!((rig.arm.counters().calls, rig.arm.counters().throttled), (400, 0));
        // 185 reads are beyond the bucket less its reserves, and it regains 25 a second.
        assert!(took < seconds(9), "{took:?}");
        assert!(rig.metric("quota_waits_total", &[]) >= 185.0);
        assert!(rig.metric("quota_wait_seconds_sum", &[]) > 185.0);
    }
}

#[tokio::test(start_paused = true)]
async fn same_burst_is_refused_without_pacing() {
    let rig = Rig::with("quota.pacing = false").await;
    burst(&rig.caller, &rig.distinct("disk", 400)).await;
    assert!(rig.arm.counters().throttled > 100);
}

/// Relists each scale set again and again while its first VM keeps changing.
async fn relist(rig: &Rig, caller: &Caller, scale_sets: usize, lasts: Duration) {
    let (end, ttl) = (Instant::now() + lasts, Config::default().ttl.compute);
    let relist = async |number| {
        let scale_set = rig.scale_set(&format!("pool-{number}"));
        let vm = format!("{scale_set}/virtualMachines/0");
        let (mut changes, mut body, mut seen) = (Vec::new(), Bytes::new(), None);
        while Instant::now() < end {
            let asked = Instant::now();
            if changes.last().is_none_or(|(at, _)| *at + seconds(1) <= asked) {
                rig.arm.touch(&vm);
                changes.push((asked, rig.arm.revision()));
            }
            let reply = caller.get(&list(&scale_set)).await;
            assert_eq!(reply.status, 200, "{reply:?}");
            let due = changes.iter().rev().find(|(at, _)| *at + ttl <= asked).map(|(_, revision)| *revision);
            if reply.body != body {
                (seen, body) = (revision_of(&reply.json()["value"][0]), reply.body);
            }
            assert!(seen >= due, "an answer outlived its TTL");
            // A hit takes no simulated time.
            sleep(Duration::from_millis(250)).await;
        }
    };
    join_all((0..scale_sets).map(relist)).await;
    assert_eq!(rig.arm.counters().throttled, 0);
}

#[tokio::test(start_paused = true)]
async fn fifty_scale_sets_relisted_for_three_minutes_get_no_refusal_and_nothing_stale() {
    let rig = Rig::new().await;
    relist(&rig, &rig.caller, 50, seconds(180)).await;
}

#[tokio::test(start_paused = true)]
async fn fifty_scale_sets_relisted_past_the_cache_use_up_their_quota_and_no_more() {
    let rig = Rig::new().await;
    relist(&rig, &rig.caller.with("cache-control", "no-cache"), 50, seconds(180)).await;
    // 1,080 less a reserve of 108, and 360 a minute.
    assert!(rig.arm.counters().lists >= 972 + 3 * 360, "{:?}", rig.arm.counters());
}

#[tokio::test(start_paused = true)]
async fn one_scale_set_is_paced_by_its_own_bucket() {
    let rig = Rig::new().await;
    relist(&rig, &rig.caller.with("cache-control", "no-cache"), 1, seconds(120)).await;
    // 30 less a reserve of 3, and 10 a minute.
    assert!((46..=49).contains(&rig.arm.counters().lists), "{:?}", rig.arm.counters());
    let (reply, took) = timed(rig.caller.get(&list(&rig.scale_set("other")))).await;
    assert!(reply.status == 200 && took <= ONE_CALL);
}

#[tokio::test(start_paused = true)]
async fn nothing_waits_while_there_is_room() {
    let rig = Rig::new().await;
    rig.prove().await;
    let (replies, took) = timed(burst(&rig.caller, &rig.distinct("first", 190))).await;
    assert!(count(&replies, 200) == 190 && took <= ONE_CALL);
    // Answers that came out of order must not have been counted twice.
    burst(&rig.caller, &rig.distinct("second", 15)).await;
    assert_eq!(rig.metric("quota_waits_total", &[]), 0.0);
}

#[tokio::test(start_paused = true)]
async fn quota_spent_elsewhere_is_learned_from_headers() {
    let rig = Rig::new().await;
    let urls = rig.distinct("disk", 200);
    spend_behind_the_proxy(&rig, &urls[0], 240).await;
    rig.prove().await;
    assert!(rig.metric("quota_remaining", &[("policy", "SubscriptionReads")]) < 20.0);
    assert_eq!(count(&burst(&rig.caller, &urls).await, 200), 200);
    assert_eq!(rig.arm.counters().throttled, 0);
}

#[tokio::test(start_paused = true)]
async fn bucket_larger_than_configured_is_used() {
    let rig = Rig::with("quota.principal = { capacity = 10, per_minute = 60 }").await;
    rig.prove().await;
    let (replies, took) = timed(burst(&rig.caller, &rig.distinct("disk", 100))).await;
    assert!(count(&replies, 200) == 100 && took <= ONE_CALL);
}

#[tokio::test(start_paused = true)]
async fn refill_follows_the_cloud_and_the_settings() {
    for (settings, expected) in [
        ("", 0..2),
        ("quota.principal = { capacity = 250, per_minute = 120 }", 10..20),
        ("quota.subscription = { capacity = 1, per_minute = 1 }", 0..2),
    ] {
        let rig = Rig::with(settings).await;
        let urls = rig.distinct("disk", 1);
        spend_behind_the_proxy(&rig, &urls[0], 245).await;
        rig.prove().await;
        let (_, took) = timed(rig.caller.get(&urls[0])).await;
        assert!(expected.contains(&took.as_secs()), "{settings}: {took:?}");
    }
    let china = Rig::with("cloud = 'china'").await;
    assert_eq!(china.metric("quota_remaining", &[("policy", "SubscriptionReads")]), 12_000.0);
}

#[tokio::test(start_paused = true)]
async fn wait_past_max_wait_is_refused_at_once_with_the_time_left() {
    let rig = Rig::with("quota.max_wait = '10s'").await;
    rig.prove().await;
    let vms = format!("{}/virtualMachines", rig.scale_set("pool"));
    burst(&rig.caller, &(0..27).map(|number| variant(&vms, number)).collect::<Vec<_>>()).await;
    let (first, second) = (variant(&vms, 27), variant(&vms, 28));
    let ((waited, wait), (refused, no_wait)) =
        join(timed(rig.caller.get(&first)), timed(rig.caller.get(&second))).await;
    assert!(waited.status == 200 && wait > seconds(5));
    assert_eq!((retry_after(&refused), no_wait), (12, Duration::ZERO));
    assert!(refused.json()["error"]["message"].as_str().unwrap().contains("HighCostGetVMScaleSetResource"));
    assert_eq!(rig.throttled(), [0.0, 1.0]);
}

#[tokio::test(start_paused = true)]
async fn callers_that_hang_up_give_their_places_back() {
    let rig = Rig::new().await;
    rig.prove().await;
    // `$top` keeps a read out of the cache, whose fetches outlive their callers.
    let urls: Vec<_> = rig.distinct("disk", 600).iter().map(|url| format!("{url}&$top=1")).collect();
    assert!(timeout(seconds(1), burst(&rig.caller, &urls)).await.is_err());
    sleep(seconds(10)).await;
    assert!(rig.arm.counters().calls < 250);
    let (replies, took) = timed(burst(&rig.caller, &urls[..215])).await;
    assert!(count(&replies, 200) == 215 && took <= ONE_CALL);
}

#[tokio::test(start_paused = true)]
async fn three_replicas_stay_inside_one_bucket() {
    for (seed, stagger) in [(0, 0), (1, 0), (2, 50), (3, 300), (4, 2000)] {
        let arm = Rig::enforcing(seed);
        let read = async |replica: u64| {
            let rig = Rig::before(arm.clone(), "quota.replicas = 3").await;
            sleep(Duration::from_millis(replica * stagger)).await;
            burst(&rig.caller, &rig.distinct("disk", 200)).await
        };
        let replies = join_all((0..3).map(read)).await.concat();
        assert_eq!((count(&replies, 200), arm.counters().throttled), (600, 0), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn members_are_fetched_singly_while_their_list_has_no_quota() {
    let rig = Rig::new().await;
    let scale_set = rig.scale_set("pool");
    rig.arm.scale(&scale_set, 30);
    let vms = format!("{scale_set}/virtualMachines");
    burst(&rig.caller, &(0..27).map(|number| variant(&vms, number)).collect::<Vec<_>>()).await;
    for vm in rig.arm.members(&vms) {
        let (reply, took) = timed(rig.caller.get(&url(&vm))).await;
        assert!(reply.status == 200 && took <= ONE_CALL);
    }
    assert_eq!(rig.arm.counters().lists, 27);
}

#[tokio::test(start_paused = true)]
async fn sweep_starts_no_list_that_would_stall_half_way() {
    let rig = Rig::new().await;
    rig.arm.configure(|config| config.page_size = 5);
    let scale_set = rig.scale_set("pool");
    rig.arm.scale(&scale_set, 60);
    for _ in 0..5 {
        for vm in rig.arm.members(&format!("{scale_set}/virtualMachines")) {
            assert_eq!(rig.caller.get(&url(&vm)).await.status, 200);
        }
        sleep(seconds(6)).await;
    }
    assert!(rig.arm.counters().lists >= 24, "{:?}", rig.arm.counters());
    assert_eq!(rig.metric("quota_waits_total", &[]), 0.0);
}

#[tokio::test(start_paused = true)]
async fn paged_list_leaves_only_when_all_its_pages_have_quota() {
    let rig = Rig::new().await;
    rig.arm.configure(|config| config.page_size = 1);
    let scale_set = rig.scale_set("pool");
    rig.arm.scale(&scale_set, 10);
    let caller = rig.caller.with("cache-control", "no-cache");
    for _ in 0..6 {
        let mut reply = caller.get(&list(&scale_set)).await;
        if reply.status == 429 {
            sleep(seconds(retry_after(&reply))).await;
            reply = caller.get(&list(&scale_set)).await;
        }
        assert_eq!(reply.json()["value"].as_array().map(Vec::len), Some(10), "{reply:?}");
    }
    assert_eq!((rig.arm.counters().lists, rig.throttled()), (60, [0.0, 3.0]));
}

#[tokio::test(start_paused = true)]
async fn series_exist_from_the_start_and_follow_the_headers() {
    let rig = Rig::before(Simulator::default(), "").await;
    let text = rig.proxy.render_metrics();
    for series in ["quota_waits_total", "quota_wait_seconds_count", "retries_total", "throttled_total{source=\"arm\"}"]
    {
        assert!(text.contains(&format!("armcache_{series} 0")), "{series}");
    }
    let left = |policy| rig.metric("quota_remaining", &[("policy", policy)]);
    assert_eq!(left("HighCostGetVMScaleSetResource"), 30.0);
    rig.caller.get(&list(&rig.scale_set("pool"))).await;
    assert_eq!(left("HighCostGetVMScaleSetResource"), 29.0);
    assert_eq!(left("VMScaleSetVMViewsSubscriptionMaximum"), 29_998.0);
}

#[test]
fn impossible_settings_are_refused() {
    for (settings, cause) in [
        ("quota.urgent_reserve_percent = 80", "0 to 45 percent"),
        ("quota.compute.vm = { capacity = 0, per_minute = 1 }", "nonzero"),
        ("quota.replicas = 0", "nonzero"),
    ] {
        let error = toml::from_str::<Config>(settings).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
