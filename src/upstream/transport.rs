//! Whatever carries requests to ARM, with its answers inflated and watched for stalls.

use std::{io, time::Duration};

use async_compression::tokio::bufread::GzipDecoder;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{Request, Response, header};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio_util::io::{ReaderStream, StreamReader};
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};
use tower_http::timeout::TimeoutBody;

use crate::message::{Body, Failure, body};

const INFLATED_CHUNK: usize = 64 * 1024;

/// Carries requests to ARM: an HTTP client, or any service that stands in for one.
#[derive(Clone)]
pub struct Transport(BoxCloneSyncService<Request<Full<Bytes>>, Response<Body>, BoxError>);

impl Transport {
    /// Sends through `service`. A body that stays silent for `stall_timeout` fails.
    pub fn new<S, B>(service: S, stall_timeout: Duration) -> Self
    where
        S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let watch = move |mut response: Response<B>| match response.body().size_hint().exact() {
            Some(0) => response.map(|_| body::whole("")),
            length => {
                // `TimeoutBody` hides the length.
                if let Some(length) = length {
                    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
                }
                inflate(response.map(|body| body::streamed(TimeoutBody::new(stall_timeout, body))))
            }
        };
        Self(BoxCloneSyncService::new(service.map_response(watch).map_err(Into::into)))
    }

    pub(super) async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Body>, Failure> {
        self.0.clone().oneshot(request).await.map_err(|error| Failure::upstream(&*error))
    }
}

/// tower-http's layer would stop after the first member of a gzip.
fn inflate(mut response: Response<Body>) -> Response<Body> {
    if response.headers().get(header::CONTENT_ENCODING).is_none_or(|encoding| encoding != "gzip") {
        return response;
    }
    response.headers_mut().remove(header::CONTENT_ENCODING);
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response.map(|gzip| {
        let mut decoder = GzipDecoder::new(StreamReader::new(gzip.map_err(io::Error::other).into_data_stream()));
        decoder.multiple_members(true);
        body::streamed(StreamBody::new(ReaderStream::with_capacity(decoder, INFLATED_CHUNK).map_ok(Frame::data)))
    })
}
