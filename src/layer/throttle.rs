//! Paces reads inside ARM's quota.

use std::sync::Arc;

use super::{Middleware, Stack};
use crate::{
    Config,
    call::{Answer, Call},
    metrics::Metrics,
    store::Store,
};

pub(crate) struct Quota;

impl Quota {
    pub(crate) fn new(_config: &Config, _metrics: &Metrics, _store: Arc<dyn Store>) -> Self {
        Self
    }

    /// Whether `call` could leave now, with no wait.
    pub(crate) fn has_room(&self, _call: &Call) -> bool {
        true
    }
}

pub(crate) struct Throttle(pub(crate) Arc<Quota>);

impl Middleware for Throttle {
    fn handle(self: &Arc<Self>, call: Call, next: &Stack) -> Answer {
        next.run(call)
    }
}
