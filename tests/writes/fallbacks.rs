//! When a check gets no answer, and when records were lost.

use std::time::Duration;

use arm_simulator::{Fault, Matcher};
use serde_json::json;
use tokio::time::sleep;

use crate::rig::*;

fn fail_reads(rig: &Rig, fault: Fault) {
    rig.arm.inject(Matcher::any().method("GET"), fault, usize::MAX);
}

#[tokio::test(start_paused = true)]
async fn checks_429_is_passed_on() {
    let rig = Rig::alone().await;
    let (address, hit) = rig.outdated_address().await;
    fail_reads(&rig, Fault::Throttle(300));
    let reply = rig.program.put(&address, &hit).await;
    assert_eq!((reply.status.as_u16(), reply.header("retry-after"), rig.arm.counters().writes), (429, Some("300"), 0));
}

#[tokio::test(start_paused = true)]
async fn write_goes_out_if_its_sender_may_not_read() {
    let rig = Rig::alone().await;
    let (address, hit) = rig.outdated_address().await;
    fail_reads(&rig, Fault::Status(403));
    assert_eq!((rig.program.put(&address, &hit).await.status.as_u16(), rig.if_match()), (200, None));
}

#[tokio::test(start_paused = true)]
async fn unanswered_check_leaves_it_to_the_served_etag_or_asks_for_a_retry() {
    for fault in [Fault::Status(500), Fault::Reset, Fault::Hang, Fault::Body("{}".into())] {
        let rig = Rig::alone().await;
        let (disk, (address, hit)) = (rig.group.add_disk("disk"), rig.outdated_address().await);
        let body = rig.program.warm(&disk).await;
        fail_reads(&rig, fault.clone());
        let reply = rig.program.put(&disk, &body).await;
        assert_eq!(
            (reply.status.as_u16(), reply.header("retry-after"), rig.arm.counters().writes),
            (503, Some("1"), 0),
            "{fault:?}"
        );
        assert_eq!(rig.program.put(&address, &without_etag(hit.clone())).await.status, 412, "{fault:?}");
        assert_eq!(rig.if_match().as_deref(), hit["etag"].as_str());
    }
}

#[tokio::test(start_paused = true)]
async fn retry_of_a_write_that_failed_is_checked_again() {
    for fault in [Fault::Throttle(1), Fault::Locked, Fault::Status(503), Fault::Reset] {
        let rig = Rig::alone().await;
        let set = rig.group.add_scale_set(arm_simulator::ScaleSet::uniform("pool", 3));
        rig.hide(&set, || assert!(rig.arm.scale(&set, 10))).await;
        rig.arm.inject(Matcher::any().method("PATCH"), fault, 1);
        assert!(!rig.program.patch(&set, &json!({"tags": {}})).await.status.is_success());
        assert_eq!(rig.arm.counters().writes, 1);
        assert_refused(&rig.program.patch(&set, &capacity(3)).await, "sku.capacity");
    }
}

#[tokio::test(start_paused = true)]
async fn bodys_etag_counts_only_for_a_stranger_and_only_while_records_may_be_lost() {
    for (case, status) in [("stranger", 412), ("answered", 200), ("later", 200), ("copy", 201), ("disk driver", 200)] {
        let rig = Rig::alone().await;
        let (mut address, hit) = rig.outdated_address().await;
        rig.restart().await;
        match case {
            "answered" => drop(rig.program.get(&address).await),
            "later" => sleep(WINDOW + Duration::from_secs(1)).await,
            "copy" => address += "-copy",
            _ => {}
        }
        let program = rig.program.named(if case == "disk driver" { "disk.csi.azure.com" } else { rig.program.agent });
        assert_eq!(program.put(&address, &hit).await.status, status, "{case}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn store_that_is_down_or_emptied_leaves_the_etag_and_each_replicas_own_records() {
    for is_emptied in [false, true] {
        let mut rig = Rig::replicas().await;
        let (disk, (address, hit)) = (rig.group.add_disk("disk"), rig.outdated_address().await);
        let first = rig.program.proxies.lock()[0].clone();
        let sticky = Program::new(vec![first], rig.program.token.clone());
        let body = sticky.warm(&disk).await;
        rig.tag_outside(&disk);
        let store = rig.store.as_mut().unwrap();
        if is_emptied {
            store.query(&redis::cmd("FLUSHALL"))
        } else {
            store.kill()
        }
        assert_refused(&sticky.put(&disk, &body).await, "tags.outside");
        rig.restart().await;
        assert_eq!(rig.program.put(&address, &hit).await.status, 412);
    }
}
