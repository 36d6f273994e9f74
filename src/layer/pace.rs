//! Holds a read until ARM's quota has room for it, and tells `quota` what each answer says.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::StatusCode;
use tokio::time::timeout;
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use crate::{
    arm::quota::{levels::Levels, policy::is_read, refusal::Refusal},
    message::{Answer, Call, Failure, Inner, Reply, forward_to_inner},
    quota::{Quota, Sent},
};

/// A longer body is not one of ARM's errors.
const MAX_REFUSAL_BYTES: usize = 64 << 10;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Pace<S> {
    quota: Arc<Quota>,
    /// False in shadow mode, where answers move only the metrics.
    holds_reads: bool,
    inner: S,
}

impl<S> Pace<S> {
    pub(crate) fn layer(quota: Arc<Quota>, holds_reads: bool) -> impl Layer<S, Service = Self> + use<S> {
        layer_fn(move |inner| Self { quota: quota.clone(), holds_reads, inner })
    }
}

impl<S: Inner> Service<Call> for Pace<S> {
    forward_to_inner!(Reply);

    fn call(&mut self, call: Call) -> Answer {
        let (quota, holds_reads, inner) = (self.quota.clone(), self.holds_reads, self.inner.clone());
        Box::pin(async move {
            // Writes have buckets of their own, so they are never held.
            let clearance = match call.token.as_ref().filter(|_| holds_reads && is_read(&call.route)) {
                Some(token) => Some(quota.clear(&call, token).await?),
                None => None,
            };
            let sent = Sent::of(&call);
            let mut reply = inner.oneshot(call).await?;
            let refusal = refusal_in(&mut reply).await?;
            reply.throttled_for = refusal.map(|refusal| refusal.wait);
            reply.waited = clearance.as_ref().map_or(Duration::ZERO, |clearance| clearance.waited);
            reply.levels = Levels::of(reply.response.headers());
            quota.note_answer(&sent, clearance, &mut reply, refusal).await;
            Ok(reply)
        })
    }
}

/// Reads a throttling 429, and leaves its body for the caller.
async fn refusal_in(reply: &mut Reply) -> Result<Option<Refusal>, Failure> {
    if reply.status() != StatusCode::TOO_MANY_REQUESTS {
        return Ok(None);
    }
    let body = timeout(REFUSAL_TIMEOUT, reply.read(MAX_REFUSAL_BYTES)).await.map_err(|_| Failure::Timeout)??;
    Ok(Refusal::parse(reply.response.headers(), &body.unwrap_or_default(), SystemTime::now()))
}
