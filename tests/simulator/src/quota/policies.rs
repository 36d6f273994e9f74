//! Which buckets a call draws on.

use std::time::Duration;

use super::bucket::{Limit, MINUTE, Refill};
use crate::{
    CallKind, Config,
    call::Call,
    path::{AVAILABILITY_SET, DISK, INSTANCE, PRIVATE_ZONE, Path, SCALE_SET, TOP_DEPTH, VM},
};

/// Stands for no bucket in the table of Compute's policies.
const NONE: (u32, u32) = (0, 0);

/// Whose bucket it is, which decides how its level and its refusal are shown.
#[derive(Clone, Copy)]
pub(super) enum Keeper {
    /// Shows its level in this header.
    Arm(&'static str),
    Compute,
    Network,
    Dns,
}

/// What one call takes from one bucket.
pub(super) struct Draw {
    pub(super) keeper: Keeper,
    pub(super) policy: String,
    pub(super) scope: String,
    pub(super) limit: Limit,
    pub(super) cost: f64,
}

impl Draw {
    fn windowed(keeper: Keeper, policy: &str, scope: &str, capacity: u32, window: Duration) -> Self {
        let limit = Limit { capacity: capacity.into(), refill: Refill::Window(window) };
        Self { keeper, policy: policy.to_owned(), scope: scope.to_owned(), limit, cost: 1.0 }
    }
}

pub(super) fn arm_draws(call: &Call, principal: &str) -> Vec<Draw> {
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
        limit: Limit { capacity: capacity * times, refill: Refill::Steady(per_second * times) },
        cost: 1.0,
    };
    // DNS has limits of its own in place of these.
    if call.path.depth < 2 || call.path.is_dns() {
        return Vec::new();
    }
    vec![
        draw(own, format!("Subscription{policy}"), format!("{subscription}/{principal}"), 1.0),
        draw(shared, format!("SubscriptionGlobal{policy}"), subscription.to_owned(), 15.0),
    ]
}

pub(super) fn provider_draws(call: &Call, charge: u64, config: &Config) -> Vec<Draw> {
    let path = &call.path;
    if path.is_dns() {
        return vec![dns_draw(call)];
    }
    if path.is_network() {
        let (policy, capacity) =
            if call.kind == CallKind::Write { ("NetworkWrites", 1000) } else { ("NetworkReads", 10_000) };
        return vec![Draw::windowed(Keeper::Network, policy, path.segment(1), capacity, 5 * MINUTE)];
    }
    let mut draws = disk_draws(call).unwrap_or_else(|| compute_draws(call, config));
    if !config.charge_later_pages && call.parameter("$skipToken").is_some() {
        draws.iter_mut().for_each(|draw| draw.cost = 0.0);
    }
    if call.kind != CallKind::Write && path.kind.starts_with(INSTANCE) {
        // Its refill is not published; every published policy refills a third a minute.
        let policy = "VMScaleSetVMViewsSubscriptionMaximum".to_owned();
        draws.push(Draw { cost: charge as f64, ..compute_draw(policy, path.segment(1), (30_000, 10_000), config) });
    }
    draws
}

/// Record sets are limited per zone. The other figures are the levels seen in recorded answers.
fn dns_draw(call: &Call) -> Draw {
    let path = &call.path;
    let (zone, private) = (path.prefix(TOP_DEPTH).key, path.kind.starts_with(PRIVATE_ZONE));
    let (policy, scope, capacity) = match call.kind {
        CallKind::Write => ("DnsWrites", path.segment(1), 12_000),
        _ if path.depth <= TOP_DEPTH => ("DnsZoneReads", path.segment(1), 500),
        CallKind::List => ("DnsRecordLists", &*zone, if private { 100 } else { 60 }),
        _ => ("DnsRecordReads", &*zone, if private { 200 } else { 2000 }),
    };
    Draw::windowed(Keeper::Dns, policy, scope, capacity, MINUTE)
}

