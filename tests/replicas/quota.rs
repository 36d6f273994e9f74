//! Replicas leave a scale set's bucket for lists, which holds 30 pages, to those who ask for lists.

use arm_simulator::ScaleSet;

use crate::fleet::{url, with_healthy_fleet};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn replica_prefetches_no_list_that_another_has_found_short_of_quota() {
    with_healthy_fleet(async |fleet| {
        fleet.arm.configure(|arm| (arm.quota, arm.page_size) = (true, 5));
        let vms = format!("{}/virtualMachines", fleet.arm.group().add_scale_set(ScaleSet::uniform("pool", 50)));
        // Each query is an entry of its own, so these answer no member.
        for number in 0..2 {
            assert_eq!(fleet.callers[0].get(&format!("{}&n={number}", url(&vms))).await.status, 200);
        }
        for vm in fleet.arm.members(&vms) {
            assert_eq!(fleet.callers[1].get(&url(&vm)).await.status, 200);
        }
        assert_eq!((fleet.arm.counters().lists, fleet.arm.counters().throttled), (20, 0));
    })
    .await;
}
