//! VMs and scale sets that are going, gone or back.

use std::time::Duration;

use arm_simulator::{CallKind, Fault, Matcher, SUBSCRIPTION, ScaleSet};
use harness::metric;
use serde_json::json;
use tokio::time::sleep;

use crate::cluster::*;

/// A scale set, the list that shows its VMs, its last VM, and the status that ARM gives once that is gone.
struct Pool {
    set: String,
    list: String,
    vm: String,
    gone: u16,
}

async fn both_orchestrations() -> [(Cluster, Pool); 2] {
    let (uniform, flexible) = (Cluster::new().await, Cluster::new().await);
    let set = uniform.pool(4);
    let pool = Pool { list: instances(&set), vm: instance(&set, 3), gone: 400, set };
    let (set, list) =
        (flexible.group.add_scale_set(ScaleSet::flexible("flex", 4)), flexible.group.compute("virtualMachines"));
    [(uniform, pool), (flexible, Pool { vm: format!("{list}/flex_00000003"), gone: 404, set, list })]
}

/// Reads a path 100 times within 5 s, and gives the calls that reached ARM.
async fn hundred_lookups(cluster: &Cluster, path: &str, check: impl Fn(harness::Reply)) -> u64 {
    let lookups = async {
        for _ in 0..100 {
            check(cluster.get(path).await);
            sleep(Duration::from_millis(49)).await;
        }
    };
    cluster.calls_in(lookups).await
}

/// Whether ARM's denial of a path is replayed.
async fn is_buried(cluster: &Cluster, path: &str) -> bool {
    let (first, second) = (cluster.get(path).await, cluster.get(path).await);
    assert!(first.status.is_client_error(), "{first:?}");
    assert_eq!((first.status, &first.body), (second.status, &second.body));
    second.cache_status() == TOMBSTONE
}

