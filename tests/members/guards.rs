//! Writes that follow a cached read, and writes to a scale set that is being deleted.

use std::time::Duration;

use arm_simulator::{CallKind, Fault, Matcher};
use armcache::Config;
use bytesize::ByteSize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::cluster::*;

const GUARDED: &str = "fwd=method; detail=guarded-write";

async fn cached(cluster: &Cluster, id: &str) -> Value {
    cluster.get(id).await;
    let reply = cluster.get(id).await;
    assert!(reply.is_hit());
    reply.json()
}

/// The `If-Match` of the last write that reached ARM.
fn if_match(cluster: &Cluster) -> Option<String> {
    let mut write = cluster.arm.requests().into_iter().rfind(|request| request.kind == CallKind::Write).unwrap();
    write.headers.remove("if-match")
}

#[tokio::test(start_paused = true)]
async fn outside_change_survives_a_put_of_a_cached_read() {
    for (keeps_etag, is_from_list) in [(true, false), (false, false), (true, true), (false, true)] {
        let cluster = Cluster::new().await;
        let address = cluster.group.add_public_ip("ip");
        if is_from_list {
            cluster.get(&cluster.group.network("publicIPAddresses")).await;
        }
        let mut body = cached(&cluster, &address).await;
        if !keeps_etag {
            body.as_object_mut().unwrap().remove("etag");
        }
        cluster.arm.edit(&address, |body| body["tags"] = json!({ "outside": "yes" }));

        let refused = cluster.put(&address.to_lowercase(), &body).await;
        assert_eq!((refused.status.as_u16(), refused.cache_status()), (412, GUARDED));
        assert_eq!((cluster.arm.counters().writes, cluster.requests("guarded_write")), (1, 1.0));
        let fresh = cluster.get(&address).await.json();
        assert_eq!(cluster.put(&address, &fresh).await.status, 200);
        assert_eq!(cluster.arm.resource(&address).unwrap()["tags"]["outside"], "yes");
    }
}

#[tokio::test(start_paused = true)]
async fn read_answered_by_a_promoted_list_is_guarded() {
    let cluster = Cluster::new().await;
    let ids = cluster.addresses(9);
    for id in &ids {
        cluster.get(id).await;
    }
    cluster.arm.touch(&ids[8]);
    assert_eq!((cluster.requests("listed"), cluster.put(&ids[8], &json!({})).await.status.as_u16()), (1.0, 412));
}

#[tokio::test(start_paused = true)]
async fn cached_capacity_does_not_resize_a_scale_set() {
    let cluster = Cluster::new().await;
    let (pool, sets) = (cluster.pool(3), cluster.group.compute("virtualMachineScaleSets"));
    let other = cluster.sign_in("autoscaler").await;
    cluster.get(&sets).await;
    assert_eq!(cached(&cluster, &pool).await["sku"]["capacity"], 3);
    other.put(&url(&pool), &json!({ "sku": { "capacity": 10 } })).await;
    assert_eq!(cluster.get(&sets).await.json()["value"][0]["sku"]["capacity"], 10);
    let body = cached(&cluster, &pool).await;
    assert_eq!(body["sku"]["capacity"], 10);

    cluster.arm.scale(&pool, 12);
    assert_eq!(cluster.put(&pool, &body).await.status, 412);
    assert_eq!(cluster.get(&pool).await.json()["sku"]["capacity"], 12);
}

#[tokio::test(start_paused = true)]
async fn guarded_put_succeeds_if_nothing_changed() {
    let cluster = Cluster::new().await;
    let address = cluster.group.add_public_ip("ip");
    let body = cached(&cluster, &address).await;
    assert_eq!(cluster.put(&address, &body).await.status, 200);
    assert_eq!(if_match(&cluster).as_deref(), body["etag"].as_str());
}

#[tokio::test(start_paused = true)]
async fn guard_outlives_the_ttl_and_ends_after_a_minute() {
    for (seconds, status) in [(59, 412), (62, 200)] {
        let cluster = Cluster::new().await;
        let address = cluster.group.add_public_ip("ip");
        let body = cached(&cluster, &address).await;
        cluster.arm.touch(&address);
        sleep(Duration::from_secs(seconds)).await;
        assert_eq!(cluster.put(&address, &body).await.status, status);
    }
}

#[tokio::test(start_paused = true)]
async fn guard_outlives_eviction() {
    let mut config = Config::default();
    config.cache.max_size = ByteSize::kib(32);
    let cluster = Cluster::with(config).await;
    let ids = cluster.addresses(2);
    let body = cached(&cluster, &ids[0]).await;
    cached(&cluster, &ids[1]).await;
    for number in 0..100 {
        // Read twice, or they would be evicted first.
        cached(&cluster, &cluster.group.add_vm(&format!("vm-{number}"), None)).await;
    }
    // Reading the first would end its guard, so the younger stands in for it.
    assert_eq!(cluster.read(&ids[1]).await, MISS);
    cluster.arm.touch(&ids[0]);
    assert_eq!(cluster.put(&ids[0], &body).await.status, 412);
}

#[tokio::test(start_paused = true)]
async fn guard_ends_when_arm_answers_the_principals_get() {
    let cluster = Cluster::new().await;
    let address = cluster.group.add_public_ip("ip");
    cached(&cluster, &address).await;
    cluster.refresh(&address).await;
    cluster.put(&address, &json!({})).await;
    assert_eq!(if_match(&cluster), None);
}

