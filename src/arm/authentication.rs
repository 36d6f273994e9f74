//! Where ARM answers without having looked at the caller's token.

use http::HeaderMap;

use super::{error::ArmError, path::ArmPath};

/// The gateway's errors for a URL that it cannot route, or whose tenant it cannot find.
const EARLY_REFUSALS: &[&str] =
    &["InvalidSubscriptionId", "MissingApiVersionParameter", "MissingSubscription", "SubscriptionNotFound"];

/// Whether ARM serves `path` without a token. Such a path names no resource and no operation.
pub(crate) fn is_anonymous(path: &ArmPath) -> bool {
    path.is_clean() && path.segments().next() == Some("metadata")
}

/// Whether an error shows that the request got no further than the gateway's check of its URL.
pub(crate) fn is_early_refusal(headers: &HeaderMap, error: &ArmError) -> bool {
    is_from_gateway(headers) && error.code.as_deref().is_some_and(|code| EARLY_REFUSALS.contains(&code))
}

/// Whether an error is ARM's own, and not that of the provider behind it.
pub(crate) fn is_from_gateway(headers: &HeaderMap) -> bool {
    headers.get("x-ms-failure-cause").is_some_and(|cause| cause == "gateway")
}
