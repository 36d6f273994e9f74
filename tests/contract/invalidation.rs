//! What a write, or the end of its operation, outdates.

use harness::{Caller, PROXY_ORIGIN};
use http::Method;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::rig::*;

/// Each top-level type, and the types that a write to it changes too.
const RELATIONS: [(&str, &str); 29] = [
    (
        "virtualMachines",
        "disks availabilitySets virtualMachineScaleSets networkInterfaces publicIPAddresses loadBalancers \
         virtualNetworks networkSecurityGroups proximityPlacementGroups hostGroups applicationGateways privateDnsZones",
    ),
    (
        "virtualMachineScaleSets",
        "disks virtualMachines networkInterfaces publicIPAddresses publicIPPrefixes loadBalancers virtualNetworks \
         networkSecurityGroups proximityPlacementGroups hostGroups applicationGateways privateDnsZones",
    ),
    ("disks", "virtualMachines virtualMachineScaleSets"),
    ("availabilitySets", "virtualMachines virtualMachineScaleSets proximityPlacementGroups"),
    ("proximityPlacementGroups", ""),
    ("hostGroups", "virtualMachines virtualMachineScaleSets"),
    ("diskEncryptionSets", "disks snapshots"),
    ("images", ""),
    ("galleries", ""),
    ("snapshots", ""),
    (
        "networkInterfaces",
        "networkInterfaces loadBalancers publicIPAddresses virtualNetworks networkSecurityGroups applicationGateways \
         privateDnsZones",
    ),
    (
        "loadBalancers",
        "loadBalancers publicIPAddresses publicIPPrefixes networkInterfaces virtualNetworks privateLinkServices",
    ),
    ("publicIPAddresses", "publicIPPrefixes dnsZones"),
    ("virtualNetworks", "virtualNetworks networkSecurityGroups routeTables natGateways privateDnsZones"),
    ("natGateways", "publicIPAddresses publicIPPrefixes"),
    ("privateLinkServices", "loadBalancers virtualNetworks privateEndpoints networkInterfaces"),
    ("networkSecurityGroups", ""),
    ("routeTables", ""),
    ("publicIPPrefixes", ""),
    ("privateEndpoints", "privateLinkServices virtualNetworks networkInterfaces"),
    ("applicationSecurityGroups", ""),
    (
        "applicationGateways",
        "publicIPAddresses virtualNetworks networkInterfaces privateEndpoints \
         applicationGatewayWebApplicationFirewallPolicies",
    ),
    ("applicationGatewayWebApplicationFirewallPolicies", "applicationGateways"),
    ("azureFirewalls", "publicIPAddresses virtualNetworks firewallPolicies ipGroups"),
    ("firewallPolicies", "firewallPolicies azureFirewalls ipGroups"),
    ("ipGroups", "azureFirewalls firewallPolicies"),
    ("bastionHosts", "publicIPAddresses virtualNetworks"),
    ("dnsZones", ""),
    ("privateDnsZones", "privateEndpoints"),
];

fn resource(row: usize, name: &str) -> String {
    let tail = format!("{}/{name}", RELATIONS[row].0);
    if row < 10 { compute(&tail) } else { network(&tail) }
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

/// Starts an operation on the VM, and gives its `Location` link.
async fn result_link(rig: &Wired) -> String {
    let link = rig.link(&format!("{OPERATION}?monitor=true&api-version=1"));
    rig.on("DELETE", &vm(), ResponseTemplate::new(202).insert_header("location", link));
    rig.caller.delete(&vm()).await.header("location").unwrap().to_owned()
}

fn batch(parts: &[(&str, &str)]) -> Value {
    let parts: Vec<_> = parts.iter().map(|(method, url)| json!({"httpMethod": method, "url": url})).collect();
    json!({"requests": parts})
}

#[tokio::test]
async fn write_outdates_the_related_types_in_any_group_and_no_others() {
    let others = std::array::from_fn::<_, 29, _>(|row| resource(row, "other").replace("/rg/", "/elsewhere/"));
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
        (error(404, "NotFound"), None),
        (error(400, "InvalidParameter"), None),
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
        "/providers/Microsoft.Network/virtualNetworkGateways/a",
        "/providers/Microsoft.ApiManagement/service/a",
        "/providers/Microsoft.Storage/storageAccounts/a",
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
        network("virtualNetworkGateways/a/getLearnedRoutes"),
        network("networkWatchers/a/nextHop"),
        "/subscriptions/s1/providers/Microsoft.CostManagement/query".into(),
        "/subscriptions/s1/providers/Microsoft.Insights/metrics".into(),
        "/subscriptions/s1/providers/Microsoft.Cdn/checkHostNameAvailability".into(),
        "/providers/Microsoft.Management/managementGroups/a/providers/Microsoft.CostManagement/forecast".into(),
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
        for method in [Method::PUT, Method::GET] {
            let rig = Wired::new().await;
            let url = if method == Method::PUT { vm() } else { result_link(&rig).await };
            rig.on(
                method.as_str(),
                url.trim_start_matches(PROXY_ORIGIN),
                error(status, code).insert_header("x-ms-failure-cause", cause),
            );
            let stranger = Caller::new(&rig.proxy, "made-up");
            let cached = survivors(&rig, &[vm()], stranger.send(method.clone(), &url, "")).await;
            assert_eq!(cached, [survives], "{method} {code} from {cause}");
        }
    }
}

