//! Paces reads inside ARM's quota, sits out its 429s, and retries reads that met a fault.

mod bucket;
mod gates;
mod ledger;
mod meters;
mod plan;
mod queue;
mod retry;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::StatusCode;
use tokio::time::{Instant, sleep, timeout};

use self::{
    gates::{Gates, Scout},
    ledger::{Ledger, Permit},
    meters::Meters,
    plan::{Plan, Shapes},
    retry::Retries,
};
use super::Stack;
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
    body,
    call::{Call, Reply},
    eventual::Eventual,
    failure::Failure,
    metrics::Metrics,
    store::Store,
    token::Token,
    upstream::Upstream,
};

/// A longer body is not one of ARM's errors.
const MAX_REFUSAL_BYTES: usize = 64 << 10;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(5);

/// What is known of ARM's quota.
pub(crate) struct Quota {
    /// `None` if pacing is off.
    ledger: Option<Ledger>,
    gates: Gates,
    retries: Retries,
    meters: Meters,
    max_wait: Duration,
    read_timeout: Duration,
}

/// Owns the upstream and lends it each call. A layer would have to copy a read for each attempt.
pub(crate) struct Throttle {
    pub(crate) quota: Arc<Quota>,
    pub(crate) upstream: Upstream,
}

/// What an attempt holds while it is under way.
#[derive(Default)]
struct Clearance<'a> {
    permit: Option<Box<Permit<'a>>>,
    scout: Option<Scout<'a>>,
}

impl Throttle {
    pub(crate) fn into_stack(self) -> Stack {
        let throttle = Arc::new(self);
        Stack::new(move |call| {
            let throttle = throttle.clone();
            match call.route.action {
                Action::Write(_) => {
                    Eventual::later(async move { throttle.quota.write(call, &throttle.upstream).await })
                }
                _ => Eventual::later(async move { throttle.quota.read(call, &throttle.upstream).await }),
            }
        })
    }
}

impl Quota {
    pub(crate) fn new(config: &Config, metrics: &Metrics, store: Arc<dyn Store>) -> Self {
        let (shapes, meters) = (Shapes::new(config), Meters::new(metrics));
        shapes.capacities().for_each(|(policy, capacity)| meters.remaining(&policy, capacity));
        let shared = config.redis.is_some().then_some(store);
        Self {
            ledger: config.quota.pacing.then(|| Ledger::new(shapes, shared.clone())),
            gates: Gates::new(shared),
            retries: Retries::new(&config.retry),
            meters,
            max_wait: config.quota.max_wait.min(config.limits.read_timeout),
            read_timeout: config.limits.read_timeout,
        }
    }

    /// Whether the list that `call` asks for is free of gates and of waits for Compute's buckets.
    ///
    /// ARM's own buckets have no say: the emptier they are, the more a list saves.
    pub(crate) fn has_room(&self, call: &Call) -> bool {
        let Some(token) = &call.token else { return true };
        let has_room =
            |ledger: &Ledger| Plan::new(&call.route, token, false).is_none_or(|plan| ledger.compute_has_room(&plan));
        self.gates.are_open(&call.route, token) && self.ledger.as_ref().is_none_or(has_room)
    }

    /// Writes have buckets of their own, so their answers move only the metrics.
    async fn write(&self, mut call: Call, upstream: &Upstream) -> Result<Reply, Failure> {
        let mut reply = upstream.send(&mut call).await?;
        self.levels(&reply);
        self.refusal(&mut reply).await?;
        Ok(reply)
    }

    /// Sends a read or a poll, as often as it may be sent.
    async fn read(&self, mut call: Call, upstream: &Upstream) -> Result<Reply, Failure> {
        let deadline = call.arrived + self.read_timeout;
        let patience = deadline.min(Instant::now() + self.max_wait);
        // Without a token there is no gate to wait at.
        let sits_out = call.token.is_some() && !is_poll(&call.route);
        self.retries.earn();
        let mut retried = 0;
        loop {
            let (result, refusal) = self.attempt(&mut call, retried, patience, upstream).await;
            if retried == self.retries.most() {
                return result;
            }
            let pause = match refusal {
                Some(refusal) => (sits_out && Instant::now() + refusal.wait <= patience).then_some(Duration::ZERO),
                None => (self.retries.pause(&result, retried, self.max_wait)).filter(|pause| {
                    *pause < deadline.saturating_duration_since(Instant::now()) && self.retries.spend()
                }),
            };
            let Some(pause) = pause else { return result };
            drop(result);
            if let Some(fill) = &call.fill {
                fill.turn_back();
            }
            if !pause.is_zero() {
                sleep(pause).await;
            }
            retried += 1;
        }
    }