#[tokio::test(start_paused = true)]
async fn hundred_lookups_of_a_deleting_vm_cost_at_most_three_calls() {
    for state in ["Deleting", "deleting"] {
        for (cluster, Pool { vm, gone, .. }) in both_orchestrations().await {
            cluster.arm.set_provisioning_state(&vm, state);
            let body = cluster.arm.resource(&vm).unwrap();
            assert!(hundred_lookups(&cluster, &vm, |reply| assert_eq!(reply.json(), body)).await <= 3);
            cluster.arm.delete(&vm);
            sleep(COMPUTE_TTL).await;
            assert!(hundred_lookups(&cluster, &vm, |reply| assert_eq!(reply.status, gone)).await <= 3);
            assert_eq!(cluster.arm.counters().lists, 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn hundred_lookups_of_a_vanished_vm_cost_at_most_three_calls() {
    for (cluster, Pool { list, vm, gone, .. }) in both_orchestrations().await {
        cluster.get(&list).await;
        cluster.arm.delete(&vm);
        cluster.refresh(&list).await;
        let calls = hundred_lookups(&cluster, &vm, |reply| assert_eq!(reply.status, gone)).await;
        assert!(calls <= 3, "{calls}");
        assert_eq!(cluster.requests("tombstone"), 100.0 - calls as f64);
        assert_eq!(cluster.arm.counters().lists, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn vm_that_vanished_from_a_subscriptions_list_is_buried() {
    let cluster = Cluster::new().await;
    let vm = cluster.group.add_vm("vm", None);
    cluster.get(&format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/virtualMachines")).await;
    cluster.arm.delete(&vm);
    assert!(is_buried(&cluster, &vm).await);
}

#[tokio::test(start_paused = true)]
async fn vm_recreated_by_a_proxied_scale_up_shows_at_once() {
    for (cluster, Pool { set, list, vm, .. }) in both_orchestrations().await {
        cluster.finish(cluster.delete(&vm).await).await;
        assert!(is_buried(&cluster, &vm).await);
        cluster.get(&list).await;
        let write = cluster.scale(&set, 4).await;
        cluster.read(&vm).await;
        cluster.finish(write).await;
        cluster.read(&vm).await;
        assert_eq!(cluster.get(&list).await.json()["value"][3], cluster.arm.resource(&vm).unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn vm_recreated_outside_shows_within_one_ttl() {
    for (cluster, Pool { set, list, vm, .. }) in both_orchestrations().await {
        let old = cluster.get(&vm).await.json();
        cluster.finish(cluster.delete(&vm).await).await;
        cluster.get(&list).await;
        assert!(is_buried(&cluster, &vm).await);
        cluster.arm.scale(&set, 4);
        sleep(COMPUTE_TTL).await;
        let new = cluster.get(&vm).await.json();
        assert_eq!(Some(&new), cluster.arm.resource(&vm).as_ref());
        assert_ne!(new["properties"]["vmId"], old["properties"]["vmId"]);
        assert_eq!(cluster.get(&list).await.json()["value"][3], new);
    }
}

#[tokio::test(start_paused = true)]
async fn newer_list_ends_a_replayed_denial() {
    for (cluster, Pool { set, list, vm, .. }) in both_orchestrations().await {
        cluster.finish(cluster.delete(&vm).await).await;
        assert!(is_buried(&cluster, &vm).await);
        cluster.arm.scale(&set, 4);
        cluster.get(&list).await;
        cluster.read(&vm).await;
    }
}

#[tokio::test(start_paused = true)]
async fn denial_without_a_tombstone_is_never_replayed() {
    let cluster = Cluster::new().await;
    let (pool, disk) = (cluster.pool(1), cluster.group.add_disk("disk"));
    cluster.get(&instances(&pool)).await;
    cluster.finish(cluster.delete(&disk).await).await;
    let unknown_set = cluster.group.compute("virtualMachineScaleSets/unknown");
    for path in [instance(&pool, 7), disk, instances(&unknown_set), unknown_set] {
        assert!(!is_buried(&cluster, &path).await, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn tombstone_replays_no_other_error() {
    for status in [400, 403, 409] {
        let cluster = Cluster::new().await;
        let vm = instance(&cluster.pool(1), 0);
        cluster.finish(cluster.delete(&vm).await).await;
        cluster.arm.inject(Matcher::any(), Fault::Status(status), 2);
        assert!(!is_buried(&cluster, &vm).await, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn tombstone_belongs_to_one_principal() {
    let cluster = Cluster::new().await;
    let vm = instance(&cluster.pool(1), 0);
    cluster.finish(cluster.delete(&vm).await).await;
    assert!(is_buried(&cluster, &vm).await);
    let cluster = Cluster { caller: cluster.sign_in("other").await, ..cluster };
    assert!(!is_buried(&cluster, &vm).await);
}

#[tokio::test(start_paused = true)]
async fn tombstone_expires_ten_minutes_after_the_first_sighting() {
    let cluster = Cluster::new().await;
    let vm = instance(&cluster.pool(1), 0);
    cluster.arm.set_provisioning_state(&vm, "Deleting");
    cluster.get(&vm).await;
    cluster.wait(Duration::from_mins(5)).await;
    cluster.get(&vm).await;
    cluster.arm.delete(&vm);
    cluster.wait(Duration::from_secs(290)).await;
    assert!(is_buried(&cluster, &vm).await);
    cluster.wait(Duration::from_secs(10)).await;
    assert!(!is_buried(&cluster, &vm).await);
}

#[tokio::test(start_paused = true)]
async fn put_lifts_a_tombstone() {
    let cluster = Cluster::new().await;
    let vm = cluster.group.add_vm("vm", None);
    cluster.finish(cluster.delete(&vm).await).await;
    assert!(is_buried(&cluster, &vm).await);
    assert_eq!(cluster.put(&vm, &json!({ "location": "eastus" })).await.status, 201);
    // A new resource can take a moment to show.
    cluster.arm.inject(Matcher::any().kind(CallKind::Member), Fault::Status(404), 1);
    assert_eq!(cluster.get(&vm).await.status, 404);
    assert_eq!(cluster.read(&vm).await, MISS);
}

#[tokio::test(start_paused = true)]
async fn lookups_of_many_deleted_vms_cause_no_list() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(20);
    let ids: Vec<_> = (0..15).map(|number| number.to_string()).collect();
    cluster.finish(cluster.caller.post(&url(&format!("{pool}/delete")), &json!({ "instanceIds": ids })).await).await;
    for vm in (0..15).map(|number| instance(&pool, number)) {
        for path in [format!("{vm}/instanceView"), format!("{vm}/networkInterfaces/nic"), vm] {
            assert!(is_buried(&cluster, &path).await, "{path}");
        }
    }
    assert_eq!(cluster.arm.counters().lists, 0);
}

#[tokio::test(start_paused = true)]
async fn lists_under_a_deleted_scale_set_replay_arms_404_until_it_is_put() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(2);
    let (list, model) = (instances(&pool), cluster.arm.resource(&pool).unwrap());
    cluster.finish(cluster.delete(&pool).await).await;
    let mut calls = 0;
    for _ in 0..2 {
        let check = |reply: harness::Reply| {
            assert_eq!(
                (reply.status.as_u16(), &reply.json()["error"]["code"]),
                (404, &json!("ParentResourceNotFound"))
            );
        };
        calls += hundred_lookups(&cluster, &list, check).await;
    }
    assert!(calls <= 4, "{calls}");
    assert_eq!(cluster.put(&pool, &model).await.status, 201);
    assert_eq!(cluster.get(&list).await.json()["value"].as_array().unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn list_under_a_scale_set_that_someone_else_deleted_is_buried() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(2);
    cluster.get(&instances(&pool)).await;
    cluster.arm.delete(&pool);
    sleep(COMPUTE_TTL).await;
    assert!(hundred_lookups(&cluster, &instances(&pool), |reply| assert_eq!(reply.status, 404)).await <= 3);
}

#[tokio::test(start_paused = true)]
async fn scale_set_that_is_gone_takes_its_vms_entries_with_it() {
    for witness in ["/pool", "", "/pool/networkInterfaces"] {
        let cluster = Cluster::new().await;
        let pool = cluster.pool(2);
        cluster.verify(&instances(&pool), &instance(&pool, 0)).await;
        cluster.get(&instances(&pool)).await;
        cluster.arm.delete(&pool);
        assert_eq!(cluster.get(&instance(&pool, 0)).await.cache_status(), MEMBER);
        cluster.get(&cluster.group.compute(&format!("virtualMachineScaleSets{witness}"))).await;
        for path in [instance(&pool, 0), instances(&pool)] {
            assert_eq!(cluster.get(&path).await.status, 404, "{path} after {witness:?}");
        }
        assert_eq!(metric(&cluster.proxy.render_metrics(), "invalidations_total", &[("cause", "scale_set_gone")]), 1.0);
    }
}
