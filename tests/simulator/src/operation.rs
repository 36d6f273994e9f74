//! Long-running operations and their polls.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::SystemTime,
};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    LOCATION,
    call::Call,
    path::{DISK, Path},
    random::{filler, fraction, guid, timestamp},
    reply::Reply,
    world::{World, owner},
};

/// How an operation ends. As on ARM, a bad end rolls nothing back, but a delete is not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Outcome {
    /// It completes.
    Succeeded,
    /// It leaves its resources in the `Failed` state.
    Failed,
    /// It reports that another operation superseded it.
    Canceled,
}

/// What is left to do to one resource when an operation ends.
pub(crate) enum Step {
    Settle,
    Remove,
    Power(&'static str),
}

struct Operation {
    id: String,
    target: Path,
    returns_resource: bool,
    started: SystemTime,
    outcome: Outcome,
    /// Taken when the operation ends.
    steps: Option<Vec<(Path, Step)>>,
}

#[derive(Default)]
pub(crate) struct Operations {
    all: Vec<Operation>,
    by_id: HashMap<String, usize>,
    running: BTreeSet<(Instant, usize)>,
    /// Per resource, the last operation to touch it. Only that one settles its state.
    latest: HashMap<String, usize>,
    pub(crate) planned_outcomes: VecDeque<Outcome>,
}

impl World {
    /// Starts an operation, and adds its links to the write's reply.
    pub(crate) fn start_operation(&mut self, call: &Call, steps: Vec<(Path, Step)>, reply: Reply) -> Reply {
        let operations = &mut self.operations;
        let index = operations.all.len();
        let id = guid(&format!("operation {} {index}", self.config.seed));
        operations.latest.extend(steps.iter().map(|(path, _)| (owner(path).key, index)));
        operations.by_id.insert(id.clone(), index);
        let config = &self.config;
        let least = config.network_operation_duration.filter(|_| call.path.is_network());
        let extra = config.operation_spread.mul_f64(fraction(&id));
        operations.running.insert((self.store.now + least.unwrap_or(config.operation_duration) + extra, index));
        operations.all.push(Operation {
            id: id.clone(),
            target: call.path.clone(),
            returns_resource: matches!(call.method().as_str(), "PUT" | "PATCH"),
            started: SystemTime::now(),
            outcome: operations.planned_outcomes.pop_front().unwrap_or(Outcome::Succeeded),
            steps: Some(steps),
        });

        let version: String =
            form_urlencoded::byte_serialize(call.parameter("api-version").unwrap_or_default().as_bytes()).collect();
        let query = format!(
            "api-version={version}&{}",
            signature(&id).map(|(name, value)| format!("{name}={value}")).join("&")
        );
        let subscription = format!("{}{}", self.origin(), call.path.prefix(2).id);
        let mut reply = reply.with("retry-after", self.config.poll_retry_after);
        let location = match call.path.type_name().split_once('/').filter(|(namespace, _)| namespace.contains('.')) {
            None => format!("{subscription}/operationresults/{id}?{query}"),
            Some((namespace, _)) => {
                let region = format!("{subscription}/providers/{namespace}/locations/{LOCATION}");
                let collection = if call.path.kind == DISK { "DiskOperations" } else { "operations" };
                reply = reply.with("azure-asyncoperation", format!("{region}/{collection}/{id}?{query}"));
                if call.path.is_compute() {
                    format!("{region}/{collection}/{id}?monitor=true&{query}")
                } else {
                    format!("{region}/operationResults/{id}?{query}")
                }
            }
        };
        if reply.status == 202 { reply.with("location", location) } else { reply }
    }

    /// Ends the operations that are due, each at its own time. No task is needed, as every look at
    /// the state passes through here.
    pub(crate) fn advance(&mut self, now: Instant) {
        self.update_pools();
        while let Some(&(due, index)) = self.operations.running.first().filter(|(due, _)| *due <= now) {
            self.operations.running.pop_first();
            self.store.now = due;
            let operation = &mut self.operations.all[index];
            let outcome = operation.outcome;
            for (path, step) in operation.steps.take().unwrap_or_default() {
                self.finish_step(index, outcome, &path, &step);
            }
            self.update_pools();
        }
        self.store.now = now;
    }