#[tokio::test]
async fn get_that_polls_no_operation_outdates_nothing() {
    let rig = Wired::new().await;
    for url in [
        format!("{GROUP}/providers/Microsoft.ApiManagement/service/a/apis/b/operations/c"),
        format!("{GROUP}/providers/Microsoft.Resources/deployments/a/operations/1"),
        format!("{GROUP}/providers/Microsoft.Sql/managedInstances/a/operations/1"),
        "/providers/Microsoft.Authorization/providerOperations/Microsoft.Compute".into(),
        "/operations/x".into(),
        format!("{}&armcache-target=%%", compute("disks/a")),
        // Sound base64, of no target.
        format!("{}&armcache-target=eHl6", compute("disks/a")),
    ] {
        assert_eq!(survivors(&rig, &[vm()], rig.caller.get(&url)).await, [true], "{url}");
    }
    assert_eq!(rig.metric("invalidations_total", &[]), 0.0);
}

#[tokio::test]
async fn untagged_poll_ends_an_operation_unless_arm_does_not_know_it() {
    let rig = Wired::new().await;
    for url in [
        OPERATION,
        "/subscriptions/s1/providers/Microsoft.Compute/locations/west/DiskOperations/1",
        "/subscriptions/s1/providers/Microsoft.Network/locations/west/operationResults/1",
        "/subscriptions/s1/providers/Microsoft.Storage/locations/west/asyncoperations/1",
        "/subscriptions/s1/operationresults/1",
        &format!("{GROUP}/providers/Microsoft.Network/privateDnsOperationStatuses/1"),
        &format!("{GROUP}/providers/Microsoft.Resources/deployments/a/operationStatuses/1"),
    ] {
        let unrouted = error(400, "NoRegisteredProviderFound").insert_header("x-ms-failure-cause", "gateway");
        for (answer, survives) in [(ok(json!({})), false), (error(404, "NotFound"), true), (unrouted, true)] {
            rig.on("GET", url, answer);
            assert_eq!(survivors(&rig, &[vm()], rig.caller.get(url)).await, [survives], "{url}");
        }
    }
}

#[tokio::test]
async fn error_from_a_location_link_may_be_the_writes_own_and_invalidates() {
    let rig = Wired::new().await;
    let link = result_link(&rig).await;
    rig.on("GET", OPERATION, error(404, "NotFound"));
    assert_eq!(survivors(&rig, &[vm(), network("routeTables/a")], rig.caller.get(&link)).await, [false, true]);
}