    async fn attempt(
        &self,
        call: &mut Call,
        retried: u32,
        patience: Instant,
        upstream: &Upstream,
    ) -> (Result<Reply, Failure>, Option<Refusal>) {
        let token = call.token.clone();
        let clearance = match &token {
            Some(token) => self.clear(call, token, patience).await,
            None => Ok(Clearance::default()),
        };
        let Clearance { permit, scout } = match clearance {
            Ok(clearance) => clearance,
            Err(failure) => {
                self.meters.throttled_here.inc();
                return (Err(failure), None);
            }
        };
        if retried > 0 {
            self.meters.retries.inc();
        }
        let answer = async {
            let mut reply = upstream.send(call).await?;
            Ok((self.refusal(&mut reply).await?, reply))
        };
        let (refusal, reply) = match answer.await {
            Ok(answer) => answer,
            Err(failure) => return (Err(failure), None),
        };
        let levels = self.levels(&reply);
        if let Some(token) = &token {
            let is_proven = token.is_trusted(Instant::now());
            if let Some(refusal) = refusal {
                self.close_gate(&call.route, token, is_proven, refusal).await;
            }
            if let Some(permit) = permit {
                permit.settle(is_billed(reply.response.status(), &levels, is_proven).then_some(levels));
            }
        }
        drop(scout);
        (Ok(reply), refusal)
    }

    /// Waits until a read may leave, or fails with a local 429. A poll leaves at once.
    async fn clear<'a>(&'a self, call: &Call, token: &'a Token, patience: Instant) -> Result<Clearance<'a>, Failure> {
        let route = &call.route;
        let mut waiting = self.meters.waiting(patience);
        loop {
            if !is_poll(route) {
                self.gates.wait(route, token, &mut waiting).await?;
            }
            let is_proven = token.is_trusted(Instant::now());
            // An unproven poll could not be capped without holding it, so it is not counted.
            let ledger = self.ledger.as_ref().filter(|_| is_proven || !is_poll(route));
            let mut permit = ledger.and_then(|ledger| Some(ledger.permit(Plan::new(route, token, !is_proven)?, token)));
            let scout = if is_poll(route) {
                permit.iter_mut().for_each(|permit| permit.seize());
                None
            } else {
                if let Some(permit) = &mut permit {
                    permit.acquire(call, &mut waiting).await?;
                }
                // If a gate has closed meanwhile, the tokens go back: other routes can use them.
                let Ok(scout) = self.gates.pass(route, token, patience) else { continue };
                scout
            };
            permit.iter_mut().for_each(|permit| permit.depart(is_proven));
            return Ok(Clearance { permit, scout });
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

    fn levels(&self, reply: &Reply) -> Levels {
        let mut levels = Levels::default();
        levels::read(reply.response.headers(), |policy, left| {
            self.meters.remaining(policy, left);
            levels.note(policy, left);
        });
        levels
    }

    /// Reads a throttling 429, and leaves its body for the caller.
    async fn refusal(&self, reply: &mut Reply) -> Result<Option<Refusal>, Failure> {
        if reply.response.status() != StatusCode::TOO_MANY_REQUESTS {
            return Ok(None);
        }
        let reading = body::buffer(reply.response.body_mut(), |length| length <= MAX_REFUSAL_BYTES);
        let body = timeout(REFUSAL_TIMEOUT, reading).await.map_err(|_| Failure::Timeout)?;
        let body = body.map_err(|error| Failure::upstream(&*error))?.unwrap_or_default();
        let refusal = Refusal::parse(reply.response.headers(), &body, SystemTime::now());
        Ok(refusal.inspect(|_| self.meters.throttled_by_arm.inc()))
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
