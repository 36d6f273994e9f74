//! The token buckets of ARM, Compute and Network.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use serde_json::json;
use tokio::time::Instant;

use crate::{
    CallKind,
    call::Call,
    path::{INSTANCE, SCALE_SET, TOP_DEPTH, VM},
    random::timestamp,
    reply::Reply,
};

const NETWORK_WINDOW: Duration = Duration::from_secs(300);
/// Stands for no bucket in the table of Compute's policies.
const NONE: (u32, u32) = (0, 0);

#[derive(Clone, Copy, PartialEq)]
enum Keeper {
    /// Refills steadily, and shows its level in this header.
    Arm(&'static str),
    /// Refills steadily.
    Compute,
    /// Refills all at once, every five minutes.
    Network,
}

/// What one call takes from one bucket.
struct Draw {
    keeper: Keeper,
    policy: String,
    scope: String,
    capacity: f64,
    per_second: f64,
    cost: f64,
}

struct Bucket {
    level: f64,
    refilled: Instant,
}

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
    pub(crate) fn charge(&mut self, call: &Call, principal: &str, charge: u64, enforce: bool) -> Receipt {
        let mut receipt = Receipt { headers: Vec::new(), charges: Vec::new(), refusal: None };
        for draws in [arm_draws(call, principal), provider_draws(call, charge)] {
            let mut levels = Vec::new();
            if enforce {
                let waits = draws.iter().filter_map(|draw| Some((draw, self.bucket(draw).wait(draw)?)));
                receipt.refusal = waits.max_by_key(|(_, wait)| *wait).map(|(draw, wait)| refusal(draw, wait));
            }
            for draw in draws {
                let cost = if receipt.refusal.is_some() { 0.0 } else { draw.cost };
                let mut left = draw.capacity - cost;
                if enforce {
                    let bucket = self.bucket(&draw);
                    bucket.level -= cost;
                    left = bucket.level;
                }
                match draw.keeper {
                    Keeper::Arm(header) => receipt.headers.push((header, (left as u64).to_string())),
                    Keeper::Compute => levels.push(format!("Microsoft.Compute/{};{}", draw.policy, left as u64)),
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
        let now = Instant::now();
        let full = Bucket { level: draw.capacity, refilled: now };
        let bucket = self.buckets.entry((draw.policy.clone(), draw.scope.clone())).or_insert(full);
        let elapsed = now - bucket.refilled;
        if draw.keeper != Keeper::Network || elapsed >= NETWORK_WINDOW {
            // The nudge keeps rounding from refusing a caller that waited exactly long enough.
            bucket.level = (bucket.level + elapsed.as_secs_f64() * draw.per_second + 1e-9).min(draw.capacity);
            bucket.refilled = now;
        }
        bucket
    }
}

impl Bucket {
    /// Whole seconds until the draw fits, if it does not fit now.
    fn wait(&self, draw: &Draw) -> Option<u64> {
        let seconds = match draw.keeper {
            Keeper::Network => NETWORK_WINDOW.saturating_sub(self.refilled.elapsed()).as_secs_f64(),
            _ => (draw.cost - self.level) / draw.per_second,
        };
        (self.level < draw.cost).then_some((seconds.ceil() as u64).max(1))
    }
}

fn arm_draws(call: &Call, principal: &str) -> Vec<Draw> {
    let (policy, own, shared, capacity, per_second) = match call.method().as_str() {
        _ if call.kind != CallKind::Write => (
            "Reads",
            "x-ms-ratelimit-remaining-subscription-reads",
            "x-ms-ratelimit-remaining-subscription-global-reads",
            250.0,
            25.0,
        ),
        "DELETE" => (
            "Deletes",
            "x-ms-ratelimit-remaining-subscription-deletes",
            "x-ms-ratelimit-remaining-subscription-global-deletes",
            200.0,
            10.0,
        ),
        _ => (
            "Writes",
            "x-ms-ratelimit-remaining-subscription-writes",
            "x-ms-ratelimit-remaining-subscription-global-writes",
            200.0,
            10.0,
        ),
    };
    let subscription = call.path.segment(1);
    let draw = |header, policy, scope, times: f64| Draw {
        keeper: Keeper::Arm(header),
        policy,
        scope,
        capacity: capacity * times,
        per_second: per_second * times,
        cost: 1.0,
    };
    if call.path.depth < 2 {
        return Vec::new();
    }
    vec![
        draw(own, format!("Subscription{policy}"), format!("{subscription}/{principal}"), 1.0),
        draw(shared, format!("SubscriptionGlobal{policy}"), subscription.to_owned(), 15.0),
    ]
}

fn provider_draws(call: &Call, charge: u64) -> Vec<Draw> {
    let path = &call.path;
    let subscription = path.segment(1).to_owned();
    if path.is_network() {
        let (policy, capacity) =
            if call.kind == CallKind::Write { ("NetworkWrites", 1000.0) } else { ("NetworkReads", 10_000.0) };
        let per_second = capacity / NETWORK_WINDOW.as_secs_f64();
        return vec![Draw {
            keeper: Keeper::Network,
            policy: policy.to_owned(),
            scope: subscription,
            capacity,
            per_second,
            cost: 1.0,
        }];
    }
    let Some((name, per_resource, per_subscription)) = compute_policy(call) else {
        return Vec::new();
    };
    let draw = |policy: String, scope: &str, (capacity, per_minute): (u32, u32), cost: u64| Draw {
        keeper: Keeper::Compute,
        policy,
        scope: scope.to_owned(),
        capacity: capacity.into(),
        per_second: f64::from(per_minute) / 60.0,
        cost: cost as f64,
    };
    let mut draws = vec![draw(format!("{name}SubscriptionMaximum"), &subscription, per_subscription, 1)];
    if per_resource != NONE {
        let resource = if path.is_member() { path.clone() } else { path.parent() };
        draws.push(draw(format!("{name}Resource"), &resource.key, per_resource, 1));
    }
    if call.kind != CallKind::Write && path.kind.starts_with(INSTANCE) {
        // Its refill is not published; every published policy refills a third a minute.
        draws.push(draw("VMScaleSetVMViewsSubscriptionMaximum".to_owned(), &subscription, (30_000, 10_000), charge));
    }
    draws
}

/// A policy's name, then capacity and refill a minute: per resource, and per subscription.
type Policy = (&'static str, (u32, u32), (u32, u32));

fn compute_policy(call: &Call) -> Option<Policy> {
    let path = &call.path;
    if !path.is_compute()
        || (call.kind != CallKind::Poll && path.kind.contains("/locations"))
        || path.kind.ends_with("/skus")
    {
        return None;
    }
    let subject = if path.is_member() || call.kind == CallKind::List { path.clone() } else { path.parent() };
    let deletes = call.method() == "DELETE" || path.kind.ends_with("/delete");
    Some(match (call.kind, subject.kind.as_str()) {
        (CallKind::Poll, _) => ("GetOperation", (45, 15), (15_000, 5000)),
        (CallKind::Member, VM) => ("LowCostGet", (36, 12), (24_000, 8000)),
        (CallKind::Member, SCALE_SET) if path.depth == TOP_DEPTH => ("GetVMScaleSet", (36, 12), (2400, 800)),
        (CallKind::Member, SCALE_SET) | (CallKind::List, INSTANCE) => ("HighCostGetVMScaleSet", (30, 10), (1080, 360)),
        (CallKind::Member, INSTANCE) => ("GetVMScaleSetVM", (36, 12), (6000, 2000)),
        (CallKind::List, SCALE_SET) => ("HighCostGetVMScaleSet", NONE, (1080, 360)),
        (CallKind::List, VM) => ("HighCostGet", NONE, (900, 300)),
        (CallKind::Write, VM) => (if deletes { "DeleteVM" } else { "UpdateVM" }, (12, 4), (1500, 500)),
        (CallKind::Write, SCALE_SET) if call.method() == "DELETE" => ("DeleteVMScaleSet", (12, 4), (525, 175)),
        (CallKind::Write, SCALE_SET) if deletes => ("DeleteVMScaleSetVM", NONE, (1500, 500)),
        (CallKind::Write, SCALE_SET) => ("UpdateVMScaleSet", (12, 4), (1500, 500)),
        (CallKind::Write, INSTANCE) => {
            (if deletes { "DeleteVMScaleSetVM" } else { "UpdateVMScaleSetVM" }, (12, 4), (1500, 500))
        }
        _ => return None,
    })
}

fn refusal(draw: &Draw, wait: u64) -> Reply {
    match draw.keeper {
        Keeper::Compute => compute_throttled(&draw.policy, draw.capacity as u64, wait),
        Keeper::Arm(_) => throttled("SubscriptionRequestsThrottled", wait),
        Keeper::Network => throttled("ResourceCollectionRequestsThrottled", wait),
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
