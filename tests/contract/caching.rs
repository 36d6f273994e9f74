//! What is stored, under which key, and what a hit carries.

use std::io::Read;

use http::Method;
use serde_json::json;
use wiremock::ResponseTemplate;

use crate::rig::*;

#[tokio::test]
async fn each_class_of_the_table_is_cached() {
    let rig = Wired::new().await;
    let computes = "virtualMachines virtualMachines/a virtualMachines/a/instanceView virtualMachineScaleSets/a \
        virtualMachineScaleSets/a/virtualMachines virtualMachineScaleSets/a/virtualMachines/0/instanceView \
        virtualMachineScaleSets/a/networkInterfaces virtualMachineScaleSets/a/publicIPAddresses \
        disks/a snapshots/a availabilitySets/a";
    let networks = "networkInterfaces/a loadBalancers loadBalancers/a/backendAddressPools/b publicIPAddresses/a \
        publicIPPrefixes/a virtualNetworks/a/subnets/b networkSecurityGroups/a routeTables/a/routes natGateways/a \
        privateLinkServices/a privateEndpoints/a";
    let wide = "providers providers/Microsoft.Compute providers/Microsoft.Compute/virtualMachines \
        providers/Microsoft.Compute/skus providers/Microsoft.Compute/locations/west/vmSizes";
    let wide = wide.split(' ').map(|tail| format!("/subscriptions/s1/{tail}?api-version=1"));
    for url in computes.split(' ').map(compute).chain(networks.split(' ').map(network)).chain(wide) {
        assert_eq!(rig.caller.get(&url).await.cache_status(), "fwd=miss", "{url}");
        assert!(rig.is_cached(&url).await, "{url}");
    }
    assert_eq!(rig.metric("requests_total", &[("type", "Microsoft.Compute/disks"), ("outcome", "hit")]), 1.0);
}

#[tokio::test]
async fn secrets_polls_and_unknown_types_are_never_stored() {
    let rig = Wired::new().await;
    rig.warm(&vm()).await;
    for url in [
        format!("{}&$expand=userData", vm()),
        format!("{}&%24Expand=instanceView,USERDATA", vm()),
        compute("virtualMachines/vm/runCommands/script"),
        network("connections/vpn/sharedkey"),
        network("virtualNetworks/v/CheckIPAddressAvailability"),
        format!("{GROUP}/providers/Microsoft.Storage/storageAccounts/a?api-version=1"),
        format!("{GROUP}/resources?api-version=1"),
        format!("{OPERATION}?api-version=1"),
    ] {
        rig.caller.get(&url).await;
        assert!(!rig.is_cached(&url).await, "{url}");
    }
}

#[tokio::test]
async fn paths_that_arm_might_read_otherwise_are_never_stored() {
    let rig = Wired::new().await;
    for name in ["a%2Fb", "a.", "a%20", "a%2541", "a;b", "%ff", "a//instanceView"] {
        let url = compute(&format!("virtualMachines/{name}"));
        rig.caller.get(&url).await;
        assert!(!rig.is_cached(&url).await, "{url}");
    }
}

#[tokio::test]
async fn errors_and_other_statuses_than_200_are_never_stored() {
    let rig = Wired::new().await;
    for status in [202, 206, 307, 400, 403, 404, 409, 500, 503] {
        rig.on("GET", &vm(), error(status, "Code"));
        assert_eq!(rig.caller.get(&vm()).await.status, status);
        assert!(!rig.is_cached(&vm()).await, "{status}");
    }
}

#[tokio::test]
async fn empty_200_is_never_stored() {
    let rig = Wired::new().await;
    for url in [vm(), compute("disks"), METADATA.to_owned()] {
        for body in ["", "\r\n", "{}", "{ }", "[]", "null"] {
            rig.on("GET", &url, ResponseTemplate::new(200).set_body_string(body));
            assert_eq!(rig.caller.get(&url).await.body, body);
            assert!(!rig.is_cached(&url).await, "{url}: {body:?}");
        }
    }
}

#[tokio::test]
async fn write_response_is_not_stored() {
    let rig = Wired::new().await;
    rig.warm(&compute("snapshots/a")).await;
    let written = serial(&rig.caller.put(&vm(), &json!({})).await);
    assert_eq!(serial(&rig.caller.get(&vm()).await), written + 1);
}

#[tokio::test]
async fn requests_that_only_arm_can_answer_neither_use_nor_fill_the_cache() {
    let rig = Wired::new().await;
    for (name, value) in [
        ("if-none-match", "\"1\""),
        ("if-match", "\"1\""),
        ("if-modified-since", "Sat, 01 Jan 2000 00:00:00 GMT"),
        ("range", "bytes=0-1"),
        ("x-ms-authorization-auxiliary", "Bearer other"),
        ("cache-control", "no-store"),
    ] {
        rig.warm(&vm()).await;
        assert_eq!(rig.caller.with(name, value).get(&vm()).await.cache_status(), "fwd=bypass", "{name}");
        assert_eq!(rig.last_request().await.headers[name], value);
        // The older entry would go backwards, and the newer answer is not the cache's.
        assert!(!rig.is_cached(&vm()).await, "{name}");
    }
    assert_eq!(rig.caller.send(Method::HEAD, &vm(), "").await.cache_status(), "fwd=bypass");
    assert_eq!(rig.caller.send(Method::GET, &vm(), "body").await.cache_status(), "fwd=bypass");
}

