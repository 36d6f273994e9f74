//! How long an answer lives.

use armcache::Config;
use serde_json::json;

use crate::rig::*;

async fn numbering(config: Config) -> Scripted {
    Scripted::new(config, |_, _| {}).await
}

/// Fills `url`, and checks that it lives for `seconds` less at most a tenth of jitter.
async fn assert_lives(rig: &Scripted, url: &str, seconds: f64) {
    let first = serial(&rig.caller.get(url).await);
    after(seconds * 0.89, async {}).await;
    // Renews the token's trust.
    rig.caller.get(GROUP).await;
    assert_eq!(serial(&rig.caller.get(url).await), first, "{url} expired early");
    after(seconds * 0.11 + 0.001, rig.caller.get(GROUP)).await;
    assert_ne!(serial(&rig.caller.get(url).await), first, "{url} outlived {seconds} s");
}

#[tokio::test(start_paused = true)]
async fn each_class_has_its_default_ttl() {
    let rig = numbering(Config::default()).await;
    assert_lives(&rig, &vm(), 5.0).await;
    assert_lives(&rig, &compute("virtualMachineScaleSets/a/networkInterfaces"), 5.0).await;
    assert_lives(&rig, &network("loadBalancers/a"), 15.0).await;
    assert_lives(&rig, SKUS, 3600.0).await;
    assert_lives(&rig, METADATA, 3600.0).await;
}

#[tokio::test(start_paused = true)]
async fn a_types_own_ttl_covers_its_children_and_no_other_type() {
    let rig = numbering(toml::from_str("ttl.types = { 'microsoft.network/ROUTETABLES' = '40s' }").unwrap()).await;
    assert_lives(&rig, &network("routeTables/a"), 40.0).await;
    assert_lives(&rig, &network("routeTables/b/routes/c"), 40.0).await;
    assert_lives(&rig, &network("natGateways/a"), 15.0).await;
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_expiry_and_only_shortens_it() {
    let rig = numbering(Config::default()).await;
    let urls: Vec<_> = (0..100).map(|number| network(&format!("publicIPPrefixes/{number}"))).collect();
    let hits = async |urls: &[String]| {
        let mut hits = 0;
        for url in urls {
            hits += usize::from(rig.caller.get(url).await.is_hit());
        }
        hits
    };
    hits(&urls).await;
    let halfway = after(14.25, hits(&urls[..50])).await;
    assert!(0 < halfway && halfway < 50, "{halfway}");
    assert_eq!(after(0.75, hits(&urls[50..])).await, 0);
}

#[tokio::test(start_paused = true)]
async fn age_counts_from_the_sending_of_the_fetch() {
    let rig = Scripted::new(Config::default(), |_, answer| answer.delay = std::time::Duration::from_secs(3)).await;
    rig.caller.get(&vm()).await;
    assert_eq!(rig.get_after(1.0, &vm()).await.header("age"), Some("4"));
    assert!(!rig.get_after(1.0, &vm()).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn max_age_of_a_request_shortens_the_ttl_and_never_lengthens_it() {
    let rig = numbering(Config::default()).await;
    let aged = async |limit: &str| rig.caller.with("cache-control", limit).get(&vm()).await.is_hit();
    rig.caller.get(&vm()).await;
    assert!(after(3.0, aged("max-age=4")).await);
    assert!(!aged("public, max-age=2").await);
    assert!(!aged("max-age=soon").await);
    assert!(!after(5.0, aged("max-age=600")).await);
}

#[tokio::test(start_paused = true)]
async fn body_in_a_transitional_state_lives_five_seconds() {
    for (url, key, state, is_settled) in [
        (vm(), "provisioningState", "Updating", false),
        (network("natGateways/a"), "provisioningState", "deleting", false),
        (compute("disks"), "provisioningState", "SomethingNew", false),
        ("/subscriptions/s1/providers?api-version=1".into(), "registrationState", "Registering", false),
        ("/subscriptions/s1/providers?api-version=1".into(), "registrationState", "NotRegistered", true),
        (vm(), "provisioningState", "Succeeded", true),
        (vm(), "provisioningState", "FAILED", true),
    ] {
        let rig = Scripted::new(config(""), move |_, answer| answer.body["value"] = json!([{key: state}])).await;
        rig.caller.get(&url).await;
        assert!(rig.get_after(4.0, &url).await.is_hit(), "{state}");
        assert_eq!(rig.get_after(1.0, &url).await.is_hit(), is_settled, "{state}");
    }
}

#[tokio::test(start_paused = true)]
async fn body_fetched_within_thirty_seconds_of_a_write_lives_five() {
    for (wait, is_settled) in [(0.0, false), (29.0, false), (31.0, true)] {
        let rig = numbering(config("")).await;
        rig.caller.put(&vm(), &json!({})).await;
        let related = compute("disks/a");
        rig.get_after(wait, &related).await;
        assert!(rig.get_after(4.0, &related).await.is_hit(), "{wait}");
        assert_eq!(rig.get_after(1.0, &related).await.is_hit(), is_settled, "{wait}");
    }
}

/// ARM answers its first call, and fails every later read with `status`.
async fn failing(toml: &str, status: u16) -> Scripted {
    let config = toml::from_str(&format!("ttl.catalog = '5s'\n{toml}")).unwrap();
    Scripted::new(config, move |request, answer| {
        answer.status = if answer.serial > 1 && request.method() == "GET" { status } else { 200 }
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn only_catalog_entries_and_types_that_opt_in_outlive_their_ttl_when_arm_fails() {
    let opt_in = "cache.stale_on_error = ['Microsoft.Compute/virtualMachines']";
    for (toml, url, is_served) in
        [("", SKUS.into(), true), ("", vm(), false), (opt_in, vm(), true), (opt_in, compute("disks/a"), false)]
    {
        let rig = failing(toml, 503).await;
        rig.caller.get(&url).await;
        let reply = rig.get_after(6.0, &url).await;
        let expected = if is_served { (200, "hit; detail=stale") } else { (503, "fwd=miss") };
        assert_eq!((reply.status.as_u16(), reply.cache_status()), expected, "{toml} {url}");
    }
}

#[tokio::test(start_paused = true)]
async fn expired_entry_does_not_hide_a_refusal_a_write_or_its_own_great_age() {
    for status in [401, 403, 404] {
        let rig = failing("", status).await;
        rig.caller.get(SKUS).await;
        assert_eq!(rig.get_after(6.0, SKUS).await.status, status);
    }

    let rig = failing("", 503).await;
    rig.caller.get(SKUS).await;
    rig.caller.post("/subscriptions/s1/providers/Microsoft.Compute/register", &json!({})).await;
    assert_eq!(rig.get_after(6.0, SKUS).await.status, 503);

    let rig = failing("cache.max_stale = '10s'", 503).await;
    rig.caller.get(SKUS).await;
    assert_eq!(rig.get_after(15.0, SKUS).await.status, 503);
}