    fn finish_step(&mut self, index: usize, outcome: Outcome, path: &Path, step: &Step) {
        let owner = owner(path);
        let embedded = owner.depth < path.depth;
        let deleting = self.store.get(path).is_some_and(|resource| resource.is_deleting());
        match (step, outcome) {
            (Step::Remove, Outcome::Succeeded) if deleting || embedded => self.remove(path),
            // Something else took this id while the delete ran.
            (Step::Remove, Outcome::Succeeded) => return,
            (Step::Remove, _) => {}
            _ if deleting => return,
            (Step::Power(power), Outcome::Succeeded) => self.set_power(path, power),
            _ => {}
        }
        if self.operations.latest.get(&owner.key) == Some(&index) {
            if outcome == Outcome::Failed {
                return self.set_state(&owner, "Failed");
            }
            if !self.finish_instance(&owner) {
                self.set_state(&owner, "Succeeded");
            }
        }
        self.sync_attachments(&owner);
    }

    pub(crate) fn poll(&self, call: &Call) -> Result<Reply, Reply> {
        let index = self.operations.by_id.get(call.path.name());
        let operation = &self.operations.all
            [*index.ok_or_else(|| Reply::error(404, "NotFound", "The operation was not found."))?];
        let signed = call.query.iter().filter(|(name, _)| name != "api-version" && name != "monitor");
        let mut sent: Vec<(&str, String)> = signed.map(|(name, value)| (name.as_str(), value.clone())).collect();
        let mut issued = signature(&operation.id);
        // Clients re-sort the query. Anything added, dropped or changed is refused.
        sent.sort();
        issued.sort();
        if sent != issued {
            return Err(Reply::gateway_error(
                400,
                "InvalidAsyncOperationSignature",
                "The operation's query is not the one that was signed.",
            ));
        }

        let running = operation.steps.is_some();
        let error = operation.error().filter(|_| !running);
        let reply = if call.parameter("monitor").is_none() && !call.path.kind.ends_with("/operationresults") {
            let status = if running { "InProgress".to_owned() } else { format!("{:?}", operation.outcome) };
            let mut body = json!({ "name": operation.id, "status": status, "startTime": timestamp(operation.started) });
            if let Some(error) = error {
                body["error"] = error;
            }
            Reply::ok(&body)
        } else if running {
            Reply::empty(202).with("location", format!("{}{}", self.origin(), call.url()))
        } else if let Some(error) = error {
            Reply::failure(if operation.outcome == Outcome::Failed { 400 } else { 409 }, &error)
        } else {
            let resource = self.store.get(&operation.target).filter(|_| operation.returns_resource);
            Reply::new(200, resource.map(|resource| resource.body_for(call).clone()).unwrap_or_default())
        };
        Ok(if running { reply.with("retry-after", self.config.poll_retry_after) } else { reply })
    }
}

impl Operation {
    fn error(&self) -> Option<Value> {
        let superseded = "A more recent operation took the place of this one.";
        match self.outcome {
            Outcome::Succeeded => None,
            Outcome::Failed => Some(json!({ "code": "InternalOperationError", "message": "The operation failed." })),
            Outcome::Canceled if self.target.is_compute() => {
                Some(json!({ "code": "OperationPreempted", "message": superseded }))
            }
            Outcome::Canceled => Some(json!({
                "code": "Canceled",
                "message": "The operation was canceled.",
                "details": [{ "code": "CanceledAndSupersededDueToAnotherOperation", "message": superseded }],
            })),
        }
    }
}

/// Time, certificate, signature and hash, at about the lengths that ARM's have.
fn signature(operation: &str) -> [(&'static str, String); 4] {
    [
        ("t", "638766729421234567".to_owned()),
        ("c", format!("MII{}", filler("certificate", 2400))),
        ("s", filler(operation, 342)),
        ("h", filler(&guid(operation), 43)),
    ]
}
