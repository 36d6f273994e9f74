//! Counts each request for its caller. `charge` counts what it costs.

use std::sync::Arc;

use futures_util::future::Either;
use tower::{Layer, Service, layer::layer_fn};

use crate::{
    message::{Answer, Call, Inner, Reply, forward_to_inner},
    usage::{Counts, Payer, Usage},
};

#[derive(Clone)]
pub(crate) struct Account<S> {
    usage: Arc<Usage>,
    inner: S,
}

impl<S> Account<S> {
    pub(crate) fn layer(usage: Arc<Usage>) -> impl Layer<S, Service = Self> + use<S> {
        layer_fn(move |inner| Self { usage: usage.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for Account<S> {
    forward_to_inner!(Reply, Either<S::Future, Answer>);

    fn call(&mut self, call: Call) -> Self::Future {
        if call.cause.is_some() {
            return Either::Left(self.inner.call(call));
        } else if call.token.as_ref().is_none_or(|token| token.bearer.was_accepted()) {
            self.usage.count_request(&call);
            return Either::Left(self.inner.call(call));
        }
        // ARM's answer will tell whether a new token is whose it claims to be.
        let (usage, payer) = (self.usage.clone(), Payer::of(&call));
        let answer = self.inner.call(call);
        Either::Right(Box::pin(async move {
            let result = answer.await;
            usage.add(&payer, Counts::REQUEST);
            result
        }))
    }
}
