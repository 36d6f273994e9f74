//! From a node's name to its VM.

use std::time::Duration;

use arm_simulator::{Fault, Latency, Matcher, SUBSCRIPTION, ScaleSet};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{advance, timeout};

use crate::cluster::{Cluster, TTL, VERSION, fields};

const SUMMARY: &[&str] = &["id", "state", "group", "instanceId", "powerState", "managedBy"];

/// A cluster with the scale set `pool` of two VMs, whose lists are in the cache.
async fn warm() -> (Cluster, String) {
    let cluster = Cluster::new().await;
    cluster.arm.configure(|arm| arm.page_latency = Latency::millis(50, 0));
    let set = cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 2));
    cluster.json("nodes/pool_0").await;
    cluster.json("nodeGroups").await;
    cluster.calls();
    (cluster, set)
}

#[tokio::test(start_paused = true)]
async fn node_is_found_by_computer_name_or_by_scale_set_and_instance() {
    let cluster = Cluster::new().await;
    let vm = format!("{}/virtualMachines/11", cluster.arm.group().add_scale_set(ScaleSet::uniform("My_Pool", 12)));
    cluster.arm.set_power_state(&vm, "stopped");
    for name in ["my_pool00000b", "MY_POOL00000B", "my_pool_11", "MY_POOL_11"] {
        let node = cluster.json(&format!("nodes/{name}")).await;
        assert_eq!(fields(&node, SUMMARY), json!([vm, "present", "My_Pool", "11", "stopped", "scaleSet"]));
        assert_eq!((&node["providerID"], node.get("privateIPs")), (&json!(format!("azure://{vm}")), None));
    }
    assert_eq!(cluster.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn flexible_and_plain_vms_say_what_manages_them() {
    let cluster = Cluster::new().await;
    let group = cluster.arm.group();
    group.add_scale_set(ScaleSet::flexible("flex", 2));
    let availability_set = group.add_availability_set("avset");
    let plain = group.add_vm("plain", Some(&availability_set));
    cluster.arm.edit(&plain, |vm| vm["tags"] = json!({"poolName": "pool"}));
    cluster.arm.set_power_state(&plain, "deallocated");
    let flexible = group.compute("virtualMachines/flex_00000001");
    for name in ["flex-00000001", "flex_00000001", "flex-00000001?skipPlainVMs=true"] {
        let node = cluster.json(&format!("nodes/{name}")).await;
        assert_eq!(
            fields(&node, SUMMARY),
            json!([flexible, "present", "flex", "flex_00000001", "running", "scaleSet"])
        );
    }
    let node = cluster.json("nodes/PLAIN").await;
    assert_eq!(fields(&node, SUMMARY), json!([plain, "present", "pool", null, "deallocated", "availabilitySet"]));
    assert_eq!(node["availabilitySet"], availability_set);
    cluster.assert_unknown("plain?skipPlainVMs=true").await;
}

#[tokio::test(start_paused = true)]
async fn addresses_come_from_the_nic_lists_on_request() {
    let cluster = Cluster::new().await;
    let group = cluster.arm.group();
    let set = group.add_scale_set(ScaleSet::uniform("pool", 20).with_public_ips());
    group.add_scale_set(ScaleSet::flexible("flex", 1).with_public_ips());
    let assert_addresses = async |node: String, nic: String| {
        let nic = &cluster.arm.resource(&nic).unwrap()["properties"]["ipConfigurations"][0]["properties"];
        let public = &cluster.arm.resource(nic["publicIPAddress"]["id"].as_str().unwrap()).unwrap()["properties"];
        let found = fields(&cluster.json(&format!("nodes/{node}?ips=true")).await, &["privateIPs", "publicIPs"]);
        assert_eq!(found, json!([[nic["privateIPAddress"]], [public["ipAddress"]]]));
    };
    let uniform =
        |at| assert_addresses(format!("pool_{at}"), format!("{set}/virtualMachines/{at}/networkInterfaces/nic"));
    for instance in 0..20 {
        uniform(instance).await;
    }
    assert_eq!(cluster.calls(), 4, "scale sets, VMs, NICs and public IPs");
    assert_addresses("flex_00000000".into(), group.network("networkInterfaces/flex_00000000-nic")).await;

    // Newer than the cached lists of NICs and public IPs.
    cluster.arm.scale(&set, 21);
    uniform(20).await;
}

#[tokio::test(start_paused = true)]
async fn vm_that_is_being_created_is_not_a_node_yet() {
    let (cluster, set) = warm().await;
    let vm = cluster.arm.begin_instance(&set, 5).unwrap();
    cluster.assert_unknown("pool_5").await;
    cluster.arm.edit(&vm, |vm| vm["properties"]["osProfile"] = json!({"computerName": "pool000005"}));
    advance(TTL).await;
    cluster.assert_unknown("pool000005").await;
    cluster.arm.edit(&vm, |vm| vm["properties"]["osProfile"] = json!(null));
    assert!(cluster.arm.finish_instance(&vm));
    advance(TTL).await;
    assert_eq!(cluster.json("nodes/pool000005").await["state"], "present");
}

#[tokio::test(start_paused = true)]
async fn deleted_node_is_deleting_then_gone_then_unknown() {
    let (cluster, set) = warm().await;
    let vm = format!("{set}/virtualMachines/1");
    assert!(cluster.caller.delete(&format!("{vm}?{VERSION}")).await.status.is_success());
    assert_eq!(cluster.json("nodes/pool000001").await["state"], "deleting");
    advance(TTL).await;
    for name in ["pool000001", "pool_1"] {
        let node = cluster.json(&format!("nodes/{name}?ips")).await;
        assert_eq!(fields(&node, SUMMARY), json!([vm, "gone", "pool", "1", null, "scaleSet"]));
        assert_eq!(node["privateIPs"], json!([]));
    }
    assert_eq!(cluster.metric("refreshes_total"), 0.0);
    advance(Duration::from_mins(10)).await;
    cluster.assert_unknown("pool000001").await;
}

#[tokio::test(start_paused = true)]
async fn node_deleted_before_any_list_is_gone() {
    let cluster = Cluster::new().await;
    let vm = format!("{}/virtualMachines/1", cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 2)));
    assert!(cluster.caller.delete(&format!("{vm}?{VERSION}")).await.status.is_success());
    advance(TTL).await;
    assert_eq!(fields(&cluster.json("nodes/pool000001").await, &["id", "state"]), json!([vm, "gone"]));
}

