//! Serves one caller's connection straight from the proxy's stack.

use std::{
    future::poll_fn,
    net::IpAddr,
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use futures_util::{FutureExt, TryFutureExt};
use http::{HeaderValue, Request, Response, header};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::TokioIo,
    server::{conn::auto, graceful::GracefulConnection},
};
use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::{BoxError, Service, ServiceExt};

use super::{
    certificates::Certificates,
    listener::Accepted,
    socket::{Socket, Stream},
    streams::Streams,
    unread::Unread,
    wire::Wire,
};
use crate::{
    Config, Proxy, StartError,
    config::Limits,
    message::{Body, Failure},
};

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const MAX_STREAMS: u32 = 256;
/// Fills two of the kernel's largest packets. With its framing, rustls's own 64 KiB is one packet and a few
/// bytes, which take a second trip through the network stack.
const BYTES_PER_SEND: usize = 2 * 63 * 1024;
/// What an HTTP/2 stream reads ahead of its caller.
const STREAM_BUFFER: usize = 64 * 1024;
/// How long a connection that is closing may stay silent.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct DataPort {
    proxy: Proxy,
    tls: Option<TlsAcceptor>,
    is_plain: bool,
    limits: Limits,
    open: IntGauge,
    cut_off: IntCounter,
    pub(super) stopping: CancellationToken,
}

impl DataPort {
    pub(super) fn new(
        config: &Config,
        proxy: Proxy,
        certificates: Option<Arc<Certificates>>,
        stopping: CancellationToken,
    ) -> Result<Self, StartError> {
        Ok(Self {
            tls: certificates.map(Certificates::acceptor).transpose()?,
            is_plain: config.plain_http,
            limits: config.limits.clone(),
            open: proxy.metrics().gauge("connections", "Callers' open connections."),
            cut_off: proxy.metrics().counter("slow_readers_total", "Connections closed to free their unread answers."),
            proxy,
            stopping,
        })
    }

    pub(super) async fn serve(self: Arc<Self>, Accepted { stream, peer, is_over_limit }: Accepted) {
        let peer = peer.ip();
        let refusal = is_over_limit.then_some(Failure::Overloaded("connections"));
        if self.is_plain {
            return self.serve_http(Socket::new(stream, false), peer, refusal).await;
        }
        let mut first = [0];
        match self.within_request_timeout(stream.peek(&mut first)).await {
            Some(Ok(1)) if first == [TLS_HANDSHAKE_RECORD] => self.serve_tls(stream, peer, refusal).await,
            Some(Ok(1)) => {
                let refusal = Failure::BadRequest(
                    "this port speaks TLS; use https://, or the port of `connect_listen` for HTTPS_PROXY".into(),
                );
                self.serve_http(Socket::new(stream, false), peer, Some(refusal)).await;
            }
            _ => {}
        }
    }

    pub(super) async fn serve_tls(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: IpAddr,
        refusal: Option<Failure>,
    ) {
        let Some(tls) = &self.tls else { return };
        match self.within_request_timeout(tls.accept(Wire::new(stream))).await {
            Some(Ok(mut stream)) => {
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                stream.get_mut().1.set_buffer_limit(Some(BYTES_PER_SEND));
                if is_http2 {
                    stream.get_mut().0.read_ahead();
                }
                self.serve_http(Socket::new(stream, is_http2), peer, refusal).await;
            }
            Some(Err(error)) => tracing::debug!(%error, "TLS handshake failed"),
            None => {}
        }
    }

    /// Waits for a caller that has not yet made a request.
    pub(super) async fn within_request_timeout<T>(&self, step: impl Future<Output = T>) -> Option<T> {
        self.stopping.run_until_cancelled(timeout(self.limits.request_timeout, step)).await?.ok()
    }

