//! Lists that are read side by side are fetched side by side, at default settings.

use std::time::Duration;

use arm_simulator::{Latency, ScaleSet};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::cluster::{COMPUTE_TTL, Cluster, HIT, MISS, instance, instances};

const PAGES: u64 = 10;
/// Twice a list's pages.
const HITS_TO_BE_HOT: usize = 20;

/// Two scale sets whose lists take two seconds each.
async fn cluster() -> (Cluster, [String; 2]) {
    let cluster = Cluster::new().await;
    cluster.arm.configure(|arm| (arm.page_size, arm.page_latency) = (5, Latency::millis(200, 0)));
    let pools = ["a", "b"].map(|name| cluster.group.add_scale_set(ScaleSet::uniform(name, 5 * PAGES)));
    (cluster, pools)
}

/// Fetches the lists at once, and hits each so many times.
async fn read_together(cluster: &Cluster, lists: [(&str, usize); 2]) {
    let read = async |(list, hits)| {
        assert_eq!(cluster.get(list).await.cache_status(), MISS);
        for _ in 0..hits {
            assert_eq!(cluster.get(list).await.cache_status(), HIT);
        }
    };
    tokio::join!(read(lists[0]), read(lists[1]));
}

/// How many whole lists a read of `list` causes, once all have expired.
async fn lists_fetched_for(cluster: &Cluster, list: &str) -> u64 {
    cluster.wait(COMPUTE_TTL).await;
    assert_eq!(cluster.get(list).await.cache_status(), MISS);
    sleep(Duration::from_secs(1)).await;
    cluster.arm.counters().lists / PAGES
}

#[tokio::test(start_paused = true)]
async fn hits_pay_for_one_fetch_beside_a_companion() {
    let (cluster, pools) = cluster().await;
    let [a, b] = pools.each_ref().map(|pool| instances(pool));
    read_together(&cluster, [(&a, HITS_TO_BE_HOT), (&b, HITS_TO_BE_HOT)]).await;
    assert_eq!(lists_fetched_for(&cluster, &a).await, 2);
    assert_eq!(cluster.get(&b).await.cache_status(), HIT);
    for _ in 0..HITS_TO_BE_HOT {
        cluster.get(&a).await;
    }
    assert_eq!(lists_fetched_for(&cluster, &a).await, 1);
}

#[tokio::test(start_paused = true)]
async fn list_with_few_hits_neither_follows_nor_leads() {
    for hits in [[HITS_TO_BE_HOT, HITS_TO_BE_HOT - 1], [HITS_TO_BE_HOT - 1, HITS_TO_BE_HOT]] {
        let (cluster, pools) = cluster().await;
        let [a, b] = pools.each_ref().map(|pool| instances(pool));
        read_together(&cluster, [(&a, hits[0]), (&b, hits[1])]).await;
        assert_eq!(lists_fetched_for(&cluster, &a).await, 1, "{hits:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn lists_that_were_hot_long_ago_are_forgotten() {
    let (cluster, pools) = cluster().await;
    let [a, b] = pools.each_ref().map(|pool| instances(pool));
    read_together(&cluster, [(&a, HITS_TO_BE_HOT), (&b, HITS_TO_BE_HOT)]).await;
    sleep(Duration::from_mins(2)).await;
    assert_eq!(lists_fetched_for(&cluster, &a).await, 1);
}

#[tokio::test(start_paused = true)]
async fn another_principals_lists_are_no_companions() {
    let (cluster, pools) = cluster().await;
    let [a, b] = pools.each_ref().map(|pool| instances(pool));
    read_together(&cluster, [(&a, HITS_TO_BE_HOT), (&b, HITS_TO_BE_HOT)]).await;
    let cluster = Cluster { caller: cluster.sign_in("other").await, ..cluster };
    read_together(&cluster, [(&a, HITS_TO_BE_HOT), (&b, 0)]).await;
    assert_eq!(lists_fetched_for(&cluster, &a).await, 1);
}

#[tokio::test(start_paused = true)]
async fn write_during_a_companions_fetch_is_not_hidden_by_it() {
    let (cluster, pools) = cluster().await;
    let [a, b] = pools.each_ref().map(|pool| instances(pool));
    read_together(&cluster, [(&a, HITS_TO_BE_HOT), (&b, HITS_TO_BE_HOT)]).await;
    cluster.wait(COMPUTE_TTL).await;
    let write = async {
        sleep(Duration::from_secs(1)).await;
        assert!(cluster.arm.counters().lists > PAGES / 2 + 1, "the companion is not under way");
        cluster.put(&instance(&pools[1], 0), &json!({"tags": {"written": "yes"}})).await
    };
    assert!(tokio::join!(cluster.get(&a), write).1.status.is_success());
    assert_eq!(cluster.get(&b).await.json()["value"][0]["tags"]["written"], "yes");
}

/// As cloud-provider-azure does with `disableAPICallCache`: lists for each node, and then its NIC.
#[tokio::test(start_paused = true)]
async fn sweep_of_lists_and_nics_ends_before_the_list_quota_does() {
    let cluster = Cluster::new().await;
    cluster.arm.configure(|arm| {
        (arm.quota, arm.page_size) = (true, 100);
        (arm.member_latency, arm.page_latency) = (Latency::millis(100, 0), Latency::millis(200, 0));
    });
    let (pool, began) = (cluster.pool(1000), Instant::now());
    let visit = async |node| {
        for _ in 0..4 {
            assert_eq!(cluster.get(&instances(&pool)).await.status, 200);
        }
        assert_eq!(cluster.get(&format!("{}/networkInterfaces/nic", instance(&pool, node))).await.status, 200);
        // The hits take two seconds in all.
        sleep(Duration::from_millis(16)).await;
    };
    stream::iter(0..1000).for_each_concurrent(8, visit).await;
    let calls = cluster.arm.counters();
    // The TTLs' jitter decides whether the last round is needed.
    assert!(calls.lists <= 5 * PAGES + 3 && calls.members <= 23, "{calls:?} after {:?}", began.elapsed());
    assert_eq!(calls.throttled, 0);
}
