//! What is not cached passes through as it came.

use http::Method;
use wiremock::ResponseTemplate;

use crate::rig::*;

const VAULT: &str = "/subscriptions/s1/resourceGroups/RG/providers/Microsoft.KeyVault/vaults/A%2fb";

#[tokio::test]
async fn any_method_reaches_arm_with_its_url_headers_and_body() {
    let rig = Wired::new().await;
    let url = format!("{VAULT}?z=%7e+%20&a&a=&sig={}", "s".repeat(4096));
    for method in ["GET", "PUT", "PATCH", "POST", "DELETE", "OPTIONS", "MERGE"] {
        let caller = rig.caller.with("x-ms-client-request-id", "mine").with("if-match", "W/\"1\"");
        caller.send(method.parse().unwrap(), &url, &b"\xff not JSON"[..]).await;
        let request = rig.last_request().await;
        assert_eq!((request.method.as_str(), &request.body[..]), (method, &b"\xff not JSON"[..]));
        assert_eq!(rig.last_target().await, url);
        assert_eq!(request.headers["authorization"], format!("Bearer {}", token("alice", "first")));
        assert_eq!(request.headers["x-ms-client-request-id"], "mine");
        assert_eq!(request.headers["if-match"], "W/\"1\"");
    }
    assert_eq!(rig.calls().await, 7);
}

#[tokio::test]
async fn arms_status_headers_and_body_come_back_as_they_were() {
    let rig = Wired::new().await;
    let body = b"{\r\n  \"b\": 1.50,\r\n  \"a\": \"\\u00e9\xff\"\r\n}";
    for (method, url) in [(Method::GET, VAULT), (Method::PUT, VAULT), (Method::GET, &vm()), (Method::GET, METADATA)] {
        for status in [200, 201, 307, 400, 404, 418, 500] {
            let answer = ResponseTemplate::new(status).set_body_raw(body, "application/json");
            rig.on(method.as_str(), url, answer.append_headers([("x-twice", "1"), ("x-twice", "2")]));
            let reply = rig.caller.send(method.clone(), url, "").await;
            assert_eq!((reply.status.as_u16(), &reply.body[..]), (status, &body[..]), "{method} {url}");
            assert_eq!(reply.headers.get_all("x-twice").iter().collect::<Vec<_>>(), ["1", "2"]);
        }
    }
}

#[tokio::test]
async fn head_keeps_its_content_length() {
    let rig = Wired::new().await;
    rig.on("HEAD", VAULT, ResponseTemplate::new(200).set_body_raw("x".repeat(20_000), "application/json"));
    let reply = rig.caller.send(Method::HEAD, VAULT, "").await;
    assert_eq!((reply.header("content-length"), reply.body.len()), (Some("20000"), 0));
}

#[tokio::test]
async fn post_without_a_body_states_its_length() {
    let rig = Wired::new().await;
    rig.caller.send(Method::POST, &compute("virtualMachines/vm/start"), "").await;
    assert_eq!(rig.last_request().await.headers["content-length"], "0");
}

#[tokio::test]
async fn hop_by_hop_headers_are_dropped_both_ways_and_arm_gets_its_own_host() {
    let rig = Wired::new().await;
    let hops = [("connection", "X-Hop, authorization"), ("x-hop", "1"), ("keep-alive", "timeout=5")];
    rig.on("GET", VAULT, ResponseTemplate::new(200).append_headers(hops));
    let sent = hops.into_iter().chain([("proxy-authorization", "Basic eA=="), ("te", "trailers"), ("referer", "x")]);
    let reply =
        sent.clone().fold(rig.caller.clone(), |caller, (name, value)| caller.with(name, value)).get(VAULT).await;
    let request = rig.last_request().await;
    for (name, _) in sent {
        assert!(!request.headers.contains_key(name) && reply.header(name).is_none(), "{name}");
    }
    assert!(request.headers.contains_key("authorization"));
    assert_eq!(request.headers["host"], rig.arm.address().to_string());
}

#[tokio::test]
async fn redirect_is_relayed_and_not_followed() {
    let rig = Wired::new().await;
    rig.on("GET", &vm(), ResponseTemplate::new(307).insert_header("location", rig.link("/moved")));
    assert_eq!(rig.caller.get(&vm()).await.header("location"), Some("https://proxy.test/moved"));
    assert_eq!(rig.calls().await, 1);
}