#[tokio::test]
async fn harmless_write_leaves_compute_and_network_alone_unless_its_body_names_them() {
    let rig = Wired::new().await;
    let urls = [vm(), network("networkInterfaces/a"), vm().replace("/s1/", "/s2/")];
    let naming = |id: &str| json!({"properties": {"scopes": [path_of(id)]}}).to_string();
    let workspace = "/subscriptions/s2/resourceGroups/rg/providers/Microsoft.OperationalInsights/workspaces/a";
    for tail in [
        "Microsoft.Storage/storageAccounts/a/blobServices/default/containers/b",
        "Microsoft.KeyVault/vaults/a/secrets/b",
        "Microsoft.Authorization/roleAssignments/a",
        "Microsoft.Compute/virtualMachines/vm/providers/Microsoft.Authorization/roleAssignments/a",
        "Microsoft.Insights/metricAlerts/a",
    ] {
        let url = format!("{GROUP}/providers/{tail}?api-version=1");
        for (method, body, expected) in [
            (Method::DELETE, String::new(), [true; 3]),
            (Method::PUT, naming(workspace), [true; 3]),
            (Method::PUT, r#"{"actions": ["Microsoft.Compute/disks/read"]}"#.into(), [true; 3]),
            (Method::PUT, naming(&urls[0]), [false, false, true]),
            (Method::PUT, naming(&urls[1]).replace('/', "\\/"), [false, false, true]),
            (Method::PUT, naming(&urls[2]), [false; 3]),
        ] {
            let write = rig.caller.send(method, &url, body.clone());
            assert_eq!(survivors(&rig, &urls, write).await, expected, "{tail} {body}");
        }
    }
    let link = rig.begin_operation(&format!("{GROUP}/providers/Microsoft.Storage/storageAccounts/a")).await;
    assert_eq!(survivors(&rig, &urls, rig.caller.get(&link)).await, [true; 3]);
}

#[tokio::test]
async fn only_a_registration_or_a_feature_flag_outdates_skus_and_sizes() {
    let rig = Wired::new().await;
    let provider = "/subscriptions/s1/providers/Microsoft.Compute";
    let urls =
        [SKUS.into(), format!("{provider}/locations/west/vmSizes?api-version=1"), format!("{provider}?api-version=1")];
    let feature = "/subscriptions/s1/providers/Microsoft.Features/providers/Microsoft.Compute/features/a/register";
    for (method, url, expected) in [
        (Method::PUT, vm(), [true; 3]),
        // It may register the providers that it uses.
        (Method::PUT, format!("{GROUP}/providers/Microsoft.Resources/deployments/a"), [true, true, false]),
        (Method::DELETE, GROUP.into(), [true, true, false]),
        (Method::PUT, network("privateEndpoints/a"), [true, true, false]),
        (Method::POST, format!("{provider}/register"), [false; 3]),
        (Method::POST, format!("{provider}/register").replace("/s1/", "/s2/"), [true; 3]),
        (Method::POST, feature.into(), [false; 3]),
    ] {
        assert_eq!(survivors(&rig, &urls, rig.caller.send(method, &url, "")).await, expected, "{url}");
    }
}

#[tokio::test]
async fn group_is_outdated_by_any_write_and_outdates_its_contents_only_when_deleted() {
    let rig = Wired::new().await;
    let urls = [format!("{GROUP}?api-version=1"), "/subscriptions/s1/resourcegroups?api-version=1".into(), vm()];
    for (method, url, expected) in [
        (Method::PUT, urls[0].clone(), [false, false, true]),
        (Method::PATCH, format!("{GROUP}/providers/Microsoft.Resources/tags/default"), [false, false, true]),
        (Method::DELETE, urls[0].clone(), [false; 3]),
        (Method::PUT, network("routeTables/a"), [false, false, true]),
        (Method::PUT, vm().replace("/s1/", "/s2/"), [true; 3]),
    ] {
        assert_eq!(survivors(&rig, &urls, rig.caller.send(method, &url, "")).await, expected, "{url}");
    }
}

#[tokio::test]
async fn forwarded_batch_outdates_what_its_writes_name_and_again_when_it_ends() {
    let rig = Wired::new().await;
    let urls = [network("routeTables/a"), compute("snapshots/a"), vm()];
    let (url, result) = ("/batch?api-version=2015-11-01", "/batch/1?api-version=2015-11-01");
    rig.on("POST", url, ResponseTemplate::new(202).insert_header("location", rig.link(result)));
    rig.on("GET", result, ok(json!({"value": []})));
    let elsewhere = format!("https://elsewhere.test{}", urls[1]);
    for (body, expected) in [
        (batch(&[("GET", &urls[2]), ("PUT", &urls[0]), ("delete", &elsewhere)]), [false, false, true]),
        (batch(&[("GET", &elsewhere), ("POST", "/providers/Microsoft.ResourceGraph/resources")]), [true; 3]),
        (batch(&[("GET", &*urls[2]); 501]), [true; 3]),
        (batch(&[("POST", url)]), [false; 3]),
        (json!({"requests": 1}), [false; 3]),
    ] {
        assert_eq!(survivors(&rig, &urls, rig.caller.post(url, &body)).await, expected, "{body}");
        let link = rig.caller.post(url, &body).await.header("location").unwrap().to_owned();
        assert_eq!(rig.last_request().await.body, body.to_string().as_bytes());
        assert_eq!(survivors(&rig, &urls, rig.caller.get(&link)).await, expected, "{body}");
    }
}
