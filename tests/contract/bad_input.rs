//! The proxy's own errors have ARM's shape, and nothing doubtful is stored.

use std::time::Duration;

use armcache::{Config, Proxy};
use harness::Caller;
use http::Method;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::rig::*;

#[tokio::test]
async fn upstream_that_refuses_connections_gives_502() {
    // Bound, so that nobody else has the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let upstream = format!("http://{}", socket.local_addr().unwrap()).parse().ok();
    let caller = Caller::new(&Proxy::new(&Config { upstream, ..config("") }).await.unwrap(), "token");
    for reply in [caller.get(&vm()).await, caller.get(GROUP).await, caller.delete(&vm()).await] {
        assert_own_error(&reply, 502, "BadGateway");
        assert!(reply.json().to_string().contains("refused"), "{reply:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn silent_upstream_gives_504_before_clients_give_up() {
    let rig = Scripted::new(config(""), |_, answer| answer.delay = Duration::from_hours(1)).await;
    for url in [&vm(), GROUP, OPERATION] {
        let reply = tokio::time::timeout(Duration::from_secs(60), rig.caller.get(url)).await.unwrap();
        assert_own_error(&reply, 504, "GatewayTimeout");
    }
}

#[tokio::test]
async fn oversized_requests_are_refused_without_a_call() {
    let rig = Wired::new().await;
    assert_own_error(&rig.caller.send(Method::PUT, &vm(), vec![0; (8 << 20) + 1]).await, 413, "RequestContentTooLarge");
    assert_own_error(&rig.caller.get(&format!("/{}", "a".repeat(16 << 10))).await, 414, "RequestUriTooLong");
    let padded = rig.caller.with("x-pad", &"a".repeat(64 << 10));
    assert_own_error(&padded.get(&vm()).await, 431, "RequestHeaderFieldsTooLarge");
    assert_eq!(rig.calls().await, 0);
}

#[tokio::test]
async fn request_that_comes_back_to_the_proxy_is_refused() {
    let rig = Wired::new().await;
    rig.caller.get(GROUP).await;
    let via = format!("1.1 other, {}", rig.last_request().await.headers["via"].to_str().unwrap());
    assert_own_error(&rig.caller.with("via", &via).get(GROUP).await, 508, "LoopDetected");
}

#[tokio::test]
async fn malformed_reply_is_passed_on_and_never_stored() {
    let rig = Wired::new().await;
    let bodies: [&[u8]; 6] = [
        b"{\"value\": [{\"id\": \"a\"}",
        b"{\"value\": [], \"nextLink\": \"http",
        b"{\"value\": []} {}",
        b"{\"value\": [\"\xff\"]}",
        b"<html>Service Unavailable</html>",
        b"\"text\"",
    ];
    for url in [vm(), compute("disks"), SKUS.into(), METADATA.into()] {
        for body in bodies {
            rig.on("GET", &url, ResponseTemplate::new(200).set_body_raw(body, "application/json"));
            assert_eq!(rig.caller.get(&url).await.body, body);
            assert!(!rig.is_cached(&url).await, "{url}: {}", body.escape_ascii());
        }
        // One bad answer does not keep the next from being stored.
        rig.on("GET", &url, ok(json!({"value": []})));
        rig.warm(&url).await;
    }
}

#[tokio::test]
async fn reply_in_an_unknown_encoding_is_passed_on_and_never_stored() {
    let rig = Wired::new().await;
    rig.on("GET", &vm(), ok(json!({"name": "vm"})).insert_header("content-encoding", "br"));
    assert_eq!(rig.caller.get(&vm()).await.header("content-encoding"), Some("br"));
    assert!(!rig.is_cached(&vm()).await);
}

#[tokio::test]
async fn list_whose_value_is_no_array_is_passed_on_and_never_stored() {
    let (rig, url) = (Wired::new().await, compute("disks"));
    for list in [json!({"value": null}), json!({"value": {"id": "a"}}), json!({"value": "a"}), json!({"values": []})] {
        rig.on("GET", &url, ok(list.clone()));
        assert_eq!(rig.caller.get(&url).await.json(), list);
        assert!(!rig.is_cached(&url).await, "{list}");
    }
}

fn member(tail: &str, properties: Value) -> Value {
    json!({"id": path_of(&network(tail)), "name": "name", "properties": properties})
}

/// Lets the proxy find that a member equals its item in `list`.
async fn verify(rig: &Wired, list: &str, member: &Value) {
    let url = network(member["id"].as_str().unwrap().split("/Microsoft.Network/").last().unwrap());
    rig.on("GET", &url, ok(member.clone()));
    rig.caller.get(list).await;
    assert!(!rig.is_cached(&url).await);
    rig.caller.with("cache-control", "no-cache").get(list).await;
}

#[tokio::test]
async fn nothing_is_derived_from_doubtful_members() {
    let rig = Wired::new().await;
    let table = |name: &str| {
        member(
            &format!("routeTables/{name}"),
            json!({"routes": [member(&format!("routeTables/{name}/routes/r"), json!({}))]}),
        )
    };
    let without = |name: &str, field: &str| {
        let mut table = table(name);
        table.as_object_mut().unwrap().remove(field);
        table
    };
    let in_an_array = json!([path_of(&network("routeTables/array")), "name", null]);
    let doubtful = [table("twice"), table("TWICE"), without("nameless", "name"), without("idless", "id"), in_an_array];
    let list = json!({"value": ([&doubtful[..], &[json!(null), json!(7), table("sound")]].concat())});
    rig.on("GET", &network("routeTables"), ok(list.clone()));
    verify(&rig, &network("routeTables"), &table("sound")).await;
    verify(&rig, &network("routeTables"), &table("sound")["properties"]["routes"][0]).await;
    for name in ["sound", "twice", "nameless", "idless", "array"] {
        for tail in ["", "/routes/r"] {
            assert_eq!(rig.caller.with("cache-control", "no-cache").get(&network("routeTables")).await.json(), list);
            let url = network(&format!("routeTables/{name}{tail}"));
            assert_eq!(rig.is_cached(&url).await, name == "sound", "{url}");
        }
    }
}

#[tokio::test]
async fn parent_that_also_names_its_subnets_still_answers_for_its_children() {
    let rig = Wired::new().await;
    for (kind, children) in [("routeTables", "routes"), ("networkSecurityGroups", "securityRules")] {
        let (parent, child) = (format!("{kind}/a"), format!("{kind}/a/{children}/b"));
        let subnets = json!([{"id": path_of(&network("virtualNetworks/v/subnets/s"))}]);
        let listed = member(&parent, json!({children: [member(&child, json!({}))], "subnets": subnets}));
        rig.on("GET", &network(kind), ok(json!({"value": [listed]})));
        verify(&rig, &network(kind), &listed).await;
        verify(&rig, &network(kind), &listed["properties"][children][0]).await;
        assert!(rig.is_cached(&network(&parent)).await && rig.is_cached(&network(&child)).await, "{kind}");
    }
}

#[tokio::test]
async fn delete_action_buries_only_accepted_instances_and_at_most_a_thousand() {
    let body = json!({"instanceIds": (0..1001).map(|id| id.to_string()).collect::<Vec<_>>()});
    for (status, instance, is_buried) in [(202, 999, true), (202, 1000, false), (409, 999, false)] {
        let (rig, action) = (Wired::new().await, compute("virtualMachineScaleSets/a/delete"));
        let member = compute(&format!("virtualMachineScaleSets/a/virtualMachines/{instance}"));
        rig.on("POST", &action, ResponseTemplate::new(status));
        rig.on("GET", &member, error(404, "NotFound"));
        rig.warm(SKUS).await;
        rig.caller.post(&action, &body).await;
        rig.caller.get(&member).await;
        assert_eq!(rig.is_cached(&member).await, is_buried, "{instance} after {status}");
    }
}

#[tokio::test]
async fn huge_delete_action_does_not_stall_the_proxy() {
    let rig = Scripted::new(config(""), |_, answer| answer.status = 401).await;
    let action = compute(&format!("virtualMachineScaleSets/{}/delete", "a".repeat(15_000)));
    let body = format!(r#"{{"instanceIds":[{}"0"]}}"#, r#""0","#.repeat(2_000_000));
    let began = std::time::Instant::now();
    assert_eq!(rig.caller.send(Method::POST, &action, body).await.status, 401);
    assert!(began.elapsed() < Duration::from_secs(5), "{:?}", began.elapsed());
}
