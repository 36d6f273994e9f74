//! The types beyond a cluster's own: DNS, resource groups, lists that span groups, and those that config adds.

use std::time::Duration;

use arm_simulator::{Latency, Role, Simulator};
use armcache::Config;
use futures_util::future::join_all;
use harness::{Caller, proxy_before};
use serde_json::json;
use tokio::time::sleep;

use crate::rig::*;

const MEMBER: &str = "hit; detail=member";
const ACCOUNTS: &str = "[ttl.extra_types]\n'Microsoft.Storage/storageAccounts' = '60s'\n'Any.Provider/things' = '9s'";

fn url(id: &str) -> String {
    format!("{id}?api-version=2024-11-01")
}

/// A simulator, and a caller whose token it has accepted.
async fn estate() -> (Simulator, Caller) {
    let latency = Latency::millis(80, 0);
    let arm =
        Simulator::new(arm_simulator::Config { member_latency: latency, page_latency: latency, ..Default::default() });
    let caller = Caller::new(&proxy_before(&arm, Config::default()).await, &arm.token("reader", Role::Contributor));
    assert_eq!(caller.get(&url(arm.group().id())).await.status, 200);
    arm.reset_counters();
    (arm, caller)
}

/// Checks that the answer is ARM's current one, and gives its `Cache-Status`.
async fn read(arm: &Simulator, caller: &Caller, id: &str) -> String {
    let reply = caller.get(&url(id)).await;
    assert_eq!(Some(reply.json()), arm.resource(id));
    reply.cache_status().to_owned()
}

/// Fetches the lists, lets the proxy check their items against `members`, and fetches them anew.
async fn list_and_verify(arm: &Simulator, caller: &Caller, lists: &[String], members: &[String]) {
    for members in [members, &[]] {
        for list in lists {
            caller.with("cache-control", "no-cache").get(&url(list)).await;
        }
        for member in members {
            read(arm, caller, member).await;
        }
    }
}

/// A zone's id, and those of its records, which are of three kinds.
fn zone(arm: &Simulator, service: &str, records: usize) -> (String, Vec<String>) {
    let zone = arm.group().network(&format!("{service}/example.test"));
    arm.put(&zone, json!({}));
    let records: Vec<_> = (0..records).map(|at| format!("{zone}/{}/r{at}", ["A", "TXT", "CNAME"][at % 3])).collect();
    records.iter().for_each(|record| arm.put(record, json!({"properties": {"TTL": 60}})));
    (zone, records)
}

#[tokio::test(start_paused = true)]
async fn each_list_of_a_zone_answers_its_records() {
    for (service, list) in
        [("dnsZones", "all"), ("dnsZones", "recordsets"), ("dnsZones", "A"), ("privateDnsZones", "ALL")]
    {
        let (arm, caller) = estate().await;
        let (zone, records) = zone(&arm, service, 2);
        list_and_verify(&arm, &caller, &[format!("{zone}/{list}")], &records).await;
        assert_eq!(read(&arm, &caller, &records[0]).await, MEMBER, "{list}");
        assert_eq!(read(&arm, &caller, &records[1]).await == MEMBER, list != "A", "{list}");
    }
}

#[tokio::test(start_paused = true)]
async fn sweep_over_records_of_several_kinds_becomes_the_zones_one_list() {
    for service in ["dnsZones", "privateDnsZones"] {
        let (arm, caller) = estate().await;
        for record in &zone(&arm, service, 90).1 {
            read(&arm, &caller, record).await;
        }
        assert!(arm.counters().calls <= 15, "{:?}", arm.counters());
    }
}

