//! Lists have scarce buckets, which prefetch leaves to those who ask for lists.

use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::time::sleep;

use crate::rig::*;

/// A scale set whose list has ten pages.
fn long_list(rig: &Rig) -> (String, Vec<String>) {
    rig.arm.configure(|config| config.page_size = 20);
    let scale_set = rig.scale_set("pool");
    rig.arm.scale(&scale_set, 200);
    (list(&scale_set), rig.arm.members(&format!("{scale_set}/virtualMachines")))
}

/// Reads `members` in turn, one in each `interval`.
async fn read_steadily(rig: &Rig, members: &[String], interval: Duration, reads: usize) {
    let read = async |(number, member): (usize, &String)| {
        sleep(interval * number as u32).await;
        assert_eq!(rig.caller.get(&url(member)).await.status, 200);
    };
    join_all(members.iter().cycle().take(reads).enumerate().map(read)).await;
}

#[tokio::test(start_paused = true)]
async fn one_principals_member_reads_leave_another_its_list_each_minute() {
    let rig = Rig::new().await;
    let (vms, members) = long_list(&rig);
    let lister = async {
        let lister = rig.other("lister");
        for _ in 0..4 {
            sleep(seconds(59)).await;
            let (reply, took) = timed(lister.get(&vms)).await;
            assert!(reply.json()["value"].as_array().unwrap().len() == 200 && took <= 10 * ONE_CALL, "{took:?}");
        }
    };
    join(read_steadily(&rig, &members, Duration::from_millis(200), 1200), lister).await;
    assert_eq!(rig.throttled(), [0.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn sweeps_leave_two_whole_lists() {
    for charges_later_pages in [true, false] {
        let rig = Rig::new().await;
        rig.arm.configure(|config| config.charge_later_pages = charges_later_pages);
        let (vms, members) = long_list(&rig);
        for _ in 0..3 {
            read_steadily(&rig, &members, Duration::from_millis(10), 200).await;
            sleep(seconds(10)).await;
        }
        // Pages that cost nothing are no part of the price.
        assert_eq!(rig.arm.counters().lists >= 20, !charges_later_pages, "{:?}", rig.arm.counters());
        for name in ["a", "b"] {
            assert_eq!(rig.other(name).get(&vms).await.json()["value"].as_array().unwrap().len(), 200);
        }
        assert_eq!(rig.throttled(), [0.0, 0.0]);
    }
}

#[tokio::test(start_paused = true)]
async fn steady_reads_of_disks_leave_a_third_of_the_disk_lists_bucket() {
    let rig = Rig::new().await;
    rig.arm.configure(|config| config.page_size = 20);
    let disks: Vec<_> = (0..200).map(|number| rig.arm.group().add_disk(&format!("disk-{number}"))).collect();
    read_steadily(&rig, &disks, Duration::from_millis(100), 1750).await;
    assert!(rig.arm.counters().lists <= 160, "{:?}", rig.arm.counters());
    assert_eq!(rig.throttled(), [0.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn members_are_fetched_singly_while_their_list_has_no_quota() {
    let rig = Rig::new().await;
    let (vms, members) = long_list(&rig);
    rig.spend(&vms, 30).await;
    for vm in &members {
        let (reply, took) = timed(rig.caller.get(&url(vm))).await;
        assert!(reply.status == 200 && took <= 2 * ONE_CALL, "{took:?}");
    }
    // Only the first attempt could not know.
    sleep(seconds(70)).await;
    assert_eq!(rig.arm.counters().lists, 31);
}

#[tokio::test(start_paused = true)]
async fn list_leaves_with_quota_for_only_some_of_its_pages() {
    let rig = Rig::new().await;
    let (vms, _) = long_list(&rig);
    let caller = rig.caller.with("cache-control", "no-cache");
    caller.get(&vms).await;
    rig.spend(&vms, 16).await;
    let first = caller.get(&vms).await.json();
    assert_eq!(first["value"].as_array().unwrap().len(), 80);
    let rest = caller.get(first["nextLink"].as_str().unwrap()).await;
    assert_eq!((rest.status.as_u16(), rig.throttled()), (200, [1.0, 0.0]));
}
