//! The `nodeGroups` route.

use arm_simulator::{Fault, Matcher, ScaleSet};
use armcache::Config;
use serde_json::json;
use tokio::time::advance;

use crate::cluster::{Cluster, TTL, VERSION, rows};

const BOUNDS: &[&str] = &["name", "min", "max"];

fn scalable(name: &str, min: &str, max: &str) -> ScaleSet {
    ScaleSet::uniform(name, 1).with_tag("scale", "yes").with_tag("min", min).with_tag("max", max)
}

#[tokio::test(start_paused = true)]
async fn with_no_spec_every_kind_of_group_is_listed() {
    let cluster = Cluster::new().await;
    cluster.arm.group().add_scale_set(scalable("uniform", "1", "9"));
    let flexible = cluster.arm.group().add_scale_set(ScaleSet::flexible("flex", 2));
    let member = flexible.replace("virtualMachineScaleSets/flex", "virtualMachines/flex_00000000");
    assert!(cluster.arm.edit(&member, |vm| vm["tags"] = json!({"poolName": "not-a-pool"})));
    let managed =
        json!({"aks-managed-poolName": "vms", "poolName": "x", "aks-managed-agentpool-type": "VirtualMachines"});
    cluster.add_tagged_vm("a", managed);
    cluster.add_tagged_vm("b", json!({"poolName": "Legacy"}));
    cluster.add_tagged_vm("c", json!({"POOLNAME": "legacy"}));
    cluster.add_tagged_vm("jumpbox", json!(null));

    assert_eq!(
        rows(&cluster.json("nodeGroups").await, &["name", "kind", "size", "min", "max"]),
        json!([
            ["flex", "flexible", 2, null, null],
            ["Legacy", "availabilitySet", 2, null, null],
            ["uniform", "uniform", 1, 1, 9],
            ["vms", "virtualMachines", 1, null, null],
        ])
    );
    assert_eq!(rows(&cluster.json("nodeGroups?skipPlainVMs").await, &["name"]), json!([["flex"], ["uniform"]]));
}

#[tokio::test(start_paused = true)]
async fn size_is_null_without_a_capacity() {
    let cluster = Cluster::new().await;
    let sets = json!({"value": [
        {"id": "/a", "sku": {"capacity": 0}},
        {"id": "/b", "sku": {"name": "Standard_D2s_v5"}},
        {"id": "/c", "sku": {"capacity": -1}},
        {"id": "/d", "tags": null, "properties": {"orchestrationMode": "Flexible"}},
    ]});
    cluster.arm.inject(Matcher::url("ScaleSets?"), Fault::Body(sets.to_string()), 1);
    assert_eq!(rows(&cluster.json("nodeGroups").await, &["size"]), json!([[0], [null], [null], [null]]));
}

#[tokio::test(start_paused = true)]
async fn resources_come_from_the_sku_list_and_are_left_out_without_it() {
    let cluster = Cluster::new().await;
    cluster.arm.group().add_scale_set(ScaleSet { vm_size: "standard_nc6s_v3".into(), ..ScaleSet::uniform("gpu", 0) });
    cluster.arm.group().add_scale_set(ScaleSet { vm_size: "Unheard_Of".into(), ..ScaleSet::uniform("odd", 0) });
    cluster.add_tagged_vm("a", json!({"poolName": "pool"}));
    for fault in [Fault::Status(500), Fault::Status(403)] {
        cluster.arm.inject(Matcher::url("/skus"), fault, usize::MAX);
        let gpu = &cluster.json("nodeGroups").await["value"][0];
        assert_eq!((gpu.get("cores"), gpu.get("gpus"), &gpu["sku"]), (None, None, &json!("standard_nc6s_v3")));
        cluster.arm.clear_faults();
    }
    cluster.calls();
    cluster.json("nodeGroups").await;
    assert!(cluster.arm.requests().iter().all(|request| !request.url.contains("/skus")), "a refusal is remembered");

    advance(TTL * 12).await;
    assert_eq!(
        rows(&cluster.json("nodeGroups").await, &["cores", "memoryGiB", "gpus"]),
        json!([[6, 112.0, 1], [null, null, null], [4, 16.0, 0]])
    );
}

