//! What follows a 429.

use std::time::Duration;

use arm_simulator::{CallKind, Fault, Matcher};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn short_wait_is_sat_out_and_its_waiters_share_one_retry() {
    let rig = Rig::new().await;
    rig.prove().await;
    let (vms, start) = (list(&rig.scale_set("pool")), Instant::now());
    rig.arm.inject(Matcher::any(), Fault::Throttle(15), 1);
    let read = async |second| {
        sleep(seconds(second)).await;
        rig.caller.get(&vms).await
    };
    assert_eq!(count(&join_all((0..15).map(read)).await, 200), 15);
    let calls = rig.arm.requests();
    assert_eq!(calls.len(), 2);
    assert!(calls[1].at >= start + seconds(15));
    assert_eq!((rig.throttled(), rig.metric("retries_total", &[])), ([1.0, 0.0], 1.0));
}

#[tokio::test(start_paused = true)]
async fn one_read_tries_a_reopened_gate_for_all() {
    let rig = Rig::new().await;
    rig.prove().await;
    let lists: Vec<_> = (0..20).map(|number| list(&rig.scale_set(&format!("pool-{number}")))).collect();
    rig.arm.inject(Matcher::any(), Fault::Throttle(65), 1);
    rig.arm.inject(Matcher::any(), Fault::Throttle(3), 2);
    rig.caller.get(&lists[0]).await;
    sleep(seconds(60)).await;
    let (replies, took) = timed(burst(&rig.caller, &lists)).await;
    assert_eq!((count(&replies, 200), rig.arm.counters().calls), (20, 23));
    assert!((seconds(11)..seconds(12)).contains(&took), "{took:?}");
    let times: Vec<_> = rig.arm.requests().iter().map(|call| call.at).collect();
    assert!(times[..4].windows(2).all(|pair| pair[1] - pair[0] >= seconds(3)));
}

#[tokio::test(start_paused = true)]
async fn long_wait_counts_down_locally_while_other_policies_and_hits_flow() {
    let rig = Rig::with("ttl.compute = '3m'").await;
    let (scale_set, cached) = (rig.scale_set("pool"), list(&rig.scale_set("cached")));
    rig.caller.get(&cached).await;
    rig.caller.get(&url(&format!("{scale_set}/virtualMachines/1"))).await;
    rig.arm.inject(Matcher::any(), Fault::Throttle(103), 1);
    for left in (64..=103).rev() {
        assert_eq!(retry_after(&rig.caller.get(&list(&scale_set)).await), left);
        sleep(seconds(1)).await;
    }
    assert_eq!((rig.arm.counters().calls, rig.throttled()), (3, [1.0, 39.0]));
    assert!(rig.caller.get(&cached).await.is_hit());
    let others = [url(&scale_set), url(&format!("{scale_set}/virtualMachines/0")), rig.distinct("disk", 1).concat()];
    let (replies, took) = timed(burst(&rig.caller, &others)).await;
    assert!(count(&replies, 200) == 3 && took <= ONE_CALL);
    // Compute's policies are the subscription's, so another principal sits out the rest too.
    let neighbour = rig.other("neighbour");
    neighbour.get(&others[2]).await;
    sleep(seconds(30)).await;
    let (reply, took) = timed(neighbour.get(&list(&scale_set))).await;
    assert!(reply.status == 200 && took > seconds(32));
}

