//! Bounds the requests that wait for ARM. It stands below `lookup`, so hits flow under any overload.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tower::{BoxError, ServiceBuilder, limit::GlobalConcurrencyLimitLayer};

use crate::message::{Failure, Inner};

/// Puts `inner` under the bound. All services that are given the same `places` share it.
pub(crate) fn admit<In: Send + 'static, Out>(
    places: Arc<Semaphore>,
    inner: impl Inner<In, Out>,
) -> impl Inner<In, Out> {
    let refusal = |error: BoxError| error.downcast().map_or(Failure::Overloaded("waiting requests"), |own| *own);
    let limit = GlobalConcurrencyLimitLayer::with_semaphore(places);
    ServiceBuilder::new().map_err(refusal).load_shed().layer(limit).service(inner)
}
