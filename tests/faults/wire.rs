//! An upstream on loopback TCP that writes whatever bytes a test tells it to.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use armcache::{Config, Proxy};
use harness::{Caller, Reply};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
};

pub(crate) const SOUND: &str = r#"{"value":[],"name":"sound"}"#;

/// What the upstream does with a request. Each connection carries one.
#[derive(Clone)]
pub(crate) enum Act {
    /// Sends these bytes and closes.
    Send(Vec<u8>),
    /// Sends these bytes and resets the connection.
    Reset(Vec<u8>),
    /// Sends these bytes and falls silent.
    Hang(Vec<u8>),
    /// Sends these bytes, then a blank every few milliseconds for ever.
    Trickle(Vec<u8>),
    /// Answers soundly once [`Wire::release`] lets it.
    Hold,
}

/// A response that promises `length` bytes, whatever `body` has.
pub(crate) fn promising(status: u16, headers: &str, length: usize, body: impl AsRef<[u8]>) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}content-length: {length}\r\n\r\n");
    [head.as_bytes(), body.as_ref()].concat()
}

pub(crate) fn response(headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    promising(200, headers, body.as_ref().len(), body)
}

pub(crate) struct Wire {
    pub(crate) proxy: Proxy,
    pub(crate) caller: Caller,
    shared: Arc<Shared>,
}

struct Shared {
    act: Mutex<Act>,
    calls: watch::Sender<usize>,
    releases: Semaphore,
    held: AtomicUsize,
}

impl Wire {
    pub(crate) async fn new(toml: &str) -> Self {
        Self::retrying(0, toml).await
    }

    pub(crate) async fn retrying(max_retries: u32, toml: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config: Config = toml::from_str(toml).unwrap();
        config.upstream = format!("http://{}", listener.local_addr().unwrap()).parse().ok();
        config.ttl.compute = Duration::from_secs(600);
        config.retry.max_retries = max_retries;
        let shared = Arc::new(Shared {
            act: Mutex::new(Act::Send(response("", SOUND))),
            calls: watch::Sender::new(0),
            releases: Semaphore::new(0),
            held: AtomicUsize::new(0),
        });
        let serving = shared.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(socket));
            }
        });
        let proxy = Proxy::new(&config).await.unwrap();
        Self { caller: Caller::new(&proxy, "token"), proxy, shared }
    }

    pub(crate) fn act(&self, act: Act) {
        *self.shared.act.lock() = act;
    }

    pub(crate) fn heal(&self) {
        self.act(Act::Send(response("", SOUND)));
    }

    pub(crate) fn calls(&self) -> usize {
        *self.shared.calls.borrow()
    }

    pub(crate) async fn until_calls(&self, calls: usize) {
        self.shared.calls.subscribe().wait_for(|seen| *seen >= calls).await.unwrap();
    }

    /// Lets the requests that are held go on.
    pub(crate) fn release(&self) {
        self.shared.releases.add_permits(self.shared.held.swap(0, SeqCst));
    }

    /// Checks that a fault left nothing of `url` behind: no entry, and no fetch that others would wait for.
    pub(crate) async fn assert_recovers(&self, url: &str) {
        self.heal();
        let reply = self.caller.get(url).await;
        assert_eq!((&reply.body[..], reply.is_hit()), (SOUND.as_bytes(), false), "{reply:?}");
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, socket: TcpStream) -> std::io::Result<()> {
        let (mut socket, mut line) = (BufReader::new(socket), String::new());
        while socket.read_line(&mut line).await? > "\r\n".len() {}
        let act = self.act.lock().clone();
        self.held.fetch_add(matches!(act, Act::Hold).into(), SeqCst);
        self.calls.send_modify(|calls| *calls += 1);
        match act {
            Act::Send(bytes) => {
                socket.write_all(&bytes).await?;
                socket.shutdown().await?;
                // Closing with a request body unread would reset the connection.
                tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop)
            }
            Act::Reset(bytes) => {
                socket.write_all(&bytes).await?;
                socket.get_ref().set_zero_linger()
            }
            Act::Hang(bytes) => {
                socket.write_all(&bytes).await?;
                std::future::pending().await
            }
            Act::Trickle(bytes) => {
                socket.write_all(&bytes).await?;
                loop {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    socket.write_all(b" ").await?;
                }
            }
            Act::Hold => {
                self.releases.acquire().await.unwrap().forget();
                socket.write_all(&response("", SOUND)).await
            }
        }
    }
}

pub(crate) fn snapshot(name: impl std::fmt::Display) -> String {
    format!("/subscriptions/s1/resourceGroups/rg/providers/Microsoft.Compute/snapshots/{name}?api-version=1")
}

#[track_caller]
pub(crate) fn assert_error(reply: &Reply, status: u16, code: &str) {
    assert_eq!((reply.status.as_u16(), reply.json()["error"]["code"].as_str()), (status, Some(code)), "{reply:?}");
}
