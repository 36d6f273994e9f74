//! Both HTTP versions, limits on connections, draining, and what is logged.

use std::time::Duration;

use arm_simulator::{Fault, Matcher};
use futures_util::future::join_all;
use http_body_util::Full;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    scene::{Scene, VERSION},
    wire,
};

#[tokio::test]
async fn many_streams_of_small_and_large_hits_arrive_whole() {
    let scene = Scene::new(150).await;
    let proxy = scene.serve(|command| command);
    let list = scene.get(&proxy, "/virtualMachines").await;
    assert_eq!(list.json()["value"].as_array().unwrap().len(), 150);
    let member = scene.get(&proxy, "/virtualMachines/7").await;

    let stream = wire::tls(wire::tcp(proxy.endpoint()).await, "localhost", &proxy.ca_file(), "h2").await.unwrap();
    let sender = wire::http2(stream).await;
    let read = async |number: usize| {
        let (rest, expected) = if number.is_multiple_of(8) { ("", &list) } else { ("/7", &member) };
        let url = format!("https://localhost{}/virtualMachines{rest}?{VERSION}", scene.pool);
        let request = scene.request("localhost", "").uri(url).body(Full::default()).unwrap();
        let reply = wire::whole(sender.clone().send_request(request).await.unwrap()).await;
        assert!(reply.is_hit() && reply.body == expected.body);
    };
    join_all((0..400).map(read)).await;
}

#[tokio::test]
async fn plain_request_to_the_tls_port_is_told_so() {
    let scene = Scene::new(1).await;
    let proxy = scene.serve(|command| command);
    let reply = wire::plain(proxy.endpoint(), "GET", "/subscriptions").await;
    assert_eq!(reply.status, 400);
    assert!(reply.json()["error"]["message"].as_str().unwrap().contains("use https://"));
    assert_eq!(scene.arm.counters().calls, 0);
}

#[tokio::test]
async fn oversized_url_and_headers_are_refused_in_arms_shape() {
    let scene = Scene::new(1).await;
    let proxy = scene.serve(|command| command.arg("--plain-http"));
    let long = wire::plain(proxy.endpoint(), "GET", &format!("/{}", "a".repeat(20_000))).await;
    assert_eq!((long.status.as_u16(), &long.json()["error"]["code"]), (414, &"RequestUriTooLong".into()));
    let request = scene.request("localhost", "").header("x-padding", "a".repeat(70_000));
    let heavy = wire::http1(wire::tcp(proxy.endpoint()).await, request).await;
    assert_eq!((heavy.status.as_u16(), &heavy.json()["error"]["code"]), (431, &"RequestHeaderFieldsTooLarge".into()));
}

#[tokio::test]
async fn connection_past_the_limit_gets_503_until_one_closes() {
    let scene = Scene::new(1).await;
    let proxy = scene.serve(|command| command.arg("--plain-http").env("ARMCACHE_LIMITS__CONNECTIONS", "2"));
    let held = [wire::tcp(proxy.endpoint()).await, wire::tcp(proxy.endpoint()).await];
    let read = async || wire::http1(wire::tcp(proxy.endpoint()).await, scene.request("localhost", "")).await;
    let refused = read().await;
    assert_eq!((refused.status.as_u16(), &refused.json()["error"]["code"]), (503, &"ServerBusy".into()));
    drop(held);
    wire::eventually("a place is free", async || read().await.status == 200).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn address_that_opens_too_many_connections_is_refused_alone() {
    let scene = Scene::new(1).await;
    let proxy = scene.serve(|command| command.arg("--plain-http").env("ARMCACHE_LIMITS__CONNECTIONS", "8"));
    let read = async |from| {
        wire::http1(wire::tcp_from(from, proxy.endpoint()).await, scene.request("localhost", "")).await.status
    };
    let _held = join_all((0..20).map(|_| wire::tcp_from(2, proxy.endpoint()))).await;
    assert_eq!(read(2).await, 503);
    let _more = join_all((0..200).map(|_| wire::tcp_from(2, proxy.endpoint()))).await;
    assert_eq!(read(3).await, 200);
}

#[tokio::test]
async fn probe_gets_through_an_admin_port_full_of_idle_connections() {
    let scene = Scene::new(1).await;
    let proxy = scene.serve(|command| command);
    let mut idle = Vec::new();
    for _ in 0..300 {
        idle.push(wire::tcp(proxy.admin()).await);
    }
    assert_eq!(wire::plain(proxy.admin(), "GET", "/healthz").await.status, 200);
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0, "the oldest has made room");
}

