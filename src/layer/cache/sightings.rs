//! Learns from ARM's answers which VMs and scale sets have come and gone.

use std::sync::Arc;

use tokio::time::Instant;

use super::Cache;
use crate::{
    arm::{claims::Principal, document::Document, error::ArmError, route::Route, stamp::Stamp},
    metrics::Cause,
    store::sightings::{self, scale_set_of},
};

impl Cache {
    /// Takes the sightings out of an answer whose fetch left at `sent`.
    pub(super) async fn note_sightings(
        &self,
        principal: Principal,
        route: &Arc<Route>,
        document: &mut Document,
        sent: Instant,
    ) {
        self.forget_scale_sets(sightings::learn(&self.tombstones, principal, route, document, sent).await).await;
    }

    /// ARM answered `route` with `error`, which says that something is not there.
    pub(super) async fn note_absence(&self, principal: Principal, route: &Route, error: &[u8]) {
        let error = ArmError::parse(error);
        let is_top_gone = error.has_code("ParentResourceNotFound") || error.has_code("ResourceGroupNotFound");
        let top = route.tracked.first().copied().filter(|_| is_top_gone);
        for owner in route.own_tracked().into_iter().chain(top) {
            if self.tombstones.missed(principal, owner)
                && let Some((_, id)) = scale_set_of(route).filter(|(set, _)| set.id == owner.id)
            {
                self.forget_scale_sets(vec![Stamp::resource(id)]).await;
            }
        }
    }

    /// A scale set that is gone takes its VMs' entries with it.
    async fn forget_scale_sets(&self, stamps: Vec<Stamp>) {
        if !stamps.is_empty() {
            self.store.bump(stamps).await;
            self.filler.metrics.invalidated(Cause::ScaleSetGone);
        }
    }
}