#[tokio::test(start_paused = true)]
async fn refusal_for_one_resource_closes_only_its_gate() {
    let rig = Rig::with("quota.max_wait = '1s'\nquota.pacing = false").await;
    let (hot, cold) = (list(&rig.scale_set("hot")), list(&rig.scale_set("cold")));
    rig.spend(&hot, 30).await;
    assert_eq!(count(&[rig.caller.get(&hot).await, rig.caller.get(&hot).await], 429), 2);
    assert_eq!(rig.throttled(), [1.0, 1.0]);
    assert_eq!(rig.caller.get(&cold).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn arms_own_refusal_stops_one_principals_reads_in_one_subscription() {
    let rig = Rig::new().await;
    rig.prove().await;
    let scale_set = rig.scale_set("pool");
    let elsewhere = rig.arm.add_group("5ab5c41b-0000-4000-a000-000000000002", "far").add_disk("disk");
    rig.arm.inject(Matcher::any(), Fault::Throttle(90), 1);
    rig.caller.get(&url(&rig.arm.group().add_public_ip("ip"))).await;
    assert_eq!(retry_after(&rig.caller.get(&url(&scale_set)).await), 90);
    assert_eq!(rig.other("neighbour").get(&url(&scale_set)).await.status, 200);
    assert_eq!(rig.caller.get(&url(&elsewhere)).await.status, 200);
    assert_eq!(rig.caller.delete(&url(&scale_set)).await.status, 202);
}

#[tokio::test(start_paused = true)]
async fn locked_resource_closes_nothing() {
    let rig = Rig::new().await;
    let address = url(&rig.arm.group().add_public_ip("ip"));
    rig.arm.inject(Matcher::any(), Fault::Locked, 1);
    assert_eq!(rig.caller.get(&address).await.json()["error"]["code"], "RetryableError");
    let (reply, took) = timed(rig.caller.get(&address)).await;
    assert!(reply.status == 200 && took <= ONE_CALL);
    assert_eq!(rig.throttled(), [0.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn throttled_write_is_passed_on_and_a_throttled_poll_sat_out_and_neither_stops_a_read() {
    let rig = Rig::new().await;
    let scale_set = url(&rig.scale_set("pool"));
    rig.arm.inject(Matcher::any().kind(CallKind::Write), Fault::Throttle(5), 1);
    rig.arm.inject(Matcher::any().kind(CallKind::Poll), Fault::Throttle(5), 1);
    assert_eq!(retry_after(&rig.caller.delete(&scale_set).await), 5);
    let write = rig.caller.delete(&scale_set).await;
    let read = async {
        sleep(2 * ONE_CALL).await;
        timed(rig.caller.get(&scale_set)).await
    };
    let (poll, (read, took)) = tokio::join!(rig.caller.get(write.header("azure-asyncoperation").unwrap()), read);
    assert!(poll.status == 200 && read.status == 200 && took <= ONE_CALL);
    assert_eq!(rig.throttled(), [2.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn throttled_recheck_gets_429_never_the_old_list() {
    for wait in [1, 10, 1200] {
        let rig = Rig::new().await;
        let scale_set = rig.scale_set("pool");
        rig.caller.get(&list(&scale_set)).await;
        rig.arm.scale(&scale_set, 3);
        rig.arm.inject(Matcher::any(), Fault::Throttle(wait), ALWAYS);
        // The new VM is looked for while the list that lacks it is still fresh.
        assert_eq!(rig.caller.get(&url(&format!("{scale_set}/virtualMachines/2"))).await.status, 429);
        sleep(seconds(5)).await;
        for _ in 0..2 {
            assert!(retry_after(&rig.caller.get(&list(&scale_set)).await) > 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn throttled_cold_start_gets_429_with_retry_after_in_time() {
    for wait in [0, 7, 20, 45, 60, 90] {
        let rig = Rig::new().await;
        rig.arm.inject(Matcher::any(), Fault::Throttle(wait), ALWAYS);
        let (reply, took) = timed(rig.caller.get(&url(&rig.scale_set("pool")))).await;
        assert!((wait.min(1)..=wait).contains(&retry_after(&reply)));
        assert!(took <= seconds(45) + 2 * ONE_CALL && rig.arm.counters().calls <= 3);
    }
}

#[tokio::test(start_paused = true)]
async fn refreshes_spread_out_again_after_a_429_window() {
    let rig = Rig::new().await;
    let start = Instant::now();
    let refresh = async |number| {
        let scale_set = url(&rig.scale_set(&format!("pool-{number}")));
        while start.elapsed() < seconds(70) {
            assert_eq!(rig.caller.get(&scale_set).await.status, 200);
            sleep(Duration::from_millis(100)).await;
        }
    };
    let window = async {
        sleep(seconds(4)).await;
        rig.arm.inject(Matcher::any(), Fault::Throttle(10), 1);
    };
    tokio::join!(join_all((0..50).map(refresh)), window);
    let after = rig.arm.requests().into_iter().map(|call| call.at).filter(|at| *at > start + seconds(18));
    let times: Vec<_> = after.collect();
    assert!(times.len() >= 500, "ten TTLs have passed");
    let crowds: Vec<_> =
        times.iter().map(|at| times.iter().filter(|other| (*at..*at + ONE_CALL).contains(other)).count()).collect();
    assert!(crowds.iter().all(|crowd| *crowd <= 25), "{crowds:?}");
}

#[tokio::test(start_paused = true)]
async fn wait_of_a_minute_is_sat_out_until_a_short_rest_is_left() {
    let rig = Rig::new().await;
    let vms = list(&rig.scale_set("pool"));
    rig.arm.inject(Matcher::any(), Fault::Throttle(60), 1);
    let (reply, took) = timed(rig.caller.get(&vms)).await;
    assert_eq!((retry_after(&reply), took.as_secs()), (16, 45));
    assert_eq!((rig.caller.get(&vms).await.status.as_u16(), rig.arm.counters().calls), (200, 2));
}
