//! The inventory API.

use std::sync::Arc;

use crate::{
    Config, StartError,
    call::{Answer, Call},
    layer::{Middleware, Stack},
    metrics::Metrics,
    store::tombstones::Tombstones,
};

pub(crate) struct Inventory;

impl Inventory {
    pub(crate) fn new(_config: &Config, _tombstones: Arc<Tombstones>, _metrics: &Metrics) -> Result<Self, StartError> {
        Ok(Self)
    }
}

impl Middleware for Inventory {
    fn handle(self: &Arc<Self>, call: Call, next: &Stack) -> Answer {
        next.run(call)
    }
}