#[tokio::test(start_paused = true)]
async fn sku_list_that_hangs_does_not_hold_up_the_groups() {
    let cluster = Cluster::new().await;
    cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    cluster.arm.inject(Matcher::url("/skus"), Fault::Hang, usize::MAX);
    assert_eq!(rows(&cluster.json("nodeGroups").await, &["name", "cores"]), json!([["pool", null]]));
}

#[tokio::test(start_paused = true)]
async fn only_scale_sets_may_have_a_minimum_of_zero() {
    let cluster = Cluster::new().await;
    cluster.arm.group().add_scale_set(ScaleSet::uniform("Set", 1));
    cluster.arm.group().add_scale_set(ScaleSet::uniform("other", 1));
    cluster.add_tagged_vm("a", json!({"poolName": "pool"}));
    let named = cluster.json("nodeGroups?nodes=0:5:SET&nodes=1:3:Pool").await;
    assert_eq!(rows(&named, BOUNDS), json!([["pool", 1, 3], ["Set", 0, 5]]));
    assert_eq!(cluster.error("nodeGroups?nodes=0:3:pool").await, (400, "BadRequest".into()));
}

#[tokio::test(start_paused = true)]
async fn discovery_leaves_out_sets_with_bad_bounds_and_names_them() {
    let cluster = Cluster::new().await;
    let sets = [
        scalable("good", "0", "4"),
        scalable("negative", "-1", "4"),
        scalable("upside-down", "5", "4"),
        scalable("words", "1", "many"),
        ScaleSet::uniform("missing", 1).with_tag("scale", "yes").with_tag("min", "1"),
        scalable("other-value", "1", "2").with_tag("scale", "no"),
        ScaleSet::uniform("untagged", 1),
    ];
    for set in sets {
        cluster.arm.group().add_scale_set(set);
    }
    cluster.add_tagged_vm("a", json!({"poolName": "pool", "scale": "yes", "min": "1", "max": "2"}));
    for spec in ["scale=yes", "label:SCALE=yes", "label%3Ascale%3Dyes"] {
        let groups = cluster.json(&format!("nodeGroups?discover={spec}")).await;
        assert_eq!(rows(&groups, BOUNDS), json!([["good", 0, 4]]));
        assert_eq!(
            groups["warnings"],
            json!([
                "missing is left out: it has no max tag",
                "negative is left out: min \"-1\" is negative",
                "upside-down is left out: min 5 is above max 4",
                "words is left out: max \"many\" is not a whole number",
            ])
        );
    }
    let with_fallback = cluster.json("nodeGroups?discover=scale=yes,max=7").await;
    assert_eq!(rows(&with_fallback, BOUNDS), json!([["good", 0, 4], ["missing", 1, 7]]));
    for both in ["scale=yes,team=a", "scale=yes&discover=team=a"] {
        assert_eq!(cluster.json(&format!("nodeGroups?discover={both}")).await["value"], json!([]));
    }
}

#[tokio::test(start_paused = true)]
async fn explicit_beats_discovered() {
    let cluster = Cluster::new().await;
    cluster.arm.group().add_scale_set(scalable("a", "1", "2"));
    cluster.arm.group().add_scale_set(scalable("b", "bad", "2"));
    let groups = cluster.json("nodeGroups?discover=scale=yes&nodes=3:4:A&nodes=5:6:b").await;
    assert_eq!((rows(&groups, BOUNDS), &groups["warnings"]), (json!([["a", 3, 4], ["b", 5, 6]]), &json!([])));
}

