//! What is known of ARM's quota: estimates of its buckets, and the gates that its 429s have closed.
//!
//! An estimate may delay a read. Only a gate refuses one.

mod bucket;
mod gates;
mod limits;
mod lists;
mod meters;
mod pacer;
mod queue;
mod regions;
mod rivals;
mod tokens;

use std::{sync::Arc, time::Duration};

use http::{StatusCode, uri::PathAndQuery};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

pub(crate) use self::bucket::Headroom;
use self::{
    gates::{Gates, Probe},
    lists::ListQuota,
    meters::Meters,
    pacer::{Pacer, Permit},
    regions::Regions,
    tokens::Tokens,
};
use crate::{
    Config,
    arm::{
        digest::Digest,
        quota::{
            gate::{Reach, RouteGates},
            refusal::Refusal,
        },
        route::Route,
    },
    message::{Call, Failure, Reply, Token, body},
    metrics::Metrics,
    store::peers::Peers,
};

/// A longer wait is no race for the next few tokens.
const BRIEF_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Quota {
    /// `None` if pacing is off.
    pacer: Option<Pacer>,
    gates: Gates,
    lists: ListQuota,
    regions: Regions,
    tokens: Tokens,
    meters: Meters,
    patience: Patience,
}

/// How long a caller may be kept waiting.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub(crate) max_wait: Duration,
}

/// What a read holds while it is under way.
pub(crate) struct Clearance<'a> {
    pub(crate) waited: Duration,
    permit: Option<Permit<'a>>,
    _probe: Option<Probe<'a>>,
    _scout: Option<OwnedSemaphorePermit>,
}

/// What is kept of a call, to make sense of its answer.
pub(crate) struct Sent {
    route: Arc<Route>,
    target: PathAndQuery,
    token: Option<Arc<Token>>,
}

impl Sent {
    pub(crate) fn of(call: &Call) -> Self {
        Self { route: call.route.clone(), target: call.target.clone(), token: call.token.clone() }
    }
}

impl Patience {
    pub(crate) fn new(config: &Config) -> Self {
        Self { max_wait: config.quota.max_wait.min(config.limits.read_timeout) }
    }

    /// Whether to wait at a gate. Compute's open after up to a minute, which is too long for one request and for
    /// three of the controllers' retries. Waiting for most of it leaves a rest that those retries outlast.
    pub(crate) fn sits_out(self, arrived: Instant, opens: Instant) -> bool {
        arrived.elapsed() < self.max_wait && opens <= arrived + self.max_wait.mul_f64(1.4)
    }
}

impl Quota {
    pub(crate) fn new(config: &Config, metrics: &Metrics, peers: Option<Arc<dyn Peers>>) -> Self {
        let (pacer, lists, patience) = (Pacer::new(config), ListQuota::new(config), Patience::new(config));
        let meters = Meters::new(metrics, pacer.capacities().chain(lists.capacities()));
        let (pacer, gates) = (config.quota.pacing.then_some(pacer), Gates::new(patience, peers));
        Self { pacer, gates, lists, regions: Regions::new(), tokens: Tokens::new(), meters, patience }
    }

    /// Whether we may fetch the list that `call` asks for of our own accord: it is behind no gate, and its provider's
    /// buckets pay for all its pages and still hold enough for those who ask for lists.
    ///
    /// ARM's own buckets have no say: the emptier they are, the more a list saves.
    pub(crate) fn has_room(&self, call: &Call) -> bool {
        let Some(token) = &call.token else { return true };
        let gates = self.gates_of(&call.route, &call.target);
        let is_open = || self.gates.are_open(&[names(&gates, token, true), vec![lists::flag(call.route.id)]].concat());
        (self.gates.are_none() || is_open()) && self.lists.time_to_room(&call.route, &gates).is_zero()
    }

    /// The state of the identity's bucket for a read. `None` if it is not paced.
    pub(crate) fn headroom(&self, route: &Route, token: &Token) -> Option<Headroom> {
        self.pacer.as_ref()?.headroom(route, token)
    }

