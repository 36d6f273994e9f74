//! Trusts or distrusts a token by ARM's own status. Higher up, a status may be ours, or be meant for another token.

use http::StatusCode;
use tokio::time::Instant;
use tower::{Layer, Service, layer::layer_fn};

use crate::message::{Answer, Call, Inner, Reply, forward_to_inner};

#[derive(Clone)]
pub(crate) struct Trust<S> {
    inner: S,
}

impl<S> Trust<S> {
    pub(crate) fn layer() -> impl Layer<S, Service = Self> {
        layer_fn(|inner| Self { inner })
    }
}

impl<S: Inner> Service<Call> for Trust<S> {
    forward_to_inner!(Reply);

    fn call(&mut self, call: Call) -> Answer {
        let (token, can_prove, sent) = (call.token.clone(), call.route.proves_token(&call.method), Instant::now());
        let answer = self.inner.call(call);
        Box::pin(async move {
            let reply = answer.await?;
            match token {
                Some(token) if reply.status() == StatusCode::UNAUTHORIZED => token.rejected(Instant::now()),
                Some(token) if reply.status().is_success() && can_prove => token.accepted(sent),
                _ => {}
            }
            Ok(reply)
        })
    }
}