#[tokio::test(start_paused = true)]
async fn flexible_node_that_vanished_is_gone_under_both_names() {
    let cluster = Cluster::new().await;
    cluster.arm.group().add_scale_set(ScaleSet::flexible("flex", 2));
    let vm = cluster.json("nodes/flex_00000001").await["id"].clone();
    assert!(cluster.arm.delete(vm.as_str().unwrap()));
    advance(TTL).await;
    for name in ["flex_00000001", "flex-00000001"] {
        assert_eq!(fields(&cluster.json(&format!("nodes/{name}")).await, &["id", "state"]), json!([vm, "gone"]));
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_go_with_their_scale_set_and_a_reused_name_is_present() {
    let (cluster, set) = warm().await;
    cluster.arm.configure(|arm| arm.reuse_instance_ids = true);
    let plain = cluster.arm.group().add_vm("plain", None);
    cluster.json("nodes/plain").await;
    assert!(cluster.arm.delete(&set) && cluster.arm.delete(&plain));
    for state in ["gone", "present"] {
        advance(TTL).await;
        for name in ["pool000001", "pool_1", "plain"] {
            assert_eq!(cluster.json(&format!("nodes/{name}")).await["state"], state, "{name}");
        }
        cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 2));
        cluster.arm.group().add_vm("plain", None);
    }
}

#[tokio::test(start_paused = true)]
async fn replacement_takes_the_name_of_a_deleting_vm() {
    let cluster = Cluster::new().await;
    let [first, _, last] = ["a", "b", "c"].map(|name| {
        let vm = cluster.arm.group().add_vm(name, None);
        cluster.arm.edit(&vm, |vm| vm["properties"]["osProfile"]["computerName"] = json!("node"));
        vm
    });
    assert!([first, last].iter().all(|vm| cluster.arm.set_provisioning_state(vm, "Deleting")));
    assert_eq!(cluster.json("nodes/node").await["id"], cluster.arm.group().compute("virtualMachines/b"));
}

#[tokio::test(start_paused = true)]
async fn fifty_lookups_of_unknown_nodes_cost_one_refresh() {
    let (cluster, _) = warm().await;
    for number in 0..50 {
        cluster.assert_unknown(&format!("pool_{}", 100 + number % 7)).await;
    }
    assert_eq!((cluster.calls(), cluster.metric("refreshes_total")), (3, 1.0), "scale sets, the set's VMs, plain VMs");

    advance(TTL).await;
    for _ in 0..50 {
        cluster.assert_unknown("pool_100").await;
    }
    assert_eq!(cluster.calls(), 3, "lists that have just been fetched are not fetched again");
}

