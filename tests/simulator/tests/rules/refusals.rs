//! Tokens, quota and faults.

use arm_simulator::{Config, Fault, Matcher, Role, ScaleSet, TokenOptions, forge};
use serde_json::{Value, json};
use tokio::time::{Duration, sleep};

use crate::client::Client;

#[tokio::test(start_paused = true)]
async fn only_a_live_token_with_the_right_role_gets_in() {
    let client = Client::new(Config::default());
    let (arm, disk) = (&client.arm, client.arm.group().add_disk("data"));
    let brief = arm.mint("tester", TokenOptions { lifetime: Duration::from_secs(5), opaque: true });
    let (rotated, reader) = (arm.rotate(&client.token), arm.token("reader", Role::Reader));
    let status =
        async |token: &str, method| client.with_token(token.to_owned()).send(method, &disk, json!({})).await.status;
    assert_eq!(status(&brief, "GET").await, 200);
    arm.revoke(&client.token);
    sleep(Duration::from_secs(5)).await;
    for token in [&brief, &client.token, &forge(&rotated)] {
        assert_eq!(status(token, "GET").await, 401);
    }
    assert_eq!(status(&rotated, "GET").await, 200);
    assert_eq!((status(&reader, "GET").await, status(&reader, "PATCH").await), (200, 403));
    assert_eq!(status(&arm.token("nobody", Role::Nothing), "GET").await, 403);
}

#[tokio::test(start_paused = true)]
async fn an_empty_bucket_refuses_until_its_retry_after() {
    let client = Client::new(Config { quota: true, ..Config::default() });
    let group = client.arm.group();
    let vms = format!("{}/virtualMachines", group.add_scale_set(ScaleSet::uniform("pool", 2)));
    let buckets =
        [(group.add_public_ip("ip"), 250, "SubscriptionRequestsThrottled", 1), (vms, 30, "OperationNotAllowed", 6)];
    for (url, capacity, code, wait) in buckets {
        client.arm.reset_quota();
        for _ in 0..capacity {
            assert_eq!(client.get(&url).await.status, 200);
        }
        let refusal = client.get(&url).await;
        assert_eq!(refusal.error(), (429, code));
        assert_eq!(refusal.header("retry-after"), wait.to_string());
        sleep(Duration::from_secs(wait)).await;
        assert_eq!(client.get(&url).await.status, 200);
    }
    let counters = client.arm.counters();
    assert_eq!((counters.throttled, counters.charged), (2, 251 + 31 * 2));
}

#[tokio::test(start_paused = true)]
async fn faults_hit_only_what_they_match_and_only_so_often() {
    let client = Client::new(Config { page_size: 1, ..Config::default() });
    let set = client.arm.group().add_scale_set(ScaleSet::uniform("pool", 2));
    client.arm.inject(Matcher::url("VIRTUALMACHINES").page(2), Fault::Status(503), 1);
    let first = client.get(&format!("{set}/virtualMachines")).await;
    let second = first.body["nextLink"].as_str().unwrap();
    assert_eq!((client.get(second).await.status, client.get(second).await.status), (503, 200));

    for (fault, has_effect) in [(Fault::Reset, false), (Fault::ResetAfterEffect, true), (Fault::CutBody, true)] {
        let revision = client.arm.revision();
        client.arm.inject(Matcher::any().method("PATCH"), fault, 1);
        assert!(client.exchange(client.request("PATCH", &set, &json!({}))).await.is_err());
        assert_eq!(client.arm.revision() > revision, has_effect);
    }
}

#[tokio::test(start_paused = true)]
async fn odd_requests_get_an_answer() {
    let client = Client::new(Config { operation_duration: Duration::ZERO, ..Config::default() });
    let group = client.arm.group();
    group.add_cluster_network();
    let (set, vm) = (group.add_scale_set(ScaleSet::uniform("pool", 1)), group.add_vm("vm", None));
    let urls = [
        "/".to_owned(),
        "/a/b".to_owned(),
        format!("{set}/virtualMachines/0"),
        format!("{set}/start"),
        set,
        vm,
        group.network("routeTables/routes/routes/pods"),
        group.network("routeTables/routes"),
    ];
    let bodies = [
        json!(1),
        json!({ "sku": 1, "properties": 1 }),
        json!({ "instanceIds": 1, "properties": { "routes": [1, { "name": "x", "properties": 1 }], "storageProfile": [] } }),
    ];
    for method in ["PUT", "PATCH", "POST", "GET", "DELETE"] {
        for (url, body) in urls.iter().flat_map(|url| bodies.iter().chain([&Value::Null]).map(move |body| (url, body)))
        {
            let answer = client.send(method, url, body.clone()).await;
            assert!(answer.status < 300 || !answer.error().1.is_empty(), "{method} {url} {body}");
        }
    }
}
