//! Turns failures into responses, and counts, times and logs every request.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::{HeaderName, HeaderValue, Request, Response};
use tokio::time::Instant;
use tower::{Layer, Service, layer::layer_fn};

use super::classify::Classified;
use crate::{
    message::{Body, MissCause, Outcome, Reply},
    metrics::Metrics,
};

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

#[derive(Clone)]
pub(crate) struct Observe<S> {
    metrics: Arc<Metrics>,
    inner: S,
}

impl<S> Observe<S> {
    pub(crate) fn layer(metrics: Arc<Metrics>) -> impl Layer<S, Service = Self> + use<S> {
        layer_fn(move |inner| Self { metrics: metrics.clone(), inner })
    }

    pub(crate) fn inner_mut(&mut self) -> &mut S {
        &mut self.inner
    }
}

impl<S, B> Service<Request<B>> for Observe<S>
where
    S: Service<Request<B>, Response = Classified, Error = Infallible, Future: Send + 'static>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (metrics, method, arrived) = (self.metrics.clone(), request.method().clone(), Instant::now());
        let answer = self.inner.call(request);
        Box::pin(async move {
            let Ok(Classified { route, client, result }) = answer.await;
            let Reply { mut response, outcome, miss_cause, .. } = result.unwrap_or_else(Reply::from);
            let seconds = arrived.elapsed().as_secs_f64();
            metrics.answered(route.as_ref().and_then(|route| route.kind), outcome, client, seconds);
            miss_cause.inspect(|cause| metrics.missed(*cause));
            tracing::debug!(
                %method,
                // Never the query, which may be signed.
                path = route.as_ref().map(|route| route.path.as_str()),
                status = response.status().as_u16(),
                outcome = <&str>::from(outcome),
                cause = miss_cause.map(<&str>::from),
                client = <&str>::from(client),
                seconds,
                "answered"
            );
            response.headers_mut().append(CACHE_STATUS, cache_status(outcome, miss_cause));
            Ok(response)
        })
    }
}

pub(super) fn cache_status(outcome: Outcome, cause: Option<MissCause>) -> HeaderValue {
    let with_cause = |cause| format!("{}; cause={}", outcome.cache_status(), <&str>::from(cause)).try_into().ok();
    cause.and_then(with_cause).unwrap_or_else(|| HeaderValue::from_static(outcome.cache_status()))
}
