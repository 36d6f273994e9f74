//! An answer before it meets HTTP, and ARM's error shapes.

use bytes::Bytes;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(&'static str, String)>,
    pub(crate) body: Bytes,
    /// What the answer costs: the VMs on a page of scale-set VMs, otherwise 1.
    pub(crate) charge: u64,
}

impl Reply {
    pub(crate) fn new(status: u16, body: impl Into<Bytes>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), charge: 1 }
    }

    pub(crate) fn empty(status: u16) -> Self {
        Self::new(status, Bytes::new())
    }

    pub(crate) fn ok(body: &Value) -> Self {
        Self::new(200, body.to_string())
    }

    pub(crate) fn failure(status: u16, error: &Value) -> Self {
        Self::new(status, json!({ "error": error }).to_string())
    }

    /// An error from a resource provider.
    pub(crate) fn error(status: u16, code: &str, message: &str) -> Self {
        Self::failure(status, &json!({ "code": code, "message": message }))
    }

    /// An error from ARM itself, which no provider saw.
    pub(crate) fn gateway_error(status: u16, code: &str, message: &str) -> Self {
        Self::error(status, code, message).with("x-ms-failure-cause", "gateway")
    }

    pub(crate) fn invalid_content(cause: &str) -> Self {
        Self::gateway_error(400, "InvalidRequestContent", &format!("The request content is invalid: {cause}."))
    }

    pub(crate) fn unsupported(what: &str) -> Self {
        Self::error(405, "MethodNotAllowed", &format!("The simulator does not support {what}."))
    }

    pub(crate) fn inactive_instance(instance_id: &str) -> Self {
        // Clients match this text.
        let message =
            format!("The provided instanceId {instance_id} is not an active Virtual Machine Scale Set VM instanceId.");
        Self::failure(400, &json!({ "code": "InvalidParameter", "target": "instanceIds", "message": message }))
    }

    /// The error as DNS sends it, with no `error` around it. ARM's own keep theirs.
    pub(crate) fn unwrapped(self) -> Self {
        let from_arm = self.headers.iter().any(|(name, _)| *name == "x-ms-failure-cause");
        match serde_json::from_slice::<Value>(&self.body) {
            Ok(body) if !from_arm => Self { body: body["error"].to_string().into(), ..self },
            _ => self,
        }
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}
