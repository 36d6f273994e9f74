//! Turns failures into responses, and counts, times and logs every request.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use tokio::time::Instant;
use tracing::Level;

use super::{Middleware, Stack};
use crate::{
    ClientFamily,
    call::{Answer, Call, Reply},
    eventual::Eventual,
    failure::Failure,
    metrics::Metrics,
};

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

pub(crate) struct Observe(pub(crate) Arc<Metrics>);

impl Middleware for Observe {
    fn handle(self: &Arc<Self>, call: Call, next: &Stack) -> Answer {
        let (kind, client, arrived) = (call.route.kind, call.client, call.arrived);
        let logged = tracing::enabled!(Level::DEBUG).then(|| (call.method.clone(), call.route.clone()));
        next.run(call).then(self, move |observe, reply| {
            let mut reply = reply.unwrap_or_else(Reply::from);
            let seconds = (Instant::now() - arrived).as_secs_f64();
            observe.0.answered(kind, reply.outcome, client, seconds);
            if let Some((method, route)) = logged {
                let (outcome, client): (&str, &str) = (reply.outcome.into(), client.into());
                // Never the query, which may be signed.
                let (path, status) = (route.path.as_str(), reply.response.status().as_u16());
                tracing::debug!(%method, path, status, outcome, client, seconds, "answered");
            }
            add_cache_status(&mut reply);
            Eventual::Now(Ok(reply))
        })
    }
}

/// Answers a request that never became a call.
pub(crate) fn refuse(metrics: &Metrics, failure: Failure) -> Reply {
    tracing::debug!(%failure, "refused");
    let mut reply = Reply::from(failure);
    metrics.answered(None, reply.outcome, ClientFamily::Other, 0.0);
    add_cache_status(&mut reply);
    reply
}

fn add_cache_status(reply: &mut Reply) {
    let status = HeaderValue::from_static(reply.outcome.cache_status());
    reply.response.headers_mut().append(CACHE_STATUS, status);
}
