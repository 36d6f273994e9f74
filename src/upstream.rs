//! The end of the stack: sends a call to ARM, and gives its answer as soon as the head is there.

pub(crate) mod client;
mod headers;
mod pools;
pub(crate) mod tls;
mod transport;
mod verifier;

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::Full;
use prometheus::IntCounterVec;
use tokio::time::{Instant, timeout_at};
use tower::Service;

use crate::{
    Config,
    arm::route::Action,
    message::{Answer, Call, Failure, Outcome, Reply},
    metrics::Metrics,
};

pub use self::transport::Transport;

#[derive(Clone)]
pub(crate) struct Upstream(Arc<Sender>);

struct Sender {
    transport: Transport,
    host: HeaderValue,
    via: HeaderValue,
    read_timeout: Duration,
    write_timeout: Duration,
    requests: IntCounterVec,
    seconds: prometheus::HistogramVec,
    resent: prometheus::IntCounter,
}

impl Upstream {
    pub(crate) fn new(config: &Config, transport: Transport, via: HeaderValue, metrics: &Metrics) -> Self {
        let origin = config.upstream_origin();
        let authority = origin.authority.as_str();
        let host = if origin.is_tls() { authority.trim_end_matches(":443") } else { authority };
        let seconds = metrics.histograms("upstream_duration_seconds", "Time that ARM took to answer.", &["kind"]);
        for kind in ["read", "poll", "write"] {
            seconds.with_label_values(&[kind]);
        }
        Self(Arc::new(Sender {
            transport,
            host: HeaderValue::from_str(host).expect("an authority is a valid header value"),
            via,
            read_timeout: config.limits.read_timeout,
            write_timeout: config.limits.write_timeout,
            requests: metrics.counters("upstream_requests_total", "Calls to ARM.", &["type", "kind", "status"]),
            seconds,
            resent: metrics.counter("upstream_resends_total", "Reads sent again, since a kept connection was dead."),
        }))
    }
}

impl Service<Call> for Upstream {
    type Response = Reply;
    type Error = Failure;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Answer {
        Box::pin(self.0.clone().send(call))
    }
}

impl Sender {
    async fn send(self: Arc<Self>, call: Call) -> Result<Reply, Failure> {
        let (started, route) = (Instant::now(), call.route.clone());
        let (kind, outcome, deadline) = match route.action {
            Action::Read(_) | Action::Forward => ("read", Outcome::Bypass, call.arrived + self.read_timeout),
            Action::Poll(_) => ("poll", Outcome::Poll, call.arrived + self.read_timeout),
            Action::Write(_) => ("write", Outcome::Write, started + self.write_timeout),
        };
        let response = timeout_at(deadline, self.transport.send(self.request(call))).await;
        let response = response.unwrap_or(Err(Failure::Timeout));
        let status = response.as_ref().map(Response::status);
        let label = match &status {
            Ok(status) => status.canonical_reason().map_or("other", |_| status.as_str()),
            Err(Failure::Timeout) => "timeout",
            Err(_) => "error",
        };
        self.requests.with_label_values(&[crate::metrics::type_label(route.kind), kind, label]).inc();
        self.seconds.with_label_values(&[kind]).observe(started.elapsed().as_secs_f64());
        let mut response = response.inspect_err(|failure| {
            tracing::warn!(resource = route.path.as_str(), kind, %failure, "call to ARM failed");
        })?;
        self.resent.inc_by(response.extensions().get::<pools::Resent>().is_some().into());
        headers::remove_hop_by_hop(response.headers_mut());
        // ARM's HTTP version and reason phrase are not the caller's.
        *response.version_mut() = http::Version::default();
        response.extensions_mut().clear();
        Ok(Reply::new(response, outcome))
    }

    fn request(&self, Call { method, target, mut headers, body, fetch, .. }: Call) -> Request<Full<Bytes>> {
        headers::for_arm(&mut headers);
        if !method.is_safe() {
            headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        // What passes through is scanned for links, so compressing it would only cost.
        let encoding = if fetch.is_some() { "gzip" } else { "identity" };
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(encoding));
        headers.insert(header::HOST, self.host.clone());
        headers.append(header::VIA, self.via.clone());
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, target.into(), headers);
        request
    }
}
