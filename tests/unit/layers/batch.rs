//! Splitting a batch, and when not to.

use http::Method;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::{Duration, Instant, sleep};
use tower::{Layer, service_fn};

use super::fakes::*;
use crate::{
    layer::batch::Batch,
    message::{Addressed, Call, Failure, Inner, Outcome, Reply, body},
};

fn part(method: &str, url: &str) -> Value {
    json!({"httpMethod": method, "url": url})
}

fn gets(count: usize) -> Value {
    let get =
        |at| json!({"httpMethod": "GET", "url": format!("{}?api-version=1", address(at)), "name": format!("n{at}")});
    json!({"requests": (0..count).map(get).collect::<Vec<_>>()})
}

fn with_body(batch: Call, body: &Value) -> Call {
    Call { body: body.to_string().into(), addressed: Addressed::Host("proxy.test".parse().unwrap()), ..batch }
}

fn batch(body: &Value) -> Call {
    with_body(call(Method::POST, "/batch"), body)
}

async fn answer(inner: impl Inner, batch: Call) -> (Outcome, Value) {
    let Parts { config, metrics, .. } = Parts::new().await;
    let reply = send(&Batch::layer(&config, metrics).layer(inner), batch).await;
    (reply.outcome, serde_json::from_slice(&reply.response.into_body().collect().await.unwrap().to_bytes()).unwrap())
}

#[tokio::test(start_paused = true)]
async fn answers_come_in_the_order_of_the_parts_whichever_ends_first() {
    let inner = service_fn(async |call: Call| {
        let number: u64 = call.target.path().rsplit('/').next().unwrap().parse().unwrap();
        sleep(Duration::from_secs(9 - number)).await;
        let mut reply = reply(200, &json!({"number": number}));
        reply.response.headers_mut().insert("etag", "1".parse().unwrap());
        match number {
            1 => return Err(Failure::Throttled { retry_after: Duration::from_secs(7) }),
            2 => reply.replace_body(body::whole("<html>")),
            3 => reply.replace_body(body::whole("")),
            _ => {}
        }
        Ok::<Reply, _>(reply)
    });
    let (outcome, answer) = answer(inner, batch(&gets(4))).await;
    let [first, throttled, text, empty] = &answer["responses"].as_array().unwrap()[..] else { panic!("{answer}") };
    let headers = json!({"ETag": "1", "Cache-Status": "armcache; fwd=bypass"});
    assert_eq!(outcome, Outcome::Batch);
    assert_eq!(
        *first,
        json!({"name": "n0", "httpStatusCode": 200, "headers": headers, "content": {"number": 0}, "contentLength": 12})
    );
    assert_eq!((&throttled["httpStatusCode"], &throttled["headers"]["Retry-After"]), (&json!(429), &json!("7")));
    assert_eq!((&text["content"], empty.get("content")), (&json!("<html>"), None));
}

#[tokio::test(start_paused = true)]
async fn a_hundred_parts_run_at_once_and_a_new_token_is_first_proven_by_one() {
    for (batch, rounds) in [(call(Method::POST, "/batch"), 5), (unproven(Method::POST, "/batch"), 6)] {
        let ((inner, seen), began) = (answering(200, json!({})), Instant::now());
        answer(inner, with_body(batch, &gets(500))).await;
        assert_eq!((seen.lock().len(), began.elapsed()), (500, LATENCY * rounds));
    }
}

#[tokio::test(start_paused = true)]
async fn part_may_name_arm_or_the_proxy() {
    let (inner, seen) = answering(200, json!({}));
    let parts = ["https://management.azure.com:443/a?b=%20", "https://PROXY.test/a?b=%20"].map(|url| part("get", url));
    answer(inner, batch(&json!({"requests": parts}))).await;
    assert_eq!(seen.lock().iter().map(|call| call.target.as_str()).collect::<Vec<_>>(), ["/a?b=%20"; 2]);
}

#[tokio::test(start_paused = true)]
async fn any_other_batch_is_forwarded_as_it_came() {
    let beside_a_get = |other: Value| json!({"requests": [part("GET", "/a"), other]});
    for body in [
        gets(0),
        gets(501),
        json!([[part("GET", "/a")]]),
        json!({"requests": [part("GET", "/a")], "more": true}),
        beside_a_get(json!({"url": "/a"})),
        beside_a_get(json!({"httpMethod": "GET", "url": "/a", "content": {}})),
        beside_a_get(json!({"httpMethod": "GET", "HttpMethod": "DELETE", "url": "/a"})),
        beside_a_get(part("PUT", "/a")),
        beside_a_get(part("POST", "/batch?api-version=1")),
        beside_a_get(part("GET", "https://elsewhere.test/a")),
        beside_a_get(part("GET", "//elsewhere.test/a")),
        beside_a_get(part("GET", "/a b")),
        beside_a_get(part("GET", "/a#b")),
    ] {
        let (inner, seen) = answering(200, json!({}));
        answer(inner, batch(&body)).await;
        let seen: Vec<_> = seen.lock().iter().map(|call| (call.method.clone(), call.body.clone())).collect();
        assert_eq!(seen, [(Method::POST, body.to_string().into())]);
    }
}

#[tokio::test(start_paused = true)]
async fn batch_that_cannot_be_finished_here_is_left_to_arm() {
    let failures: [fn() -> Result<Reply, Failure>; 4] = [
        || Ok(reply(401, &json!({}))),
        || Err(Failure::Overloaded("waiting requests")),
        || Err(Failure::Upstream("reset".into())),
        || Ok(Reply::new(http::Response::new(body::whole(vec![b' '; 33 << 20])), Outcome::Hit)),
    ];
    for failure in failures {
        let (inner, _) = fake(move |call: &Call, before| match (&call.method, before) {
            (&Method::POST, _) => Ok(reply(200, &json!("whole"))),
            (_, 1) => failure(),
            _ => Ok(reply(200, &json!({}))),
        });
        assert_eq!(answer(inner, batch(&gets(3))).await.1, "whole");
    }
}
