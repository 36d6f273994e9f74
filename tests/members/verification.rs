//! No kind of list answers a member until one of its items has equalled its own GET.

use std::time::Duration;

use futures_util::future::join_all;
use harness::metric;
use serde_json::json;
use tokio::time::sleep;

use crate::cluster::*;

fn checks(cluster: &Cluster) -> [f64; 3] {
    let count = |result| metric(&cluster.proxy.render_metrics(), "list_checks_total", &[("result", result)]);
    ["equal", "inconclusive", "different"].map(count)
}

async fn listed_addresses() -> (Cluster, Vec<String>, String) {
    let cluster = Cluster::new().await;
    let (ids, list) = (cluster.addresses(40), cluster.group.network("publicIPAddresses"));
    cluster.get(&list).await;
    (cluster, ids, list)
}

#[tokio::test(start_paused = true)]
async fn one_get_proves_a_kind_for_all_who_wait() {
    let (cluster, ids, _) = listed_addresses().await;
    assert_eq!(cluster.calls_in(join_all(ids.iter().map(|id| cluster.read(id)))).await, 1);
    assert_eq!(checks(&cluster), [1.0, 0.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn miss_that_was_just_fetched_is_proof_enough() {
    let cluster = Cluster::new().await;
    let ids = cluster.addresses(2);
    cluster.read(&ids[0]).await;
    cluster.get(&cluster.group.network("publicIPAddresses")).await;
    assert_eq!(cluster.read(&ids[1]).await, MEMBER);
}

#[tokio::test(start_paused = true)]
async fn proof_holds_for_one_api_version_and_one_kind_of_list() {
    let (cluster, ids, list) = listed_addresses().await;
    assert_eq!([cluster.read(&ids[0]).await, cluster.read(&ids[1]).await], [MISS, MEMBER]);
    let older = async |path: &str| cluster.caller.get(&format!("{path}?api-version=2023-09-01")).await.is_hit();
    assert_eq!([older(&list).await, older(&ids[2]).await, older(&ids[3]).await], [false, false, true]);
    cluster.wait(Duration::from_secs(20)).await;
    cluster.arm.configure(|arm| arm.lists_omit = Some("ipAddress".into()));
    cluster.get(&list.replace("/resourceGroups/cluster", "")).await;
    assert_eq!([cluster.read(&ids[4]).await, cluster.read(&ids[5]).await], [MISS; 2]);
}

#[tokio::test(start_paused = true)]
async fn no_caller_gets_a_wrong_answer_when_every_item_lacks_a_field() {
    for (is_listed_by_a_reader, at_once) in [(true, 1), (true, 40), (false, 1), (false, 40)] {
        let cluster = Cluster::new().await;
        cluster.arm.configure(|arm| arm.lists_omit = Some("ipAddress".into()));
        let ids = cluster.addresses(40);
        for round in 0..3 {
            if is_listed_by_a_reader {
                cluster.get(&cluster.group.network("publicIPAddresses")).await;
            }
            for ids in ids.chunks(at_once) {
                join_all(ids.iter().map(|id| cluster.read(id))).await;
            }
            assert!(round == 0 || cluster.arm.counters().lists == u64::from(is_listed_by_a_reader));
            cluster.wait(Duration::from_mins(20)).await;
        }
        assert_eq!(checks(&cluster), [0.0, 0.0, 1.0]);
    }
}

#[tokio::test(start_paused = true)]
async fn change_since_the_list_is_no_difference() {
    let (cluster, ids, _) = listed_addresses().await;
    cluster.arm.touch(&ids[0]);
    let outcomes = [cluster.read(&ids[0]).await, cluster.read(&ids[1]).await, cluster.read(&ids[2]).await];
    assert_eq!((outcomes, checks(&cluster)), ([MISS, MISS, MEMBER].map(String::from), [1.0, 1.0, 0.0]));

    // Disks have no etag, so it takes a second list to tell.
    let disks = ["a", "b"].map(|name| cluster.group.add_disk(name));
    cluster.get(&cluster.group.compute("disks")).await;
    cluster.arm.edit(&disks[0], |disk| disk["tags"] = json!({"new": "yes"}));
    assert_eq!(cluster.read(&disks[0]).await, MISS);
    sleep(Duration::from_secs(1)).await;
    assert_eq!((cluster.read(&disks[1]).await.as_str(), checks(&cluster)), (MEMBER, [2.0, 1.0, 0.0]));
}

#[tokio::test(start_paused = true)]
async fn sample_finds_a_difference_that_comes_later() {
    let (cluster, ids, list) = listed_addresses().await;
    assert_eq!([cluster.read(&ids[0]).await, cluster.read(&ids[1]).await], [MISS, MEMBER]);
    cluster.arm.configure(|arm| arm.lists_omit = Some("ipAddress".into()));
    cluster.wait(Duration::from_mins(5)).await;
    cluster.get(&list).await;
    for id in &ids {
        assert_eq!(cluster.read(id).await, MISS);
    }
    assert_eq!(checks(&cluster), [1.0, 0.0, 1.0]);
}
