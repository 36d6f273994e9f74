//! Reads a 429: whether it is throttling, whom it concerns, and for how long.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

use super::{gate::Reach, levels::resets_after, policy::PER_RESOURCE};
use crate::arm::error::ArmError;

/// No quota window is longer.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_hours(1);
const WAIT_IF_UNSTATED: Duration = Duration::from_secs(5);
/// ARM rounds down, so a retry at once would be refused again.
const WAIT_IF_ZERO: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) reach: Reach,
    pub(crate) wait: Duration,
}

impl Refusal {
    /// `None` for Network's 429 about a resource that another operation has locked.
    pub(crate) fn parse(headers: &HeaderMap, body: &[u8], now: SystemTime) -> Option<Self> {
        let error = ArmError::parse(body);
        if error.has_code("RetryableError") || error.has_code("RetryableErrorDueToAnotherOperation") {
            return None;
        }
        let policy = error.causes().skip(1).find(|detail| detail.has_code("TooManyRequests"));
        let reach = match policy.map(|detail| detail.target.as_deref().unwrap_or_default()) {
            Some(policy) if policy.ends_with(PER_RESOURCE) => Reach::Resource,
            // Charged for each VM in an answer, so the list of scale sets is not under it.
            Some(policy) if policy.starts_with("VMScaleSetVMViews") => Reach::Type,
            Some(_) => Reach::Policy,
            None if error.has_code("SubscriptionRequestsThrottled") => Reach::Principal,
            None if error.has_code("ResourceCollectionRequestsThrottled") => Reach::Type,
            None => Reach::Path,
        };
        let wait = (retry_after(headers, now).max(cost_management_wait(headers)))
            .or_else(|| resets_after(headers))
            .or_else(|| wait_in_message(error.message.as_deref()?));
        let wait = wait.map_or(WAIT_IF_UNSTATED, |wait| if wait.is_zero() { WAIT_IF_ZERO } else { wait });
        Some(Self { reach, wait: wait.min(LONGEST_WAIT) })
    }
}

/// The wait that an answer's headers ask for, with the precedence of Azure's SDKs.
pub(crate) fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name, unit: f64| Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? / unit).ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    // ARM's own clock comes first, since ours may be off.
    let until_date = || Some(date("retry-after")?.duration_since(date("date").unwrap_or(now)).unwrap_or_default());
    (number("retry-after-ms", 1000.0))
        .or_else(|| number("x-ms-retry-after-ms", 1000.0))
        .or_else(|| number("retry-after", 1.0))
        .or_else(until_date)
}

/// Cost Management has a header for each of its limits.
fn cost_management_wait(headers: &HeaderMap) -> Option<Duration> {
    let is_wait = |name: &str| name.starts_with("x-ms-ratelimit-microsoft.co") && name.ends_with("-retry-after");
    let waits = headers.iter().filter(|(name, _)| is_wait(name.as_str()));
    waits.filter_map(|(_, value)| value.to_str().ok()?.trim().parse().ok()).max().map(Duration::from_secs)
}

/// Reads "Please try again after '17' seconds."
fn wait_in_message(message: &str) -> Option<Duration> {
    let (seconds, _) = message.split_once("after '")?.1.split_once("' seconds")?;
    seconds.parse().ok().map(Duration::from_secs)
}
