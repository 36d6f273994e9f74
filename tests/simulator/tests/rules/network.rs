//! Backend pools, DNS and the plainer Network types.

use arm_simulator::{Config, ScaleSet};
use serde_json::{Value, json};

use crate::client::{Client, outlast_operations};

#[tokio::test(start_paused = true)]
async fn a_pool_lists_the_nics_that_name_it() {
    let client = Client::new(Config { pool_members: true, ..Config::default() });
    let group = client.arm.group();
    group.add_cluster_network();
    let (set, balancer) =
        (group.add_scale_set(ScaleSet::uniform("pool", 2)), group.network("loadBalancers/kubernetes"));
    let members = async || {
        let pool = &client.get(&balancer).await.body["properties"]["backendAddressPools"][0];
        assert_eq!(*pool, client.get(pool["id"].as_str().unwrap()).await.body);
        pool["properties"]["backendIPConfigurations"].clone()
    };
    let addresses = |instances: &[u32]| -> Value {
        let id =
            |instance| format!("{set}/virtualMachines/{instance}/networkInterfaces/nic/ipConfigurations/ipconfig1");
        instances.iter().map(|instance| json!({ "id": id(instance) })).collect()
    };
    assert_eq!(members().await, addresses(&[0, 1]));
    client.arm.scale(&set, 3);
    client.arm.delete(&format!("{set}/virtualMachines/0"));
    assert_eq!(members().await, addresses(&[1, 2]));

    let vm = format!("{set}/virtualMachines/1");
    let mut body = client.get(&vm).await.body;
    let nic = &mut body["properties"]["networkProfileConfiguration"]["networkInterfaceConfigurations"][0];
    nic["properties"]["ipConfigurations"][0]["properties"]["loadBalancerBackendAddressPools"] = json!([]);
    client.send("PUT", &vm, body).await;
    client.send("PUT", &balancer, json!({ "properties": { "backendAddressPools": [{ "name": "kubernetes" }] } })).await;
    assert_eq!(members().await, addresses(&[1, 2]));
    outlast_operations().await;
    assert_eq!(members().await, addresses(&[2]));
}

#[tokio::test(start_paused = true)]
async fn dns_records_are_written_at_once_and_listed_with_the_apex() {
    let client = Client::new(Config::default());
    let zone = client.arm.group().network("dnsZones/example.test");
    let record = format!("{zone}/A/www");
    assert_eq!(client.send("PUT", &record, json!({})).await.error(), (404, "ParentResourceNotFound"));
    assert_eq!(client.send("PUT", &zone, json!({})).await.body["properties"]["zoneType"], "Public");
    let written = client.send("PUT", &record, json!({ "properties": { "TTL": 60 } })).await;
    assert!(!written.headers.contains_key("azure-asyncoperation"));
    assert_eq!(written.body["properties"]["fqdn"], "www.example.test.");
    assert_eq!(client.list(&format!("{zone}/A")).await, [written.body]);
    assert_eq!(client.list(&format!("{zone}/recordsets")).await.len(), 3);

    assert_eq!(client.send("DELETE", &record, Value::Null).await.status, 200);
    let missing = client.get(&record).await;
    assert_eq!((missing.status, &missing.body["code"]), (404, &json!("NotFound")));
}

#[tokio::test(start_paused = true)]
async fn every_advertised_network_type_can_be_written_listed_and_deleted() {
    let client = Client::new(Config::default());
    let subscription = format!("/subscriptions/{}/providers/Microsoft.Network", arm_simulator::SUBSCRIPTION);
    let provider = client.get(&subscription).await.body;
    let types: Vec<_> =
        provider["resourceTypes"].as_array().unwrap().iter().map(|kind| &kind["resourceType"]).collect();
    assert!(types.contains(&&json!("applicationSecurityGroups")));
    for kind in types.into_iter().filter_map(Value::as_str) {
        let id = client.arm.group().network(&format!("{kind}/one"));
        assert_eq!(client.send("PUT", &id, json!({ "location": "eastus" })).await.status, 201, "{kind}");
        outlast_operations().await;
        let member = client.get(&id).await;
        assert_eq!(member.body["properties"]["provisioningState"], "Succeeded", "{kind}");
        assert_eq!(client.list(&format!("{subscription}/{kind}")).await, [member.body], "{kind}");
        client.send("DELETE", &id, Value::Null).await;
        outlast_operations().await;
        assert_eq!(client.get(&id).await.status, 404, "{kind}");
    }
}

#[tokio::test]
async fn a_scale_sets_nics_can_be_held_to_the_version_that_the_sdks_pin() {
    let client = Client::new(Config { strict_scale_set_network: true, ..Config::default() });
    let set = client.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    let nic = format!("{set}/virtualMachines/0/networkInterfaces/nic");
    assert_eq!(client.get(&format!("{nic}?api-version=2018-10-01")).await.status, 200);
    assert_eq!(client.get(&format!("{nic}?api-version=2024-05-01")).await.error(), (400, "NoRegisteredProviderFound"));
}
