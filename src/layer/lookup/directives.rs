//! What a request's headers ask of a cache.

use std::time::Duration;

use http::{HeaderMap, HeaderValue};

#[derive(Clone, Copy)]
pub(super) struct CacheDirectives {
    pub(super) gzip: bool,
    pub(super) max_age: Duration,
    pub(super) returns_request_id: bool,
}

impl CacheDirectives {
    /// `None` for a request that only ARM can answer.
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        let mut directives = Self { gzip: false, max_age: Duration::MAX, returns_request_id: false };
        for (name, value) in headers {
            match name.as_str() {
                "accept-encoding" => directives.gzip |= value == "gzip" || items(value).any(accepts_gzip),
                "cache-control" | "pragma" => {
                    for directive in items(value) {
                        directives.max_age = directives.max_age.min(max_age(&directive.to_ascii_lowercase())?);
                    }
                }
                "x-ms-return-client-request-id" => {
                    directives.returns_request_id = value.as_bytes().eq_ignore_ascii_case(b"true")
                }
                "if-match" | "if-none-match" | "if-modified-since" | "if-unmodified-since" | "if-range" | "range" => {
                    return None;
                }
                "x-ms-authorization-auxiliary" => return None,
                _ => {}
            }
        }
        Some(directives)
    }
}

fn items(value: &HeaderValue) -> impl Iterator<Item = &str> {
    value.to_str().unwrap_or_default().split(',').map(str::trim)
}

fn accepts_gzip(item: &str) -> bool {
    let (coding, weight) = item.split_once(';').unwrap_or((item, ""));
    let is_refused = weight.split_once('=').is_some_and(|(_, weight)| weight.trim().parse() == Ok(0.0));
    coding.trim().eq_ignore_ascii_case("gzip") && !is_refused
}

/// `None` for `no-store`. An age that cannot be read counts as 0.
fn max_age(directive: &str) -> Option<Duration> {
    match directive.split_once('=').map_or((directive, ""), |(name, value)| (name.trim(), value)) {
        ("no-store", _) => None,
        ("no-cache", _) => Some(Duration::ZERO),
        ("max-age", seconds) => Some(Duration::from_secs(seconds.trim_matches([' ', '"']).parse().unwrap_or(0))),
        _ => Some(Duration::MAX),
    }
}