#[tokio::test]
async fn silent_trickling_and_idle_callers_are_dropped() {
    let scene = Scene::new(1).await;
    let timeouts = [("ARMCACHE_LIMITS__REQUEST_TIMEOUT", "500ms"), ("ARMCACHE_LIMITS__IDLE_TIMEOUT", "500ms")];
    let (proxy, secure) = (
        scene.serve(|command| command.arg("--plain-http").envs(timeouts)),
        scene.serve(|command| command.envs(timeouts)),
    );
    let ends = async |endpoint: &str, start: &str, trickle: &str| {
        let (mut reader, mut writer) = wire::tcp(endpoint).await.into_split();
        writer.write_all(start.as_bytes()).await.unwrap();
        let mut answer = String::new();
        let keep_writing = async {
            loop {
                let _ = writer.write_all(trickle.as_bytes()).await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! { _ = reader.read_to_string(&mut answer) => {}, () = keep_writing => {} }
        answer
    };
    let answers = async {
        tokio::join!(
            ends(secure.endpoint(), "", ""),
            ends(proxy.endpoint(), "GET / HTTP/1.1\r\nx-slow: ", "a"),
            ends(proxy.endpoint(), "GET / HTTP/1.1\r\nhost: a\r\n\r\n", ""),
            ends(proxy.endpoint(), "PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 100000\r\n\r\n", "a"),
        )
    };
    let (silent, slow_head, _idle, _slow_body) =
        tokio::time::timeout(Duration::from_secs(60), answers).await.expect("each is dropped");
    assert_eq!((silent.as_str(), slow_head.as_str()), ("", ""));
    assert_eq!(scene.arm.counters().writes, 0, "half a write must not reach ARM");
}

#[tokio::test]
async fn caller_who_waits_for_arm_is_not_idle() {
    let scene = Scene::new(1).await;
    let proxy = scene.serve(|command| {
        command.envs([("ARMCACHE_LIMITS__REQUEST_TIMEOUT", "2s"), ("ARMCACHE_LIMITS__IDLE_TIMEOUT", "200ms")])
    });
    scene.arm.inject(Matcher::any(), Fault::Delay(Duration::from_secs(5)), 1);
    assert_eq!(scene.get(&proxy, "").await.status, 200);
}

#[tokio::test]
async fn sigterm_lets_requests_in_flight_finish() {
    let scene = Scene::new(1).await;
    let mut proxy = scene.serve(|command| command);
    let _idle = wire::tls(wire::tcp(proxy.endpoint()).await, "localhost", &proxy.ca_file(), "http/1.1").await.unwrap();
    scene.arm.inject(Matcher::any(), Fault::Delay(Duration::from_secs(5)), 1);
    let stop = async {
        wire::eventually("the request reaches ARM", async || scene.arm.counters().faults == 1).await;
        proxy.terminate();
        wire::eventually("readiness fails", async || wire::plain(proxy.admin(), "GET", "/readyz").await.status == 503)
            .await;
    };
    let (reply, ()) = tokio::join!(scene.get(&proxy, ""), stop);
    assert_eq!(reply.json()["name"], "pool");
    assert!(proxy.wait().success());
    assert!(!proxy.log().contains("drain_timeout"), "{}", proxy.log());
}

#[tokio::test]
async fn logs_hold_no_token_no_query_and_no_forged_line() {
    let scene = Scene::new(1).await;
    for format in ["text", "JSON"] {
        let proxy =
            scene.serve(|command| command.args(["--plain-http", "--log-level", "trace", "--log-format", format]));
        for target in
            [format!("{}?{VERSION}&s=SIGNATURE", scene.pool), "/subscriptions/a%0AFORGED%1B[2J?s=SIGNATURE".into()]
        {
            for method in ["GET", "PUT"] {
                wire::http1(
                    wire::tcp(proxy.endpoint()).await,
                    scene.request("localhost", "").method(method).uri(&target),
                )
                .await;
            }
        }
        let log = proxy.log();
        assert_eq!(log.matches("answered").count(), 4, "{log}");
        assert!(!log.contains("SIGNATURE") && !log.contains(&scene.token[200..240]) && !log.contains('\x1b'), "{log}");
        assert!(log.lines().all(|line| !line.to_lowercase().starts_with("forged")), "{log}");
        assert!(
            format == "text" || log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()),
            "{log}"
        );
    }
}
