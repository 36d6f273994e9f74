//! ARM's error bodies: reading its own, and writing ours in the same shape.

use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ArmError {
    pub(crate) code: Option<String>,
    pub(crate) message: Option<String>,
    pub(crate) target: Option<String>,
    details: Option<Vec<ArmError>>,
    error: Option<Box<ArmError>>,
}

impl ArmError {
    /// Reads an error with or without its `error` wrapper. Any other body gives an empty one.
    pub(crate) fn parse(body: &[u8]) -> Self {
        let mut outer: Self = serde_json::from_slice(body).unwrap_or_default();
        outer.error.take().map_or(outer, |inner| *inner)
    }

    /// This error and its details.
    pub(crate) fn causes(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.details.iter().flatten())
    }

    pub(crate) fn has_code(&self, wanted: &str) -> bool {
        self.causes().any(|cause| cause.code.as_deref().is_some_and(|code| code.eq_ignore_ascii_case(wanted)))
    }

    pub(crate) fn is_canceled(&self) -> bool {
        ["Canceled", "CanceledAndSupersededDueToAnotherOperation", "OperationPreempted"]
            .iter()
            .any(|code| self.has_code(code))
    }
}

/// Whether this answer says that the resource is not there.
pub(crate) fn says_gone(status: StatusCode, body: &[u8]) -> bool {
    const NOT_ACTIVE: &str = "not an active virtual machine scale set vm instanceid";
    let is_inactive = |message: String| message.to_ascii_lowercase().contains(NOT_ACTIVE);
    status == StatusCode::NOT_FOUND
        || status == StatusCode::BAD_REQUEST && ArmError::parse(body).message.is_some_and(is_inactive)
}

pub(crate) fn error_body(code: &str, message: &str) -> Bytes {
    serde_json::json!({"error": {"code": code, "message": message}}).to_string().into()
}