    /// Waits until a read may leave, or fails with a local 429.
    pub(crate) async fn clear(&self, call: &Call, token: &Token) -> Result<Clearance<'_>, Failure> {
        let mut waiting = self.meters.waiting(call.arrived + self.patience.max_wait);
        let clearance = loop {
            let stranger = self.tokens.stranger(token);
            let names = || names(&self.gates_of(&call.route, &call.target), token, stranger.is_none());
            self.gates.wait(call, names, &mut waiting).await.inspect_err(|_| self.meters.throttled_here.inc())?;
            let (mut permit, mut _scout) = (None, None);
            match (&stranger, &self.pacer) {
                (None, Some(pacer)) => permit = Some(pacer.acquire(call, token, &mut waiting).await),
                (Some(stranger), Some(_)) => {
                    let Ok(scout) = stranger.scout().await else { continue };
                    _scout = scout;
                }
                (_, None) => {}
            }
            // If a gate has closed meanwhile, the tokens go back: other routes can use them.
            let Ok(_probe) = self.gates.pass(names, waiting.deadline) else { continue };
            permit.iter_mut().for_each(Permit::depart);
            break Clearance { waited: waiting.so_far(), permit, _probe, _scout };
        };
        if clearance.permit.is_some() {
            self.lists.note_departure(&call.route);
        }
        Ok(clearance)
    }

    /// Learns from an answer. One that had no clearance holds back no later read.
    pub(crate) async fn note_answer(
        &self,
        Sent { route, target, token }: &Sent,
        clearance: Option<Clearance<'_>>,
        reply: &mut Reply,
        refusal: Option<Refusal>,
    ) {
        let (status, levels) = (reply.status(), &reply.levels);
        self.meters.throttled_by_arm.inc_by(refusal.is_some().into());
        let Some(token) = token else { return };
        self.meters.note_levels(route, token.identity, levels);
        let Some(mut clearance) = clearance else { return };
        if status == StatusCode::UNAUTHORIZED {
            self.tokens.note_rejection(token);
        }
        // ARM may refuse a call before it has checked the token; a provider cannot.
        let is_let_in = match (status, refusal) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => false,
            (_, Some(refusal)) => Reach::PROVIDERS.contains(&refusal.reach),
            _ => levels.iter().next().is_some(),
        };
        let permit = clearance.permit.take().or_else(|| Some(self.pacer.as_ref()?.seize(route, token)));
        let is_genuine = is_let_in || self.tokens.stranger(token).is_none();
        let is_contested = permit.is_some_and(|permit| permit.settle(Some(levels).filter(|_| is_genuine)));
        self.meters.contested.inc_by(is_contested.into());
        if is_let_in || is_genuine && status.is_success() {
            self.tokens.note_acceptance(token);
        }
        if let Some(json) = body::in_memory(reply.response.body()).filter(|_| status == StatusCode::OK) {
            self.regions.learn(route, &json);
        }
        if is_let_in && ListQuota::concerns(route, levels) {
            let gates = self.gates_of(route, target);
            self.lists.note_answer(route, token.id, &gates, levels);
            self.gates.tell_peers(lists::flag(route.id), || self.lists.time_to_room(route, &gates)).await;
        }
        // While all our reads waited for one, the others would take the whole refill. So callers race as they would direct.
        let is_race =
            |refusal: &Refusal| is_contested && refusal.reach == Reach::Principal && refusal.wait <= BRIEF_WAIT;
        if let Some(Refusal { reach, wait }) = refusal.filter(|refusal| !is_race(refusal)) {
            reply.closed_gate = true;
            tracing::debug!(resource = route.path.as_str(), ?reach, ?wait, "a gate closes");
            let caller = if is_genuine { token.identity } else { token.id };
            for name in self.gates_of(route, target).closed_by(reach, caller) {
                self.gates.close(name, wait).await;
            }
        }
    }

    fn gates_of<'a>(&self, route: &'a Route, target: &PathAndQuery) -> RouteGates<'a> {
        RouteGates::new(route, target.query().unwrap_or_default(), self.regions.of(route))
    }
}

/// The gates that a read has to pass. A token that may be bad is held only by its own, so that it gets its 401.
fn names(gates: &RouteGates, token: &Token, is_genuine: bool) -> Vec<Digest> {
    let (caller, shared) = if is_genuine { (token.identity, &Reach::PROVIDERS[..]) } else { (token.id, &[][..]) };
    Reach::CALLERS.iter().chain(shared).map(|reach| gates.name(*reach, caller)).collect()
}
