//! Writes to a scale set that is being deleted.

use arm_simulator::{Fault, Matcher};
use serde_json::json;

use crate::cluster::*;

async fn deleting_scale_set() -> (Cluster, String) {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(1);
    cluster.arm.set_provisioning_state(&pool, "Deleting");
    cluster.get(&pool).await;
    cluster.arm.reset_counters();
    (cluster, pool)
}

#[tokio::test(start_paused = true)]
async fn write_to_a_deleting_scale_set_is_refused_after_one_fresh_get() {
    let (cluster, pool) = deleting_scale_set().await;
    for reply in [cluster.put(&pool, &json!({})).await, cluster.scale(&pool, 5).await] {
        assert_eq!((reply.status.as_u16(), reply.cache_status()), (409, "detail=refused-write"));
        assert_eq!(reply.json()["error"]["code"], "OperationNotAllowed");
    }
    let counters = cluster.arm.counters();
    assert_eq!((counters.members, counters.writes, cluster.requests("refused_write")), (2, 0, 2.0));
}

#[tokio::test(start_paused = true)]
async fn scale_set_deleted_through_the_proxy_refuses_writes_while_it_goes() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(1);
    cluster.delete(&pool).await;
    cluster.get(&instances(&pool)).await;
    assert_eq!(cluster.scale(&pool, 5).await.cache_status(), "detail=refused-write");
}

#[tokio::test(start_paused = true)]
async fn write_goes_through_unless_arm_confirms_the_deletion() {
    for case in ["alive", "gone", "unknown"] {
        let (cluster, pool) = deleting_scale_set().await;
        match case {
            "alive" => assert!(cluster.arm.set_provisioning_state(&pool, "Succeeded")),
            "gone" => assert!(cluster.arm.delete(&pool)),
            _ => cluster.arm.inject(Matcher::any().method("GET"), Fault::Status(500), usize::MAX),
        }
        assert_eq!(cluster.put(&pool, &json!({})).await.cache_status(), "fwd=method", "{case}");
        assert_eq!(cluster.arm.counters().writes, 1, "{case}");
    }
}