/// Disks keep Compute's older scheme: a count for 3 minutes, and one for 30.
fn disk_draws(call: &Call) -> Option<Vec<Draw>> {
    let (name, short, long) = match call.kind {
        CallKind::Poll if call.path.kind.ends_with("/diskoperations") => ("GetOperation", 50_000, 400_000),
        _ if call.path.kind != DISK => return None,
        CallKind::List => ("HighCostGet", 240, 1920),
        CallKind::Write if call.method() == "DELETE" => ("DeleteDisks", 3000, 24_000),
        CallKind::Write => ("CreateUpdateDisks", 3000, 25_000),
        _ => ("LowCostGet", 15_000, 120_000),
    };
    let draw = |minutes: u32, capacity| {
        let policy = format!("{name}{minutes}Min");
        Draw::windowed(Keeper::Compute, &policy, call.path.segment(1), capacity, minutes * MINUTE)
    };
    Some(vec![draw(3, short), draw(30, long)])
}

fn compute_draws(call: &Call, config: &Config) -> Vec<Draw> {
    let Some((name, per_resource, per_subscription)) = compute_policy(call) else {
        return Vec::new();
    };
    let path = &call.path;
    let mut draws = vec![compute_draw(format!("{name}SubscriptionMaximum"), path.segment(1), per_subscription, config)];
    if per_resource != NONE {
        draws.push(compute_draw(format!("{name}Resource"), &charged_resource(path).key, per_resource, config));
    }
    draws
}

fn compute_draw(policy: String, scope: &str, (capacity, per_minute): (u32, u32), config: &Config) -> Draw {
    let size = f64::from(per_minute);
    let refill = config.lump_phase.map_or(Refill::Steady(size / 60.0), |phase| Refill::Lump { size, phase });
    let limit = Limit { capacity: capacity.into(), refill };
    Draw { keeper: Keeper::Compute, policy, scope: scope.to_owned(), limit, cost: 1.0 }
}

/// Lists, actions and extensions draw on the bucket of the resource that holds them.
fn charged_resource(path: &Path) -> Path {
    if path.is_member() && !path.kind.ends_with("/extensions") { path.clone() } else { path.parent() }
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
    let extension = path.kind.ends_with("/extensions");
    let kind = if extension && call.kind == CallKind::List { CallKind::Member } else { call.kind };
    let subject = if kind == CallKind::List { path.clone() } else { charged_resource(path) };
    let deletes = !extension && (call.method() == "DELETE" || path.kind.ends_with("/delete"));
    Some(match (kind, subject.kind.as_str()) {
        (CallKind::Poll, _) => ("GetOperation", (45, 15), (15_000, 5000)),
        (CallKind::Member, VM) => ("LowCostGet", (36, 12), (24_000, 8000)),
        (CallKind::Member, SCALE_SET) if path.depth == TOP_DEPTH || extension => {
            ("GetVMScaleSet", (36, 12), (2400, 800))
        }
        (CallKind::Member, SCALE_SET) | (CallKind::List, INSTANCE) => ("HighCostGetVMScaleSet", (30, 10), (1080, 360)),
        (CallKind::Member, INSTANCE) => ("GetVMScaleSetVM", (36, 12), (6000, 2000)),
        (CallKind::List, SCALE_SET) => ("HighCostGetVMScaleSet", NONE, (1080, 360)),
        (CallKind::Member | CallKind::List, AVAILABILITY_SET) => ("LowCostGet", NONE, (24_000, 8000)),
        (CallKind::List, VM) => ("HighCostGet", NONE, (900, 300)),
        (CallKind::Write, VM) => (if deletes { "DeleteVM" } else { "UpdateVM" }, (12, 4), (1500, 500)),
        (CallKind::Write, SCALE_SET) if deletes && path.is_member() => ("DeleteVMScaleSet", (12, 4), (525, 175)),
        (CallKind::Write, SCALE_SET) if deletes => ("DeleteVMScaleSetVM", NONE, (1500, 500)),
        (CallKind::Write, SCALE_SET) => ("UpdateVMScaleSet", (12, 4), (1500, 500)),
        (CallKind::Write, INSTANCE) => {
            (if deletes { "DeleteVMScaleSetVM" } else { "UpdateVMScaleSetVM" }, (12, 4), (1500, 500))
        }
        _ => return None,
    })
}
