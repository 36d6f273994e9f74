//! What is sent again after a fault.

use std::time::Duration;

use arm_simulator::{CallKind, Fault, Matcher, Simulator};
use serde_json::json;

use crate::rig::*;

fn transient() -> [Fault; 5] {
    [Fault::Reset, Fault::CutBody, Fault::Status(502), Fault::Status(503), Fault::Status(504)]
}

/// The status of one read while ARM keeps failing, and the calls that it took.
async fn read_despite(settings: &str, fault: Fault, times: usize) -> (u16, u64) {
    let rig = Rig::with(settings).await;
    rig.arm.inject(Matcher::any(), fault, times);
    let status = rig.caller.get(&url(&rig.scale_set("pool"))).await.status.as_u16();
    let calls = rig.arm.counters().calls;
    assert_eq!(rig.metric("retries_total", &[]), (calls - 1) as f64);
    (status, calls)
}

#[tokio::test(start_paused = true)]
async fn read_outlasts_two_transient_faults() {
    for fault in transient() {
        assert_eq!(read_despite("", fault, 2).await, (200, 3));
    }
    assert_eq!(read_despite("", Fault::Status(503), ALWAYS).await, (503, 3));
}

#[tokio::test(start_paused = true)]
async fn other_errors_are_not_retried() {
    for status in [400, 403, 404, 409, 500] {
        assert_eq!(read_despite("", Fault::Status(status), 1).await, (status, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn retries_can_be_turned_off() {
    for (fault, status) in [(Fault::Reset, 502), (Fault::Status(503), 503), (Fault::Throttle(1), 429)] {
        assert_eq!(read_despite("retry.max_retries = 0", fault, 1).await, (status, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn retries_end_before_the_deadline() {
    let settings = "limits.read_timeout = '5s'\nretry = { max_retries = 99, backoff = '4s', max_backoff = '1m' }";
    assert_eq!(read_despite(settings, Fault::Status(503), ALWAYS).await, (503, 2));
}

#[tokio::test(start_paused = true)]
async fn no_write_is_retried() {
    for fault in [Fault::Reset, Fault::ResetAfterEffect, Fault::Status(503), Fault::StatusAfterEffect(504)] {
        let rig = Rig::new().await;
        rig.arm.inject(Matcher::any(), fault, 1);
        let reply = rig.caller.post(&url(&format!("{}/restart", rig.scale_set("pool"))), &json!({})).await;
        assert!(reply.status.is_server_error());
        assert_eq!(rig.arm.counters().calls, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn poll_is_retried_after_a_fault() {
    let rig = Rig::new().await;
    let write = rig.caller.delete(&url(&rig.scale_set("pool"))).await;
    rig.arm.inject(Matcher::any().kind(CallKind::Poll), Fault::Reset, 1);
    assert_eq!(rig.caller.get(write.header("azure-asyncoperation").unwrap()).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn pauses_double_up_to_a_cap_and_differ() {
    let rig =
        Rig::before(Simulator::default(), "retry = { max_retries = 6, backoff = '1s', max_backoff = '4s' }").await;
    rig.arm.inject(Matcher::any(), Fault::Reset, ALWAYS);
    rig.caller.get(&url(&rig.scale_set("pool"))).await;
    let pauses: Vec<_> = rig.arm.requests().windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    assert_eq!(pauses.len(), 6);
    for (pause, most) in pauses.iter().zip([1, 2, 4, 4, 4, 4].map(seconds)) {
        assert!((most / 2..=most + Duration::from_millis(1)).contains(pause), "{pauses:?}");
    }
    assert!(pauses[3..].iter().any(|pause| *pause != pauses[2]));
}

#[tokio::test(start_paused = true)]
async fn outage_spends_no_more_than_the_budget() {
    let rig = Rig::with("retry = { budget_burst = 10, budget_percent = 20 }").await;
    rig.arm.inject(Matcher::any(), Fault::Status(503), ALWAYS);
    for url in rig.distinct("disk", 101) {
        assert_eq!(rig.caller.get(&url).await.status, 503);
    }
    assert_eq!(rig.arm.counters().calls, 101 + 10 + 20);
}
