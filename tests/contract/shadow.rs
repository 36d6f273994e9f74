//! In shadow mode callers get ARM's answers, and ARM gets their calls and no others.

use serde_json::json;
use wiremock::ResponseTemplate;

use crate::{paging, rig::*};

async fn shadowed() -> Wired {
    Wired::with(config("shadow = true")).await
}

#[tokio::test]
async fn every_read_is_forwarded_once() {
    let rig = shadowed().await;
    for (status, body) in [
        (200, r#"{"a":1,"b":2}"#),
        (200, r#"{"a":1,"b":2}"#),
        (200, r#"{ "b": 2, "a": 1 }"#),
        (200, r#"{"a":1,"b":3}"#),
        (404, r#"{"a":1,"b":2}"#),
        (503, "busy"),
    ] {
        rig.on("GET", &vm(), ResponseTemplate::new(status).set_body_string(body));
        let reply = rig.caller.get(&vm()).await;
        assert_eq!((reply.status.as_u16(), &reply.body[..], reply.is_hit()), (status, body.as_bytes(), false));
    }
    assert_eq!(rig.calls().await, 6);
}

#[tokio::test]
async fn write_goes_out_untouched_and_unchecked() {
    let rig = shadowed().await;
    rig.on("GET", &vm(), ok(json!({"etag": "\"1\""})).insert_header("etag", "\"1\""));
    rig.caller.get(&vm()).await;
    rig.caller.get(&vm()).await;
    rig.caller.put(&vm(), &json!({})).await;
    assert!(!rig.last_request().await.headers.contains_key("if-match"));
    rig.caller.get(&vm()).await;
    assert_eq!(rig.calls().await, 4);
}

#[tokio::test]
async fn pages_are_not_merged() {
    let rig = shadowed().await;
    paging::serve(&rig, vec![paging::page(&rig, json!([1]), 1), ok(json!({"value": [2]}))]);
    let first = rig.caller.get(&compute("snapshots")).await.json();
    assert_eq!((&first["value"], rig.calls().await), (&json!([1]), 1));
    assert_eq!(rig.caller.get(first["nextLink"].as_str().unwrap()).await.json()["value"], json!([2]));
}

#[tokio::test]
async fn run_of_members_causes_no_list() {
    let rig = shadowed().await;
    for number in 0..20 {
        rig.caller.get(&network(&format!("publicIPAddresses/{number}"))).await;
    }
    let requests = rig.requests().await;
    assert_eq!(requests.len(), 20);
    assert!(requests.iter().all(|request| !request.url.path().ends_with("publicIPAddresses")));
}
