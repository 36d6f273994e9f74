use serde_json::json;

use super::{Conflict::*, *};

const NSG: &str = "Microsoft.Network/networkSecurityGroups";
const BALANCER: &str = "Microsoft.Network/loadBalancers";

fn fields(kind: &str, resource: &Value) -> Fields {
    Fields::of(TypeId::named(kind).unwrap(), resource)
}

fn conflicts(kind: &str, method: Method, [read, current, written]: [Value; 3]) -> Vec<(String, Conflict)> {
    let write = Write::new(&method, TypeId::named(kind).unwrap(), written.to_string().as_bytes()).unwrap();
    let (read, current) = (fields(kind, &read), fields(kind, &current));
    let conflict = |field: Field| Some((field.to_string(), write.conflict(&field, &read, &current)?));
    read.differences(&current).into_iter().filter_map(conflict).collect()
}

fn rules(rules: &[(&str, &str)]) -> Value {
    let rules: Vec<_> =
        rules.iter().map(|(name, access)| json!({"name": name, "properties": {"access": access}})).collect();
    json!({"properties": {"securityRules": rules}})
}

#[test]
fn capacity_is_judged_by_what_is_written() {
    let set = |capacity: u32| json!({"sku": {"capacity": capacity}});
    let judged = |written| conflicts(SCALE_SET, Method::PUT, [set(3), set(10), written]);
    assert_eq!(judged(set(3)), [("sku.capacity".into(), Reverts)]);
    assert_eq!(judged(json!({"SKU": {"Capacity": 4}})), [("sku.capacity".into(), Overwrites)]);
    assert_eq!(judged(set(10)), []);
    assert_eq!(judged(json!({"tags": {"a": "b"}, "sku": {"name": "large"}})), []);
}

#[test]
fn each_element_is_a_field_in_any_order() {
    let (old, new) = (rules(&[("a", "Allow"), ("gone", "Allow")]), rules(&[("b", "Deny"), ("A", "Deny")]));
    let found = conflicts(NSG, Method::PUT, [old, new.clone(), rules(&[("gone", "Deny"), ("a", "Allow")])]);
    let names = ["[a].properties.access", "[b]", "[gone]"].map(|name| format!("properties.securityRules{name}"));
    assert_eq!(
        found.into_iter().map(|(name, conflict)| (name.replace("[A]", "[a]"), conflict)).collect::<Vec<_>>(),
        names.map(|name| (name, Reverts))
    );
    assert_eq!(fields(NSG, &new).differences(&fields(NSG, &rules(&[("a", "Deny"), ("b", "Deny")]))), []);
}

#[test]
fn removing_a_changed_element_is_no_revert_and_a_shown_default_is_no_change() {
    let judged = |current| conflicts(NSG, Method::PUT, [rules(&[("a", "")]), current, rules(&[])]);
    assert_eq!(judged(rules(&[("a", "Deny")])), [("properties.securityRules[a].properties.access".into(), Overwrites)]);
    let vm = |option: &str| {
        let nic = json!({"id": "/subscriptions/s/nic", "properties": {"deleteOption": option}});
        fields(crate::arm::types::VM, &json!({"properties": {"networkProfile": {"networkInterfaces": [nic]}}}))
    };
    assert_eq!(["Detach", "Delete"].map(|option| vm("").differences(&vm(option)).len()), [0, 1]);
}

#[test]
fn patch_replaces_tags_and_arrays_whole_and_nothing_else() {
    let current = json!({"tags": {"etag": ""}, "properties": rules(&[("a", "Deny")])["properties"]});
    let patched = |body| conflicts(NSG, Method::PATCH, [json!({}), current.clone(), body]);
    assert_eq!(patched(json!({"tags": {"own": "x"}})), [("tags.etag".into(), Reverts)]);
    assert_eq!(patched(rules(&[])), [("properties.securityRules[a]".into(), Reverts)]);
    assert_eq!(patched(json!({"properties": null})).len(), 1);
    assert_eq!(patched(json!({"properties": {"flushConnection": true}})), []);
}

#[test]
fn identity_that_was_added_is_not_dropped() {
    let current = json!({"identity": {"userAssignedIdentities": {"/subscriptions/s/id": {"clientId": "c"}}}});
    assert_eq!(conflicts(crate::arm::types::VM, Method::PUT, [json!({}), current, json!({})]).len(), 1);
}

#[test]
fn providers_own_changes_are_none() {
    let read = json!({"etag": "1", "tags": null, "properties": {
        "provisioningState": "Updating",
        "backendAddressPools": [{"name": "p", "id": "/subscriptions/s/p", "properties": {}}],
        "probes": [],
        "frontendIPConfigurations": [{"name": "f", "properties": {"subnet": {"id": "/subscriptions/s/RG"}}}],
    }});
    let member = json!({"id": "/subscriptions/s/virtualMachineScaleSets/a/0"});
    let current = json!({"etag": "2", "tags": {}, "properties": {
        "provisioningState": "Succeeded",
        "backendAddressPools": [{"name": "p", "etag": "2", "properties": {
            "backendIPConfigurations": [member],
            "loadBalancerBackendAddresses": [{"name": "n", "properties": {"networkInterfaceIPConfiguration": member}}],
        }}],
        "frontendIPConfigurations": [{"name": "f", "properties": {"subnet": {"id": "/subscriptions/s/rg"}, "loadBalancingRules": [member]}}],
        "inboundNatRules": [{"name": "ssh.0", "properties": {"backendIPConfiguration": member}}],
    }});
    assert_eq!(fields(BALANCER, &read).differences(&fields(BALANCER, &current)), []);
    let with_rule = json!({"properties": {"loadBalancingRules": [{"name": "r"}]}});
    assert_eq!(fields(BALANCER, &json!({})).differences(&fields(BALANCER, &with_rule)).len(), 1);
}

#[test]
fn counts_and_back_references_are_no_change_but_a_childs_own_fields_are() {
    let changed = |kind: &str, properties: Value| {
        let kind = format!("Microsoft.Network/{kind}");
        fields(&kind, &json!({})).differences(&fields(&kind, &json!({"properties": properties}))).len()
    };
    assert_eq!(changed("dnsZones", json!({"numberOfRecordSets": 3})), 0);
    assert_eq!(changed("dnsZones/A", json!({"fqdn": "a.example.", "TTL": 60})), 1);
    assert_eq!(changed("firewallPolicies", json!({"ruleCollectionGroups": [{"id": "/subscriptions/s/g"}]})), 0);
    assert_eq!(changed("firewallPolicies/ruleCollectionGroups", json!({"size": "1 MB", "priority": 200})), 1);
}

#[test]
fn body_must_be_an_object_but_may_start_with_a_byte_order_mark() {
    let is_write = |body: &str| Write::new(&Method::PUT, TypeId::named(NSG).unwrap(), body.as_bytes()).is_some();
    assert_eq!(["", "[]", "null", "{", "{}", "\u{feff}{}"].map(is_write), [false, false, false, false, true, true]);
}