#[tokio::test(start_paused = true)]
async fn guard_ends_when_a_sibling_is_written() {
    let cluster = Cluster::new().await;
    cluster.group.add_cluster_network();
    let routes = cluster.group.network("routeTables/routes/routes");
    let body = cached(&cluster, &format!("{routes}/pods")).await;
    cluster.put(&format!("{routes}/sibling"), &json!({})).await;
    assert_eq!(cluster.put(&format!("{routes}/pods"), &body).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn guard_belongs_to_one_principal_with_all_its_tokens() {
    for (principal, status) in [("controller", 412), ("other", 200)] {
        let cluster = Cluster::new().await;
        let address = cluster.group.add_public_ip("ip");
        let body = cached(&cluster, &address).await;
        cluster.arm.touch(&address);
        assert_eq!(cluster.sign_in(principal).await.put(&url(&address), &body).await.status, status);
    }
}

#[tokio::test(start_paused = true)]
async fn other_writes_are_left_alone() {
    let cluster = Cluster::new().await;
    let (ids, disk) = (cluster.addresses(3), cluster.group.add_disk("no-etag"));
    cached(&cluster, &ids[0]).await;
    cluster.put(&ids[0], &json!({ "etag": "W/\"from-elsewhere\"" })).await;
    assert_eq!(if_match(&cluster), None);

    let body = cached(&cluster, &ids[1]).await;
    cluster.caller.with("if-match", "*").put(&url(&ids[1]), &body).await;
    assert_eq!(if_match(&cluster).as_deref(), Some("*"));

    cached(&cluster, &ids[2]).await;
    cluster.patch(&ids[2], &json!({})).await;
    assert_eq!(if_match(&cluster), None);

    cluster.put(&disk, &cached(&cluster, &disk).await).await;
    assert_eq!((if_match(&cluster), cluster.requests("guarded_write")), (None, 0.0));
}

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

#[tokio::test(start_paused = true)]
async fn guarded_write_is_never_retried() {
    for fault in [Fault::Status(503), Fault::Throttle(1), Fault::Reset] {
        let cluster = Cluster::new().await;
        let address = cluster.group.add_public_ip("ip");
        let body = cached(&cluster, &address).await;
        cluster.arm.inject(Matcher::any(), fault, 1);
        assert!(!cluster.put(&address, &body).await.status.is_success());
        assert_eq!(cluster.arm.counters().writes, 1);
    }
}

/// A cached address, changed from outside, and the body that the cache gave.
async fn outdated_address() -> (Cluster, String, Value) {
    let cluster = Cluster::new().await;
    let address = cluster.group.add_public_ip("ip");
    let body = cached(&cluster, &address).await;
    cluster.arm.edit(&address, |body| body["tags"] = json!({ "outside": "yes" }));
    (cluster, address, body)
}

#[tokio::test(start_paused = true)]
async fn outside_change_survives_the_retries_of_a_failed_put() {
    for fault in [Fault::Throttle(1), Fault::Locked, Fault::Status(409), Fault::Status(503), Fault::Reset, Fault::Hang]
    {
        let (cluster, address, body) = outdated_address().await;
        cluster.arm.inject(Matcher::any().method("PUT"), fault.clone(), 3);
        for _ in 0..3 {
            assert!(!cluster.put(&address, &body).await.status.is_success());
            sleep(Duration::from_secs(59)).await;
        }
        assert_eq!(cluster.put(&address, &body).await.status, 412, "{fault:?}");
        assert_eq!(cluster.arm.resource(&address).unwrap()["tags"]["outside"], "yes");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_is_guarded_while_the_first_try_still_hangs() {
    let (cluster, address, body) = outdated_address().await;
    cluster.arm.inject(Matcher::any(), Fault::Hang, 1);
    assert!(timeout(Duration::from_secs(70), cluster.put(&address, &body)).await.is_err());
    assert_eq!(cluster.put(&address, &body).await.status, 412);
}

#[tokio::test(start_paused = true)]
async fn guard_of_a_failed_put_ends_with_a_verdict_a_fresh_read_or_its_minute() {
    for end in ["412", "success", "delete", "read", "minute"] {
        let (cluster, address, body) = outdated_address().await;
        cluster.arm.inject(Matcher::any(), Fault::Status(503), 1);
        cluster.put(&address, &body).await;
        match end {
            "412" => assert_eq!(cluster.put(&address, &body).await.status, 412),
            "success" => assert_eq!(cluster.caller.with("if-match", "*").put(&url(&address), &body).await.status, 200),
            "delete" => assert!(cluster.delete(&address).await.status.is_success()),
            "read" => assert_eq!(cluster.read(&address).await, MISS),
            _ => sleep(Duration::from_secs(61)).await,
        }
        cluster.put(&address, &json!({})).await;
        assert_eq!(if_match(&cluster), None, "{end}");
    }
}

#[tokio::test(start_paused = true)]
async fn hit_on_the_same_etag_does_not_weaken_the_guard_of_a_failed_put() {
    let cluster = Cluster::new().await;
    let address = cluster.group.add_public_ip("ip");
    let body = cached(&cluster, &address).await;
    cluster.arm.inject(Matcher::any(), Fault::Status(503), 1);
    cluster.put(&address, &body).await;
    cluster.get(&cluster.group.network("publicIPAddresses")).await;
    assert_eq!(cluster.read(&address).await, MEMBER);
    cluster.proxy.purge("/").await;
    cluster.arm.touch(&address);
    assert_eq!(cluster.put(&address, &body).await.status, 412);
}
