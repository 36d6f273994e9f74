//! Long-running operations: their poll links, and how a poll tells that one is over.

use http::StatusCode;
use serde::Deserialize;

use super::{effect::Effect, path::ArmPath};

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

/// Whether a GET of `path` polls an operation: `operations/{id}`, `operationResults/{id}` and the like.
pub(crate) fn is_poll(path: &ArmPath) -> bool {
    let segments: Vec<_> = path.segments().collect();
    segments.chunks_exact(2).any(|pair| pair[0].contains("operation"))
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
    let effect = Effect::from_tag(&parameters.remove(position)[TAG.len()..]);
    Some(match parameters.is_empty() {
        true => (path.to_owned(), effect),
        false => (format!("{path}?{}", parameters.join("&")), effect),
    })
}

#[cfg(test)]
mod tests;
