//! The end of the stack: sends a call to ARM.

pub(crate) mod client;
mod pool;
mod transport;
mod verifier;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, header};
use http_body_util::Full;
use prometheus::{HistogramVec, IntCounterVec};
use tokio::time::{Instant, timeout_at};

pub use self::transport::Transport;
use crate::{
    Config,
    arm::route::Action,
    body,
    call::{Call, Reply},
    eventual::Eventual,
    failure::Failure,
    layer::Stack,
    metrics::{Metrics, type_label},
};

const HOP_BY_HOP: [HeaderName; 9] = [
    header::CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];

pub(crate) struct Upstream {
    transport: Transport,
    host: HeaderValue,
    via: HeaderValue,
    read_timeout: Duration,
    write_timeout: Duration,
    requests: IntCounterVec,
    seconds: HistogramVec,
}

impl Upstream {
    pub(crate) fn stack(config: &Config, transport: Transport, via: HeaderValue, metrics: &Metrics) -> Stack {
        let origin = config.upstream_origin();
        let host = if origin.is_tls() {
            origin.authority.as_str().trim_end_matches(":443")
        } else {
            origin.authority.as_str()
        };
        let upstream = Arc::new(Self {
            transport,
            host: HeaderValue::from_str(host).expect("an authority is a valid header value"),
            via,
            read_timeout: config.limits.read_timeout,
            write_timeout: config.limits.write_timeout,
            requests: metrics.counters("upstream_requests_total", "Calls to ARM.", &["type", "kind", "status"]),
            seconds: metrics.histograms("upstream_duration_seconds", "Time that ARM took to answer.", &["kind"]),
        });
        Stack::new(move |call| Eventual::later(upstream.clone().send(call)))
    }

    async fn send(self: Arc<Self>, call: Call) -> Result<Reply, Failure> {
        let started = Instant::now();
        let route = call.route.clone();
        let (kind, deadline) = match route.action {
            Action::Read(_) | Action::Forward => ("read", call.arrived + self.read_timeout),
            Action::Poll(_) => ("poll", call.arrived + self.read_timeout),
            Action::Write(_) => ("write", started + self.write_timeout),
        };
        let reply = timeout_at(deadline, self.exchange(call)).await.unwrap_or(Err(Failure::Timeout));
        let status = reply.as_ref().map(|reply| reply.response.status());
        let label = match &status {
            Ok(status) => status.canonical_reason().map_or("other", |_| status.as_str()),
            Err(Failure::Timeout) => "timeout",
            Err(_) => "error",
        };
        self.requests.with_label_values(&[type_label(route.kind), kind, label]).inc();
        self.seconds.with_label_values(&[kind]).observe(started.elapsed().as_secs_f64());
        if let Err(failure) = status {
            tracing::warn!(resource = route.path.as_str(), kind, %failure, "call to ARM failed");
        }
        reply
    }

    async fn exchange(&self, mut call: Call) -> Result<Reply, Failure> {
        let (fill, route) = (call.fill.take(), call.route.clone());
        let request = self.request(call, fill.is_some());
        if let Some(fill) = &fill {
            fill.clone().depart().await;
        }
        let response = self.transport.send(request).await.map_err(|error| Failure::upstream(&*error))?;
        let mut response = transport::inflate(response);
        remove_hop_by_hop(response.headers_mut());
        mark_request_ids(response.headers_mut());
        // ARM's HTTP version and reason phrase are not the caller's.
        *response.version_mut() = http::Version::default();
        response.extensions_mut().clear();
        let mut reply = Reply::from_arm(response, &route);
        // Read here, below the retries, so that a body cut short is retried like any failure.
        if let Some(fill) = fill {
            let mut held = 0;
            let fits = |length: usize| {
                let more = length.saturating_sub(held);
                held += more;
                fill.reserve(more)
            };
            let whole = body::buffer_to_keep(reply.response.body_mut(), fits)
                .await
                .map_err(|error| Failure::upstream(&*error))?;
            reply.pages = whole.map(|_| 1);
        }
        Ok(reply)
    }

    fn request(&self, call: Call, is_fill: bool) -> Request<Full<Bytes>> {
        let mut headers = call.headers;
        remove_hop_by_hop(&mut headers);
        // ARM sets `Referer` itself, and providers build their links from it.
        for name in [header::REFERER, header::EXPECT, header::CONTENT_LENGTH] {
            headers.remove(name);
        }
        if !call.method.is_safe() {
            headers.insert(header::CONTENT_LENGTH, call.body.len().into());
        }
        // What passes through is scanned for links, so it has to be plain.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(if is_fill { "gzip" } else { "identity" }));
        headers.insert(header::HOST, self.host.clone());
        headers.append(header::VIA, self.via.clone());
        let mut request = Request::new(Full::new(call.body));
        *request.uri_mut() = call.target.into();
        *request.method_mut() = call.method;
        *request.headers_mut() = headers;
        request
    }
}

/// Keeps ids out of HPACK's table, where they would push out the headers that do repeat.
fn mark_request_ids(headers: &mut HeaderMap) {
    for (name, value) in headers.iter_mut() {
        value.set_sensitive(name.as_str().ends_with("-request-id") || name == "x-msedge-ref");
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let mut present: Vec<_> = headers.keys().filter(|name| HOP_BY_HOP.contains(name)).cloned().collect();
    if present.contains(&header::CONNECTION) {
        let values = headers.get_all(header::CONNECTION).into_iter().filter(|value| *value != "keep-alive");
        let named = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let named = named.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok());
        // A caller must not make us trust a token that ARM then never sees.
        present.extend(named.filter(|name| name != header::AUTHORIZATION));
    }
    for name in present {
        headers.remove(name);
    }
}
