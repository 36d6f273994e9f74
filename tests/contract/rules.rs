//! `[[rules]]` shorten TTLs for some callers, and requests are counted by client family.

use harness::Caller;

use crate::rig::*;

const AUTOSCALER: &str = "azsdk-go-armcompute/v7 (go1.24; linux) cluster-autoscaler/v1.33";

/// Whether `caller` is given an entry of its own principal that is `age` seconds old.
async fn is_served(rig: &Scripted, caller: &Caller, age: f64) -> bool {
    caller.with("user-agent", "filler").with("cache-control", "no-cache").get(&vm()).await;
    let calls = rig.calls();
    after(age, caller.get(&vm())).await;
    rig.calls() == calls
}

async fn ruled(rules: &str) -> Scripted {
    Scripted::new(config(&format!("rules = [{rules}]")), |_, _| {}).await
}

#[tokio::test(start_paused = true)]
async fn client_rule_caps_that_familys_reads_alone() {
    let rig = ruled("{ client = 'Cluster-Autoscaler', max_ttl = '2s' }").await;
    let autoscaler = rig.caller.with("user-agent", AUTOSCALER);
    assert!(is_served(&rig, &autoscaler, 1.0).await);
    assert!(!is_served(&rig, &autoscaler, 2.0).await);
    assert!(is_served(&rig, &rig.caller.with("user-agent", "azsdk-go-armcompute/v7"), 30.0).await);
}

#[tokio::test(start_paused = true)]
async fn principal_rule_matches_an_object_id_or_an_application_id() {
    for (name, spares_bob) in [("ALICE", true), ("app", false)] {
        let rig = ruled(&format!("{{ principal = '{name}', max_ttl = '0s' }}")).await;
        assert!(!is_served(&rig, &rig.caller, 0.001).await, "{name}");
        assert_eq!(is_served(&rig, &Caller::new(&rig.proxy, &token("bob", "first")), 30.0).await, spares_bob);
    }
}

#[tokio::test(start_paused = true)]
async fn rule_with_client_and_principal_needs_both() {
    let rig = ruled("{ client = 'cluster-autoscaler', principal = 'alice', max_ttl = '1s' }").await;
    let bob = Caller::new(&rig.proxy, &token("bob", "first"));
    assert!(!is_served(&rig, &rig.caller.with("user-agent", AUTOSCALER), 2.0).await);
    assert!(is_served(&rig, &rig.caller, 2.0).await);
    assert!(is_served(&rig, &bob.with("user-agent", AUTOSCALER), 2.0).await);
}

#[tokio::test(start_paused = true)]
async fn shortest_matching_rule_holds_and_max_ttl_never_lengthens() {
    let rig = ruled("{ principal = 'alice', max_ttl = '20s' }, { principal = 'app', max_ttl = '2s' }").await;
    assert!(!is_served(&rig, &rig.caller, 3.0).await);
    let longer = toml::from_str("rules = [{ principal = 'alice', max_ttl = '1h' }]").unwrap();
    let rig = Scripted::new(longer, |_, _| {}).await;
    assert!(!is_served(&rig, &rig.caller, 5.0).await);
}

#[tokio::test]
async fn requests_are_counted_by_client_family() {
    let rig = Wired::new().await;
    for (user_agent, family) in [
        (AUTOSCALER, "cluster-autoscaler"),
        ("AZURECLI/2.74.0 azsdk-python-core/1.31.0 Python/3.12", "az"),
        ("azsdk-python-azure-mgmt-compute/30.6.0", "python"),
        ("HashiCorp/go-azure-sdk HashiCorp Terraform/1.9 terraform-provider-azurerm/4.0", "terraform"),
        ("curl/8 \"} 1", "other"),
    ] {
        rig.caller.with("user-agent", user_agent).get(&vm()).await;
        assert_eq!(rig.metric("requests_total", &[("client", family)]), 1.0, "{user_agent}");
    }
}
