//! The routes over bodies that the real ARM sent, from the folder in `ARMCACHE_RECORDINGS`.
//!
//! No recording holds every list that a route reads, so some lists are made of recorded members.

use std::path::Path;

use armcache::{Config, Proxy};
use harness::Caller;
use serde_json::{Value, json};
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use crate::cluster::{fields, rows};

/// The body of the exchange on a line of a recording.
fn recorded(file: &str, line: usize) -> Value {
    let folder = std::env::var("ARMCACHE_RECORDINGS").expect("ARMCACHE_RECORDINGS must name the recordings' folder");
    let text = std::fs::read_to_string(Path::new(&folder).join(format!("azure-cli__vm-{file}.jsonl"))).unwrap();
    let exchange: Value = serde_json::from_str(text.lines().nth(line - 1).unwrap()).unwrap();
    serde_json::from_str(exchange["body"].as_str().unwrap()).unwrap()
}

fn id(resource: &Value) -> &str {
    resource["id"].as_str().unwrap()
}

struct Replay {
    caller: Caller,
    scope: String,
    server: MockServer,
}

impl Replay {
    /// A resource group with one scale set. Each of `lists` answers the paths that end in its text.
    async fn new(scale_set: &Value, lists: Vec<(&'static str, Value)>) -> Self {
        let arm = MockServer::start().await;
        let defaults =
            [("scalesets", json!({"value": [scale_set]})), ("compute/virtualmachines", json!({"value": []}))];
        for (end, body) in lists.into_iter().chain(defaults) {
            Mock::given(move |request: &Request| request.url.path().to_lowercase().ends_with(end))
                .respond_with(ResponseTemplate::new(200).set_body_json(body))
                .mount(&arm)
                .await;
        }
        let proxy = Proxy::new(&Config { upstream: Some(arm.uri().parse().unwrap()), ..Config::default() }).await;
        let scope = id(scale_set).split("/providers/").next().unwrap().to_owned();
        Self { caller: Caller::new(&proxy.unwrap(), "token"), scope, server: arm }
    }

    async fn json(&self, route: &str) -> Value {
        let reply = self.caller.get(&format!("/_armcache/v1{}/{route}", self.scope)).await;
        assert_eq!(reply.status, 200, "{route}: {reply:?}");
        reply.json()
    }
}

#[tokio::test]
#[ignore = "needs ARMCACHE_RECORDINGS"]
async fn recorded_uniform_scale_set() {
    let (set, mut vms) = (recorded("vmss_vms_debian", 16), recorded("vmss_vms_debian", 14));
    for (place, line) in [(0, 23), (1, 42)] {
        vms["value"][place]["properties"]["instanceView"] = recorded("vmss_vms_debian", line);
    }
    let lists = vec![("000002/virtualmachines", vms.clone()), ("skus", recorded("list_compute_skus_filter", 1))];
    let arm = Replay::new(&set, lists).await;

    let groups = arm.json("nodeGroups").await;
    assert_eq!(
        rows(&groups, &["name", "kind", "size", "sku", "cores", "memoryGiB", "gpus"]),
        json!([[set["name"], "uniform", 2, "Standard_DS1_v2", 1, 3.5, 0]])
    );
    let instances = arm.json("nodeGroups/clitestvmss000002/instances").await;
    assert_eq!(rows(&instances, &["state"]), json!([["running"], ["running"]]));
    for (place, power) in [(0, "running"), (1, "deallocated")] {
        let vm = &vms["value"][place];
        for name in [&vm["name"], &vm["properties"]["osProfile"]["computerName"]] {
            let node = arm.json(&format!("nodes/{}", name.as_str().unwrap())).await;
            assert_eq!(fields(&node, &["id", "instanceId", "powerState"]), json!([vm["id"], vm["instanceId"], power]));
        }
        let provider_id = instances["value"][place]["providerID"].as_str().unwrap();
        assert_eq!(arm.json(&format!("instances?providerID={provider_id}")).await["group"], set["name"]);
    }
}

#[tokio::test]
#[ignore = "needs ARMCACHE_RECORDINGS"]
async fn recorded_nics_of_an_overprovisioned_scale_set() {
    let vms = recorded("vmss_nics", 16);
    let set = json!({"id": id(&vms["value"][0]).strip_suffix("/virtualMachines/0").unwrap()});
    let lists = vec![("000002/virtualmachines", vms), ("networkinterfaces", recorded("vmss_nics", 15))];
    let node = Replay::new(&set, lists).await.json("nodes/vmss67e04000003?ips=true").await;
    assert_eq!(fields(&node, &["instanceId", "privateIPs", "publicIPs"]), json!(["3", ["10.0.0.7"], []]));
}

#[tokio::test]
#[ignore = "needs ARMCACHE_RECORDINGS"]
async fn recorded_eviction_leaves_the_node_gone() {
    let [before, after] = [43, 45].map(|line| recorded("vmss_simulate_eviction", line));
    let set = json!({"id": id(&before["value"][0]).strip_suffix("/virtualMachines/0").unwrap()});
    let mut arm = Replay::new(&set, vec![("3/virtualmachines", before)]).await;
    assert_eq!(arm.json("nodes/vmsss8769000000").await["state"], "present");
    Mock::given(|request: &Request| request.url.path().ends_with("3/virtualMachines"))
        .respond_with(ResponseTemplate::new(200).set_body_json(after))
        .with_priority(1)
        .mount(&arm.server)
        .await;
    arm.caller = arm.caller.with("cache-control", "no-cache");
    assert_eq!(arm.json("nodes/vmsss8769000000").await["state"], "gone");
    assert_eq!(arm.json("nodes/vmsss8769000001").await["state"], "present");
}

/// No recording lists a Flexible set's VMs in full: recorded plain VMs take the names of the recorded stubs.
#[tokio::test]
#[ignore = "needs ARMCACHE_RECORDINGS"]
async fn recorded_flexible_scale_set() {
    let (mut set, stubs) = (recorded("vmss_public_ip_per_vm_custom_domain_name", 30), recorded("vmss_hibernate", 23));
    let (set_id, _) = id(&stubs["value"][0]).split_once("/virtualMachines/").unwrap();
    set["id"] = json!(set_id);
    let mut vms = recorded("vm_create_count", 41);
    for (vm, stub) in vms["value"].as_array_mut().unwrap().iter_mut().zip(stubs["value"].as_array().unwrap()) {
        vm["id"] = json!(id(stub).replace("/virtualMachineScaleSets/vmss2000003", ""));
        vm["properties"]["virtualMachineScaleSet"] = json!({"id": set_id});
    }
    let lists = vec![("compute/virtualmachines", vms.clone()), ("000003/virtualmachines", stubs.clone())];
    let arm = Replay::new(&set, lists).await;

    assert_eq!(rows(&arm.json("nodeGroups").await, &["name", "kind", "size"]), json!([["vmss2000003", "flexible", 2]]));
    let provider_ids = [0, 1].map(|place| [format!("azure://{}", id(&vms["value"][place]))]);
    assert_eq!(rows(&arm.json("nodeGroups/vmss2000003/instances").await, &["providerID"]), json!(provider_ids));
    let stub = &stubs["value"][1];
    for name in ["vma1", stub["name"].as_str().unwrap()] {
        let node = fields(&arm.json(&format!("nodes/{name}")).await, &["group", "instanceId", "managedBy"]);
        assert_eq!(node, json!(["vmss2000003", stub["instanceId"], "scaleSet"]));
    }
    assert_eq!(arm.json(&format!("instances?providerID=azure://{}", id(stub))).await["group"], "vmss2000003");
    assert_eq!(arm.json("nodes/vma2").await["managedBy"], "availabilitySet");
}
