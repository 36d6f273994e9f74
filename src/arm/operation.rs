//! Long-running operations: their poll links, and how a poll tells that one is over.

use http::{HeaderMap, HeaderName, StatusCode, header};
use serde::Deserialize;

use super::{authentication::is_from_gateway, digest::Digest, effect::Effect, path::ArmPath, query::Query};

/// The headers that link to the request's own operation, in the order in which clients prefer them.
pub(crate) const POLL_HEADERS: [HeaderName; 3] =
    [HeaderName::from_static("azure-asyncoperation"), HeaderName::from_static("operation-location"), header::LOCATION];

/// The query parameter that carries a write's effect on its poll links.
const TAG: &str = "armcache-target=";

/// The statuses of a running operation. An unknown one counts as the end, which at worst invalidates too much.
const RUNNING: &[&str] = &[
    "Accepted",
    "Creating",
    "Deleting",
    "InProgress",
    "NotStarted",
    "Pending",
    "Provisioning",
    "Queued",
    "Running",
    "Updating",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Running,
    Finished,
    Failed,
    Canceled,
}

impl Progress {
    pub(crate) fn of_poll(status: StatusCode, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Poll {
            status: String,
        }
        match status.as_u16() {
            202 | 401 | 403 | 429 => Self::Running,
            // serde would also read an array's first item as the status.
            200 if body.trim_ascii_start().starts_with(b"{") => {
                serde_json::from_slice(body).map_or(Self::Finished, |poll: Poll| Self::named(&poll.status))
            }
            _ if status.is_success() => Self::Finished,
            _ => Self::Failed,
        }
    }

    fn named(status: &str) -> Self {
        let is = |name: &&str| name.eq_ignore_ascii_case(status);
        if RUNNING.iter().any(is) {
            Self::Running
        } else if ["Canceled", "Cancelled"].iter().any(is) {
            Self::Canceled
        } else if is(&"Failed") {
            Self::Failed
        } else {
            Self::Finished
        }
    }
}

/// What kind of link a poll follows, which decides whether an error ends its operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PollLink {
    /// Compute's or Network's `Azure-AsyncOperation`. It answers 200 whatever the outcome.
    Status,
    /// Any other that the proxy handed out. It may answer with the write's own error.
    Tagged,
    Untagged,
}

impl PollLink {
    pub(crate) fn of(path: &ArmPath, query: &Query, is_tagged: bool) -> Self {
        const STATUSES: &[&str] = &[
            "microsoft.compute/locations/diskoperations",
            "microsoft.compute/locations/operations",
            "microsoft.network/locations/operations",
        ];
        // With `monitor`, the same path is Compute's `Location`.
        if !query.has("monitor") && STATUSES.contains(&path.type_name().as_str()) {
            Self::Status
        } else if is_tagged {
            Self::Tagged
        } else {
            Self::Untagged
        }
    }

    /// Whether an answer says that ARM knows no such operation, so that nothing has ended.
    pub(crate) fn is_unknown(self, status: StatusCode, headers: &HeaderMap) -> bool {
        match self {
            Self::Status => status.is_client_error(),
            Self::Tagged => false,
            Self::Untagged => status == StatusCode::NOT_FOUND || status.is_client_error() && is_from_gateway(headers),
        }
    }
}

/// Whether a GET of `path` polls an operation.
///
/// A provider's or a location's `operations/{id}` does. A resource's own is its history, or part of an API.
pub(crate) fn is_poll(path: &ArmPath) -> bool {
    const POLLED: &[&str] = &["asyncoperation", "operationresult", "operationstatus"];
    let types: Vec<_> = path.segments().take(path.segments().len() / 2 * 2).step_by(2).collect();
    types.windows(2).any(|pair| {
        let is_providers_own = ["providers", "locations"].contains(&pair[0]) && pair[1] != "provideroperations";
        POLLED.iter().any(|name| pair[1].contains(name)) || is_providers_own && pair[1].contains("operation")
    })
}

/// Names the operation that `link` polls. Its links differ in all but their last segment.
pub(crate) fn name_of(link: &ArmPath) -> Digest {
    Digest::of(&[link.segments().next_back().unwrap_or_default()])
}

/// Names the operation that a write's answer links to.
pub(crate) fn name_in(headers: &HeaderMap) -> Option<Digest> {
    let link = POLL_HEADERS.iter().find_map(|name| headers.get(name))?.to_str().ok()?;
    Some(name_of(&ArmPath::parse(link.split(['?', '#']).next()?)))
}

/// Whether a resource's own state says that an operation on it runs.
pub(crate) fn is_changing(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Resource {
        properties: Properties,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Properties {
        provisioning_state: String,
    }
    let state = serde_json::from_slice(body).map(|resource: Resource| resource.properties.provisioning_state);
    state.is_ok_and(|state| Progress::named(&state) == Progress::Running)
}

pub(crate) fn tag_link(link: &str, effect: &Effect) -> String {
    let (link, fragment) = link.split_at(link.find('#').unwrap_or(link.len()));
    let separator = if link.contains('?') { '&' } else { '?' };
    format!("{link}{separator}{TAG}{}{fragment}", effect.to_tag())
}

/// Splits a tagged request target into ARM's own, byte for byte, and the tag's effect.
pub(crate) fn untag(target: &str) -> Option<(String, Effect)> {
    let (path, query) = target.split_once('?')?;
    // Clients reorder parameters. The last tag is ours if proxies are chained.
    let mut parameters: Vec<_> = query.split('&').collect();
    let position = parameters.iter().rposition(|parameter| parameter.starts_with(TAG))?;
    // What a damaged tag stood for is lost. That matters only if there is an operation.
    let lost = || if is_poll(&ArmPath::parse(path)) { Effect::AllSubscriptions } else { Effect::Nothing };
    let effect = Effect::from_tag(&parameters.remove(position)[TAG.len()..]).unwrap_or_else(lost);
    Some(match parameters.is_empty() {
        true => (path.to_owned(), effect),
        false => (format!("{path}?{}", parameters.join("&")), effect),
    })
}

#[cfg(test)]
mod tests;
