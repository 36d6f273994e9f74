//! Tells the tombstones of each write that ARM accepted, and refuses one to a scale set that is being deleted.

use std::{sync::Arc, time::Duration};

use futures_util::future::Either;
use http::{Method, StatusCode};
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use crate::{
    arm::{claims::Principal, query::Query, types::SCALE_SET},
    message::{Answer, Call, Failure, Inner, Reply, TombstoneState, forward_to_inner},
    tombstones::Tombstones,
};

#[derive(Clone)]
pub(crate) struct Deletions<S> {
    tombstones: Arc<Tombstones>,
    inner: S,
}

impl<S> Deletions<S> {
    pub(crate) fn layer(tombstones: Arc<Tombstones>) -> impl Layer<S, Service = Self> {
        layer_fn(move |inner| Self { tombstones: tombstones.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for Deletions<S> {
    forward_to_inner!(Reply, Either<S::Future, Answer>);

    fn call(&mut self, call: Call) -> Self::Future {
        match call.claimed_principal().filter(|_| !call.method.is_safe()) {
            Some(principal) => Either::Right(Box::pin(self.clone().write(principal, call))),
            None => Either::Left(self.inner.call(call)),
        }
    }
}

impl<S: Inner> Deletions<S> {
    async fn write(self, principal: Principal, call: Call) -> Result<Reply, Failure> {
        if self.is_scale_set_deleting(principal, &call).await == Some(true) {
            return Err(Failure::ScaleSetDeleting);
        }
        let (method, route, body) = (call.method.clone(), call.route.clone(), call.body.clone());
        let reply = self.inner.oneshot(call).await?;
        if reply.status().is_success() {
            self.tombstones.note_write(principal, &method, &route, body).await;
        }
        Ok(reply)
    }

    /// Asks ARM, if the scale set was last seen deleting. In doubt the write goes through.
    async fn is_scale_set_deleting(&self, principal: Principal, call: &Call) -> Option<bool> {
        let is_update = [Method::PUT, Method::PATCH].contains(&call.method) && call.route.is(SCALE_SET);
        let set = call.route.own_tracked().filter(|_| is_update)?;
        if !self.tombstones.may_be_deleting(principal, set).await {
            return Some(false);
        }
        let query = Query::parse(call.target.query().unwrap_or_default());
        let read = call.get(&format!("{}?api-version={}", call.target.path(), query.api_version()?))?;
        let reply = self.inner.clone().oneshot(Call { max_age: Duration::ZERO, is_urgent: true, ..read }).await.ok()?;
        Some(
            reply.served?.status == StatusCode::OK
                && self.tombstones.table.state(principal, set) == Some(TombstoneState::Deleting),
        )
    }
}