#[tokio::test]
async fn no_cache_fetches_and_refreshes_the_entry() {
    let rig = Wired::new().await;
    for (name, value) in [("cache-control", "No-Cache"), ("cache-control", "max-age=0"), ("pragma", "no-cache")] {
        let before = serial(&rig.caller.get(&vm()).await);
        assert_eq!(serial(&rig.caller.with(name, value).get(&vm()).await), before + 1, "{value}");
        assert_eq!(serial(&rig.caller.get(&vm()).await), before + 1, "{value}");
    }
}

#[tokio::test]
async fn spellings_of_one_url_share_an_entry_and_arm_gets_the_callers() {
    let rig = Wired::new().await;
    let first = "//subscriptions/S1/resourcegroups/RG/providers/microsoft.compute/virtualMachines/%76m/?%24expand=a+b&api-version=1";
    rig.caller.get(first).await;
    assert_eq!(rig.last_target().await, first);
    assert!(rig.is_cached(&format!("{}&$expand=a%20b", vm())).await);
}

#[tokio::test]
async fn other_queries_have_entries_of_their_own() {
    let rig = Wired::new().await;
    for query in ["", "0", "&$expand=instanceView", "&$filter=a", "&$filter=A", "&a=1&b=2", "&a=1%26b%3D2"] {
        let url = format!("{}{query}", vm());
        assert!(!rig.is_cached(&url).await, "{query}");
        assert!(rig.is_cached(&url).await, "{query}");
    }
}

#[tokio::test]
async fn hit_replays_only_allowed_headers_despite_arms_no_cache() {
    let rig = Wired::new().await;
    let private = [
        "x-ms-request-id",
        "x-ms-correlation-request-id",
        "x-ms-client-request-id",
        "x-ms-operation-identifier",
        "x-ms-request-charge",
        "set-cookie",
        "x-not-yet-invented",
    ];
    let answer = ok(json!({"name": "vm"})).insert_header("etag", "\"7\"").insert_header("cache-control", "no-cache");
    rig.on("GET", &vm(), answer.append_headers(private.map(|name| (name, "1"))));
    let (miss, hit) = (rig.caller.get(&vm()).await, rig.caller.with("x-callers-own", "1").get(&vm()).await);
    assert!(private.iter().all(|name| miss.header(name) == Some("1")), "{miss:?}");
    let mut names: Vec<_> = hit.headers.keys().map(|name| name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["age", "cache-control", "cache-status", "content-type", "etag"]);
    assert_eq!((hit.header("cache-status"), hit.header("etag")), (Some("armcache; hit"), Some("\"7\"")));
    assert_eq!(hit.body, miss.body);
}

#[tokio::test]
async fn hit_echoes_the_callers_request_id_only_when_asked() {
    let rig = Wired::new().await;
    rig.warm(&vm()).await;
    let caller = rig.caller.with("x-ms-client-request-id", "mine");
    assert_eq!(caller.get(&vm()).await.header("x-ms-client-request-id"), None);
    let asked = caller.with("x-ms-return-client-request-id", "true").get(&vm()).await;
    assert_eq!((asked.cache_status(), asked.header("x-ms-client-request-id")), ("hit", Some("mine")));
}

#[tokio::test]
async fn gzip_goes_only_to_callers_that_accept_it() {
    let rig = Wired::new().await;
    rig.on("GET", &vm(), ok(json!({"name": "x".repeat(20_000)})));
    let plain = rig.caller.get(&vm()).await;
    for (accepted, is_zipped) in [("gzip", true), ("br, GZIP;q=0.5", true), ("gzip;q=0", false), ("identity", false)] {
        let hit = rig.caller.with("accept-encoding", accepted).get(&vm()).await;
        assert_eq!(hit.header("content-encoding"), is_zipped.then_some("gzip"), "{accepted}");
        assert_eq!(hit.header("vary"), Some("Accept-Encoding"));
        let mut body = Vec::new();
        match is_zipped {
            true => drop(flate2::read::GzDecoder::new(&hit.body[..]).read_to_end(&mut body).unwrap()),
            false => body.extend(&hit.body),
        }
        assert_eq!(body, plain.body);
    }
    assert_eq!(rig.calls().await, 1);
}

#[tokio::test]
async fn entry_count_follows_what_is_stored_replaced_and_dropped() {
    let rig = Wired::new().await;
    rig.warm(&vm()).await;
    rig.warm(SKUS).await;
    let refresh = rig.caller.with("cache-control", "no-cache");
    refresh.get(&vm()).await;
    assert_eq!(rig.metric("cache_entries", &[]), 2.0);
    rig.on("GET", &vm(), error(403, "AuthorizationFailed"));
    refresh.get(&vm()).await;
    assert_eq!(rig.metric("cache_entries", &[]), 1.0);
}
