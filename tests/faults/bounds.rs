//! Each bound admits what fits, and refuses the rest at once.

use std::{convert::Infallible, future::ready, time::Duration};

use armcache::{Config, Proxy, Transport};
use bytes::Bytes;
use futures_util::{future::join_all, stream};
use harness::{Caller, metric};
use http::{Method, Response};
use http_body_util::Full;

use crate::{callers::put_streamed, wire::*};

#[tokio::test]
async fn request_body_is_bounded_however_it_is_framed() {
    let wire = Wire::new("limits.request_body = '1000 B'").await;
    assert_error(&wire.caller.send(Method::PUT, &snapshot("a"), vec![0; 1001]).await, 413, "RequestContentTooLarge");
    for piece in [1, 100_000] {
        let endless = stream::repeat_with(move || Ok(Bytes::from(vec![0; piece])));
        assert_eq!(put_streamed(&wire, endless).await, 413, "{piece}");
    }
    assert_eq!(wire.calls(), 0);
    assert_eq!(wire.caller.send(Method::PUT, &snapshot("a"), vec![0; 1000]).await.status, 200);
}

#[tokio::test]
async fn url_and_headers_are_bounded() {
    let wire = Wire::new("limits = { url = '100 B', headers = '200 B' }").await;
    assert_eq!(wire.caller.get(&format!("/?{}", "a".repeat(98))).await.status, 200);
    assert_error(&wire.caller.get(&format!("/?{}", "a".repeat(99))).await, 414, "RequestUriTooLong");
    let padded = wire.caller.with("x-one", &"a".repeat(100));
    assert_eq!(padded.get("/").await.status, 200);
    assert_error(&padded.with("x-two", &"a".repeat(100)).get("/").await, 431, "RequestHeaderFieldsTooLarge");
    assert_eq!(wire.calls(), 2);
}

#[tokio::test]
async fn waiters_past_the_bound_are_refused_while_hits_flow() {
    let (wire, urls) = (Wire::new("limits.waiters = 3").await, ["a", "a", "b"].map(snapshot));
    wire.caller.get(&snapshot("warm")).await;
    wire.act(Act::Hold);
    let overload = async {
        wire.until_calls(3).await;
        for reply in [wire.caller.get(&snapshot("a")).await, wire.caller.delete(&snapshot("c")).await] {
            assert_error(&reply, 503, "ServerBusy");
            assert_eq!(reply.header("retry-after"), Some("1"));
        }
        assert!(wire.caller.get(&snapshot("warm")).await.is_hit());
        wire.release();
    };
    let (waiters, ()) = tokio::join!(join_all(urls.iter().map(|url| wire.caller.get(url))), overload);
    assert!(waiters.iter().all(|reply| reply.status == 200));
    assert_eq!(wire.calls(), 3);
    wire.assert_recovers(&snapshot("c")).await;
}

#[tokio::test]
async fn fetches_and_writes_whose_callers_left_are_bounded_too() {
    for method in [Method::GET, Method::DELETE] {
        let wire = Wire::new("limits.waiters = 3").await;
        wire.act(Act::Hold);
        for call in 1..=3 {
            let url = snapshot(call);
            tokio::select! {
                reply = wire.caller.send(method.clone(), &url, "") => panic!("{reply:?}"),
                () = wire.until_calls(call) => {}
            }
        }
        assert_error(&wire.caller.send(method, &snapshot(4), "").await, 503, "ServerBusy");
    }
}

#[tokio::test]
async fn answer_over_the_entry_size_is_passed_on_whole_and_not_stored() {
    let wire = Wire::new("cache.max_entry_size = '10000 B'").await;
    for (size, is_stored) in [(10_000, true), (10_001, false)] {
        let body = format!(r#"{{"name":"{}"}}"#, "a".repeat(size - 11));
        wire.act(Act::Send(response("", &body)));
        for is_hit in [false, is_stored] {
            let reply = wire.caller.get(&snapshot(size)).await;
            assert_eq!((&reply.body[..], reply.is_hit()), (body.as_bytes(), is_hit), "{size}");
        }
    }
}

/// For floods, which would run out of sockets: answers each GET with its own URL, and a quota that never runs short.
async fn proxy_before_echo(toml: &str) -> Proxy {
    let config = Config { upstream: "https://arm.test".parse().ok(), ..toml::from_str(toml).unwrap() };
    let echo = tower::service_fn(|request: http::Request<_>| {
        let body = serde_json::json!({"id": request.uri().path(), "pad": "a".repeat(900)});
        let head = Response::builder()
            .header("x-ms-ratelimit-remaining-subscription-reads", "1000000")
            .header("x-ms-ratelimit-remaining-subscription-global-reads", "1000000");
        ready(Ok::<_, Infallible>(head.body(Full::<Bytes>::from(body.to_string())).unwrap()))
    });
    Proxy::with_transport(&config, Transport::new(echo, Duration::from_secs(1))).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn flood_of_urls_stays_within_the_cache_size() {
    let proxy = proxy_before_echo("cache.max_size = '200 KB'").await;
    let (caller, mut largest) = (Caller::new(&proxy, "token"), 0.0_f64);
    for number in 0..2000 {
        let url = snapshot(number);
        assert!(url.starts_with(caller.get(&url).await.json()["id"].as_str().unwrap()));
        if number % 50 == 0 {
            largest = largest.max(metric(&proxy.render_metrics(), "cache_bytes", &[]));
        }
    }
    assert!((100_000.0..=200_000.0).contains(&largest), "{largest}");
}

#[tokio::test(start_paused = true)]
async fn flood_of_tokens_refuses_none() {
    let (proxy, url) = (proxy_before_echo("ttl.compute = '10m'").await, snapshot("a"));
    // 16 MB of tokens, twice what is remembered.
    let callers: Vec<_> = (0..400).map(|number| Caller::new(&proxy, &format!("{number:040000}"))).collect();
    for caller in callers.iter().chain(callers.iter().rev()) {
        assert_eq!(caller.get(&url).await.status, 200);
    }
}
