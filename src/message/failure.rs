//! The proxy's own errors. They reach callers in ARM's shape, so SDKs show them.

use std::{error::Error, sync::Arc, time::Duration};

use bytesize::ByteSize;
use http::{HeaderValue, Response, StatusCode, header};

use super::{Body, body};
use crate::arm::error::error_body;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("armcache got no complete answer from Resource Manager: {0}")]
    Upstream(Arc<str>),
    #[error("armcache gave up waiting for Resource Manager")]
    Timeout,
    #[error(
        "armcache's upstream leads back to armcache itself; set `upstream`, or resolve its name past the DNS override"
    )]
    Loop,
    #[error("Resource Manager is throttling such reads, so armcache held this one back; retry after {} s", whole_seconds(*.retry_after))]
    Throttled { retry_after: Duration },
    #[error("this caller is past its share of armcache's limit on {0}; retry shortly")]
    Overloaded(&'static str),
    #[error("the request body is larger than armcache's limit of {0}")]
    BodyTooLarge(ByteSize),
    #[error("the URL is longer than armcache's limit of {0}")]
    UrlTooLong(ByteSize),
    #[error("the request headers are larger than armcache's limit of {0}")]
    HeadersTooLarge(ByteSize),
    #[error("the request body did not reach armcache in time")]
    SlowRequest,
    #[error("armcache cannot forward this request: {0}")]
    BadRequest(Arc<str>),
    #[error("armcache refused this write, because the scale set is being deleted")]
    ScaleSetDeleting,
    #[error(
        "armcache refused this write, because {0} has changed since the cached answer that it follows; read the resource again"
    )]
    Outdated(Arc<str>),
    #[error("armcache could not check this write against Resource Manager, and has not sent it; retry shortly")]
    Unchecked,
}

impl Failure {
    pub(crate) fn upstream(error: &(dyn Error + 'static)) -> Self {
        Self::Upstream(causes(error).into())
    }

    /// For a body that broke off or stalled.
    pub(crate) fn of_body(error: tower::BoxError) -> Self {
        if error.is::<tower_http::timeout::TimeoutError>() { Self::Timeout } else { Self::upstream(&*error) }
    }

    pub(crate) fn status_and_code(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Upstream(_) => (StatusCode::BAD_GATEWAY, "BadGateway"),
            Self::Timeout => (StatusCode::GATEWAY_TIMEOUT, "GatewayTimeout"),
            Self::Loop => (StatusCode::LOOP_DETECTED, "LoopDetected"),
            Self::Throttled { .. } => (StatusCode::TOO_MANY_REQUESTS, "TooManyRequests"),
            Self::Overloaded(_) => (StatusCode::SERVICE_UNAVAILABLE, "ServerBusy"),
            Self::BodyTooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "RequestContentTooLarge"),
            Self::UrlTooLong(_) => (StatusCode::URI_TOO_LONG, "RequestUriTooLong"),
            Self::HeadersTooLarge(_) => (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "RequestHeaderFieldsTooLarge"),
            Self::SlowRequest => (StatusCode::REQUEST_TIMEOUT, "RequestTimeout"),
            Self::BadRequest(_) => (StatusCode::BAD_REQUEST, "BadRequest"),
            Self::Outdated(_) => (StatusCode::PRECONDITION_FAILED, "PreconditionFailed"),
            Self::Unchecked => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable"),
            Self::ScaleSetDeleting => (StatusCode::CONFLICT, "OperationNotAllowed"),
        }
    }

    pub(crate) fn to_response(&self) -> Response<Body> {
        let (status, code) = self.status_and_code();
        let mut response = error_response(status, code, &self.to_string());
        let wait = match self {
            Self::Throttled { retry_after } => whole_seconds(*retry_after),
            Self::Overloaded(_) | Self::Unchecked => 1,
            _ => return response,
        };
        response.headers_mut().insert(header::RETRY_AFTER, wait.into());
        response
    }
}

/// An error of our own, in ARM's shape.
pub(crate) fn error_response(status: StatusCode, code: &str, message: &str) -> Response<Body> {
    let mut response = Response::new(body::whole(error_body(code, message)));
    *response.status_mut() = status;
    let json = HeaderValue::from_static("application/json; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, json);
    response
}

/// Rounded up, so that a caller who obeys does not come back early.
fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into()).max(1)
}

/// Names every cause: hyper's outermost error says little.
pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