#[tokio::test(start_paused = true)]
async fn lookups_at_once_all_wait_for_the_one_refresh() {
    let (cluster, set) = warm().await;
    cluster.arm.scale(&set, 52);
    let routes: Vec<_> = (2..52).map(|instance| format!("nodes/pool_{instance}")).collect();
    // The request that forces the refresh hangs up.
    assert!(timeout(Duration::from_millis(1), cluster.get("nodes/pool_2")).await.is_err());
    let nodes = join_all(routes.iter().map(|route| cluster.json(route))).await;
    assert!(nodes.iter().all(|node| node["state"] == "present"));
    assert_eq!(cluster.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn refresh_finds_a_new_scale_set() {
    let (cluster, _) = warm().await;
    cluster.arm.group().add_scale_set(ScaleSet::uniform("new", 1));
    assert_eq!(cluster.json("nodes/new000000").await["group"], "new");
}

#[tokio::test(start_paused = true)]
async fn failed_refresh_is_an_error_and_is_not_used_up() {
    let (cluster, set) = warm().await;
    cluster.arm.scale(&set, 3);
    cluster.arm.inject(Matcher::url("pool/virtualMachines"), Fault::Status(409), 1);
    let errors = join_all((0..5).map(|_| cluster.error("nodes/pool_2"))).await;
    assert_eq!(errors, vec![(409, "Conflict".to_owned()); 5]);
    assert_eq!(cluster.json("nodes/pool_2").await["state"], "present");
}

#[tokio::test(start_paused = true)]
async fn among_fifty_scale_sets_only_the_one_that_can_hold_a_name_is_listed() {
    let cluster = Cluster::new().await;
    for number in 0..50 {
        cluster.arm.group().add_scale_set(ScaleSet::uniform(&format!("aks-pool{number}-vmss"), 2));
    }
    assert_eq!(cluster.json("nodes/aks-pool37-vmss000001").await["group"], "aks-pool37-vmss");
    assert_eq!(cluster.calls(), 2);
    cluster.assert_unknown("aks-pool37-vmss00000z").await;
    assert_eq!(cluster.calls(), 3);
    advance(TTL).await;
    cluster.assert_unknown("laptop").await;
    assert_eq!(cluster.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn scale_set_that_declares_no_prefix_is_searched_for_any_name() {
    let cluster = Cluster::new().await;
    let set = cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    cluster.arm.edit(&set, |set| set["properties"]["virtualMachineProfile"]["osProfile"] = json!(null));
    cluster
        .arm
        .edit(&format!("{set}/virtualMachines/0"), |vm| vm["properties"]["osProfile"]["computerName"] = json!("x"));
    assert_eq!(cluster.json("nodes/x").await["group"], "pool");
}

#[tokio::test(start_paused = true)]
async fn extra_resource_groups_and_skipping_plain_vms_are_options() {
    let cluster =
        Cluster::configured("inventory = { extra_resource_groups = ['Second'], skip_plain_vms = true }").await;
    let set = cluster.arm.add_group(SUBSCRIPTION, "Second").add_scale_set(ScaleSet::uniform("far", 1));
    cluster.arm.add_group(SUBSCRIPTION, "third").add_vm("plain", None);
    let expected = format!("azure://{set}/virtualMachines/0").replace("Second", "second");
    assert_eq!(cluster.json("nodes/far000000").await["providerID"], expected);
    cluster.assert_unknown("far000000?extraResourceGroups=").await;
    cluster.assert_unknown("plain?extraResourceGroups=second,third").await;
    assert!(cluster.arm.requests().iter().all(|request| !request.url.contains("Compute/virtualMachines?")));
    cluster.json("nodes/plain?extraResourceGroups=second,third&skipPlainVMs=false").await;
}

#[tokio::test(start_paused = true)]
async fn refresh_finds_a_new_scale_set_even_if_its_vms_are_never_cached() {
    let cluster =
        Cluster::configured("ttl.types.'Microsoft.Compute/virtualMachineScaleSets/virtualMachines' = '0s'").await;
    cluster.json("nodeGroups").await;
    cluster.arm.group().add_scale_set(ScaleSet::uniform("new", 1));
    assert_eq!(cluster.json("nodes/new000000").await["group"], "new");
}
