//! The instances of a group, and the group of a provider id.

use arm_simulator::{SUBSCRIPTION, ScaleSet};
use serde_json::{Value, json};
use tokio::time::advance;

use crate::cluster::{Cluster, TTL, fields, rows};

/// `exists`, `state` and `group`. More parameters may follow the id.
async fn ownership(cluster: &Cluster, id: &str) -> Value {
    fields(&cluster.json(&format!("instances?providerID=azure://{id}")).await, &["exists", "state", "group"])
}

#[tokio::test(start_paused = true)]
async fn instances_have_provider_ids_and_states() {
    let cluster = Cluster::new().await;
    let set = cluster.arm.group().add_scale_set(ScaleSet::uniform("Pool", 3));
    cluster.arm.set_power_state(&format!("{set}/virtualMachines/1"), "deallocated");
    cluster.arm.set_provisioning_state(&format!("{set}/virtualMachines/2"), "deleting");
    cluster.arm.begin_instance(&set, 3).unwrap();
    let id = |instance| format!("azure://{set}/virtualMachines/{instance}");
    assert_eq!(
        rows(&cluster.json("nodeGroups/pOOL/instances").await, &["providerID", "state", "powerState"]),
        json!([
            [id(0), "running", "running"],
            [id(1), "running", "deallocated"],
            [id(2), "deleting", "running"],
            [id(3), "creating", null],
        ])
    );
}

#[tokio::test(start_paused = true)]
async fn flexible_sets_and_pools_list_their_own_vms() {
    let cluster = Cluster::new().await;
    cluster.arm.group().add_scale_set(ScaleSet::flexible("flex", 1));
    cluster.arm.group().add_scale_set(ScaleSet::flexible("other", 1));
    let vm = cluster.add_tagged_vm("a", json!({"poolName": "pool"}));
    cluster.add_tagged_vm("b", json!({"poolName": "second"}));
    let flexible = cluster.arm.group().compute("virtualMachines/flex_00000000");
    let listed = async |route| rows(&cluster.json(route).await, &["providerID", "powerState"]);
    assert_eq!(listed("nodeGroups/flex/instances").await, json!([[format!("azure://{flexible}"), "running"]]));
    assert_eq!(listed("nodeGroups/POOL/instances").await, json!([[format!("azure://{vm}"), null]]));
    for route in ["nothing/instances", "flex/instances?nodes=1:2:pool", "pool/instances?nodes=1:2:flex"] {
        assert_eq!(cluster.error(&format!("nodeGroups/{route}")).await, (404, "NodeGroupNotFound".into()));
    }
}

#[tokio::test(start_paused = true)]
async fn provider_id_leads_to_the_group_that_owns_it() {
    let cluster = Cluster::new().await;
    let uniform = cluster.arm.group().add_scale_set(ScaleSet::uniform("Set", 1));
    let flexible = cluster.arm.group().add_scale_set(ScaleSet::flexible("flex", 1));
    let creating = cluster.arm.begin_instance(&uniform, 7).unwrap();
    let elsewhere = cluster.arm.add_group(SUBSCRIPTION, "elsewhere").add_scale_set(ScaleSet::uniform("Set", 1));
    for (id, expected) in [
        (format!("{uniform}/virtualMachines/0").to_uppercase(), json!([true, "running", "Set"])),
        (creating, json!([true, "creating", "Set"])),
        (cluster.arm.group().compute("virtualMachines/flex_00000000"), json!([true, "running", "flex"])),
        (format!("{flexible}/virtualMachines/flex_00000000"), json!([true, "running", "flex"])),
        (cluster.add_tagged_vm("a", json!({"poolName": "pool"})), json!([true, "running", "pool"])),
        (cluster.add_tagged_vm("jumpbox", json!({})), json!([true, "running", null])),
        (format!("{flexible}/virtualMachines/jumpbox"), json!([false, null, null])),
        (format!("{elsewhere}/virtualMachines/0"), json!([true, "running", null])),
        (format!("{uniform}/virtualMachines/0&nodes=1:2:flex"), json!([true, "running", null])),
        (format!("{uniform}/virtualMachines/0&nodes=1:2:set"), json!([true, "running", "Set"])),
    ] {
        assert_eq!(ownership(&cluster, &id).await, expected, "{id}");
    }
}

#[tokio::test(start_paused = true)]
async fn id_that_is_not_azures_is_unowned_and_costs_nothing() {
    let cluster = Cluster::new().await;
    let disk = format!("azure://{}", cluster.arm.group().compute("disks/a"));
    for id in ["aws:///us-east-1a/i-0123", "virtual-kubelet", "azure://", "azure:///subscriptions/../x", &disk] {
        let answer = cluster.json(&format!("instances?providerID={id}")).await;
        assert_eq!(answer, json!({"exists": null, "state": null, "group": null}), "{id}");
    }
    assert_eq!(cluster.error("instances").await, (400, "BadRequest".into()));
    assert_eq!(cluster.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn unknown_ids_and_names_share_one_refresh() {
    let cluster = Cluster::new().await;
    let set = cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    cluster.json("nodes/pool_0").await;
    cluster.arm.scale(&set, 2);
    assert_eq!(ownership(&cluster, &format!("{set}/virtualMachines/1")).await, json!([true, "running", "pool"]));
    cluster.calls();
    for instance in 2..52 {
        assert_eq!(ownership(&cluster, &format!("{set}/virtualMachines/{instance}")).await[0], false);
    }
    cluster.assert_unknown("pool_9?skipPlainVMs").await;
    assert_eq!((cluster.calls(), cluster.metric("refreshes_total")), (0, 1.0));
}

#[tokio::test(start_paused = true)]
async fn unowned_id_is_remembered_until_the_lists_change() {
    let cluster = Cluster::new().await;
    let set = cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    let unowned = format!("{set}/virtualMachines/9");
    for (size, refreshes) in [(1, 1.0), (1, 1.0), (2, 2.0), (2, 2.0)] {
        cluster.arm.scale(&set, size);
        advance(TTL).await;
        cluster.json("nodes/pool_0").await;
        assert_eq!(ownership(&cluster, &unowned).await[0], false);
        assert_eq!(cluster.metric("refreshes_total"), refreshes);
    }
    cluster.arm.scale(&set, 10);
    cluster.json("nodes/pool_9").await;
    assert_eq!(ownership(&cluster, &unowned).await, json!([true, "running", "pool"]));
}

#[tokio::test(start_paused = true)]
async fn id_under_a_tombstone_is_gone_without_a_refresh() {
    let cluster = Cluster::new().await;
    let set = cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 2));
    cluster.json("nodes/pool_0").await;
    for (deleted, instance) in [(format!("{set}/virtualMachines/1"), 1), (set.clone(), 0)] {
        cluster.arm.delete(&deleted);
        advance(TTL).await;
        for _ in 0..2 {
            let id = format!("{set}/virtualMachines/{instance}");
            assert_eq!(ownership(&cluster, &id).await, json!([false, "gone", null]));
        }
    }
    assert_eq!(cluster.metric("refreshes_total"), 0.0);
}