/// https://github.com/kubernetes-sigs/external-dns/pull/4811
#[tokio::test(start_paused = true)]
async fn equal_lists_of_zones_cost_one_call_and_a_records_put_leaves_nics_cached() {
    let (arm, caller) = estate().await;
    let (zone, records) = zone(&arm, "dnsZones", 1);
    let zones = url(&arm.group().network("dnsZones"));
    let lists = join_all((0..8).map(|_| caller.get(&zones))).await;
    assert!(lists.iter().all(|list| list.json()["value"][0]["id"] == *zone));
    assert_eq!(arm.counters().calls, 1);

    arm.group().add_vm("vm", None);
    let (nics, all) = (url(&arm.group().network("networkInterfaces")), url(&format!("{zone}/all")));
    for list in [&nics, &all] {
        assert_eq!(caller.get(list).await.status, 200);
    }
    assert!(caller.put(&url(&records[0]), &json!({"properties": {"TTL": 5}})).await.status.is_success());
    assert!(caller.get(&nics).await.is_hit());
    assert_eq!(read(&arm, &caller, &records[0]).await, "fwd=miss");
    assert!(!caller.get(&all).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn subscriptions_list_answers_network_members_in_any_group_until_a_write() {
    let (arm, caller) = estate().await;
    let subscription = arm.group().id().split('/').nth(2).unwrap().to_owned();
    let other = arm.add_group(&subscription, "other");
    let (addresses, disk) = ([arm.group().add_public_ip("a"), other.add_public_ip("b")], other.add_disk("d"));
    other.add_cluster_network();
    let subnets = format!("{}/subnets", arm.members(&other.network("virtualNetworks"))[0]);
    let kinds = ["Network/publicIPAddresses", "Network/virtualNetworks", "Compute/disks"];
    let lists = kinds.map(|kind| format!("/subscriptions/{subscription}/providers/Microsoft.{kind}"));
    let ids = [&addresses[..], &arm.members(&subnets)[..1]].concat();
    list_and_verify(&arm, &caller, &lists, &ids).await;
    for id in &ids {
        assert_eq!(read(&arm, &caller, id).await, MEMBER, "{id}");
    }
    assert_eq!(read(&arm, &caller, &disk).await, "fwd=miss");
    caller.put(&url(&addresses[1]), &json!({"location": "eastus", "tags": {"new": "1"}})).await;
    assert_eq!(caller.get(&url(&addresses[1])).await.json()["tags"]["new"], "1");
}

/// https://github.com/hashicorp/terraform-provider-azurerm/issues/14265
#[tokio::test(start_paused = true)]
async fn registration_made_outside_shows_within_the_network_ttl() {
    let rig = Scripted::new(Config::default(), |_, _| {}).await;
    for providers in ["providers", "providers/Microsoft.Web"].map(|tail| url(&format!("/subscriptions/s1/{tail}"))) {
        let first = serial(&rig.caller.get(&providers).await);
        assert_eq!(serial(&rig.get_after(10.0, &providers).await), first);
        assert_eq!(serial(&rig.get_after(5.0, &providers).await), first + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn extra_type_lives_its_own_ttl_and_its_children_are_not_cached() {
    let rig = Scripted::new(config(ACCOUNTS), |_, _| {}).await;
    let urls = [
        "microsoft.storage/STORAGEACCOUNTS/a",
        "Microsoft.Storage/storageAccounts",
        "Any.Provider/things/a",
        "Microsoft.Storage/storageAccounts/a/blobServices/default",
    ];
    let urls = urls.map(|tail| url(&format!("{GROUP}/providers/{tail}")));
    let hits = async |seconds| {
        sleep(Duration::from_secs(seconds)).await;
        let mut hits = Vec::new();
        for url in &urls {
            hits.push(rig.caller.get(url).await.is_hit());
        }
        hits
    };
    hits(0).await;
    assert_eq!(hits(5).await, [true, true, true, false]);
    assert_eq!(hits(5).await, [true, true, false, false]);
}

#[tokio::test]
async fn any_write_in_its_subscription_outdates_an_extra_type() {
    let rig = Wired::with(config(ACCOUNTS)).await;
    let account = url(&format!("{GROUP}/providers/Microsoft.Storage/storageAccounts/a"));
    for (written, survives) in [
        (account.clone(), false),
        (vm(), false),
        (network("dnsZones/z/A/a"), false),
        (url("/subscriptions/s1/providers/Microsoft.Authorization/roleAssignments/a"), false),
        (url("/subscriptions/s1/providers/Unknown.Provider/things/a"), false),
        (vm().replace("/s1/", "/s2/"), true),
    ] {
        rig.warm(&account).await;
        rig.caller.put(&written, &json!({})).await;
        assert_eq!(rig.is_cached(&account).await, survives, "{written}");
    }
}

#[test]
fn extra_type_that_holds_secrets_stops_start_up() {
    let setting =
        armcache::config::Override::new("here", "ttl.extra_types", "{'Microsoft.Network/connections' = '5s'}");
    let error = Config::load(None, &[setting]).unwrap_err().to_string();
    assert!(error.contains("Microsoft.Network/connections") && error.contains("shared keys"), "{error}");
}
