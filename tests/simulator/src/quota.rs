//! The token buckets of ARM, Compute, Network and DNS.

mod bucket;
mod policies;

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use serde_json::json;

use self::{
    bucket::Bucket,
    policies::{Draw, Keeper, arm_draws, provider_draws},
};
use crate::{Config, call::Call, random::timestamp, reply::Reply};

const DNS_HEADER: &str = "x-ms-ratelimit-remaining-subscription-resource-requests";

#[derive(Default)]
pub(crate) struct Quota {
    buckets: HashMap<(String, String), Bucket>,
}

pub(crate) struct Receipt {
    pub(crate) headers: Vec<(&'static str, String)>,
    /// Tokens taken, by policy.
    pub(crate) charges: Vec<(String, u64)>,
    pub(crate) refusal: Option<Reply>,
}

impl Quota {
    /// Takes a call's tokens. ARM's are spent even if the provider then refuses the call.
    pub(crate) fn charge(&mut self, call: &Call, principal: &str, charge: u64, config: &Config) -> Receipt {
        let mut receipt = Receipt { headers: Vec::new(), charges: Vec::new(), refusal: None };
        for draws in [arm_draws(call, principal), provider_draws(call, charge, config)] {
            let mut levels = Vec::new();
            if config.quota {
                let waits =
                    draws.iter().filter_map(|draw| Some((draw, self.bucket(draw).wait(draw.limit, draw.cost)?)));
                receipt.refusal = waits.max_by_key(|(_, wait)| *wait).map(|(draw, wait)| refusal(draw, wait));
            }
            for draw in draws {
                let cost = if receipt.refusal.is_some() { 0.0 } else { draw.cost };
                let mut left = draw.limit.capacity - cost;
                if config.quota {
                    let bucket = self.bucket(&draw);
                    bucket.level -= cost;
                    left = bucket.level;
                }
                match draw.keeper {
                    Keeper::Arm(header) => receipt.headers.push((header, (left as u64).to_string())),
                    Keeper::Compute => levels.push(format!("Microsoft.Compute/{};{}", draw.policy, left as u64)),
                    Keeper::Dns => receipt.headers.push((DNS_HEADER, (left as u64).to_string())),
                    Keeper::Network => {}
                }
                receipt.charges.push((draw.policy, cost as u64));
            }
            if !levels.is_empty() {
                receipt.headers.push(("x-ms-ratelimit-remaining-resource", levels.join(",")));
                receipt.headers.push(("x-ms-request-charge", charge.to_string()));
            }
            if receipt.refusal.is_some() {
                break;
            }
        }
        receipt
    }

    fn bucket(&mut self, draw: &Draw) -> &mut Bucket {
        let key = (draw.policy.clone(), draw.scope.clone());
        let bucket = self.buckets.entry(key).or_insert_with(|| Bucket::full(draw.limit));
        bucket.refill(draw.limit);
        bucket
    }
}

fn refusal(draw: &Draw, wait: u64) -> Reply {
    match draw.keeper {
        Keeper::Compute => compute_throttled(&draw.policy, draw.limit.capacity as u64, wait),
        Keeper::Arm(_) => throttled("SubscriptionRequestsThrottled", wait),
        Keeper::Network | Keeper::Dns => throttled("ResourceCollectionRequestsThrottled", wait),
    }
    .with("retry-after", wait)
}

pub(crate) fn throttled(code: &str, wait: u64) -> Reply {
    Reply::gateway_error(429, code, &format!("Too many requests. Please try again after '{wait}' seconds."))
}

pub(crate) fn compute_throttled(policy: &str, allowed: u64, wait: u64) -> Reply {
    let now = SystemTime::now();
    let measurement = json!({
        "operationGroup": policy,
        "startTime": timestamp(now),
        "endTime": timestamp(now + Duration::from_secs(wait.min(86_400))),
        "allowedRequestCount": allowed,
        "measuredRequestCount": allowed + 1,
    });
    Reply::failure(
        429,
        &json!({
            "code": "OperationNotAllowed",
            "message": "The server rejected the request because too many requests have been received for this subscription.",
            "details": [{ "code": "TooManyRequests", "target": policy, "message": measurement.to_string() }],
        }),
    )
}
