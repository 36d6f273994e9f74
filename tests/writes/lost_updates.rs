//! Read, change outside, read again from the cache, edit, write: on one process and on replicas.

use arm_simulator::{ScaleSet, forge};
use http::Method;
use serde_json::{Value, json};

use crate::rig::*;

macro_rules! on_both_stores {
    ($($name:ident,)*) => {
        mod alone {$(
            #[tokio::test(start_paused = true)]
            async fn $name() {
                super::$name(&super::Rig::alone().await).await;
            }
        )*}
        mod replicas {$(
            #[tokio::test]
            #[ignore = "needs redis-server"]
            async fn $name() {
                super::$name(&super::Rig::replicas().await).await;
            }
        )*}
    };
}

on_both_stores! {
    capacity_from_a_list_does_not_shrink_a_set,
    patch_does_not_shrink_a_set,
    rule_from_its_parent_does_not_turn_deny_into_allow,
    bystanders_do_not_end_a_record,
    another_programs_read_does_not_end_a_record,
    types_and_versions_with_no_etag_are_checked,
    restart_does_not_lose_the_check,
    providers_own_changes_draw_no_412,
    forged_write_draws_no_412_for_its_victim,
    deleted_resource_is_not_brought_back_or_a_changed_one_deleted,
}

async fn capacity_from_a_list_does_not_shrink_a_set(rig: &Rig) {
    let (set, list) =
        (rig.group.add_scale_set(ScaleSet::uniform("pool", 3)), rig.group.compute("virtualMachineScaleSets"));
    let hit = rig.hide(&list, || assert!(rig.arm.scale(&set, 10))).await;
    assert_eq!(hit["value"][0]["sku"]["capacity"], 3);
    for _ in 0..3 {
        assert_refused(&rig.program.put(&set, &capacity(4)).await, "sku.capacity");
    }
    assert_eq!(rig.program.get(&list).await.json()["value"][0]["sku"]["capacity"], 10);
    assert_written(&rig.program.put(&set, &capacity(11)).await);
}

async fn patch_does_not_shrink_a_set(rig: &Rig) {
    let set = rig.group.add_scale_set(ScaleSet::uniform("pool", 3));
    rig.hide(&set, || assert!(rig.arm.scale(&set, 10))).await;
    assert_written(&rig.program.patch(&set, &json!({"tags": {"own": "yes"}})).await);
    assert_refused(&rig.program.patch(&set, &capacity(4)).await, "sku.capacity");
    assert_eq!(rig.arm.resource(&set).unwrap()["sku"]["capacity"], 10);
}

/// An NSG, and the id of its rule `web`.
fn security_group(rig: &Rig) -> (String, String) {
    let nsg = rig.group.network("networkSecurityGroups/nsg");
    rig.arm.put(&nsg, json!({"properties": {"securityRules": [{"name": "web", "properties": {"access": "Allow"}}]}}));
    (nsg.clone(), format!("{nsg}/securityRules/web"))
}

async fn rule_from_its_parent_does_not_turn_deny_into_allow(rig: &Rig) {
    let (nsg, rule) = security_group(rig);
    let hit = rig.hide(&nsg, || rig.arm.put(&rule, json!({"properties": {"access": "Deny"}}))).await;
    assert_refused(&rig.program.put(&rule, &hit["properties"]["securityRules"][0]).await, "properties.access");
    assert_eq!(rig.arm.resource(&rule).unwrap()["properties"]["access"], "Deny");
}