    /// With a `refusal`, answers only with that, and not for long.
    async fn serve_http(&self, socket: Socket<impl Stream>, peer: IpAddr, refusal: Option<Failure>) {
        let (_open, is_refused) = (Open::count(&self.open), refusal.is_some());
        let (requests, unread) = (TaskTracker::new(), Unread::default());
        let mut connection = self.connection(socket.share(), peer, refusal, requests.clone(), unread.clone());
        let mut in_the_way = pin!(unread.in_the_way(self.proxy.memory()));
        let mut stopping = pin!(self.stopping.cancelled());
        // One timer for the connection, not one for each request.
        let mut check = pin!(sleep(if is_refused { CLOSING_TIMEOUT } else { self.limits.request_timeout }));
        let mut phase = Phase::Open;
        loop {
            let ended = poll_fn(|context| match connection.as_mut().poll(context) {
                Poll::Pending if !matches!(socket.poll_send(context), Poll::Ready(Err(_))) => Poll::Pending,
                _ => Poll::Ready(()),
            });
            let next = tokio::select! {
                biased;
                () = ended => return,
                () = &mut stopping, if phase != Phase::Draining => Phase::Draining,
                () = &mut in_the_way => {
                    self.cut_off.inc();
                    return tracing::warn!(%peer, "closed a connection whose unread answers held memory that was needed");
                }
                // Only answers sent count as life, so a caller gains nothing by trickling a request's head, or by pings.
                () = &mut check => match (phase, socket.take_progress() && !unread.is_frozen() || !requests.is_empty()) {
                    (Phase::Open, true) if !is_refused => Phase::Open,
                    (Phase::Open, _) => Phase::Closing,
                    (_, true) => phase,
                    (_, false) => return,
                },
            };
            if phase == Phase::Open && next != Phase::Open {
                connection.as_mut().graceful_shutdown();
            }
            phase = next;
            check.as_mut().reset(
                Instant::now()
                    + match phase {
                        Phase::Open => self.limits.idle_timeout,
                        Phase::Closing => CLOSING_TIMEOUT,
                        // A request's body or an answer's may still be on its way.
                        Phase::Draining => self.limits.request_timeout,
                    },
            );
        }
    }

    /// `requests` tracks those that are waiting for their answers.
    fn connection<S: Stream>(
        &self,
        socket: Socket<S>,
        peer: IpAddr,
        refusal: Option<Failure>,
        requests: TaskTracker,
        unread: Unread,
    ) -> Pin<Box<dyn GracefulConnection<Error = BoxError, Output = Result<(), BoxError>> + Send>> {
        let is_refused = refusal.is_some();
        // hyper only lends its service, and cloning ours for each request would slow every hit.
        let proxy = Mutex::new(self.proxy.for_peer(peer));
        let service = service_fn(move |mut request: Request<Incoming>| {
            if let Some(refusal) = &refusal {
                request.extensions_mut().insert(refusal.clone());
            }
            let mut proxy = proxy.lock();
            // No layer makes a caller wait to be ready.
            let _ = ServiceExt::<Request<Incoming>>::ready(&mut *proxy).now_or_never();
            let unread = unread.clone();
            requests.track_future(proxy.call(request).map_ok(move |response| {
                if is_refused { closing(response) } else { response }.map(|body| unread.watch(body))
            }))
        });
        // Well above our own limits, so that a caller past those gets an error in ARM's shape.
        let head_bytes = 2 * (self.limits.url.as_u64() + self.limits.headers.as_u64()).max(64 * 1024);
        let mut http = auto::Builder::new(Streams);
        http.http1().max_buf_size(head_bytes as usize);
        http.http2()
            .max_header_list_size(head_bytes as u32)
            .max_concurrent_streams(MAX_STREAMS)
            .max_send_buf_size(STREAM_BUFFER);
        Box::pin(http.serve_connection(TokioIo::new(socket), service).into_owned())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// Idle or refused, and asked to close.
    Closing,
    /// The server is stopping.
    Draining,
}

pub(super) fn closing(mut response: Response<Body>) -> Response<Body> {
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}

/// Counts a connection for as long as it lives.
struct Open<'a>(&'a IntGauge);

impl<'a> Open<'a> {
    fn count(gauge: &'a IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
