//! Whatever carries requests to ARM, with its answers inflated and watched for stalls.

use std::{
    convert::Infallible,
    future::ready,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Request, Response, header};
use http_body::{Frame, SizeHint};
use http_body_util::Full;
use tokio::time::{Sleep, sleep};
use tower::{BoxError, Service, ServiceExt};
use tower_http::decompression::Decompression;

use crate::body::{self, Body};

type Sender = dyn Fn(Request<Full<Bytes>>) -> BoxFuture<'static, Result<Response<Body>, BoxError>> + Send + Sync;

/// Carries requests to ARM: an HTTP client, or any service that stands in for one.
#[derive(Clone)]
pub struct Transport(Arc<Sender>);

impl Transport {
    /// Sends through `service`. A body that stays silent for `stall_timeout` fails.
    pub fn new<S, B>(service: S, stall_timeout: Duration) -> Self
    where
        S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self(Arc::new(move |request| {
            let response = service.clone().oneshot(request);
            let watch = move |body| body::streamed(Watched { body, stall_timeout, stalled: None });
            Box::pin(response.map_ok(move |response| response.map(watch)).map_err(Into::into))
        }))
    }

    pub(super) fn send(&self, request: Request<Full<Bytes>>) -> BoxFuture<'static, Result<Response<Body>, BoxError>> {
        (self.0)(request)
    }
}

/// Inflates a gzipped answer as it is read. Any other keeps its known length.
pub(super) fn inflate(response: Response<Body>) -> Response<Body> {
    if !response.headers().contains_key(header::CONTENT_ENCODING) {
        return response;
    }
    // tower-http offers its decoder only as a layer.
    let mut response = Some(response);
    let answer = tower::service_fn(move |_: Request<()>| {
        ready(Ok::<_, Infallible>(response.take().unwrap_or_else(|| Response::new(body::whole("")))))
    });
    let Ok(response) = Decompression::new(answer).call(Request::new(())).now_or_never().expect("the answer is ready");
    response.map(body::streamed)
}

pin_project_lite::pin_project! {
    /// Unlike tower-http's `TimeoutBody`, this tells its length, and needs no timer unless it has to wait.
    #[project = WatchedFields]
    struct Watched<B> {
        #[pin]
        body: B,
        stall_timeout: Duration,
        stalled: Option<Pin<Box<Sleep>>>,
    }
}

impl<B: http_body::Body<Error: Into<BoxError>>> http_body::Body for Watched<B> {
    type Data = B::Data;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, BoxError>>> {
        let WatchedFields { body, stall_timeout, stalled } = self.project();
        if let Poll::Ready(frame) = body.poll_frame(context) {
            *stalled = None;
            return Poll::Ready(frame.map(|frame| frame.map_err(Into::into)));
        }
        let stalled = stalled.get_or_insert_with(|| Box::pin(sleep(*stall_timeout)));
        stalled.as_mut().poll(context).map(|()| Some(Err("the body stalled".into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