#[tokio::test(start_paused = true)]
async fn configured_specs_hold_until_a_request_has_its_own() {
    let cluster = Cluster::configured("inventory = { nodes = ['2:3:named'], discover = ['label:scale=yes'] }").await;
    let named = cluster.arm.group().add_scale_set(ScaleSet::uniform("named", 1));
    let tagged = cluster.arm.group().add_scale_set(scalable("tagged", "1", "2"));
    cluster.arm.group().add_scale_set(ScaleSet::uniform("third", 1));
    assert_eq!(rows(&cluster.json("nodeGroups").await, BOUNDS), json!([["named", 2, 3], ["tagged", 1, 2]]));
    assert_eq!(rows(&cluster.json("nodeGroups?nodes=1:1:third").await, BOUNDS), json!([["third", 1, 1]]));

    assert!(cluster.arm.delete(&named) && cluster.arm.delete(&tagged));
    advance(TTL).await;
    let dropped = json!({"value": [], "warnings": ["named is left out: there is no such group"]});
    assert_eq!(cluster.json("nodeGroups").await, dropped);
}

#[tokio::test(start_paused = true)]
async fn options_come_from_tags() {
    const PREFIX: &str = "k8s.io_cluster-autoscaler_node-template_autoscaling-options_";
    let cluster = Cluster::new().await;
    let set = ScaleSet::uniform("pool", 0).with_tag(&format!("{PREFIX}scaledownunneededtime"), "10M");
    cluster.arm.group().add_scale_set(set.with_tag(PREFIX, "nameless").with_tag("team", "a"));
    assert_eq!(cluster.json("nodeGroups").await["value"][0]["options"], json!({"scaledownunneededtime": "10m"}));
}

#[tokio::test(start_paused = true)]
async fn write_through_the_proxy_shows_at_once() {
    let cluster = Cluster::new().await;
    let set = cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    assert_eq!(cluster.json("nodeGroups").await["value"][0]["size"], 1);
    let mut body = cluster.arm.resource(&set).unwrap();
    body["sku"]["capacity"] = json!(3);
    assert!(cluster.caller.put(&format!("{set}?{VERSION}"), &body).await.status.is_success());
    assert_eq!(cluster.json("nodeGroups").await["value"][0]["size"], 3);
}

#[tokio::test(start_paused = true)]
async fn bad_spec_gets_400_with_the_cause() {
    let cluster = Cluster::new().await;
    for (query, cause) in [
        ("nodes=pool", "MIN:MAX:NAME"),
        ("nodes=one:2:pool", "not a whole number"),
        ("nodes=-1:2:pool", "negative"),
        ("nodes=1:99999999999:pool", "too large"),
        ("nodes=3:2:pool", "min 3 is above max 2"),
        ("nodes=1:2:", "name is empty"),
        ("nodes=1:2:pool&nodes=1:3:POOL", "two nodes specs"),
        ("discover=", "not key=value"),
        ("discover=scale", "not key=value"),
        ("discover=a=b,scale=", "not key=value"),
        ("discover=asg:a=b", "not the prefix"),
        ("discover=min=1", "names no tag"),
        ("discover=a=b,min=2,max=1", "above max"),
        ("skipPlainVMs=perhaps", "true or false"),
        ("extraResourceGroups=a/../b", "not the name of a resource group"),
        ("node=1:2:pool", "not a parameter"),
    ] {
        let reply = cluster.get(&format!("nodeGroups?{query}")).await;
        let message = reply.json()["error"]["message"].to_string();
        assert!(reply.status == 400 && message.contains(cause), "{query}: {message}");
    }
    assert_eq!(cluster.calls(), 0);
}

#[test]
fn specs_in_a_config_are_checked_and_survive_printing() {
    let refusal = toml::from_str::<Config>("inventory.nodes = ['3:2:pool']").unwrap_err();
    assert!(refusal.to_string().contains("min 3 is above max 2"), "{refusal}");
    let config: Config = toml::from_str("inventory = { nodes = ['1:2:a:b'], discover = ['a=b:c,min=1'] }").unwrap();
    assert_eq!(toml::from_str::<Config>(&toml::to_string(&config).unwrap()).unwrap(), config);
}
