//! Faults that a test injects.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::{CallKind, Simulator, call::Call, quota, reply::Reply};

/// What goes wrong with a request.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// An error with this status, in ARM's shape. The request has no effect.
    Status(u16),
    /// A throttling 429 with this `Retry-After` in seconds: Compute's on its paths, else ARM's.
    Throttle(u64),
    /// Network's 429 for a resource that another operation has locked, which is not throttling.
    Locked,
    /// The connection breaks. The request has no effect.
    Reset,
    /// No answer ever comes. The request has no effect.
    Hang,
    /// The request takes effect, and its answer is replaced by an error with this status.
    StatusAfterEffect(u16),
    /// The request takes effect, and then the connection breaks.
    ResetAfterEffect,
    /// The request takes effect at its usual time, and its answer is held back for this long.
    Delay(#[serde(deserialize_with = "duration")] Duration),
    /// The connection breaks half-way through the body.
    CutBody,
    /// The body comes a kilobyte at a time, with this pause before each.
    Trickle(#[serde(deserialize_with = "duration")] Duration),
    /// The answer keeps its status and headers, and has this body.
    Body(String),
}

impl Fault {
    /// Whether the request reaches the state.
    pub(crate) fn lets_through(&self) -> bool {
        !matches!(self, Self::Status(_) | Self::Throttle(_) | Self::Locked | Self::Reset | Self::Hang)
    }

    /// The error that takes the place of the real answer.
    pub(crate) fn reply(&self, call: &Call) -> Option<Reply> {
        Some(match *self {
            Self::Status(429) => Self::Throttle(1).reply(call)?,
            Self::Status(status) | Self::StatusAfterEffect(status) => {
                let reason = http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
                Reply::error(
                    status,
                    &reason.unwrap_or("Unknown").replace(' ', ""),
                    "The simulator was told to fail this request.",
                )
            }
            Self::Throttle(wait) => {
                let reply = if call.path.is_compute() {
                    quota::compute_throttled("InjectedFault", 0, wait)
                } else {
                    quota::throttled("SubscriptionRequestsThrottled", wait)
                };
                reply.with("retry-after", wait)
            }
            Self::Locked => {
                let message = "Another operation is in progress on this resource or on one that it depends on.";
                let details =
                    [serde_json::json!({ "code": "RetryableErrorDueToAnotherOperation", "message": message })];
                Reply::failure(
                    429,
                    &serde_json::json!({ "code": "RetryableError", "message": message, "details": details }),
                )
            }
            _ => return None,
        })
    }
}

/// Which requests a fault hits. The default matches all; each field that is set narrows it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Matcher {
    /// The method, such as `PUT`.
    pub method: Option<String>,
    /// Text in the path or query, in any case.
    pub url_contains: Option<String>,
    /// Text in the `User-Agent`.
    pub agent_contains: Option<String>,
    /// What the request is for.
    pub kind: Option<CallKind>,
    /// The page of a list, from 1.
    pub page: Option<u32>,
}

impl Matcher {
    /// Every request.
    pub fn any() -> Self {
        Self::default()
    }

    /// Requests whose URL contains this text, in any case.
    pub fn url(text: &str) -> Self {
        Self { url_contains: Some(text.to_owned()), ..Self::default() }
    }

    /// Only with this method.
    pub fn method(self, method: &str) -> Self {
        Self { method: Some(method.to_owned()), ..self }
    }

    /// Only of this kind.
    pub fn kind(self, kind: CallKind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    /// Only this page of a list, from 1.
    pub fn page(self, page: u32) -> Self {
        Self { page: Some(page), ..self.kind(CallKind::List) }
    }

    fn matches(&self, call: &Call) -> bool {
        self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(call.method().as_str()))
            && self.url_contains.as_ref().is_none_or(|text| call.url().to_lowercase().contains(&text.to_lowercase()))
            && self
                .agent_contains
                .as_ref()
                .is_none_or(|text| call.header("user-agent").is_some_and(|it| it.contains(text)))
            && self.kind.is_none_or(|kind| kind == call.kind)
            && self.page.is_none_or(|page| {
                call.kind == CallKind::List && call.cursor().is_some_and(|cursor| cursor.page == page)
            })
    }
}

#[derive(Default)]
pub(crate) struct Faults(Vec<(Matcher, Fault, usize)>);

impl Faults {
    pub(crate) fn take(&mut self, call: &Call) -> Option<Fault> {
        let (_, fault, left) = self.0.iter_mut().find(|(matcher, _, left)| *left > 0 && matcher.matches(call))?;
        *left -= 1;
        Some(fault.clone())
    }
}

/// Faults.
impl Simulator {
    /// Hits the next `times` matching requests with a fault; `usize::MAX` hits them all. Of several
    /// faults that match, the first injected wins.
    pub fn inject(&self, matcher: Matcher, fault: Fault, times: usize) {
        self.lock().faults.0.push((matcher, fault, times));
    }

    /// Drops the faults that have not been used up.
    pub fn clear_faults(&self) {
        self.lock().faults.0.clear();
    }
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(text: D) -> Result<Duration, D::Error> {
    humantime::parse_duration(&String::deserialize(text)?).map_err(serde::de::Error::custom)
}
