//! `/batch` against the simulator, which charges each part as a call of its own.

use std::time::Duration;

use arm_simulator::{Latency, Role, Simulator};
use armcache::{Config, Proxy};
use bytes::Bytes;
use harness::{Caller, PROXY_ORIGIN, metric, proxy_before};
use http::Request;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use crate::rig::*;

const BATCH: &str = "/batch?api-version=2015-11-01";

fn url(id: &str) -> String {
    format!("{id}?api-version=2024-11-01")
}

fn gets(urls: impl IntoIterator<Item = String>) -> Value {
    json!({"requests": urls.into_iter().map(|url| json!({"httpMethod": "GET", "url": url})).collect::<Vec<_>>()})
}

fn simulator() -> Simulator {
    let latency = Latency::millis(80, 0);
    Simulator::new(arm_simulator::Config { quota: true, member_latency: latency, ..Default::default() })
}

async fn before(arm: &Simulator) -> (Proxy, Caller) {
    let proxy = proxy_before(arm, Config::default()).await;
    let caller = Caller::new(&proxy, &arm.token("ansible", Role::Contributor));
    (proxy, caller)
}

fn field_of_each(answer: &Value, field: &str) -> Vec<Value> {
    answer["responses"].as_array().unwrap().iter().map(|part| part[field].clone()).collect()
}

/// https://github.com/ansible-collections/azure/issues/1614
#[tokio::test(start_paused = true)]
async fn batch_of_gets_is_answered_from_the_cache_and_invalidates_nothing() {
    let arm = simulator();
    let ids: Vec<_> = (0..100).map(|number| arm.group().add_public_ip(&format!("ip-{number}"))).collect();
    let (batch, bodies) = (gets(ids.iter().map(|id| url(id))), ids.iter().map(|id| arm.resource(id).unwrap()));
    let (bodies, (proxy, caller)) = (bodies.collect::<Vec<_>>(), before(&arm).await);

    assert_eq!(field_of_each(&caller.post(BATCH, &batch).await.json(), "content"), bodies);
    assert!(arm.counters().calls <= 15, "{:?}", arm.counters());
    caller.post(BATCH, &batch).await;
    arm.reset_counters();
    assert_eq!(field_of_each(&caller.post(BATCH, &batch).await.json(), "content"), bodies);
    assert_eq!(arm.counters().calls, 0);

    let metrics = proxy.render_metrics();
    assert_eq!(metric(&metrics, "requests_total", &[("type", "Microsoft.Network/publicIPAddresses")]), 300.0);
    assert_eq!(metric(&metrics, "requests_total", &[("outcome", "batch")]), 3.0);
    assert!(metric(&metrics, "misses_total", &[("cause", "cold")]) > 0.0);
    assert_eq!(metric(&metrics, "invalidations_total", &[]), 0.0);
}

/// ARM's bucket holds 250 reads. The caller sends the refused parts again when it is told to.
#[tokio::test(start_paused = true)]
async fn batch_past_the_quota_ends_no_later_and_with_no_more_refusals_than_direct() {
    let mut runs = Vec::new();
    for is_proxied in [false, true] {
        let arm = simulator();
        let view = |number| url(&format!("{}/instanceView", arm.group().add_vm(&format!("vm-{number}"), None)));
        let mut left: Vec<_> = (0..400).map(view).collect();
        let ((_, caller), began, mut refusals) = (before(&arm).await, Instant::now(), 0);
        while !left.is_empty() {
            let batch = gets(left.clone());
            let answer = if is_proxied { caller.post(BATCH, &batch).await.json() } else { direct(&arm, &batch).await };
            let parts = left.into_iter().zip(answer["responses"].as_array().unwrap());
            let refused: Vec<_> = parts.filter(|(_, part)| part["httpStatusCode"] != 200).collect();
            let wait = |part: &Value| {
                let mut headers = part["headers"].as_object().unwrap().iter();
                headers.find(|(name, _)| name.eq_ignore_ascii_case("retry-after"))?.1.as_str()?.parse().ok()
            };
            sleep(Duration::from_secs(refused.iter().map(|(_, part)| wait(part).unwrap()).max().unwrap_or(0))).await;
            refusals += refused.len();
            left = refused.into_iter().map(|(url, _)| url).collect();
        }
        runs.push((refusals, began.elapsed()));
    }
    let [direct, proxied] = runs[..] else { unreachable!() };
    assert!(direct.0 >= 100 && proxied.0 == 0, "{runs:?}");
    assert!(proxied.1 <= direct.1.mul_f64(1.1) + Duration::from_secs(2), "{runs:?}");
}

async fn direct(arm: &Simulator, batch: &Value) -> Value {
    let request = Request::post(format!("{}{BATCH}", arm.origin()))
        .header("authorization", format!("Bearer {}", arm.token("ansible", Role::Contributor)))
        .body(Full::<Bytes>::from(batch.to_string()));
    let response = arm.clone().oneshot(request.unwrap()).await.unwrap();
    serde_json::from_slice(&response.into_body().collect().await.unwrap().to_bytes()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn links_in_a_part_lead_to_the_proxy_and_can_be_sent_in_the_next_batch() {
    let arm = simulator();
    let ids = ["a", "b"].map(|name| arm.group().add_public_ip(name));
    let (_, caller) = before(&arm).await;
    let first = format!("{}&$top=1", url(&arm.group().network("publicIPAddresses")));
    let page = caller.post(BATCH, &gets([first])).await.json()["responses"][0]["content"].take();
    let link = page["nextLink"].as_str().unwrap();
    assert!(link.starts_with(PROXY_ORIGIN), "{link}");
    let next = caller.post(BATCH, &gets([link.to_owned()])).await.json();
    assert_eq!(next["responses"][0]["content"]["value"][0]["id"], *ids[1]);
}

#[tokio::test(start_paused = true)]
async fn bad_token_gets_one_401_for_the_whole_batch() {
    let arm = simulator();
    let (proxy, _) = before(&arm).await;
    let batch = gets((0..50).map(|number| url(&arm.group().add_disk(&format!("disk-{number}")))));
    assert_eq!(Caller::new(&proxy, &token("nobody", "made-up")).post(BATCH, &batch).await.status, 401);
    assert_eq!(arm.counters().calls, 2);
}
