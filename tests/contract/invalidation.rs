//! What a write, or the end of its operation, outdates.

use harness::Caller;
use http::Method;
use serde_json::json;
use wiremock::ResponseTemplate;

use crate::rig::*;

/// Each top-level type, and the types that a write to it changes too.
const RELATIONS: [(&str, &str); 15] = [
    (
        "virtualMachines",
        "disks availabilitySets virtualMachineScaleSets networkInterfaces publicIPAddresses loadBalancers \
         virtualNetworks networkSecurityGroups",
    ),
    (
        "virtualMachineScaleSets",
        "disks virtualMachines networkInterfaces publicIPAddresses publicIPPrefixes loadBalancers virtualNetworks \
         networkSecurityGroups",
    ),
    ("disks", "virtualMachines virtualMachineScaleSets"),
    ("availabilitySets", "virtualMachines"),
    ("snapshots", ""),
    ("networkInterfaces", "networkInterfaces loadBalancers publicIPAddresses virtualNetworks networkSecurityGroups"),
    (
        "loadBalancers",
        "loadBalancers publicIPAddresses publicIPPrefixes networkInterfaces virtualNetworks privateLinkServices",
    ),
    ("publicIPAddresses", "publicIPPrefixes"),
    ("virtualNetworks", "virtualNetworks networkSecurityGroups routeTables natGateways"),
    ("natGateways", "publicIPAddresses publicIPPrefixes"),
    ("privateLinkServices", "loadBalancers virtualNetworks privateEndpoints networkInterfaces"),
    ("networkSecurityGroups", ""),
    ("routeTables", ""),
    ("publicIPPrefixes", ""),
    ("privateEndpoints", "privateLinkServices virtualNetworks networkInterfaces"),
];

fn resource(row: usize, name: &str) -> String {
    let tail = format!("{}/{name}", RELATIONS[row].0);
    if row < 5 { compute(&tail) } else { network(&tail) }
}

/// Which of `urls` are still cached after `act`.
async fn survivors<const N: usize>(rig: &Wired, urls: &[String; N], act: impl Future) -> [bool; N] {
    for url in urls {
        rig.warm(url).await;
    }
    act.await;
    let mut cached = [false; N];
    for (cached, url) in cached.iter_mut().zip(urls) {
        *cached = rig.is_cached(url).await;
    }
    cached
}

/// A resource that no write to the VM touches, and its twin in another subscription.
fn bystanders() -> [String; 2] {
    [network("routeTables/a"), network("routeTables/a").replace("/s1/", "/s2/")]
}

#[tokio::test]
async fn write_outdates_the_related_types_in_any_group_and_no_others() {
    let others = std::array::from_fn::<_, 15, _>(|row| resource(row, "other").replace("/rg/", "/elsewhere/"));
    for (row, (written, related)) in RELATIONS.iter().enumerate() {
        let rig = Wired::new().await;
        let cached = survivors(&rig, &others, rig.caller.put(&resource(row, "written"), &json!({}))).await;
        for ((other, _), is_cached) in RELATIONS.iter().zip(cached) {
            // A private endpoint's other end may be anywhere.
            let is_related = *written == "privateEndpoints" || related.split(' ').any(|name| name == *other);
            assert_eq!(is_cached, !is_related, "{other} after a write to {written}");
        }
    }
}

#[tokio::test]
async fn write_outdates_every_view_of_its_resource_for_every_principal() {
    let rig = Wired::new().await;
    let views = [
        vm(),
        vm().replace("version=1", "version=2"),
        format!("{}&$expand=instanceView", vm()),
        compute("virtualMachines/vm/instanceView"),
        compute("virtualMachines"),
        "/subscriptions/s1/providers/Microsoft.Compute/virtualMachines?api-version=1".into(),
    ];
    let bob = Caller::new(&rig.proxy, &token("bob", "first"));
    for (method, tail) in [(Method::PUT, ""), (Method::PATCH, ""), (Method::POST, "/restart"), (Method::DELETE, "")] {
        let url = compute(&format!("virtualMachines/vm{tail}")).to_uppercase();
        assert_eq!(survivors(&rig, &views, bob.send(method.clone(), &url, "")).await, [false; 6], "{method}");
    }
}

#[tokio::test]
async fn route_write_outdates_its_table_and_siblings_but_no_other_table() {
    let rig = Wired::new().await;
    let write = async || rig.caller.delete(&network("routeTables/a/routes/x")).await;
    // One at a time, since a newer answer to a list also retires its members' entries.
    for tail in ["", "/a", "/a/routes", "/a/routes/y", "/b"] {
        assert_eq!(survivors(&rig, &[network(&format!("routeTables{tail}"))], write()).await, [tail == "/b"], "{tail}");
    }
}

