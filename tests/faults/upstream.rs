//! An upstream that resets, hangs, trickles or lies.

use std::{io::Write, time::Duration};

use flate2::{Compression, write::GzEncoder};
use futures_util::future::join_all;
use http::Request;
use http_body_util::{BodyExt, Empty};

use crate::wire::*;

const GZIP: &str = "content-encoding: gzip\r\n";
const UNCACHED: &str = "/subscriptions/s1/resources";
const POLL: &str = "/subscriptions/s1/operationResults/1";

fn gzip(body: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Runs `request` until the upstream has it, and then lets the clock race to the proxy's deadline.
async fn hurried<T>(wire: &Wire, request: impl Future<Output = T>) -> T {
    let calls = wire.calls();
    let pause = async {
        wire.until_calls(calls + 1).await;
        tokio::time::pause();
    };
    let (reply, ()) = tokio::join!(tokio::time::timeout(Duration::from_secs(150), request), pause);
    // A fetch ends an instant after its first reader gives up.
    tokio::time::sleep(Duration::from_secs(1)).await;
    tokio::time::resume();
    reply.expect("the proxy waits without end")
}

#[tokio::test]
async fn broken_answer_gives_all_its_waiters_502_and_is_never_stored() {
    let (whole, mut corrupt) = (gzip(SOUND), gzip(SOUND));
    corrupt[whole.len() - 6] ^= 1;
    let chunked = format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{SOUND}\r\n", SOUND.len());
    // Most of these carry JSON that is whole, so only the framing shows the loss.
    for (fault, act) in [
        ("reset", Act::Reset(Vec::new())),
        ("closed", Act::Send(Vec::new())),
        ("not HTTP", Act::Send(b"SSH-2.0\r\n\r\n".into())),
        ("half a head", Act::Send(b"HTTP/1.1 200 OK\r\ncontent-le".into())),
        ("reset in the body", Act::Reset(promising(200, "", 1000, SOUND))),
        ("short body", Act::Send(promising(200, "", 1000, SOUND))),
        ("no last chunk", Act::Send(chunked.into())),
        ("short gzip", Act::Send(response(GZIP, &whole[..whole.len() - 4]))),
        ("bad checksum", Act::Send(response(GZIP, corrupt))),
        ("not gzip", Act::Send(response(GZIP, SOUND))),
    ] {
        let (wire, url) = (Wire::new("").await, snapshot("a"));
        wire.act(act);
        for reply in join_all((0..5).map(|_| wire.caller.get(&url))).await {
            assert_eq!(reply.status, 502, "{fault}");
            assert_error(&reply, 502, "BadGateway");
        }
        assert_eq!(wire.calls(), 1, "{fault}");
        wire.assert_recovers(&url).await;
    }
}

#[tokio::test]
async fn short_answer_that_is_cut_off_is_asked_for_again() {
    let wire = Wire::retrying(1, "retry.backoff = '1ms'").await;
    for url in [&snapshot("a"), UNCACHED, POLL] {
        wire.act(Act::Send(promising(200, "", 1000, SOUND)));
        let calls = wire.calls();
        let heal = async {
            wire.until_calls(calls + 1).await;
            wire.heal();
        };
        let (reply, ()) = tokio::join!(wire.caller.get(url), heal);
        assert_eq!((&reply.body[..], wire.calls()), (SOUND.as_bytes(), calls + 2), "{url}");
    }
}

#[tokio::test]
async fn refusal_of_a_token_ends_its_trust_even_if_it_is_cut_off() {
    for refused in [&snapshot("b"), UNCACHED] {
        let (wire, url) = (Wire::new("").await, snapshot("a"));
        wire.caller.get(&url).await;
        assert!(wire.caller.get(&url).await.is_hit());
        wire.act(Act::Send(promising(401, "", 1000, "{")));
        assert_error(&wire.caller.get(refused).await, 502, "BadGateway");
        wire.assert_recovers(&url).await;
    }
}

#[tokio::test]
async fn invalid_json_is_passed_on_and_never_stored() {
    let (wire, cut) = (Wire::new("").await, &SOUND[..SOUND.len() - 1]);
    let until_close = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{cut}");
    for (name, answer) in [response("", cut), response(GZIP, gzip(cut)), until_close.into()].into_iter().enumerate() {
        wire.act(Act::Send(answer));
        assert_eq!(wire.caller.get(&snapshot(name)).await.body, cut);
        wire.assert_recovers(&snapshot(name)).await;
    }
}

#[tokio::test]
async fn deeply_nested_json_does_not_overflow_the_stack() {
    let wire = Wire::new("").await;
    let nested = format!("{}{}", "[".repeat(50_000), "]".repeat(50_000));
    let body = format!(r#"{{"value":[{nested}],"properties":{nested},"error":{nested},"nextLink":null}}"#);
    for status in [200, 400] {
        wire.act(Act::Send(promising(status, "", body.len(), &body)));
        for url in [&snapshot(status), &snapshot(""), POLL, UNCACHED, "/metadata/endpoints"] {
            assert_eq!(wire.caller.get(url).await.body, body, "{url}");
        }
    }
}

#[tokio::test]
async fn streamed_answer_that_breaks_off_fails_the_callers_body() {
    let wire = Wire::new("").await;
    for length in [100_000, usize::MAX / 4] {
        wire.act(Act::Send(promising(200, "", length, SOUND)));
        for url in [UNCACHED, &snapshot("a")] {
            let request = Request::get(url).header("authorization", "Bearer token").body(Empty::new()).unwrap();
            let response = wire.proxy.handle(request).await;
            assert!(response.status() == 502 || response.into_body().collect().await.is_err(), "{url} {length}");
        }
    }
}

#[tokio::test]
async fn upstream_that_hangs_gives_504() {
    let wire = Wire::new("").await;
    for url in [&snapshot("a"), UNCACHED, POLL] {
        wire.act(Act::Hang(Vec::new()));
        assert_error(&hurried(&wire, wire.caller.get(url)).await, 504, "GatewayTimeout");
        wire.assert_recovers(url).await;
    }
}

#[tokio::test]
async fn body_that_stalls_or_trickles_is_given_up() {
    let start = promising(200, "", 16_000, "{");
    for act in [Act::Hang(start.clone()), Act::Trickle(start)] {
        let wire = Wire::new("limits.read_timeout = '20s'").await;
        for url in [&snapshot("a"), POLL] {
            wire.act(act.clone());
            let reply = hurried(&wire, wire.caller.get(url)).await;
            assert!([502, 504].contains(&reply.status.as_u16()), "{url}: {reply:?}");
            assert!(reply.json()["error"]["code"].is_string());
            wire.assert_recovers(url).await;
        }
    }
}

#[tokio::test]
async fn write_with_a_broken_answer_invalidates_and_is_sent_once() {
    for act in [
        Act::Reset(Vec::new()),
        Act::Send(promising(409, "", 1000, "{")),
        Act::Hang(Vec::new()),
        Act::Trickle(promising(409, "", 1_000_000, "{")),
    ] {
        let (wire, url, is_slow) = (Wire::new("").await, snapshot("a"), matches!(act, Act::Hang(_) | Act::Trickle(_)));
        wire.caller.get(&url).await;
        wire.act(act);
        let write = wire.caller.delete(&url);
        match is_slow {
            true => assert_error(&hurried(&wire, write).await, 504, "GatewayTimeout"),
            false => assert_error(&write.await, 502, "BadGateway"),
        }
        assert_eq!(wire.calls(), 2);
        assert_eq!(harness::metric(&wire.proxy.render_metrics(), "invalidations_total", &[]), 1.0);
        wire.assert_recovers(&url).await;
    }
}

/// Strict HTTP/2 clients reset a stream that has two.
#[tokio::test]
async fn no_header_of_an_answer_is_doubled() {
    let wire = Wire::new("").await;
    wire.act(Act::Send(response("", SOUND)));
    for url in [&snapshot("a"), &snapshot("a"), UNCACHED, POLL] {
        let headers = wire.caller.get(url).await.headers;
        assert_eq!(headers.len(), headers.keys_len(), "{url}: {headers:?}");
    }
}

#[tokio::test]
async fn gzip_answer_is_stored_plain() {
    let (wire, url) = (Wire::new("").await, snapshot("a"));
    wire.act(Act::Send(response(GZIP, gzip(SOUND))));
    for is_hit in [false, true] {
        let reply = wire.caller.get(&url).await;
        assert_eq!(
            (&reply.body[..], reply.header("content-encoding"), reply.is_hit()),
            (SOUND.as_bytes(), None, is_hit)
        );
    }
}

#[tokio::test]
async fn gzip_of_several_members_arrives_whole() {
    let wire = Wire::new("").await;
    let members = [gzip(&SOUND[..9]), gzip(""), gzip(&SOUND[9..])].concat();
    wire.act(Act::Send(response(GZIP, &members)));
    for url in [&snapshot("a"), &snapshot("a"), UNCACHED, POLL] {
        assert_eq!(wire.caller.get(url).await.body, SOUND, "{url}");
    }
    assert_eq!(wire.calls(), 3);
    wire.act(Act::Send(response(GZIP, &members[..members.len() - 4])));
    assert_error(&wire.caller.get(&snapshot("b")).await, 502, "BadGateway");
}

#[tokio::test]
async fn gzip_bomb_is_streamed_in_small_pieces_and_never_stored() {
    let wire = Wire::new("cache.max_entry_size = '100 KB'").await;
    let body = format!(r#"{{"name":"{}"}}"#, "a".repeat(16 << 20));
    wire.act(Act::Send(response(GZIP, gzip(&body))));
    for url in [&snapshot("a"), POLL, "/metadata/endpoints"] {
        let request = Request::get(url).header("authorization", "Bearer token").body(Empty::new()).unwrap();
        let (mut answer, mut length) = (wire.proxy.handle(request).await.into_body(), 0);
        while let Some(frame) = answer.frame().await {
            let piece = frame.unwrap().into_data().unwrap().len();
            assert!(piece < 2 << 20, "{url} was held whole");
            length += piece;
        }
        assert_eq!(length, body.len());
    }
    assert_eq!(harness::metric(&wire.proxy.render_metrics(), "cache_entries", &[]), 0.0);
}
