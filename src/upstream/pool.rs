//! HTTP/1.1 connections to ARM, each driven by the call that uses it.
//!
//! hyper-util's pool gives each connection a task, so a call changes tasks four more times.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_rustls::MaybeHttpsStream;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    task::coop::unconstrained,
    time::{Instant, sleep},
};
use tower::BoxError;

use crate::wire::Wire;

/// Twice this is under the four minutes after which Azure's load balancers drop a silent flow.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_IDLE: usize = 256;
/// An idle connection keeps its buffer. ARM's longest heads, with two signed links, take an eighth of this.
const READ_BUFFER: usize = 64 * 1024;

type Stream = MaybeHttpsStream<TokioIo<Wire<TcpStream>>>;
pub(crate) type Connect = dyn Fn() -> BoxFuture<'static, Result<Stream, BoxError>> + Send + Sync;

pub(super) struct Pool {
    connect: Box<Connect>,
    /// With the time of their last use, oldest first.
    idle: Mutex<VecDeque<(Instant, Box<Connection>)>>,
}

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has ended.
    driver: Option<http1::Connection<Stream, Full<Bytes>>>,
}

/// An answer's body. Dropping it gives its connection back, or closes one that has more to read.
pub(super) struct PooledBody {
    body: Incoming,
    connection: Option<Box<Connection>>,
    pool: Arc<Pool>,
}

impl Pool {
    pub(super) fn new(connect: Box<Connect>) -> Arc<Self> {
        let pool = Arc::new(Self { connect, idle: Mutex::default() });
        tokio::spawn(close_idle(Arc::downgrade(&pool)));
        pool
    }

    pub(super) async fn send(
        self: Arc<Self>,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<PooledBody>, BoxError> {
        loop {
            let idle = self.idle.lock().pop_back();
            let (is_new, mut connection) = match idle {
                Some((_, connection)) => (false, connection),
                None => (true, Box::pin(self.open()).await?),
            };
            let mut answer = std::pin::pin!(connection.sender.try_send_request(request));
            match poll_fn(|context| connection.drive(context, answer.as_mut())).await {
                Ok(response) => {
                    return Ok(response.map(|body| PooledBody { body, connection: Some(connection), pool: self }));
                }
                // ARM had closed the connection. No byte of the request has left, so even a write may go on.
                Err(mut error) => match error.take_message().filter(|_| !is_new) {
                    Some(unsent) => request = unsent,
                    None => return Err(error.into_error().into()),
                },
            }
        }
    }

    async fn open(&self) -> Result<Box<Connection>, BoxError> {
        let stream = (self.connect)().await?;
        let (sender, driver) = http1::Builder::new().max_buf_size(READ_BUFFER).handshake(stream).await?;
        Ok(Box::new(Connection { sender, driver: Some(driver) }))
    }

    fn give_back(&self, mut connection: Box<Connection>) {
        let Connection { sender, driver: Some(driver) } = &mut *connection else { return };
        // The rest of a body that nobody read may be there already.
        if sender.is_ready() || poll_once(driver).is_pending() && sender.is_ready() {
            let mut idle = self.idle.lock();
            idle.push_back((Instant::now(), connection));
            let _surplus = (idle.len() > MAX_IDLE).then(|| idle.pop_front());
            drop(idle);
        }
    }
}

impl Connection {
    /// Does the connection's I/O, and then looks whether that has brought `awaited` to an end.
    fn drive<F: Future + Unpin>(&mut self, context: &mut Context<'_>, awaited: F) -> Poll<F::Output> {
        // An error reaches `awaited` too.
        if self.driver.as_mut().is_some_and(|driver| driver.poll_unpin(context).is_ready()) {
            self.driver = None;
        }
        poll_once(awaited)
    }
}

/// Leaves no waker, so `future` must be one that only its connection can wake.
fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    unconstrained(future).now_or_never().map_or(Poll::Pending, Poll::Ready)
}

async fn close_idle(pool: Weak<Pool>) {
    loop {
        sleep(IDLE_TIMEOUT).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.idle.lock().retain(|(used, _)| used.elapsed() < IDLE_TIMEOUT);
    }
}

impl Body for PooledBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, connection, .. } = self.get_mut();
        let frame = poll_once(body.frame());
        let (Poll::Pending, Some(connection)) = (&frame, connection) else { return frame };
        // First with no waker. Taking a frame wakes its sender, and a task that wakes itself gives no I/O a turn.
        match connection.drive(&mut Context::from_waker(Waker::noop()), body.frame()) {
            Poll::Pending => connection.drive(context, body.frame()),
            frame => frame,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for PooledBody {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.pool.give_back(connection);
        }
    }
}
