//! The inventory on replicas that share a store.

use arm_simulator::ScaleSet;
use harness::{Caller, Redis, metric, proxy_before};

use crate::cluster::{Cluster, VERSION, url};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn second_replica_indexes_shared_lists_once_and_sees_a_delete() {
    let store = Redis::start().await;
    let config = format!("redis = '{}'\nttl.compute = '10m'", store.url());
    let first = Cluster::configured(&config).await;
    let second = proxy_before(&first.arm, toml::from_str(&config).unwrap()).await;
    let caller = Caller::new(&second, &first.token);
    let set = first.arm.group().add_scale_set(ScaleSet::uniform("pool", 2));
    first.json("nodes/pool_1").await;
    for _ in 0..10 {
        assert_eq!(caller.get(&url("nodes/pool_1")).await.json()["state"], "present");
    }
    // A slow machine may outlive an entry, but an index for each lookup would make 20.
    assert!(metric(&second.render_metrics(), "inventory_index_builds_total", &[]) < 10.0);

    assert!(first.caller.delete(&format!("{set}/virtualMachines/1?{VERSION}")).await.status.is_success());
    let node = caller.get(&url("nodes/pool_1")).await.json();
    assert!(node["state"] == "deleting" || node["state"] == "gone", "{node}");
}
