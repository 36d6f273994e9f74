//! Links lead back to the proxy, with ARM's own part intact.

use harness::{Caller, PROXY_ORIGIN};
use serde_json::json;
use wiremock::ResponseTemplate;

use crate::rig::*;

const SIGNED: &str = "api-version=1&t=638&c=MII%2Fa+b%3d&s=a_b-c&h=&h=%7E";
const UNCACHED_LIST: &str = "/subscriptions/s1/resources?api-version=1";

#[tokio::test]
async fn poll_links_lead_to_the_proxy_and_reach_arm_byte_for_byte() {
    let rig = Wired::new().await;
    for name in ["azure-asyncoperation", "location", "operation-location"] {
        for target in [format!("{OPERATION}?{SIGNED}{}", "x".repeat(3500)), OPERATION.into()] {
            rig.on("DELETE", &vm(), ResponseTemplate::new(202).insert_header(name, rig.link(&target)));
            let reply = rig.caller.delete(&vm()).await;
            let link = reply.header(name).unwrap();
            assert!(link.starts_with(&format!("{PROXY_ORIGIN}{target}")), "{link}");
            assert_eq!(rig.caller.get(link).await.cache_status(), "fwd=bypass; detail=poll");
            assert_eq!(rig.last_target().await, target);
        }
    }
}

#[tokio::test]
async fn tag_is_stripped_wherever_a_client_has_sorted_it() {
    let rig = Wired::new().await;
    let link = rig.begin_operation(&vm()).await;
    let tag = link.rsplit('&').next().unwrap();
    rig.caller.get(&format!("{OPERATION}?a=1&{tag}&{SIGNED}")).await;
    assert_eq!(rig.last_target().await, format!("{OPERATION}?a=1&{SIGNED}"));
}

#[tokio::test]
async fn poll_hands_its_tag_on_to_a_new_link_even_a_relative_one() {
    let rig = Wired::new().await;
    let link = rig.begin_operation(&vm()).await;
    let tag = link.rsplit('&').next().unwrap();
    for (arms, ours) in
        [(rig.link("/next?a=1"), format!("{PROXY_ORIGIN}/next?a=1")), ("/next?a=1".into(), "/next?a=1".into())]
    {
        rig.on("GET", OPERATION, ResponseTemplate::new(202).insert_header("location", arms));
        assert_eq!(rig.caller.get(&link).await.header("location").unwrap(), format!("{ours}&{tag}"));
    }
}

#[tokio::test]
async fn link_to_another_writes_operation_is_rewritten_but_not_tagged() {
    let (rig, name) = (Wired::new().await, "canceled-by-azure-asyncoperation");
    let link = rig.begin_operation(&vm()).await;
    rig.on("GET", OPERATION, ok(json!({"status": "Canceled"})).insert_header(name, rig.link("/other")));
    assert_eq!(rig.caller.get(&link).await.header(name).unwrap(), format!("{PROXY_ORIGIN}/other"));
}

#[tokio::test]
async fn link_on_a_cacheable_answer_is_rewritten_and_not_stored() {
    let (rig, name) = (Wired::new().await, "azure-asyncoperation");
    rig.on("GET", &vm(), ok(json!({"name": "vm"})).insert_header(name, rig.link(OPERATION)));
    assert_eq!(rig.caller.get(&vm()).await.header(name).unwrap(), format!("{PROXY_ORIGIN}{OPERATION}"));
    assert_eq!(rig.caller.get(&vm()).await.header(name), None);
}

#[tokio::test]
async fn next_link_is_rewritten_and_users_data_is_not() {
    let rig = Wired::new().await;
    // The long one is streamed.
    for padding in [0, 100_000] {
        let link = rig.link("/page?%24skiptoken=a%2Bb");
        let mut page = json!({"value": [{"tags": {"nextLink": link}, "pad": "x".repeat(padding)}], "nextLink": link});
        rig.on("GET", UNCACHED_LIST, ok(page.clone()));
        let reply = rig.caller.with("accept-encoding", "gzip").get(UNCACHED_LIST).await;
        page["nextLink"] = format!("{PROXY_ORIGIN}/page?%24skiptoken=a%2Bb").into();
        assert_eq!(reply.json(), page);
        assert!(reply.header("content-length").is_none_or(|length| length == reply.body.len().to_string()));
    }
}

#[tokio::test(start_paused = true)]
async fn only_links_to_the_upstreams_origin_are_rewritten() {
    for (origin, is_ours) in [
        ("https://arm.test", true),
        ("https://ARM.test:443", true),
        ("https://arm.test:8443", false),
        ("http://arm.test", false),
        ("https://arm.test.other.test", false),
        ("https://arm.test@other.test", false),
        ("https://other.test/?to=https://arm.test", false),
    ] {
        let rig =
            Scripted::new(config(""), move |_, answer| answer.body["nextLink"] = format!("{origin}/a").into()).await;
        let expected = format!("{}/a", if is_ours { PROXY_ORIGIN } else { origin });
        assert_eq!(rig.caller.get(UNCACHED_LIST).await.json()["nextLink"], expected);
    }
}

#[tokio::test]
async fn link_elsewhere_is_neither_rewritten_nor_tagged() {
    let (rig, link) = (Wired::new().await, "https://storage.test/result?sig=1");
    rig.on("DELETE", &vm(), ResponseTemplate::new(202).insert_header("location", link));
    assert_eq!(rig.caller.delete(&vm()).await.header("location"), Some(link));
}

/// Where the metadata sends a caller that used `host`.
async fn endpoint(rig: &Wired, host: &str) -> serde_json::Value {
    rig.on("GET", METADATA, ok(json!({"resourceManager": rig.link("/")})));
    Caller::anonymous(&rig.proxy).with("host", host).get(METADATA).await.json()["resourceManager"].take()
}

#[tokio::test]
async fn links_follow_each_callers_host_and_are_never_stored_rewritten() {
    let rig = Wired::new().await;
    assert_eq!(endpoint(&rig, "one.test").await, "https://one.test/");
    assert_eq!(endpoint(&rig, "[::1]:8443").await, "https://[::1]:8443/");
    for unusable in ["a/b", "a\"b", "user@one.test", "one.test:port"] {
        assert_eq!(endpoint(&rig, unusable).await, "https://127.0.0.1:8443/", "{unusable}");
    }
    assert_eq!(rig.calls().await, 1);
}

#[tokio::test]
async fn links_follow_public_url_or_the_listeners_scheme() {
    let rig = Wired::with(config("public_url = 'https://public.test:444'")).await;
    assert_eq!(endpoint(&rig, "one.test").await, "https://public.test:444/");
    let rig = Wired::with(config("plain_http = true")).await;
    assert_eq!(endpoint(&rig, "localhost:7788").await, "http://localhost:7788/");
}

#[tokio::test]
async fn caller_that_knows_us_by_the_clouds_name_keeps_that_name_and_tls() {
    for settings in ["plain_http = true", "public_url = 'https://public.test'"] {
        let rig = Wired::with(config(settings)).await;
        assert_eq!(endpoint(&rig, "management.azure.com").await, "https://management.azure.com/", "{settings}");
    }
}
