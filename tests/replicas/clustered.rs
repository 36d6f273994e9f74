//! Servers in cluster mode, which run no script across slots.

use arm_simulator::{Role, Simulator};
use harness::{Caller, Redis, proxy_before};
use redis::cmd;

use crate::fleet::{config, eventually, reading, url};

async fn until_whole(node: &Redis) {
    eventually("the cluster is whole", || node.query::<String>(cmd("CLUSTER").arg("INFO")).contains("state:ok")).await;
}

async fn assert_replicas_share(endpoint: &Redis) {
    let arm = Simulator::default();
    let start = || proxy_before(&arm, config(&endpoint.url()));
    let (first, second) = tokio::join!(start(), start());
    let token = arm.token("controller", Role::Contributor);
    let (reader, writer) = (Caller::new(&first, &token), Caller::new(&second, &token));
    let disk = url(&arm.group().add_disk("data"));
    eventually("both use the store", || reading(&first, "store_up") + reading(&second, "store_up") == 2.0).await;

    reader.get(&disk).await;
    assert!(reader.get(&disk).await.is_hit());
    assert!(writer.delete(&disk).await.status.is_success());
    assert!(!reader.get(&disk).await.is_hit());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replicas_share_a_node_that_holds_all_slots() {
    let node = Redis::cluster_node(true).await;
    until_whole(&node).await;
    assert_replicas_share(&node).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn endpoint_may_name_another_node() {
    let (endpoint, holder) = tokio::join!(Redis::cluster_node(false), Redis::cluster_node(true));
    let setting = |name: &str| holder.query::<(String, u16)>(cmd("CONFIG").arg("GET").arg(name)).1;
    endpoint.query::<()>(cmd("CLUSTER").arg("MEET").arg("127.0.0.1").arg(setting("port")).arg(setting("cluster-port")));
    tokio::join!(until_whole(&endpoint), until_whole(&holder));
    assert_replicas_share(&endpoint).await;
    assert!(endpoint.keys("*").is_empty() && !holder.keys("stamp").is_empty());
}
