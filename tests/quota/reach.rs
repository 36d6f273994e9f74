//! A gate is no wider than what ARM refused.

use harness::Caller;
use http::Response;
use serde_json::{Value, json};

use crate::rig::*;

const PROVIDERS: &str = "/subscriptions/s/resourceGroups/g/providers";

/// A caller of an ARM that refuses each URL with `refused` in it, and is otherwise generous.
async fn refusing(error: Value) -> Caller {
    let caller = scripted(move |url| {
        let location = if url.contains("/west") { "westus" } else { "eastus" };
        match url.contains("refused") {
            true => {
                Response::builder().status(429).header("retry-after", 600).body(json!({"error": error}).to_string())
            }
            false => Response::builder().body(json!({"location": location, "value": []}).to_string()),
        }
        .unwrap()
    })
    .await;
    assert_eq!(status(&caller, "Microsoft.Web/sites/proof", "").await, 200);
    caller.with("cache-control", "no-cache")
}

async fn status(caller: &Caller, tail: &str, query: &str) -> u16 {
    caller.get(&format!("{}{query}", url(&format!("{PROVIDERS}/{tail}")))).await.status.as_u16()
}

/// After `refused` has been, the reads of `held` get a local 429, and those of `free` reach ARM.
async fn check(caller: &Caller, refused: &str, held: &[&str], free: &[&str]) {
    assert_eq!(status(caller, refused, "&refused").await, 429);
    for (tails, expected) in [(held, 429), (free, 200)] {
        for tail in tails {
            assert_eq!(status(caller, tail, "").await, expected, "{tail}");
        }
    }
}

fn collection() -> Value {
    json!({"code": "ResourceCollectionRequestsThrottled"})
}

fn compute(policy: &str) -> Value {
    json!({"code": "OperationNotAllowed", "details": [{"code": "TooManyRequests", "target": policy}]})
}

#[tokio::test(start_paused = true)]
async fn refused_list_holds_no_single_read() {
    for error in [collection(), json!({"code": "TooManyRequests"})] {
        let list = "Microsoft.Storage/storageAccounts";
        let accounts: Vec<_> = (0..20).map(|number| format!("{list}/a{number}")).collect();
        check(&refusing(error).await, list, &[list], &accounts.iter().map(String::as_str).collect::<Vec<_>>()).await;
    }
    let (disks, vms) = ("Microsoft.Compute/disks", "Microsoft.Compute/virtualMachines");
    check(&refusing(compute("HighCostGet3Min")).await, disks, &[disks], &["Microsoft.Compute/disks/d", vms]).await;
}

#[tokio::test(start_paused = true)]
async fn refusal_of_unknown_kind_holds_only_its_own_path() {
    let [own, other] = ["Microsoft.Web/sites/a", "Microsoft.Web/sites/b"];
    check(&refusing(json!({})).await, own, &[own], &[other]).await;
}

#[tokio::test(start_paused = true)]
async fn refused_zone_holds_no_other() {
    let [www, mail, list, other] = ["a.test/A/www", "a.test/A/mail", "a.test/A", "b.test/A/www"]
        .map(|end| format!("Microsoft.Network/dnsZones/{end}"));
    check(&refusing(collection()).await, &www, &[&www, &mail], &[&list, &other]).await;
}

#[tokio::test(start_paused = true)]
async fn refusal_by_compute_holds_no_other_region_and_no_read_from_the_index() {
    let caller = refusing(compute("LowCostGetSubscriptionMaximum")).await;
    let [first, second, west] =
        ["east1", "east2", "west"].map(|name| format!("Microsoft.Compute/virtualMachines/{name}"));
    let set = "Microsoft.Compute/availabilitySets/set";
    for vm in [&*first, &second, &west, set] {
        assert_eq!(status(&caller, vm, "").await, 200);
    }
    check(
        &caller,
        &first,
        &[&second, set, &format!("{second}/instanceView"), &format!("{second}/extensions/x")],
        &[&west],
    )
    .await;
    assert_eq!(status(&caller, &first, "&useResourceGraph=true").await, 200);
}
