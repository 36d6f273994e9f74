//! The `/_simulator/` routes, which give scripts the controls that tests have.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    Fault, Matcher, Outcome, Role, Simulator, TokenOptions, call::Call, fault::duration, reply::Reply, write::merged,
};

const LONGEST_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TokenOrder {
    principal: String,
    role: Option<Role>,
    #[serde(default)]
    opaque: bool,
    #[serde(default = "usual_lifetime", deserialize_with = "duration")]
    lifetime: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FaultOrder {
    #[serde(default, rename = "match")]
    matcher: Matcher,
    fault: Fault,
    times: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Length {
    #[serde(deserialize_with = "duration")]
    duration: Duration,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
enum Change {
    Put { id: String, body: Map<String, Value> },
    Patch { id: String, body: Map<String, Value> },
    Touch { id: String },
    Delete { id: String },
    Scale { id: String, capacity: u16 },
    SetProvisioningState { id: String, state: String },
    SetPowerState { id: String, state: String },
    BeginInstance { id: String, instance_id: u64 },
    FinishInstance { id: String },
    PlanOutcome { outcome: Outcome },
    SetOperationDuration(Length),
    Revoke { token: String },
}

impl Simulator {
    pub(crate) fn control(&self, call: &Call) -> Result<Reply, Reply> {
        let missing = || Reply::error(404, "NotFound", "The simulator has no such resource.");
        match (call.method().as_str(), call.path.segment(1)) {
            ("GET", "counters") => return Ok(Reply::ok(&json!(self.counters()))),
            ("GET", "requests") => return Ok(Reply::ok(&json!(self.requests()))),
            ("GET", "resource") => {
                return Ok(Reply::ok(&call.parameter("id").and_then(|id| self.resource(id)).ok_or_else(missing)?));
            }
            ("GET", "list") => {
                let ids = self.members(call.parameter("id").ok_or_else(missing)?);
                return Ok(Reply::ok(&ids.iter().filter_map(|id| self.resource(id)).collect()));
            }
            ("POST", "reset") => {
                self.reset_counters();
                self.reset_quota();
                self.clear_faults();
            }
            ("POST", "tokens") => {
                let order: TokenOrder = call.json()?;
                if order.lifetime > LONGEST_LIFETIME {
                    return Err(Reply::invalid_content("the lifetime is longer than a year"));
                }
                if let Some(role) = order.role {
                    self.set_role(&order.principal, role);
                }
                let token =
                    self.mint(&order.principal, TokenOptions { lifetime: order.lifetime, opaque: order.opaque });
                return Ok(Reply::ok(&json!({ "token": token })));
            }
            ("POST", "faults") => {
                let order: FaultOrder = call.json()?;
                self.inject(order.matcher, order.fault, order.times.unwrap_or(1));
            }
            ("POST", "changes") => self.apply(call.json()?).then_some(()).ok_or_else(missing)?,
            (method, _) => {
                return Err(Reply::unsupported(&format!("{method} on {}", call.path.id)));
            }
        }
        Ok(Reply::ok(&json!({ "revision": self.revision() })))
    }

    /// False if the resource to change does not exist.
    fn apply(&self, change: Change) -> bool {
        match change {
            Change::Patch { id, body } => {
                return self.edit(&id, |old| *old = merged(old.take(), body.into()));
            }
            Change::Touch { id } => return self.touch(&id),
            Change::Delete { id } => return self.delete(&id),
            Change::Scale { id, capacity } => return self.scale(&id, capacity.into()),
            Change::SetProvisioningState { id, state } => {
                return self.set_provisioning_state(&id, &state);
            }
            Change::SetPowerState { id, state } => return self.set_power_state(&id, &state),
            Change::BeginInstance { id, instance_id } => {
                return self.begin_instance(&id, instance_id).is_some();
            }
            Change::FinishInstance { id } => return self.finish_instance(&id),
            Change::Put { id, body } => self.put(&id, body.into()),
            Change::PlanOutcome { outcome } => self.plan_outcome(outcome),
            Change::SetOperationDuration(Length { duration }) => self.configure(|config| {
                (config.operation_duration, config.operation_spread) = (duration, Duration::ZERO);
            }),
            Change::Revoke { token } => self.revoke(&token),
        }
        true
    }
}

fn usual_lifetime() -> Duration {
    TokenOptions::default().lifetime
}
