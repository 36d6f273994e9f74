//! How lists are read and indexed, and what comes of one that fails.

use arm_simulator::{Fault, Matcher, ScaleSet};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::advance;

use crate::cluster::{Cluster, TTL, VERSION, url};

/// Settings under which the cache merges no pages.
const UNMERGED: [&str; 2] = ["shadow = true", "cache.max_entry_size = '8 KiB'"];

async fn paged(config: &str) -> (Cluster, String) {
    let cluster = Cluster::configured(config).await;
    cluster.arm.configure(|arm| (arm.page_size, arm.empty_pages) = (4, true));
    let set = cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 10));
    (cluster, set)
}

#[tokio::test(start_paused = true)]
async fn list_that_fails_is_that_error_on_every_route() {
    let faults = [
        (Fault::Status(503), 503),
        (Fault::Status(403), 403),
        (Fault::Throttle(600), 429),
        (Fault::Reset, 502),
        (Fault::Hang, 504),
        (Fault::Body("{}".into()), 502),
        (Fault::Body("<html>".into()), 502),
        (Fault::Body(r#"{"value": [{"name": "no id"}]}"#.into()), 502),
    ];
    for (fault, status) in faults {
        for (list, route) in [
            ("ScaleSets?", "nodeGroups"),
            ("Compute/virtualMachines?", "nodeGroups"),
            ("Compute/virtualMachines?", "nodes/plain"),
            ("pool/virtualMachines?", "nodeGroups/pool/instances"),
            ("pool/virtualMachines?", "nodes/pool_0"),
            ("pool/virtualMachines?", "instances?providerID=azure://{set}/virtualMachines/0"),
            ("networkInterfaces?", "nodes/pool_0?ips"),
        ] {
            let (cluster, set) = paged("").await;
            cluster.arm.inject(Matcher::url(list), fault.clone(), usize::MAX);
            let reply = cluster.get(&route.replace("{set}", &set)).await;
            assert_eq!(reply.status, status, "{fault:?} on {list} for {route}: {reply:?}");
            assert_eq!(reply.header("retry-after").is_some(), status == 429);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn pages_that_the_cache_does_not_merge_are_followed() {
    for config in UNMERGED {
        let (cluster, set) = paged(&format!("public_url = 'https://elsewhere.test'\n{config}")).await;
        assert_eq!(cluster.json("nodeGroups/pool/instances").await["value"].as_array().unwrap().len(), 10);
        cluster.assert_unknown("pool_10").await;
        cluster.arm.scale(&set, 11);
        assert_eq!(cluster.json("nodes/pool_10").await["state"], "present", "{config}");
    }
}

#[tokio::test(start_paused = true)]
async fn later_page_that_fails_gives_no_partial_answer() {
    let link = |link: &str| Fault::Body(json!({"value": [], "nextLink": link}).to_string());
    for config in UNMERGED.into_iter().chain([""]) {
        let set = paged(config).await.1;
        let circle = link(&format!("https://arm.test{set}/virtualMachines?{VERSION}&like-a-skiptoken=again"));
        let faults =
            [(Fault::Status(500), 500), (Fault::CutBody, 502), (link("https://other.test/a"), 502), (circle, 502)];
        for (fault, status) in faults {
            let (cluster, _) = paged(config).await;
            cluster.arm.configure(|arm| arm.empty_pages = false);
            cluster.arm.inject(Matcher::url("skiptoken"), fault.clone(), usize::MAX);
            assert_eq!(cluster.error("nodeGroups/pool/instances").await.0, status, "{config}: {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn index_is_built_once_for_each_generation_and_replaces_the_last() {
    let (cluster, _) = paged("").await;
    let mut sizes = Vec::new();
    for builds in [2.0, 4.0] {
        join_all((0..20).map(|_| cluster.json("nodes/pool_3"))).await;
        cluster.json("nodeGroups/pool/instances").await;
        assert_eq!(cluster.metric("index_builds_total"), builds);
        sizes.push(cluster.metric("index_bytes"));
        advance(TTL).await;
    }
    assert!(sizes[0] > 0.0 && sizes[0] == sizes[1], "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn answers_do_not_depend_on_room_for_indexes_or_on_a_ttl() {
    for config in ["inventory.max_size = '0 B'", "inventory.max_size = '2 KiB'", "ttl.compute = '0s'"] {
        let (cluster, _) = paged(config).await;
        assert_eq!(cluster.json("nodes/pool_9").await["state"], "present");
        cluster.assert_unknown("pool_10").await;
    }
}

#[tokio::test(start_paused = true)]
async fn lists_are_shared_with_the_callers_own_reads_and_obey_its_no_cache() {
    let cluster = Cluster::new().await;
    let set = cluster.arm.group().add_scale_set(ScaleSet::uniform("pool", 1));
    cluster.json("nodes/pool_0").await;
    assert!(cluster.caller.get(&format!("{set}/virtualMachines?$expand=instanceView&{VERSION}")).await.is_hit());
    cluster.arm.set_power_state(&format!("{set}/virtualMachines/0"), "stopped");
    assert_eq!(cluster.json("nodes/pool_0").await["powerState"], "running");
    let fresh = cluster.caller.with("cache-control", "no-cache").get(&url("nodes/pool_0")).await;
    assert_eq!(fresh.json()["powerState"], "stopped");
}

#[tokio::test(start_paused = true)]
async fn list_is_read_to_its_end_under_any_spelling_of_its_link() {
    for field in ["NextLink", "nextlink", "odata.nextLink", "@odata.nextLink"] {
        let (cluster, set) = paged("").await;
        let first = json!({"value": [], field: format!("https://arm.test{set}/virtualMachines?{VERSION}")});
        cluster.arm.inject(Matcher::url("pool/virtualMachines"), Fault::Body(first.to_string()), 1);
        assert_eq!(cluster.json("nodeGroups/pool/instances").await["value"].as_array().unwrap().len(), 10, "{field}");
    }
}
