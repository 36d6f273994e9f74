//! Gives a client no hit that its [rule](crate::arm::client_rules) forbids.

mod confirm;

use std::{sync::Arc, time::Duration};

use futures_util::future::Either;
use http::StatusCode;
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use self::confirm::Confirmer;
use super::{lifetimes::Lifetimes, record::hit_in};
use crate::{
    arm::{client_rules::Freshness, types::SCALE_SET},
    message::{Answer, Call, Failure, Inner, Outcome, Reply, forward_to_inner},
    metrics::Metrics,
};

#[derive(Clone)]
pub(crate) struct ClientRules<S> {
    lifetimes: Arc<Lifetimes>,
    confirmer: Arc<Confirmer>,
    inner: S,
}

impl<S> ClientRules<S> {
    pub(crate) fn layer(lifetimes: Arc<Lifetimes>, metrics: &Metrics) -> impl Layer<S, Service = Self> + use<S> {
        let confirmer = Arc::new(Confirmer::new(metrics));
        layer_fn(move |inner| Self { lifetimes: lifetimes.clone(), confirmer: confirmer.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for ClientRules<S> {
    forward_to_inner!(Reply, Either<S::Future, Answer>);

    fn call(&mut self, call: Call) -> Self::Future {
        match self.lifetimes.client_rule(&call).filter(|_| call.route.read().is_some()) {
            Some(freshness) => Either::Right(Box::pin(self.clone().read(freshness, call))),
            None => Either::Left(self.inner.call(call)),
        }
    }
}

impl<S: Inner> ClientRules<S> {
    async fn read(self, freshness: Freshness, call: Call) -> Result<Reply, Failure> {
        if freshness == Freshness::Confirmed {
            self.confirmer.note_read(&call);
        }
        if freshness != Freshness::FromArm {
            let reply = self.inner.clone().oneshot(call.clone()).await?;
            let is_old_absence = reply.outcome == Outcome::Tombstone
                || reply
                    .served
                    .as_ref()
                    .is_some_and(|entry| entry.status != StatusCode::OK && entry.start.sent < call.arrived);
            let is_allowed = match (freshness, hit_in(&reply, call.arrived)) {
                (Freshness::Confirmed, Some(list)) => self.confirmer.confirm(&call, list, self.inner.clone()).await,
                _ => !is_old_absence,
            };
            if is_allowed {
                return Ok(reply);
            }
        }
        let reply = self.inner.oneshot(Call { max_age: Duration::ZERO, ..call.clone() }).await?;
        if let Some(sets) = reply.served.as_ref().filter(|_| call.route.is(SCALE_SET) && call.route.is_list) {
            self.confirmer.note_sets(&call, sets.clone()).await;
        }
        Ok(reply)
    }
}
