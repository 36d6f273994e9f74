//! The connection to the store, and whether what the store says may be trusted.
//!
//! A replica serves hits only while a heartbeat sent within [`GRACE`] has been answered. So when
//! the store stops, every replica stops serving within `GRACE`, and a writer that holds its
//! response for that long is safe. Any failure ends the session. The next one starts by renewing
//! the global stamp, which stands in for whatever was not delivered, and then serves nothing for
//! [`SETTLE`], in which the other replicas do the same.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge};
use redis::{Client, FromRedisValue, RedisResult, ScriptInvocation, aio::MultiplexedConnection};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    dial::{client, dial},
    names, script,
};
use crate::{StartError, arm::stamp::Stamp, config::Secret, metrics::Metrics};

const HEARTBEAT: Duration = Duration::from_millis(500);
const GRACE: Duration = HEARTBEAT.saturating_mul(2);
/// For a command, and for connecting.
const TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT: Duration = Duration::from_millis(100);
/// When the store returns, another replica may have to sit out one attempt to connect before the
/// next succeeds. It must still renew the global stamp before this one serves.
const SETTLE: Duration = TIMEOUT.saturating_add(HEARTBEAT);
const NEEDS: &str =
    "armcache needs a primary that takes writes and runs Lua scripts, and database 0 if it is clustered";

pub(super) struct Connection {
    client: Client,
    state: Mutex<State>,
    up: IntGauge,
    round_trips: IntCounter,
    errors: IntCounter,
}

struct State {
    session: Option<Session>,
    /// When the last session ended.
    down_since: Instant,
    last_write: Option<Instant>,
    /// Keeps an outage to one line in the log.
    is_reported: bool,
}

struct Session {
    socket: Arc<MultiplexedConnection>,
    /// When hits may be served; `None` until the global stamp is renewed.
    trusted: Option<std::ops::Range<Instant>>,
}

impl Connection {
    /// Returns once the store is in use, or has failed to answer.
    pub(super) async fn open(url: &Secret, metrics: &Metrics) -> Result<Arc<Self>, StartError> {
        let connection = Arc::new(Self {
            client: client(url)?,
            state: Mutex::new(State {
                session: None,
                down_since: Instant::now(),
                last_write: None,
                is_reported: false,
            }),
            up: metrics.gauge("store_up", "1 while the shared store is in use, 0 while every read goes to ARM."),
            round_trips: metrics
                .counter("store_round_trips_total", "Round trips to the shared store, less heartbeats."),
            errors: metrics.counter("store_errors_total", "Failed commands, missed heartbeats and failed connections."),
        });
        let (started, has_started) = oneshot::channel();
        tokio::spawn(keep_alive(Arc::downgrade(&connection), started));
        let _ = has_started.await;
        Ok(connection)
    }

    /// Whether a look that is sent now may be served from.
    pub(super) fn is_up(&self) -> bool {
        let state = self.state.lock();
        let trusted = state.session.as_ref().and_then(|session| session.trusted.as_ref());
        trusted.is_some_and(|trusted| trusted.contains(&Instant::now()))
    }

    /// `None` if the call was not delivered, or may not have been.
    pub(super) async fn run<T: FromRedisValue>(&self, call: &ScriptInvocation<'_>) -> Option<T> {
        let socket = self.socket()?;
        self.round_trips.inc();
        self.attempt(&socket, call.invoke_async(&mut (*socket).clone())).await
    }

    /// Returns once no replica that is in touch with the store can serve what the stamps covered.
    pub(super) async fn bump(&self, stamps: &[Stamp]) {
        self.state.lock().last_write = Some(Instant::now());
        if self.run::<()>(&bump(stamps, Duration::ZERO)).await.is_none() {
            sleep(GRACE).await;
        }
    }

    /// Waits until the other replicas have noticed the outage too.
    pub(super) async fn outlast_trust(&self) {
        let down_since = self.state.lock().down_since;
        sleep_until(down_since + GRACE).await;
    }

    fn socket(&self) -> Option<Arc<MultiplexedConnection>> {
        self.state.lock().session.as_ref().map(|session| session.socket.clone())
    }

