//! Reads the `x-ms-ratelimit-remaining-*` headers.

use http::HeaderMap;

use super::policy::{PER_RESOURCE, PER_SUBSCRIPTION};

pub(crate) const PRINCIPAL_READS: &str = "SubscriptionReads";
pub(crate) const GLOBAL_READS: &str = "SubscriptionGlobalReads";

/// ARM's own headers by the end of their names, and what we call their policies.
const ARM_POLICIES: [(&str, &str); 9] = [
    ("subscription-reads", PRINCIPAL_READS),
    ("subscription-global-reads", GLOBAL_READS),
    ("subscription-writes", "SubscriptionWrites"),
    ("subscription-global-writes", "SubscriptionGlobalWrites"),
    ("subscription-deletes", "SubscriptionDeletes"),
    ("subscription-global-deletes", "SubscriptionGlobalDeletes"),
    ("subscription-resource-requests", "SubscriptionResourceRequests"),
    ("subscription-resource-entities-read", "SubscriptionResourceEntitiesRead"),
    ("tenant-reads", "TenantReads"),
];
const LONGEST_NAME: usize = 64;

/// What one answer says is left in the buckets that reads are paced by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Levels {
    pub(crate) principal: Option<u32>,
    pub(crate) global: Option<u32>,
    pub(crate) policy: Option<u32>,
    pub(crate) resource: Option<u32>,
}

impl Levels {
    /// Of two reports for one bucket, the lower counts.
    pub(crate) fn note(&mut self, policy: &str, left: u32) {
        let level = match policy {
            PRINCIPAL_READS => &mut self.principal,
            GLOBAL_READS => &mut self.global,
            // Charged for each VM in an answer, and refilled at a rate that is not published.
            _ if policy.starts_with("VMScaleSetVMViews") => return,
            _ if policy.ends_with(PER_SUBSCRIPTION) => &mut self.policy,
            _ if policy.ends_with(PER_RESOURCE) => &mut self.resource,
            _ => return,
        };
        *level = Some(level.map_or(left, |other| other.min(left)));
    }
}

/// Gives `each` every policy in the headers, with what is left of it. Skips what is malformed.
pub(crate) fn read(headers: &HeaderMap, mut each: impl FnMut(&str, u32)) {
    for (name, value) in headers {
        let Some(ending) = name.as_str().strip_prefix("x-ms-ratelimit-remaining-") else { continue };
        let Ok(value) = value.to_str() else { continue };
        if ending == "resource" {
            value.split(',').filter_map(provider_level).for_each(|(policy, left)| each(policy, left));
        } else if let Some((_, policy)) = ARM_POLICIES.iter().find(|(known, _)| *known == ending)
            && let Ok(left) = value.trim().parse()
        {
            each(policy, left);
        }
    }
}

/// Reads `Microsoft.Compute/{policy};{left}`.
fn provider_level(item: &str) -> Option<(&str, u32)> {
    let (name, left) = item.split_once(';')?;
    let policy = name.rsplit('/').next()?.trim();
    let is_name = (1..=LONGEST_NAME).contains(&policy.len()) && policy.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_name.then_some((policy, left.trim().parse().ok()?))
}
