//! Probes, metrics, and listing and purging entries.

use harness::metric;
use http::Request;

use crate::{scene::Scene, wire};

#[tokio::test]
async fn probes_pass_and_metrics_count_what_happened() {
    let scene = Scene::new(1).await;
    let proxy = scene.serve(|command| command);
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(wire::plain(proxy.admin(), "GET", probe).await.status, 200);
    }
    for _ in 0..3 {
        scene.get(&proxy, "").await;
    }
    let metrics = String::from_utf8(wire::plain(proxy.admin(), "GET", "/metrics").await.body.into()).unwrap();
    let kind = ("type", "Microsoft.Compute/virtualMachineScaleSets");
    assert_eq!(metric(&metrics, "requests_total", &[kind, ("outcome", "hit")]), 2.0);
    assert_eq!(metric(&metrics, "upstream_requests_total", &[kind, ("status", "200")]), 1.0);
    assert_eq!(metric(&metrics, "request_duration_seconds_count", &[]), 3.0);
    assert_eq!(metric(&metrics, "cache_entries", &[]), 1.0);
    assert!(metric(&metrics, "cache_bytes", &[]) > 1000.0);
}

#[tokio::test]
async fn entries_are_listed_without_bodies() {
    let scene = Scene::new(1).await;
    let proxy = scene.serve(|command| command);
    scene.get(&proxy, "").await;
    let vm = scene.get(&proxy, "/virtualMachines/0").await.json();
    assert_eq!(wire::plain(proxy.admin(), "GET", "/entries").await.json()["total"], 2);
    let listing =
        wire::plain(proxy.admin(), "GET", &format!("/entries?prefix={}/VIRTUALMACHINES", scene.pool)).await.json();
    let [entry] = &listing["value"].as_array().unwrap()[..] else { panic!("{listing}") };
    assert!(entry["url"].as_str().unwrap().contains("/virtualmachines/0?") && entry["bytes"].as_u64() > Some(1000));
    assert!(!listing.to_string().contains(vm["properties"]["vmId"].as_str().unwrap()));
}

#[tokio::test]
async fn purge_covers_its_prefix_and_spares_other_resources() {
    let scene = Scene::new(1).await;
    let proxy = scene.serve(|command| command);
    let purge =
        async |prefix: &str| wire::plain(proxy.admin(), "DELETE", &format!("/entries?prefix={prefix}")).await.status;
    let vm = format!("{}/virtualMachines/0", scene.pool.to_uppercase());
    let ancestors = vm.match_indices('/').map(|(at, _)| &vm[..at.max(1)]);
    for prefix in ancestors.chain([vm.as_str()]) {
        scene.get(&proxy, "/virtualMachines/0").await;
        assert_eq!(purge(prefix).await, 204);
        assert!(!scene.get(&proxy, "/virtualMachines/0").await.is_hit(), "{prefix}");
    }
    assert_eq!(purge(&format!("{}-other", scene.pool)).await, 204);
    assert_eq!(purge("").await, 400);
    assert!(scene.get(&proxy, "/virtualMachines/0").await.is_hit());
}

#[tokio::test]
async fn entries_need_loopback_or_the_admin_token() {
    let scene = Scene::new(1).await;
    let (open, locked) =
        (scene.serve(|command| command), scene.serve(|command| command.env("ARMCACHE_ADMIN_TOKEN", "sesame\n")));
    for (proxy, token, status) in [
        (&open, "", 403),
        (&open, "sesame", 403),
        (&locked, "", 403),
        (&locked, "guess", 403),
        (&locked, "sesame", 200),
    ] {
        let request = Request::get("/entries")
            .header("host", "armcache.example")
            .header("authorization", format!("Bearer {token}"));
        assert_eq!(wire::http1(wire::tcp(proxy.admin()).await, request).await.status, status, "{token:?}");
    }
}

#[tokio::test]
async fn listing_matches_whole_segments() {
    let scene = Scene::new(11).await;
    let proxy = scene.serve(|command| command);
    for rest in ["/virtualMachines/1", "/virtualMachines/1/instanceView", "/virtualMachines/10"] {
        scene.get(&proxy, rest).await;
    }
    for (rest, total) in [("/virtualMachines/1", 2), ("/virtualMachines/", 3), ("/virtual", 0)] {
        let listing = wire::plain(proxy.admin(), "GET", &format!("/entries?prefix={}{rest}", scene.pool)).await;
        assert_eq!(listing.json()["total"], total, "{rest}");
    }
}