#[tokio::test]
async fn nics_and_public_ips_of_a_scale_set_follow_network_writes() {
    let rig = Wired::new().await;
    let urls = ["networkInterfaces", "virtualMachines/0/networkInterfaces/nic", "publicIPAddresses", "virtualMachines"];
    let urls = urls.map(|tail| compute(&format!("virtualMachineScaleSets/a/{tail}")));
    let cached = survivors(&rig, &urls, rig.caller.put(&network("loadBalancers/a"), &json!({}))).await;
    assert_eq!(cached, [false, false, false, true]);
}

#[tokio::test]
async fn write_invalidates_on_every_outcome_but_401_and_403() {
    for (status, code, cause) in [
        (200, "", Some("write")),
        (202, "", Some("write")),
        (400, "InvalidParameter", Some("write")),
        (412, "PreconditionFailed", Some("precondition_failed")),
        (409, "CanceledAndSupersededDueToAnotherOperation", Some("canceled")),
        (429, "RetryableError", Some("write")),
        (500, "InternalError", Some("write")),
        (401, "InvalidAuthenticationToken", None),
        (403, "AuthorizationFailed", None),
    ] {
        let rig = Wired::new().await;
        rig.on("PUT", &vm(), error(status, code));
        let bob = Caller::new(&rig.proxy, &token("bob", "first"));
        assert_eq!(survivors(&rig, &[vm()], bob.put(&vm(), &json!({}))).await, [cause.is_none()], "{status}");
        let labels: Vec<_> = cause.map(|cause| ("cause", cause)).into_iter().collect();
        assert_eq!(rig.metric("invalidations_total", &labels), f64::from(cause.is_some()), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn write_that_times_out_invalidates_and_is_not_retried() {
    let rig = Scripted::new(config("limits.write_timeout = '10s'"), |request, answer| {
        answer.delay = std::time::Duration::from_secs(if request.method() == "PUT" { 20 } else { 0 });
    })
    .await;
    let (url, body) = (vm(), json!({}));
    let (write, _) = tokio::join!(rig.caller.put(&url, &body), rig.get_after(9.0, &url));
    assert_own_error(&write, 504, "GatewayTimeout");
    assert_eq!(serial(&rig.caller.get(&url).await), 3);
}

#[tokio::test]
async fn poll_invalidates_its_writes_target_once_it_is_terminal() {
    let named = |status: &str| ok(json!({"status": status}));
    let superseded = json!({"code": "Canceled", "details": [{"code": "CanceledAndSupersededDueToAnotherOperation"}]});
    for (answer, cause) in [
        (named("InProgress"), None),
        (named("running"), None),
        (ResponseTemplate::new(202), None),
        (error(403, "AuthorizationFailed"), None),
        (error(401, "ExpiredAuthenticationToken"), None),
        (error(429, "TooManyRequests"), None),
        (named("Succeeded"), Some("operation_end")),
        (named("Failed"), Some("operation_end")),
        (named("Completed"), Some("operation_end")),
        (ok(json!({"status": "Canceled", "error": superseded})), Some("canceled")),
        (ok(json!({"name": "a Location poll's result"})), Some("operation_end")),
        (ok(json!(["Running"])), Some("operation_end")),
        (ResponseTemplate::new(200), Some("operation_end")),
        (ResponseTemplate::new(204), Some("operation_end")),
        (error(404, "NotFound"), Some("operation_end")),
        (error(500, "InternalError"), Some("operation_end")),
    ] {
        let (rig, case) = (Wired::new().await, format!("{answer:?}"));
        let link = rig.begin_operation(&vm()).await;
        rig.on("GET", OPERATION, answer);
        let bob = Caller::new(&rig.proxy, &token("bob", "first"));
        let cached = survivors(&rig, &[vm(), compute("disks/a"), network("routeTables/a")], bob.get(&link)).await;
        assert_eq!(cached, [cause.is_none(), cause.is_none(), true], "{case}");
        assert!(cause.is_none_or(|cause| rig.metric("invalidations_total", &[("cause", cause)]) == 1.0), "{case}");
    }
}

#[tokio::test]
async fn poll_tag_works_on_a_proxy_that_never_saw_the_write() {
    let link = Wired::new().await.begin_operation(&vm()).await;
    let rig = Wired::new().await;
    assert_eq!(survivors(&rig, &[vm(), network("routeTables/a")], rig.caller.get(&link)).await, [false, true]);
}

#[tokio::test]
async fn untagged_poll_outdates_its_subscription_and_a_damaged_tag_everything() {
    let rig = Wired::new().await;
    for (query, expected) in [("api-version=1", [false, true]), ("api-version=1&armcache-target=%%", [false, false])] {
        let poll = format!("{OPERATION}?{query}");
        assert_eq!(survivors(&rig, &bystanders(), rig.caller.get(&poll)).await, expected, "{query}");
    }
}

#[tokio::test]
async fn tags_write_is_a_write_to_the_tagged_resource() {
    let rig = Wired::new().await;
    let tags = compute("virtualMachines/vm/providers/Microsoft.Resources/tags/default");
    let cached = survivors(&rig, &[vm(), network("routeTables/a")], rig.caller.put(&tags, &json!({}))).await;
    assert_eq!(cached, [false, true]);
}

#[tokio::test]
async fn write_outside_the_table_outdates_its_subscription() {
    let rig = Wired::new().await;
    for tail in [
        "",
        "/providers/Microsoft.Resources/deployments/a",
        "/providers/Microsoft.ContainerService/managedClusters/a/agentPools/b",
        "/providers/Microsoft.Network/applicationGateways/a",
        "/providers/Microsoft.Compute/disks/%C3%89",
    ] {
        let url = format!("{GROUP}{tail}?api-version=1");
        assert_eq!(survivors(&rig, &bystanders(), rig.caller.delete(&url)).await, [false, true], "{tail}");
    }
}

#[tokio::test]
async fn write_that_can_reach_another_subscription_outdates_everything() {
    let rig = Wired::new().await;
    for (method, url, body) in [
        (Method::POST, "/batch?api-version=1".into(), ""),
        (Method::POST, format!("{GROUP}/moveResources"), ""),
        (Method::PUT, network("virtualNetworks/a/virtualNetworkPeerings/b"), ""),
        (Method::PUT, network("privateLinkServices/a/privateEndpointConnections/b"), ""),
        (Method::PUT, network("virtualNetworks/a"), r#"{"id": "/Subscriptions/s2/resourceGroups/rg"}"#),
        (Method::PUT, network("virtualNetworks/a"), r#"{"id": "\/subscriptions\/s2\/resourceGroups\/rg"}"#),
        (Method::PUT, network("virtualNetworks/a"), r#"{"id": "/subscriptions/s10/resourceGroups/rg"}"#),
        (Method::PUT, compute("disks/../../../../../../s2"), ""),
    ] {
        assert_eq!(
            survivors(&rig, &bystanders(), rig.caller.send(method, &url, body)).await,
            [false; 2],
            "{url} {body}"
        );
    }
    let (url, own) = (network("natGateways/a"), json!({"id": "/subscriptions/S1/resourceGroups/rg"}));
    assert_eq!(survivors(&rig, &bystanders(), rig.caller.put(&url, &own)).await, [true; 2]);
}

#[tokio::test]
async fn post_that_only_reads_outdates_nothing() {
    let rig = Wired::new().await;
    for url in [
        "/providers/Microsoft.ResourceGraph/resources?api-version=1".into(),
        format!("{GROUP}/providers/Microsoft.Storage/storageAccounts/a/listKeys"),
        network("networkInterfaces/a/effectiveRouteTable"),
        compute("virtualMachines/vm/retrieveBootDiagnosticsData"),
    ] {
        let urls = [vm(), network("networkInterfaces/a")];
        assert_eq!(survivors(&rig, &urls, rig.caller.post(&url, &json!({}))).await, [true; 2], "{url}");
    }
}

#[tokio::test]
async fn request_that_arm_does_not_authenticate_outdates_nothing() {
    let rig = Wired::new().await;
    let (nobody, stranger) = (Caller::anonymous(&rig.proxy), Caller::new(&rig.proxy, "made-up"));
    let tagged = format!("{METADATA}&armcache-target=x");
    rig.on("PUT", &vm(), error(400, "InvalidParameter"));
    for (caller, method, url) in [
        (&nobody, Method::GET, tagged.as_str()),
        (&nobody, Method::GET, OPERATION),
        (&nobody, Method::PUT, &vm()),
        (&stranger, Method::GET, &tagged),
        (&stranger, Method::PUT, METADATA),
    ] {
        assert_eq!(survivors(&rig, &[vm()], caller.send(method.clone(), url, "")).await, [true], "{method} {url}");
    }
}

#[tokio::test]
async fn unproven_token_invalidates_unless_the_gateway_refused_its_url() {
    for (status, code, cause, survives) in [
        (400, "MissingApiVersionParameter", "gateway", true),
        (404, "SubscriptionNotFound", "gateway", true),
        (404, "SubscriptionNotFound", "service", false),
        (404, "ResourceGroupNotFound", "gateway", false),
    ] {
        for (method, url) in [(Method::PUT, vm()), (Method::GET, OPERATION.to_owned())] {
            let rig = Wired::new().await;
            rig.on(method.as_str(), &url, error(status, code).insert_header("x-ms-failure-cause", cause));
            let stranger = Caller::new(&rig.proxy, "made-up");
            let cached = survivors(&rig, &[vm()], stranger.send(method.clone(), &url, "")).await;
            assert_eq!(cached, [survives], "{method} {code} from {cause}");
        }
    }
}