    async fn attempt<T>(
        &self,
        socket: &Arc<MultiplexedConnection>,
        command: impl Future<Output = RedisResult<T>>,
    ) -> Option<T> {
        in_time(command).await.inspect_err(|cause| self.fail(Some(socket), cause)).ok()
    }

    /// Ends the session of `socket`. A later one has renewed the global stamp since.
    fn fail(&self, socket: Option<&Arc<MultiplexedConnection>>, cause: &str) {
        self.errors.inc();
        let mut state = self.state.lock();
        if state.session.take_if(|session| socket.is_some_and(|own| Arc::ptr_eq(own, &session.socket))).is_some() {
            state.down_since = Instant::now();
            self.up.set(0);
        }
        if state.session.is_none() && !std::mem::replace(&mut state.is_reported, true) {
            drop(state);
            let server = self.client.get_connection_info().addr();
            tracing::warn!(%server, cause, "the shared store is down, so every read goes to ARM");
        }
    }

    /// Starts a session, and gives the time from which it may serve.
    async fn connect(&self) -> Option<Instant> {
        let socket = Arc::new(in_time(dial(&self.client)).await.inspect_err(|cause| self.fail(None, cause)).ok()?);
        // In use before the renewal is sent, so that no bump can fall between the two.
        let last_write = {
            let mut state = self.state.lock();
            state.session = Some(Session { socket: socket.clone(), trusted: None });
            state.last_write
        };
        let renewal = bump(&[Stamp::EVERYTHING], last_write.map_or(Duration::MAX, |written| written.elapsed()));
        self.attempt::<()>(&socket, renewal.invoke_async(&mut (*socket).clone())).await?;
        let settled = Instant::now() + SETTLE;
        self.state.lock().session.as_mut()?.trusted = Some(settled..settled);
        Some(settled)
    }

    /// Extends the session's trust, unless that has run out.
    async fn beat(&self) -> Option<()> {
        let (socket, sent) = (self.socket()?, Instant::now());
        let beat = script::HEARTBEAT.key(names::heartbeat());
        self.attempt::<()>(&socket, beat.invoke_async(&mut (*socket).clone())).await?;
        let mut state = self.state.lock();
        let trusted = state.session.as_mut()?.trusted.as_mut()?;
        let now = Instant::now();
        if now >= trusted.end {
            drop(state);
            self.fail(Some(&socket), "a heartbeat was missed");
            return None;
        }
        trusted.end = trusted.end.max(sent + GRACE);
        if trusted.contains(&now) && self.up.get() == 0 {
            self.up.set(1);
            state.is_reported = false;
            drop(state);
            tracing::info!("the shared store is in use");
        }
        Some(())
    }
}

/// Runs until the connection is dropped. Drops `started` when the first session serves or has failed.
async fn keep_alive(connection: Weak<Connection>, started: oneshot::Sender<()>) {
    let mut started = Some(started);
    let mut next_beat = Instant::now();
    while let Some(connection) = connection.upgrade() {
        let now = Instant::now();
        let is_alive = if connection.socket().is_none() {
            connection.connect().await.inspect(|settled| next_beat = *settled - HEARTBEAT).is_some()
        } else if now >= next_beat {
            next_beat = now + HEARTBEAT;
            connection.beat().await.is_some()
        } else {
            true
        };
        if !is_alive || connection.up.get() == 1 {
            started.take();
        }
        drop(connection);
        let retry = Instant::now() + RECONNECT;
        sleep_until(if is_alive { retry.min(next_beat) } else { retry }).await;
    }
}

fn bump(stamps: &[Stamp], written_ago: Duration) -> ScriptInvocation<'static> {
    let mut call = script::call(&script::BUMP);
    call.key(names::stamps(stamps)).arg(script::micros(written_ago));
    call
}

async fn in_time<T>(command: impl Future<Output = RedisResult<T>>) -> Result<T, String> {
    let reply = timeout(TIMEOUT, command).await.map_err(|_| format!("no answer within {TIMEOUT:?}"))?;
    reply.map_err(|error| if error.is_io_error() { error.to_string() } else { format!("{error}; {NEEDS}") })
}
