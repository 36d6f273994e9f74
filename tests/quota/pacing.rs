//! Reads stay inside ARM's buckets.

use std::time::Duration;

use arm_simulator::{Latency, Simulator, revision_of};
use armcache::Config;
use bytes::Bytes;
use futures_util::future::join_all;
use harness::Caller;
use tokio::time::{Instant, sleep, timeout};

use crate::rig::*;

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
        assert!(rig.metric("quota_waits_total", &[]) >= 165.0);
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
            // As the SDKs do, once.
            let reply = match reply.header("retry-after") {
                Some(_) => caller.get(&list(&scale_set)).await,
                None => reply,
            };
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
}

#[tokio::test(start_paused = true)]
async fn fifty_scale_sets_relisted_for_three_minutes_get_no_error_and_nothing_stale() {
    let rig = Rig::new().await;
    relist(&rig, &rig.caller, 50, seconds(180)).await;
}

#[tokio::test(start_paused = true)]
async fn computes_estimates_hold_back_no_read_that_was_asked_for() {
    let rig = Rig::new().await;
    let (caller, vms) = (rig.caller.with("cache-control", "no-cache"), list(&rig.scale_set("pool")));
    // The whole bucket, and then the whole lump.
    for lists in [30, 10] {
        for _ in 0..lists {
            let (reply, took) = timed(caller.get(&vms)).await;
            assert!(reply.status == 200 && took <= ONE_CALL);
        }
        sleep(seconds(60)).await;
    }
    assert_eq!(rig.throttled(), [0.0, 0.0]);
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
    rig.spend(&urls[0], 240).await;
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
async fn refill_follows_the_settings() {
    for (settings, expected) in [("", 0..1), ("quota.principal = { capacity = 250, per_minute = 6 }", 9..11)] {
        let rig = Rig::with(settings).await;
        rig.arm.configure(|config| config.member_latency = Latency::default());
        let urls = rig.distinct("disk", 1);
        rig.spend(&urls[0], 249).await;
        rig.prove().await;
        let (_, took) = timed(rig.caller.get(&urls[0])).await;
        assert!(expected.contains(&took.as_secs()), "{settings}: {took:?}");
    }
    let china = Rig::with("cloud = 'china'").await;
    assert_eq!(china.metric("quota_remaining", &[("policy", "SubscriptionReads")]), 12_000.0);
}

#[tokio::test(start_paused = true)]
async fn read_whose_wait_is_used_up_is_sent() {
    let rig = Rig::with("quota.max_wait = '2s'\nquota.principal = { capacity = 250, per_minute = 1 }").await;
    rig.arm.configure(|config| config.member_latency = Latency::default());
    let urls = rig.distinct("disk", 20);
    rig.spend(&urls[0], 249).await;
    rig.prove().await;
    let (replies, took) = timed(burst(&rig.caller, &urls)).await;
    assert_eq!((count(&replies, 200), took, rig.throttled()), (20, seconds(2), [0.0, 0.0]));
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

#[tokio::test(start_paused = true)]
async fn three_callers_at_the_refill_rate_are_never_refused() {
    let rig = Rig::new().await;
    rig.spend(&rig.distinct("disk", 1)[0], 210).await;
    let read = async |name| {
        let mut ticks = tokio::time::interval(Duration::from_millis(119));
        for url in rig.distinct(name, 1067) {
            ticks.tick().await;
            assert_eq!(rig.caller.get(&url).await.status, 200);
        }
    };
    join_all(["a", "b", "c"].map(read)).await;
    assert!(rig.metric("quota_waits_total", &[]) > 100.0);
    assert_eq!(rig.throttled(), [0.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn bucket_smaller_than_the_clouds_is_taken_from_the_headers() {
    let rig = Rig::with("cloud = 'usgov'").await;
    rig.prove().await;
    let (replies, took) = timed(burst(&rig.caller, &rig.distinct("disk", 400))).await;
    assert_eq!((count(&replies, 200), rig.throttled()), (400, [0.0, 0.0]));
    assert!(took < seconds(9), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn reads_that_arm_does_not_count_are_not_paced() {
    let caller = scripted(|_| http::Response::new("{}".into())).await;
    let urls: Vec<_> = (0..1000).map(|number| url(&format!("/subscriptions/s/resourceGroups/g{number}"))).collect();
    let (replies, took) = timed(burst(&caller, &urls)).await;
    assert!(count(&replies, 200) == 1000 && took < seconds(1), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn gauge_shows_the_lowest_level_and_not_the_latest() {
    let rig = Rig::new().await;
    let (urls, left) = (rig.distinct("disk", 2), || rig.metric("quota_remaining", &[("policy", "SubscriptionReads")]));
    rig.spend(&urls[0], 210).await;
    rig.caller.get(&urls[0]).await;
    rig.other("quiet").get(&urls[0]).await;
    assert!((38.0..45.0).contains(&left()), "{}", left());
    sleep(seconds(20)).await;
    rig.caller.get(&urls[1]).await;
    assert_eq!(left(), 249.0);
}
