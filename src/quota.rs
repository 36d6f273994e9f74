//! What is known of ARM's quota: estimates of its buckets, and the gates that its 429s have closed.

mod bucket;
mod gates;
mod meters;
mod pacer;
mod plan;
mod queue;

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use self::{
    gates::{Gates, Probe},
    meters::Meters,
    pacer::{Pacer, Permit},
    plan::{BucketConfigs, Plan},
};
use crate::{
    Config,
    arm::{
        quota::{
            gate::{Reach, RouteGates},
            levels::{self, Levels},
            refusal::Refusal,
        },
        route::{Action, Route},
    },
    message::{Call, Failure, Token},
    metrics::Metrics,
    store::peers::Peers,
};

pub(crate) struct Quota {
    /// `None` if pacing is off.
    pacer: Option<Pacer>,
    gates: Gates,
    meters: Meters,
    max_wait: Duration,
}

/// What a read holds while it is under way.
pub(crate) struct Clearance<'a> {
    token: &'a Token,
    permit: Option<Permit<'a>>,
    _probe: Option<Probe<'a>>,
}

impl Quota {
    pub(crate) fn new(config: &Config, metrics: &Metrics, peers: Option<Arc<dyn Peers>>) -> Self {
        let (configs, meters) = (BucketConfigs::new(config), Meters::new(metrics));
        configs.capacities().for_each(|(policy, capacity)| meters.remaining(&policy, capacity));
        Self {
            pacer: config.quota.pacing.then(|| Pacer::new(configs, peers.clone())),
            gates: Gates::new(peers),
            meters,
            max_wait: config.quota.max_wait.min(config.limits.read_timeout),
        }
    }

    /// Whether the list that `call` asks for is free of gates and of waits for Compute's buckets.
    ///
    /// ARM's own buckets have no say: the emptier they are, the more a list saves.
    pub(crate) fn has_room(&self, call: &Call) -> bool {
        let Some(token) = &call.token else { return true };
        let has_room =
            |pacer: &Pacer| Plan::new(&call.route, token, false).is_none_or(|plan| pacer.compute_has_room(&plan));
        self.gates.are_open(&call.route, token) && self.pacer.as_ref().is_none_or(has_room)
    }

    /// Waits until a read may leave, or fails with a local 429. A poll leaves at once.
    pub(crate) async fn clear<'a>(&'a self, call: &Call, token: &'a Token) -> Result<Clearance<'a>, Failure> {
        self.wait(call, token, call.arrived + self.max_wait).await.inspect_err(|_| self.meters.throttled_here.inc())
    }

    async fn wait<'a>(&'a self, call: &Call, token: &'a Token, deadline: Instant) -> Result<Clearance<'a>, Failure> {
        let route = &call.route;
        let mut waiting = self.meters.waiting(deadline);
        loop {
            if !is_poll(route) {
                self.gates.wait(route, token, &mut waiting).await?;
            }
            let is_proven = token.is_trusted(Instant::now());
            // An unproven poll could not be capped without holding it, so it is not counted.
            let pacer = self.pacer.as_ref().filter(|_| is_proven || !is_poll(route));
            let mut permit = pacer.and_then(|pacer| Some(pacer.permit(Plan::new(route, token, !is_proven)?, token)));
            let probe = if is_poll(route) {
                permit.iter_mut().for_each(|permit| permit.seize());
                None
            } else {
                if let Some(permit) = &mut permit {
                    permit.acquire(call, &mut waiting).await?;
                }
                // If a gate has closed meanwhile, the tokens go back: other routes can use them.
                let Ok(probe) = self.gates.pass(route, token, deadline) else { continue };
                probe
            };
            permit.iter_mut().for_each(|permit| permit.depart(is_proven));
            return Ok(Clearance { token, permit, _probe: probe });
        }
    }

    /// Learns from an answer. One that had no clearance moves only the metrics.
    pub(crate) async fn note_answer(
        &self,
        route: &Route,
        clearance: Option<Clearance<'_>>,
        status: StatusCode,
        headers: &HeaderMap,
        refusal: Option<Refusal>,
    ) {
        let mut levels = Levels::default();
        levels::read(headers, |policy, left| {
            self.meters.remaining(policy, left);
            levels.note(policy, left);
        });
        self.meters.throttled_by_arm.inc_by(refusal.is_some().into());
        let Some(Clearance { token, permit, _probe }) = clearance else { return };
        let is_proven = token.is_trusted(Instant::now());
        if let Some(refusal) = refusal {
            self.close_gate(route, token, is_proven, refusal).await;
        }
        if let Some(permit) = permit {
            permit.settle(is_billed(status, &levels, is_proven).then_some(levels));
        }
    }

    async fn close_gate(&self, route: &Route, token: &Token, is_proven: bool, Refusal { reach, wait }: Refusal) {
        // An unproven token speaks only for itself. A provider's 429 shows that ARM let the token through.
        let caller = if is_proven { token.principal.0 } else { token.id };
        tracing::warn!(resource = route.path.as_str(), ?reach, ?wait, "ARM is throttling reads");
        if !is_poll(route) || reach == Reach::Principal {
            self.gates.close(RouteGates::new(route).name(reach, caller), wait).await;
        }
    }
}

fn is_poll(route: &Route) -> bool {
    matches!(route.action, Action::Poll(_))
}

/// Whether an answer came out of the buckets that its token claims.
fn is_billed(status: StatusCode, levels: &Levels, is_proven: bool) -> bool {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => false,
        _ if is_proven => true,
        // ARM may refuse a call before it has checked the token; a provider cannot.
        StatusCode::TOO_MANY_REQUESTS => levels.policy.is_some(),
        _ => *levels != Levels::default(),
    }
}
