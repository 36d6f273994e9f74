//! A deletion that one replica sees counts on the others.

use std::time::Duration;

use arm_simulator::{SUBSCRIPTION, ScaleSet};
use serde_json::json;

use crate::fleet::{url, with_healthy_fleet};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn stored_absence_answers_on_replicas_that_never_saw_the_resource() {
    with_healthy_fleet(async |fleet| {
        let id = fleet.arm.group().add_vm("vm", None);
        fleet.callers[0].get(&url(&id)).await;
        fleet.arm.delete(&id);
        assert_eq!(fleet.callers[0].with("cache-control", "no-cache").get(&url(&id)).await.status, 404);
        for caller in &fleet.callers {
            let reply = caller.get(&url(&id)).await;
            assert_eq!((reply.status.as_u16(), reply.cache_status()), (404, "hit; detail=tombstone"));
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replica_learns_of_a_vm_from_a_groups_or_subscriptions_list_that_another_fetched() {
    for is_group in [true, false] {
        with_healthy_fleet(async |fleet| {
            let id = fleet.arm.group().add_vm("vm", None);
            let list = url(&match is_group {
                true => fleet.arm.group().compute("virtualMachines"),
                false => format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/virtualMachines"),
            });
            fleet.callers[0].get(&list).await;
            assert!(fleet.callers[1].get(&list).await.is_hit(), "{list}");
            fleet.arm.delete(&id);
            assert_eq!(fleet.callers[1].get(&url(&id)).await.status, 404, "{list}");
            assert_eq!(fleet.callers[1].get(&url(&id)).await.cache_status(), "hit; detail=tombstone", "{list}");
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn scale_set_that_one_replica_saw_deleting_takes_no_update_on_another() {
    with_healthy_fleet(async |fleet| {
        fleet.arm.configure(|arm| arm.operation_duration = Duration::from_secs(600));
        let pools =
            ["deleted", "seen", "listed"].map(|name| fleet.arm.group().add_scale_set(ScaleSet::uniform(name, 1)));
        let is_refused = async |pool: &str| {
            let writes = fleet.arm.counters().writes;
            let reply = fleet.callers[1].put(&url(pool), &json!({ "location": "eastus" })).await;
            reply.status == 409 && fleet.arm.counters().writes == writes
        };
        fleet.callers[0].delete(&url(&pools[0])).await;
        assert!(is_refused(&pools[0]).await);
        for (pool, source) in pools[1..].iter().zip([&pools[1], &fleet.arm.group().compute("virtualMachineScaleSets")])
        {
            fleet.arm.set_provisioning_state(pool, "Deleting");
            fleet.callers[0].get(&url(source)).await;
            assert!(is_refused(pool).await, "{pool}");
        }
    })
    .await;
}
