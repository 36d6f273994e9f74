//! The end of the stack: sends a call to ARM.

pub(crate) mod client;
mod headers;
mod pool;
mod transport;
mod verifier;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body::Body as _;
use http_body_util::Full;
use prometheus::{Histogram, IntCounterVec};
use tokio::time::{Instant, timeout_at};
use tower::BoxError;

pub use self::transport::Transport;
use crate::{
    Config,
    arm::route::Action,
    body::{self, Body},
    call::{Call, Fill, Reply},
    eventual::Eventual,
    failure::Failure,
    layer::Stack,
    metrics::{Metrics, type_label},
};

/// A body this short is read whole, which keeps its `Content-Length` if its links are rewritten.
const SHORT_BODY: u64 = 16 * 1024;

pub(crate) struct Upstream {
    transport: Transport,
    host: HeaderValue,
    via: HeaderValue,
    read_timeout: Duration,
    write_timeout: Duration,
    requests: IntCounterVec,
    reads: Kind,
    polls: Kind,
    writes: Kind,
}

/// A kind of call, as metrics and logs know it.
struct Kind {
    name: &'static str,
    seconds: Histogram,
}

impl Upstream {
    pub(crate) fn new(config: &Config, transport: Transport, via: HeaderValue, metrics: &Metrics) -> Self {
        let origin = config.upstream_origin();
        let host = if origin.is_tls() {
            origin.authority.as_str().trim_end_matches(":443")
        } else {
            origin.authority.as_str()
        };
        let seconds = metrics.histograms("upstream_duration_seconds", "Time that ARM took to answer.", &["kind"]);
        let kind = |name| Kind { name, seconds: seconds.with_label_values(&[name]) };
        Self {
            transport,
            host: HeaderValue::from_str(host).expect("an authority is a valid header value"),
            via,
            read_timeout: config.limits.read_timeout,
            write_timeout: config.limits.write_timeout,
            requests: metrics.counters("upstream_requests_total", "Calls to ARM.", &["type", "kind", "status"]),
            reads: kind("read"),
            polls: kind("poll"),
            writes: kind("write"),
        }
    }

    /// With nothing paced or retried.
    pub(crate) fn into_stack(self) -> Stack {
        let upstream = Arc::new(self);
        Stack::new(move |mut call| {
            let upstream = upstream.clone();
            Eventual::later(async move { upstream.send(&mut call).await })
        })
    }

    /// Leaves a read or a poll as it is, to be sent again.
    pub(crate) async fn send(&self, call: &mut Call) -> Result<Reply, Failure> {
        let started = Instant::now();
        let (kind, deadline) = match call.route.action {
            Action::Read(_) | Action::Forward => (&self.reads, call.arrived + self.read_timeout),
            Action::Poll(_) => (&self.polls, call.arrived + self.read_timeout),
            Action::Write(_) => (&self.writes, started + self.write_timeout),
        };
        let reply = timeout_at(deadline, self.exchange(call, started)).await.unwrap_or(Err(Failure::Timeout));
        let status = reply.as_ref().map(|reply| reply.response.status());
        let label = match &status {
            Ok(status) => status.canonical_reason().map_or("other", |_| status.as_str()),
            Err(Failure::Timeout) => "timeout",
            Err(_) => "error",
        };
        self.requests.with_label_values(&[type_label(call.route.kind), kind.name, label]).inc();
        kind.seconds.observe(started.elapsed().as_secs_f64());
        if let Err(failure) = status {
            tracing::warn!(resource = call.route.path.as_str(), kind = kind.name, %failure, "call to ARM failed");
        }
        reply
    }

    async fn exchange(&self, call: &mut Call, started: Instant) -> Result<Reply, Failure> {
        if let Some(fill) = &call.fill {
            fill.clone().depart().await;
        }
        let response = self.transport.send(self.request(call)).await.map_err(|error| Failure::upstream(&*error))?;
        let mut reply = Reply::from_arm(for_caller(response), &call.route);
        // Higher up, a status may be ours, or be meant for another token.
        let status = reply.response.status();
        if let (StatusCode::UNAUTHORIZED, Some(token)) = (status, &call.token) {
            token.rejected(Instant::now());
        }
        read_body(&mut reply, call.fill.as_deref()).await.map_err(|error| Failure::upstream(&*error))?;
        if let Some(token) = &call.token
            && status.is_success()
            && call.route.proves_token(&call.method)
        {
            token.accepted(started);
        }
        Ok(reply)
    }

    fn request(&self, call: &mut Call) -> Request<Full<Bytes>> {
        let mut headers = headers::for_arm(&call.headers);
        if !call.method.is_safe() {
            headers.insert(header::CONTENT_LENGTH, call.body.len().into());
        }
        // What passes through is scanned for links, so it has to be plain.
        let encoding = match call.fill {
            Some(_) => const { HeaderValue::from_static("gzip") },
            None => const { HeaderValue::from_static("identity") },
        };
        headers.insert(header::ACCEPT_ENCODING, encoding);
        headers.insert(header::HOST, self.host.clone());
        headers.append(header::VIA, self.via.clone());
        // A write is never sent again, so its body need not stay in memory until ARM answers.
        let body = match call.route.action {
            Action::Write(_) => std::mem::take(&mut call.body),
            _ => call.body.clone(),
        };
        let mut request = Request::new(Full::new(body));
        *request.uri_mut() = call.target.clone().into();
        *request.method_mut() = call.method.clone();
        *request.headers_mut() = headers;
        request
    }
}

fn for_caller(response: Response<Body>) -> Response<Body> {
    let mut response = transport::inflate(response);
    headers::for_caller(response.headers_mut());
    // ARM's HTTP version and reason phrase are not the caller's.
    *response.version_mut() = http::Version::default();
    response.extensions_mut().clear();
    response
}

/// Reads a body that is short or for the cache. Below the retries, one that is cut off is a failure like any other.
async fn read_body(reply: &mut Reply, fill: Option<&dyn Fill>) -> Result<(), BoxError> {
    let body = reply.response.body_mut();
    if let Some(fill) = fill {
        let mut held = 0;
        let fits = |length: usize| {
            let more = length.saturating_sub(held);
            held += more;
            fill.reserve(more)
        };
        reply.pages = body::buffer_to_keep(body, fits).await?.map(|_| 1);
    } else if body.size_hint().exact().is_some_and(|length| (1..=SHORT_BODY).contains(&length)) {
        body::buffer(body, |_| true).await?;
    }
    Ok(())
}
