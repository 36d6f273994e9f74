//! Connections to ARM are used again only when that is sound.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use armcache::{Config, Proxy};
use futures_util::future::join_all;
use harness::{Caller, metric};
use http::{Method, Request};
use http_body_util::{BodyExt, Empty};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::{Barrier, Notify},
};

const LONG: usize = 3 << 20;
const CROWD: usize = 20;

/// An upstream that keeps its connections open. A request's path says how it is answered.
struct Upstream {
    proxy: Proxy,
    caller: Caller,
    seen: Arc<Seen>,
}

struct Seen {
    /// The number of each request's connection.
    connections: Mutex<Vec<usize>>,
    /// Connections below this number are reset when they are next used.
    alive_from: AtomicUsize,
    crowd: Barrier,
    hang_up: Notify,
    ended: Notify,
}

impl Upstream {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config =
            Config { upstream: format!("http://{}", listener.local_addr().unwrap()).parse().ok(), ..Config::default() };
        config.retry.max_retries = 0;
        let seen = Arc::new(Seen {
            connections: Mutex::default(),
            alive_from: 0.into(),
            crowd: Barrier::new(CROWD),
            hang_up: Notify::new(),
            ended: Notify::new(),
        });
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

    /// Leaves [`CROWD`] idle connections that are dead, and do not show it.
    async fn with_dead_connections(method: Method) -> Self {
        let upstream = Self::start().await;
        let urls: Vec<_> = (0..CROWD).map(|number| format!("/crowd/{number}")).collect();
        join_all(urls.iter().map(|url| upstream.caller.send(method.clone(), url, ""))).await;
        upstream.seen.alive_from.store(CROWD, SeqCst);
        upstream.seen.connections.lock().clear();
        upstream
    }

    async fn failures(&self, caller: &Caller, method: Method) -> usize {
        let mut failures = 0;
        for _ in 0..25 {
            failures += usize::from(caller.send(method.clone(), "/short", "").await.status != 200);
        }
        assert_eq!(std::mem::take(&mut *self.seen.connections.lock()).len(), 25 - failures);
        failures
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
            if number < self.alive_from.load(SeqCst) {
                return socket.get_ref().set_zero_linger();
            } else if path.starts_with("/crowd") {
                self.crowd.wait().await;
            }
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
async fn one_connection_carries_reads_of_every_framing_and_another_the_writes() {
    let upstream = Upstream::start().await;
    for (path, length) in [("/short", 2), ("/chunked", 2), ("/empty", 0), ("/long", LONG), ("/short", 2)] {
        assert_eq!(upstream.caller.get(path).await.body.len(), length, "{path}");
    }
    for _ in 0..2 {
        assert_eq!(upstream.caller.send(Method::PUT, "/short", vec![b' '; LONG]).await.body, "ok");
    }
    assert_eq!(upstream.connections(), [0, 0, 0, 0, 0, 1, 1]);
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
    upstream.caller.delete("/short").await;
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
    upstream.caller.delete("/short").await;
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

#[tokio::test]
async fn dead_connections_that_reads_left_fail_no_write_and_no_read() {
    let upstream = Upstream::with_dead_connections(Method::GET).await;
    assert_eq!(upstream.failures(&upstream.caller, Method::PUT).await, 0);
    assert_eq!(upstream.failures(&upstream.caller, Method::GET).await, 0);
    assert_eq!(metric(&upstream.proxy.render_metrics(), "upstream_resends_total", &[]), 1.0);

    let upstream = Upstream::with_dead_connections(Method::GET).await;
    let urls: Vec<_> = (0..25).map(|number| format!("/{number}")).collect();
    assert!(join_all(urls.iter().map(|url| upstream.caller.get(url))).await.iter().all(|reply| reply.status == 200));
}

/// Direct, that writer would have met its own dead connections.
#[tokio::test]
async fn dead_connections_that_a_writer_has_just_left_fail_one_write_of_its_own() {
    let upstream = Upstream::with_dead_connections(Method::PUT).await;
    assert_eq!(upstream.failures(&Caller::new(&upstream.proxy, "other"), Method::PUT).await, 0);
    assert_eq!(upstream.failures(&upstream.caller, Method::GET).await, 0);
    assert_eq!(upstream.failures(&upstream.caller, Method::PUT).await, 1);
}

#[tokio::test]
async fn write_takes_no_connection_that_has_been_idle_for_seconds() {
    let upstream = Upstream::with_dead_connections(Method::PUT).await;
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(11)).await;
    tokio::time::resume();
    assert_eq!(upstream.failures(&upstream.caller, Method::PUT).await, 0);
}

#[tokio::test]
async fn read_is_sent_again_only_once() {
    let upstream = Upstream::start().await;
    upstream.caller.get("/short").await;
    assert_eq!(upstream.caller.get("/dropped").await.status, 502);
    assert_eq!(upstream.connections(), [0, 0, 1]);
}
