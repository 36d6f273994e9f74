//! Moves a write's stamps before its response, or its last poll, can reach a caller.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::Either;
use http::{StatusCode, header};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use crate::{
    arm::{
        authentication::{is_anonymous, is_early_refusal},
        effect::Effect,
        error::ArmError,
        operation::Progress,
        route::Action,
    },
    message::{Answer, Call, Failure, Inner, Reply, forward_to_inner},
    metrics::{Cause, Metrics},
    store::Entries,
};

/// A poll or an error larger than this is a result, not a status.
const LARGEST_STATUS: usize = 1 << 20;

/// Without it, a body that trickles would hold a write's place after its caller has left.
const STATUS_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Invalidate<S> {
    invalidator: Arc<Invalidator>,
    /// The writes under way, which a shutdown waits for.
    writes: TaskTracker,
    inner: S,
}

struct Invalidator {
    entries: Arc<dyn Entries>,
    metrics: Arc<Metrics>,
}

impl<S> Invalidate<S> {
    pub(crate) fn layer(
        entries: Arc<dyn Entries>,
        metrics: Arc<Metrics>,
        writes: TaskTracker,
    ) -> impl Layer<S, Service = Self> {
        let invalidator = Arc::new(Invalidator { entries, metrics });
        layer_fn(move |inner| Self { invalidator: invalidator.clone(), writes: writes.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for Invalidate<S> {
    forward_to_inner!(Reply, Either<S::Future, Answer>);

    fn call(&mut self, call: Call) -> Self::Future {
        let effect = match &call.route.action {
            Action::Write(effect) | Action::Poll(effect) if *effect != Effect::Nothing => effect.clone(),
            _ => return Either::Left(self.inner.call(call)),
        };
        // Such a request changes nothing and learns of no operation, and anyone can send it.
        if !call.headers.contains_key(header::AUTHORIZATION) || is_anonymous(&call.route.path) {
            return Either::Left(self.inner.call(call));
        }
        let (invalidator, inner) = (self.invalidator.clone(), self.inner.clone());
        if let Action::Poll(_) = call.route.action {
            return Either::Right(Box::pin(invalidator.poll(effect, call, inner)));
        }
        // A write goes on, and moves its stamps, even if its caller hangs up.
        let write = self.writes.spawn(invalidator.write(effect, call, inner));
        Either::Right(Box::pin(async { write.await.map_err(|error| Failure::upstream(&error))? }))
    }
}

impl Invalidator {
    async fn write(self: Arc<Self>, effect: Effect, call: Call, inner: impl Inner) -> Result<Reply, Failure> {
        let (method, route, is_proven) = (call.method.clone(), call.route.clone(), call.has_trusted_token());
        let mut reply = inner.oneshot(call).await;
        if let Err(Failure::Overloaded(_)) = reply {
            return reply;
        }
        let status = status_of(&reply);
        let was_let_in = !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            && (is_proven || !is_refused_early(&mut reply).await);
        if was_let_in {
            self.entries.invalidate(&effect.stamps()).await;
        }
        let mut cause = Cause::Write;
        if status.is_client_error() || status.is_server_error() {
            let error = ArmError::parse(&short_body(&mut reply).await);
            let code = reply
                .as_ref()
                .map_or_else(|failure| failure.status_and_code().1, |_| error.code.as_deref().unwrap_or_default());
            tracing::warn!(%method, resource = route.path.as_str(), status = status.as_u16(), code, "write failed");
            if status == StatusCode::PRECONDITION_FAILED {
                cause = Cause::PreconditionFailed;
            } else if error.is_canceled() {
                cause = Cause::Canceled;
            }
        }
        if was_let_in {
            self.metrics.invalidated(cause);
        }
        reply
    }

    async fn poll(self: Arc<Self>, effect: Effect, call: Call, inner: impl Inner) -> Result<Reply, Failure> {
        let (is_proven, link) = (call.has_trusted_token(), call.route.poll_link);
        let mut reply = inner.oneshot(call).await;
        if let Err(Failure::Overloaded(_)) = reply {
            return reply;
        }
        let body = short_body(&mut reply).await;
        let progress = Progress::of_poll(status_of(&reply), &body);
        let is_unknown =
            |reply: &Reply| link.is_some_and(|link| link.is_unknown(reply.status(), reply.response.headers()));
        if progress == Progress::Running
            || reply.as_ref().is_ok_and(is_unknown)
            || !is_proven && is_refused_early(&mut reply).await
        {
            return reply;
        }
        self.entries.invalidate(&effect.stamps()).await;
        let error = ArmError::parse(&body);
        let is_canceled = progress == Progress::Canceled || error.is_canceled();
        self.metrics.invalidated(if is_canceled { Cause::Canceled } else { Cause::OperationEnd });
        if progress != Progress::Finished && reply.is_ok() {
            let code = error.causes().filter_map(|cause| cause.code.as_deref()).take(3).collect::<Vec<_>>().join(", ");
            tracing::warn!(resource = effect.target(), ?progress, code, "operation did not succeed");
        }
        reply
    }
}

/// Whether ARM gave an error that a forged token can draw too. In doubt it did not.
async fn is_refused_early(reply: &mut Result<Reply, Failure>) -> bool {
    if !matches!(status_of(reply), StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) {
        return false;
    }
    let error = ArmError::parse(&short_body(reply).await);
    reply.as_ref().is_ok_and(|reply| is_early_refusal(reply.response.headers(), &error))
}

fn status_of(reply: &Result<Reply, Failure>) -> StatusCode {
    reply.as_ref().map_or_else(|failure| failure.status_and_code().0, |reply| reply.response.status())
}

/// A copy of the body, or nothing if it is long. A body that breaks off or trickles fails the reply.
pub(super) async fn short_body(reply: &mut Result<Reply, Failure>) -> Bytes {
    let Ok(answer) = reply else { return Bytes::new() };
    *reply = Err(match timeout(STATUS_TIMEOUT, answer.read(LARGEST_STATUS)).await {
        Ok(Ok(body)) => return body.unwrap_or_default(),
        Ok(Err(failure)) => failure,
        Err(_) => Failure::Timeout,
    });
    Bytes::new()
}
