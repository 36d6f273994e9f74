//! Reads the headers that say how much quota is left.

use std::time::Duration;

use http::HeaderMap;

pub(crate) const PRINCIPAL_READS: &str = "SubscriptionReads";
pub(crate) const GLOBAL_READS: &str = "SubscriptionGlobalReads";
/// A provider's limit that stands in place of ARM's, such as a DNS zone's.
pub(crate) const RESOURCE_REQUESTS: &str = "SubscriptionResourceRequests";
/// Resource Graph's.
pub(crate) const USER_QUOTA: &str = "UserQuota";

/// ARM's own headers by the end of their names, and what we call their policies.
const ARM_POLICIES: [(&str, &str); 9] = [
    ("subscription-reads", PRINCIPAL_READS),
    ("subscription-global-reads", GLOBAL_READS),
    ("subscription-writes", "SubscriptionWrites"),
    ("subscription-global-writes", "SubscriptionGlobalWrites"),
    ("subscription-deletes", "SubscriptionDeletes"),
    ("subscription-global-deletes", "SubscriptionGlobalDeletes"),
    ("subscription-resource-requests", RESOURCE_REQUESTS),
    ("subscription-resource-entities-read", "SubscriptionResourceEntitiesRead"),
    ("tenant-reads", "TenantReads"),
];
const LONGEST_NAME: usize = 64;
/// Compute names up to eight policies in one answer.
const MOST_LEVELS: usize = 24;

/// What one answer says is left, by policy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Levels {
    own: Vec<(&'static str, u32)>,
    providers: Vec<(Box<str>, u32)>,
    /// When [`USER_QUOTA`] is full again.
    pub(crate) resets_after: Option<Duration>,
}

impl Levels {
    /// Skips what is malformed.
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let mut levels = Self::default();
        for (name, value) in headers {
            let Some(name) = name.as_str().strip_prefix("x-ms-") else { continue };
            let text = || value.to_str().unwrap_or_default().trim();
            let policy = match name.strip_prefix("ratelimit-remaining-") {
                Some("resource") => {
                    levels.providers.extend(text().split(',').filter_map(provider_level));
                    levels.providers.truncate(MOST_LEVELS);
                    continue;
                }
                Some(ending) => ARM_POLICIES.iter().find(|(known, _)| *known == ending).map(|(_, policy)| *policy),
                None => (name == "user-quota-remaining").then_some(USER_QUOTA),
            };
            levels.own.extend(policy.and_then(|policy| Some((policy, text().parse().ok()?))));
        }
        levels.resets_after = levels.left(USER_QUOTA).and_then(|_| resets_after(headers));
        levels
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, u32)> {
        self.own.iter().map(|(policy, left)| (*policy, *left)).chain(self.of_provider())
    }

    /// Those that Compute gave.
    pub(crate) fn of_provider(&self) -> impl Iterator<Item = (&str, u32)> {
        self.providers.iter().map(|(policy, left)| (&**policy, *left))
    }

    /// Of two reports for one policy, the lower counts.
    pub(crate) fn left(&self, policy: &str) -> Option<u32> {
        self.iter().filter(|(name, _)| *name == policy).map(|(_, left)| left).min()
    }
}

/// Reads Resource Graph's `hh:mm:ss`.
pub(super) fn resets_after(headers: &HeaderMap) -> Option<Duration> {
    let parts = headers.get("x-ms-user-quota-resets-after")?.to_str().ok()?.trim().splitn(3, ':');
    let seconds = parts.map(str::parse::<u8>).try_fold(0, |sum, part| Some(sum * 60 + u64::from(part.ok()?)));
    seconds.map(Duration::from_secs)
}

/// Reads `Microsoft.Compute/{policy};{left}`.
fn provider_level(item: &str) -> Option<(Box<str>, u32)> {
    let (name, left) = item.split_once(';')?;
    let policy = name.rsplit('/').next()?.trim();
    let is_name = (1..=LONGEST_NAME).contains(&policy.len()) && policy.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_name.then_some((policy.into(), left.trim().parse().ok()?))
}
