//! Equal GETs of types that are not cached.

use std::time::Duration;

use arm_simulator::{Fault, Matcher};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::*;

async fn storage_account() -> (Cluster, String) {
    let cluster = Cluster::new().await;
    let id = format!("{}/providers/Microsoft.Storage/storageAccounts/logs", cluster.group.id());
    cluster.arm.put(&id, json!({}));
    (cluster, id)
}

#[tokio::test(start_paused = true)]
async fn eight_equal_lists_at_once_cost_one_call_and_nothing_is_kept() {
    let (cluster, id) = storage_account().await;
    cluster.arm.put(&cluster.group.network("dnsZones/example.test"), json!({}));
    for (list, is_cached) in [(id.trim_end_matches("/logs"), false), (&cluster.group.network("dnsZones"), true)] {
        cluster.arm.reset_counters();
        let replies = join_all((0..8).map(|_| cluster.get(list))).await;
        assert!(replies.iter().all(|reply| reply.json()["value"].as_array().unwrap().len() == 1));
        assert_eq!((cluster.arm.counters().calls, cluster.get(list).await.is_hit()), (1, is_cached));
    }
}

#[tokio::test(start_paused = true)]
async fn other_tokens_headers_and_polls_share_nothing() {
    let (cluster, id) = storage_account().await;
    let write = cluster.scale(&cluster.pool(1), 2).await;
    let (poll, id) = (write.header("azure-asyncoperation").unwrap(), url(&id));
    let (own, same_principal) = (&cluster.caller, cluster.sign_in("controller").await);
    for (other, link) in [
        (&same_principal, id.as_str()),
        (&own.with("accept-language", "de"), &id),
        (&own.with("x-ms-authorization-auxiliary", "Bearer other"), &id),
        (&own.with("cache-control", "no-cache"), &id),
        (own, poll),
    ] {
        assert_eq!(cluster.calls_in(async { tokio::join!(own.get(link), other.get(link)) }).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn reader_after_a_write_does_not_join_an_older_call() {
    let (cluster, id) = storage_account().await;
    cluster.arm.inject(Matcher::any().method("GET"), Fault::Delay(Duration::from_millis(900)), 1);
    let write_then_read = async {
        sleep(Duration::from_millis(50)).await;
        cluster.put(&id, &json!({"tags": {"new": "yes"}})).await;
        cluster.get(&id).await.json()
    };
    assert_eq!(tokio::join!(cluster.get(&id), write_then_read).1["tags"]["new"], "yes");
}

#[tokio::test(start_paused = true)]
async fn reader_outlives_a_first_one_that_hangs_or_hangs_up() {
    for (fault, calls) in [(Fault::Hang, 2), (Fault::Delay(Duration::from_millis(500)), 1)] {
        let (cluster, id) = storage_account().await;
        cluster.arm.inject(Matcher::any(), fault, 1);
        let began = Instant::now();
        let (first, second) =
            tokio::join!(biased; timeout(Duration::from_millis(100), cluster.get(&id)), cluster.get(&id));
        assert!(first.is_err() && second.status == 200 && began.elapsed() < Duration::from_secs(2));
        assert_eq!(cluster.arm.counters().calls, calls);
    }
}
