//! A token that ARM has yet to accept, asking for a large list that its principal has, or is fetching.

use std::time::Duration;

use arm_simulator::{Fault, Matcher, Role, ScaleSet, forge};
use futures_util::future::join_all;
use harness::Caller;

use crate::cluster::{Cluster, HIT, MISS, instances, url};

async fn cached_list(nodes: u64) -> (Cluster, String, String) {
    let cluster = Cluster::new().await;
    let list = url(&instances(&cluster.group.add_scale_set(ScaleSet::uniform("pool", nodes))));
    assert_eq!(cluster.caller.get(&list).await.cache_status(), MISS);
    let token = cluster.arm.token("controller", Role::Contributor);
    cluster.arm.reset_counters();
    (cluster, list, token)
}

#[tokio::test(start_paused = true)]
async fn new_token_is_proved_by_one_small_read() {
    let (cluster, list, token) = cached_list(300).await;
    let restarted = Caller::new(&cluster.proxy, &token);
    for reply in join_all((0..5).map(|_| restarted.get(&list))).await {
        assert_eq!(reply.cache_status(), HIT);
    }
    assert_eq!((cluster.arm.counters().calls, cluster.arm.counters().lists), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn forged_token_still_gets_nothing() {
    let (cluster, list, token) = cached_list(300).await;
    assert_eq!(Caller::new(&cluster.proxy, &forge(&token)).get(&list).await.status, 401);
}

#[tokio::test(start_paused = true)]
async fn short_list_is_its_own_proof() {
    let (cluster, list, token) = cached_list(50).await;
    assert_eq!(Caller::new(&cluster.proxy, &token).get(&list).await.cache_status(), MISS);
    assert_eq!(cluster.arm.counters().calls, 1);
}

#[tokio::test(start_paused = true)]
async fn list_is_fetched_if_the_small_read_is_forbidden() {
    let (cluster, list, token) = cached_list(300).await;
    cluster.arm.inject(Matcher::url("/pool?"), Fault::Status(403), 1);
    let reply = Caller::new(&cluster.proxy, &token).get(&list).await;
    assert_eq!((reply.cache_status(), reply.json()["value"].as_array().unwrap().len()), (MISS, 300));
    assert_eq!(cluster.arm.counters().faults, 1);
}

#[tokio::test(start_paused = true)]
async fn sku_list_stays_a_hit_after_trust_has_lapsed() {
    let cluster = Cluster::new().await;
    cluster.arm.configure(|config| config.sku_list_bytes = 1 << 20);
    let subscription = cluster.group.id().split("/resourceGroups").next().unwrap();
    let skus = url(&format!("{subscription}/providers/Microsoft.Compute/skus"));
    assert_eq!(cluster.caller.get(&skus).await.cache_status(), MISS);
    tokio::time::sleep(Duration::from_mins(10)).await;
    assert_eq!(cluster.caller.get(&skus).await.cache_status(), HIT);
}

#[tokio::test(start_paused = true)]
async fn reader_whose_token_the_first_page_has_proved_waits_for_the_other_pages() {
    let cluster = Cluster::new().await;
    let list = url(&instances(&cluster.pool(300)));
    let caller = Caller::new(&cluster.proxy, &cluster.arm.token("controller", Role::Contributor));
    let later = async {
        tokio::time::sleep(Duration::from_millis(30)).await;
        caller.get(&list).await
    };
    let (first, second) = tokio::join!(caller.get(&list), later);
    assert_eq!((first.cache_status(), second.cache_status()), (MISS, "fwd=miss; collapsed"));
    assert_eq!(first.body, second.body);
}