async fn bystanders_do_not_end_a_record(rig: &Rig) {
    let ((nsg, _), vm) = (security_group(rig), rig.group.add_vm("vm", None));
    let added = || rig.arm.put(&format!("{nsg}/securityRules/added"), json!({"properties": {"access": "Deny"}}));
    let hit = rig.hide(&nsg, added).await;
    assert_written(&rig.program.send(Method::POST, &format!("{vm}/restart"), String::new()).await);
    rig.program.patch(&rig.group.compute("virtualMachines/missing"), &json!({})).await;
    let batch = json!({"requests": [{"httpMethod": "GET", "url": format!("{vm}?api-version=2024-11-01")}]});
    rig.program.send(Method::POST, "/batch", batch.to_string()).await;
    rig.program.get(&rig.group.compute("operations/x")).await;
    assert_refused(&rig.program.put(&nsg, &hit).await, "securityRules[added]");
}

async fn another_programs_read_does_not_end_a_record(rig: &Rig) {
    let (address, hit) = rig.outdated_address().await;
    for agent in ["terraform", rig.program.agent] {
        let other = Program { version: "2024-03-01", ..rig.program.named(agent) };
        assert_eq!(other.get(&address).await.json()["tags"]["outside"], "yes");
    }
    assert_refused(&rig.program.put(&address, &hit).await, "tags.outside");
}

async fn types_and_versions_with_no_etag_are_checked(rig: &Rig) {
    let disk = rig.group.add_disk("disk");
    let hit = rig.hide(&disk, || rig.tag_outside(&disk)).await;
    assert_refused(&rig.program.put(&disk, &hit).await, "tags.outside");

    let (set, old) = (
        rig.group.add_scale_set(ScaleSet::uniform("pool", 3)),
        Program { version: "2023-03-01", ..rig.program.clone() },
    );
    old.warm(&set).await;
    rig.arm.scale(&set, 10);
    assert_eq!((&old.get(&set).await.json()["etag"], &hit["etag"]), (&Value::Null, &Value::Null));
    assert_refused(&old.put(&set, &capacity(4)).await, "sku.capacity");
}

async fn restart_does_not_lose_the_check(rig: &Rig) {
    let (address, hit) = rig.outdated_address().await;
    rig.restart().await;
    // A lone process has only the body's etag to go by.
    let body = if rig.store.is_some() { without_etag(hit) } else { hit };
    assert_eq!(rig.program.put(&address, &body).await.status, 412);
    assert_eq!(rig.arm.resource(&address).unwrap()["tags"]["outside"], "yes");
}

async fn providers_own_changes_draw_no_412(rig: &Rig) {
    rig.group.add_cluster_network();
    let subnet = rig.group.network("virtualNetworks/vnet/subnets/nodes");
    let changes: [fn(&mut Value); 3] = [
        |_| {},
        |subnet| subnet["properties"]["provisioningState"] = json!("Succeeded"),
        |subnet| subnet["properties"]["ipConfigurations"] = json!([{"id": "/subscriptions/s/nic"}]),
    ];
    for change in changes {
        let hit = rig.hide(&subnet, || assert!(rig.arm.edit(&subnet, change))).await;
        let reply = rig.program.put(&subnet, &hit).await;
        assert_eq!((reply.status.as_u16(), reply.cache_status(), rig.if_match()), (200, CHECKED, None));
    }
}

async fn forged_write_draws_no_412_for_its_victim(rig: &Rig) {
    let (nsg, rule) = security_group(rig);
    let hit = rig.program.warm(&rule).await;
    let forger = Program { token: forge(&rig.program.token), ..rig.program.clone() };
    assert_eq!(forger.put(&rule, &hit).await.status, 401);
    assert_written(&rig.program.put(&format!("{nsg}/securityRules/sibling"), &json!({})).await);
    assert_written(&rig.program.put(&rule, &without_etag(hit)).await);
}

async fn deleted_resource_is_not_brought_back_or_a_changed_one_deleted(rig: &Rig) {
    let (address, hit) = rig.outdated_address().await;
    assert_refused(&rig.program.delete(&address).await, "tags.outside");
    rig.arm.delete(&address);
    assert_eq!(rig.program.delete(&address).await.status, 204);
    assert_refused(&rig.program.put(&address, &hit).await, "existence");
}
