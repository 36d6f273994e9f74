//! Why a request has no answer.

use std::{fmt::Display, sync::Arc};

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};

use crate::message::{Body, Failure, body, failure::error_response};

const LARGEST_ERROR: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(super) enum Problem {
    /// What ARM answered to a read. The caller gets it as it is.
    Arm(StatusCode, Arc<HeaderMap>, Bytes),
    Failure(Failure),
    Own(StatusCode, &'static str, String),
}

impl Problem {
    pub(super) fn bad_request(cause: impl Display) -> Self {
        Self::Own(StatusCode::BAD_REQUEST, "BadRequest", cause.to_string())
    }

    pub(super) fn not_found(code: &'static str, message: String) -> Self {
        Self::Own(StatusCode::NOT_FOUND, code, message)
    }

    /// ARM's answer to `target` is not what it documents.
    pub(super) fn malformed(target: &str, cause: impl Display) -> Self {
        let path = target.split('?').next().unwrap_or_default();
        Failure::Upstream(format!("{path}: {cause}").into()).into()
    }

    /// For any answer but a 200.
    pub(super) async fn of_answer(target: &str, response: http::Response<Body>) -> Self {
        let (mut head, mut body) = response.into_parts();
        if !head.status.is_client_error() && !head.status.is_server_error() {
            return Self::malformed(target, format_args!("unexpected status {}", head.status));
        }
        head.headers.remove(header::CONTENT_LENGTH);
        match body::buffer(&mut body, |length| length <= LARGEST_ERROR).await {
            Ok(body) => Self::Arm(head.status, Arc::new(head.headers), body.unwrap_or_default()),
            Err(failure) => failure.into(),
        }
    }

    pub(super) fn arm_status(&self) -> Option<StatusCode> {
        match self {
            Self::Arm(status, ..) => Some(*status),
            Self::Failure(_) | Self::Own(..) => None,
        }
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        match self {
            Self::Arm(status, headers, body) => (status, Arc::unwrap_or_clone(headers), body).into_response(),
            Self::Failure(failure) => failure.to_response().into_response(),
            Self::Own(status, code, message) => error_response(status, code, &message).into_response(),
        }
    }
}
