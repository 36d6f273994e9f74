//! Callers that stop reading their answers, over both HTTP versions.

use std::{any::Any, time::Duration};

use harness::{Process, metric};
use http_body_util::Full;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use wiremock::{Mock, MockServer, ResponseTemplate, matchers::any};

use crate::{scene::BINARY, wire};

const TARGET: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/snapshots/a?api-version=1";

/// Answers with more than the kernel's buffers take.
async fn upstream() -> MockServer {
    let (server, body) = (MockServer::start().await, format!(r#"{{"name":"{}"}}"#, "a".repeat(12 << 20)));
    Mock::given(any()).respond_with(ResponseTemplate::new(200).set_body_string(body)).mount(&server).await;
    server
}

/// Asks for a new answer, and keeps its connection open without reading. An HTTP/2 one keeps pinging.
async fn leave_unread(proxy: &Process, protocol: &str) -> Box<dyn Any> {
    let stream = wire::tls(wire::tcp(proxy.endpoint()).await, "localhost", &proxy.ca_file(), protocol).await.unwrap();
    let request = http::Request::get(format!("https://localhost{TARGET}")).header("authorization", "Bearer token");
    let request = request.header("cache-control", "no-cache").body(Full::<bytes::Bytes>::default()).unwrap();
    if protocol == "h2" {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(Duration::from_millis(100));
        let (mut sender, connection) = builder.handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        return Box::new((sender.send_request(request).await.unwrap(), sender));
    }
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    Box::new((sender.send_request(request).await.unwrap(), sender))
}

async fn reading(proxy: &Process, name: &str) -> f64 {
    metric(str::from_utf8(&wire::plain(proxy.admin(), "GET", "/metrics").await.body).unwrap(), name, &[])
}

#[tokio::test]
async fn unread_answers_give_way_when_their_memory_is_needed() {
    let upstream = upstream().await;
    let over = async |protocol| {
        let proxy = Process::serve(BINARY, &upstream.uri(), |command| command.env("ARMCACHE_CACHE__MAX_SIZE", "56MiB"));
        let mut unread = Vec::new();
        for _ in 0..4 {
            unread.push(leave_unread(&proxy, protocol).await);
        }
        assert!(reading(&proxy, "answer_bytes").await > 50e6);
        wire::eventually("memory is freed", async || {
            // Needs room, and hangs up.
            leave_unread(&proxy, protocol).await;
            tokio::time::sleep(Duration::from_secs(2)).await;
            reading(&proxy, "slow_readers_total").await > 0.0 && reading(&proxy, "answer_bytes").await < 45e6
        })
        .await;
    };
    tokio::join!(over("h2"), over("http/1.1"));
}

#[tokio::test]
async fn pings_do_not_keep_an_unread_answer_for_ever() {
    let upstream = upstream().await;
    let timeouts = [("ARMCACHE_LIMITS__REQUEST_TIMEOUT", "2s"), ("ARMCACHE_LIMITS__IDLE_TIMEOUT", "1s")];
    let proxy = Process::serve(BINARY, &upstream.uri(), |command| command.envs(timeouts));
    let _unread = [leave_unread(&proxy, "h2").await, leave_unread(&proxy, "http/1.1").await];
    wire::eventually("both are closed", async || reading(&proxy, "connections").await == 0.0).await;
    assert!(reading(&proxy, "answer_bytes").await <= reading(&proxy, "cache_bytes").await);
}
