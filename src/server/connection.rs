//! Serves one caller's connection straight from the proxy's stack.

use std::{future::poll_fn, sync::Arc, task::Poll, time::Duration};

use futures_util::FutureExt;
use http::{HeaderValue, Request, header};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{rt::TokioIo, server::conn::auto};
use prometheus::IntGauge;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    certificates::Certificates,
    listener::Accepted,
    socket::{Socket, Stream},
    streams::Streams,
};
use crate::{
    Config, Proxy, StartError, call::Reply, config::Limits, eventual::Eventual, failure::Failure, layer::observe,
    proxy::ResponseFuture, wire::Wire,
};

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const MAX_STREAMS: u32 = 256;
/// Fills two of the kernel's largest packets. With its framing, rustls's own 64 KiB is one packet and a few
/// bytes, which take a second trip through the network stack.
const BYTES_PER_SEND: usize = 2 * 63 * 1024;
/// How long a connection that is closing may stay silent.
const CLOSING_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct DataPort {
    proxy: Proxy,
    tls: Option<TlsAcceptor>,
    is_plain: bool,
    limits: Limits,
    open: IntGauge,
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
            proxy,
            stopping,
        })
    }

    pub(super) async fn serve(self: Arc<Self>, Accepted { stream, is_over_limit, .. }: Accepted) {
        let refusal = is_over_limit.then_some(Failure::Overloaded("connections"));
        if self.is_plain {
            return self.serve_http(Socket::new(stream, false), refusal).await;
        }
        let mut first = [0];
        match self.within_patience(stream.peek(&mut first)).await {
            Some(Ok(1)) if first == [TLS_HANDSHAKE_RECORD] => self.serve_tls(stream, refusal).await,
            Some(Ok(1)) => {
                let refusal = Failure::BadRequest(
                    "this port speaks TLS; use https://, or the port of `connect_listen` for HTTPS_PROXY".into(),
                );
                self.serve_http(Socket::new(stream, false), Some(refusal)).await;
            }
            _ => {}
        }
    }

    pub(super) async fn serve_tls(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        refusal: Option<Failure>,
    ) {
        let Some(tls) = &self.tls else { return };
        match self.within_patience(tls.accept(Wire::new(stream))).await {
            Some(Ok(mut stream)) => {
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                stream.get_mut().1.set_buffer_limit(Some(BYTES_PER_SEND));
                if is_http2 {
                    stream.get_mut().0.read_ahead();
                }
                self.serve_http(Socket::new(stream, is_http2), refusal).await;
            }
            Some(Err(error)) => tracing::debug!(%error, "TLS handshake failed"),
            None => {}
        }
    }

    /// Waits for a caller that has not yet made a request.
    pub(super) async fn within_patience<T>(&self, step: impl Future<Output = T>) -> Option<T> {
        self.stopping.run_until_cancelled(timeout(self.limits.request_timeout, step)).await?.ok()
    }

    /// With a `refusal`, answers only with that, and not for long.
    fn serve_http(&self, socket: Socket<impl Stream>, refusal: Option<Failure>) -> impl Future<Output = ()> + Send {
        let is_refused = refusal.is_some();
        let patience = if is_refused { CLOSING_PATIENCE } else { self.limits.request_timeout };
        // Held here, by the service, and by each request that is waiting for its answer.
        let waiting = Arc::new(());
        let waiter = waiting.clone();
        let executor = Streams::default();
        let http = self.http(executor.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let answer = match &refusal {
                None => self.proxy.answer(request),
                Some(refusal) => Eventual::Now(Ok(self.refuse(refusal.clone()))),
            };
            let waiter = matches!(answer, Eventual::Later(_)).then(|| {
                executor.expect_wait();
                waiter.clone()
            });
            ResponseFuture::of(answer).inspect(|_| drop(waiter))
        });
        let mut connection = Box::pin(http.serve_connection(TokioIo::new(socket.share()), service).into_owned());
        let mut stopping = Box::pin(self.stopping.cancelled());
        // One timer for the connection, not one for each request. Only bytes sent count as
        // life, so a caller gains nothing by trickling a request's head.
        let mut check = Box::pin(sleep(patience));
        let mut is_closing = false;
        let open = Open::count(&self.open);
        poll_fn(move |context| {
            let _counted = &open;
            loop {
                if connection.as_mut().poll(context).is_ready()
                    || matches!(socket.poll_send(context), Poll::Ready(Err(_)))
                {
                    return Poll::Ready(());
                }
                let is_due = check.as_mut().poll(context).is_ready();
                let is_silent = is_due && !socket.take_progress() && Arc::strong_count(&waiting) <= 2;
                if is_silent && is_closing {
                    return Poll::Ready(());
                } else if !is_closing
                    && (is_silent || is_due && is_refused || stopping.as_mut().poll(context).is_ready())
                {
                    is_closing = true;
                    connection.as_mut().graceful_shutdown();
                } else if !is_due {
                    return Poll::Pending;
                }
                let wait = match (is_closing, self.stopping.is_cancelled()) {
                    (false, _) => self.limits.idle_timeout,
                    // A request's body or an answer's may still be on its way.
                    (true, true) => self.limits.request_timeout,
                    (true, false) => CLOSING_PATIENCE,
                };
                check.as_mut().reset(Instant::now() + wait);
            }
        })
    }

    fn http(&self, executor: Streams) -> auto::Builder<Streams> {
        // Well above our own limits, so that a caller past those gets an error in ARM's shape.
        let head_bytes = 2 * (self.limits.url.as_u64() + self.limits.headers.as_u64()).max(64 * 1024);
        let mut http = auto::Builder::new(executor);
        http.http1().max_buf_size(head_bytes as usize);
        http.http2().max_header_list_size(head_bytes as u32).max_concurrent_streams(MAX_STREAMS);
        http
    }

    pub(super) fn refuse(&self, failure: Failure) -> Reply {
        let mut reply = observe::refuse(self.proxy.metrics(), failure);
        reply.response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        reply
    }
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
