//! Connections to ARM are used again only when that is sound.

use std::{sync::Arc, time::Duration};

use armcache::{Config, Proxy};
use harness::Caller;
use http::{Method, Request};
use http_body_util::{BodyExt, Empty};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::Notify,
};

const LONG: usize = 3 << 20;

/// An upstream that keeps its connections open. A request's path says how it is answered.
struct Upstream {
    proxy: Proxy,
    caller: Caller,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    /// The number of each request's connection.
    connections: Mutex<Vec<usize>>,
    hang_up: Notify,
    ended: Notify,
}

impl Upstream {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config =
            Config { upstream: format!("http://{}", listener.local_addr().unwrap()).parse().ok(), ..Config::default() };
        config.retry.max_retries = 0;
        let seen = Arc::new(Seen::default());
        let serving = seen.clone();
        tokio::spawn(async move {
            for number in 0.. {
                let (seen, (socket, _)) = (serving.clone(), listener.accept().await.unwrap());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = seen.serve(number, socket) => {}
                        () = seen.hang_up.notified() => {}
                    }
                    seen.ended.notify_one();
                });
            }
        });
        let proxy = Proxy::new(&config).await.unwrap();
        Self { caller: Caller::new(&proxy, "token"), proxy, seen }
    }

    fn connections(&self) -> Vec<usize> {
        self.seen.connections.lock().clone()
    }
}

impl Seen {
    async fn serve(&self, number: usize, socket: TcpStream) -> std::io::Result<()> {
        let mut socket = BufReader::new(socket);
        loop {
            let mut head = String::new();
            while socket.read_line(&mut head).await? > "\r\n".len() {}
            let Some(path) = head.split(' ').nth(1) else { return Ok(()) };
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            socket.read_exact(&mut vec![0; length.unwrap_or(0)]).await?;
            self.connections.lock().push(number);
            let answer = match path {
                "/chunked" => "200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n".into(),
                "/empty" => "204 No Content\r\n\r\n".into(),
                "/long" => format!("200 OK\r\ncontent-length: {LONG}\r\n\r\n{}", " ".repeat(LONG)),
                "/surplus" => {
                    "200 OK\r\ncontent-length: 2\r\n\r\nokHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nno".into()
                }
                "/dropped" => return Ok(()),
                _ => "200 OK\r\ncontent-length: 2\r\n\r\nok".to_owned(),
            };
            socket.write_all(format!("HTTP/1.1 {answer}").as_bytes()).await?;
        }
    }
}

#[tokio::test]
async fn one_connection_carries_answers_of_every_framing() {
    let upstream = Upstream::start().await;
    for (path, length) in [("/short", 2), ("/chunked", 2), ("/empty", 0), ("/long", LONG), ("/short", 2)] {
        assert_eq!(upstream.caller.get(path).await.body.len(), length, "{path}");
    }
    assert_eq!(upstream.caller.send(Method::PUT, "/short", vec![b' '; LONG]).await.body, "ok");
    assert_eq!(upstream.connections(), [0; 6]);
}

#[tokio::test]
async fn rest_of_an_abandoned_answer_reaches_nobody() {
    let upstream = Upstream::start().await;
    let mut response = upstream.proxy.handle(Request::get("/long").body(Empty::new()).unwrap()).await;
    assert!(response.body_mut().frame().await.unwrap().is_ok());
    drop(response);
    assert_eq!(upstream.caller.get("/short").await.body, "ok");
    assert_eq!(upstream.connections(), [0, 1]);
}

#[tokio::test]
async fn answer_that_nobody_asked_for_reaches_nobody() {
    let upstream = Upstream::start().await;
    assert_eq!(upstream.caller.get("/surplus").await.body, "ok");
    assert_eq!(upstream.caller.get("/short").await.body, "ok");
    assert_eq!(upstream.connections(), [0, 1]);
}

#[tokio::test]
async fn write_takes_a_new_connection_if_arm_has_closed_the_idle_one() {
    let upstream = Upstream::start().await;
    upstream.caller.get("/short").await;
    upstream.seen.hang_up.notify_one();
    upstream.seen.ended.notified().await;
    // The runtime looks at its sockets before it fires a timer.
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert_eq!(upstream.caller.send(Method::PUT, "/short", "{}").await.body, "ok");
    assert_eq!(upstream.connections(), [0, 1]);
}

#[tokio::test]
async fn write_that_has_left_on_a_reused_connection_is_not_sent_again() {
    let upstream = Upstream::start().await;
    upstream.caller.get("/short").await;
    assert_eq!(upstream.caller.send(Method::PUT, "/dropped", "{}").await.status, 502);
    assert_eq!(upstream.connections(), [0, 0]);
}

#[tokio::test]
async fn idle_connection_is_closed_before_a_load_balancer_would_drop_it() {
    let upstream = Upstream::start().await;
    upstream.caller.get("/short").await;
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(125)).await;
    tokio::time::resume();
    tokio::time::timeout(Duration::from_secs(30), upstream.seen.ended.notified()).await.unwrap();
}
