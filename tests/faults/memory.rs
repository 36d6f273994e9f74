//! Answers that callers leave unread, and lists that would outweigh their bytes.

use armcache::Body;
use harness::{Caller, metric};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};

use crate::wire::*;

async fn unread(wire: &Wire, url: &str) -> Response<Body> {
    wire.proxy.handle(Request::get(url).header("authorization", "Bearer token").body(Empty::new()).unwrap()).await
}

fn reading(wire: &Wire, name: &str) -> f64 {
    metric(&wire.proxy.render_metrics(), name, &[])
}

#[tokio::test]
async fn unread_answers_count_against_the_cap_until_they_are_read() {
    let wire = Wire::new("cache.max_size = '4 MB'").await;
    let body = format!(r#"{{"name":"{}"}}"#, "a".repeat(400_000));
    wire.act(Act::Send(response("", &body)));
    let mut answers = Vec::new();
    for _ in 0..30 {
        answers.push(unread(&wire, &snapshot("a")).await);
        wire.proxy.purge("/").await;
    }
    assert!((3.6e6..4.1e6).contains(&reading(&wire, "answer_bytes")), "{}", reading(&wire, "answer_bytes"));
    for answer in answers {
        assert!(answer.into_body().collect().await.unwrap().to_bytes() == body);
    }
    assert!(reading(&wire, "answer_bytes") <= reading(&wire, "cache_bytes"));
    wire.caller.get(&snapshot("a")).await;
    assert!(wire.caller.get(&snapshot("a")).await.is_hit());
}

#[tokio::test]
async fn caller_with_many_unread_streams_is_refused_alone() {
    let wire = Wire::new("cache.max_size = '4 MB'").await;
    wire.act(Act::Send(response("", vec![b' '; 100_000])));
    let mut answers = Vec::new();
    for number in 0..100 {
        answers.push(unread(&wire, &format!("/subscriptions/s1/resources?{number}")).await);
    }
    assert_eq!(answers.iter().filter(|answer| answer.status() == 503).count(), 4);
    assert_eq!(Caller::new(&wire.proxy, "other").get("/subscriptions/s1/resources").await.body.len(), 100_000);
}

#[tokio::test]
async fn list_of_tiny_items_is_stored_without_an_index() {
    let wire = Wire::new("").await;
    let items: Vec<_> = (0..20_000).map(|number| format!(r#"{{"id":"{number}","name":""}}"#)).collect();
    let body = format!(r#"{{"value":[{}]}}"#, items.join(","));
    wire.act(Act::Send(response("", &body)));
    let url = "/subscriptions/s1/resourceGroups/rg/providers/Microsoft.Network/publicIPAddresses?api-version=1";
    for is_hit in [false, true] {
        let reply = wire.caller.get(url).await;
        assert!(reply.body == body && reply.is_hit() == is_hit);
    }
    assert!(reading(&wire, "cache_bytes") < 1.5 * body.len() as f64);
}
