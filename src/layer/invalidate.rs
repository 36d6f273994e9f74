//! Moves a write's stamps before its response, or its last poll, can reach a caller.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{StatusCode, header};
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

use super::{Middleware, Stack};
use crate::{
    arm::{
        authentication::{is_anonymous, is_early_refusal},
        effect::Effect,
        error::ArmError,
        operation::Progress,
        route::Action,
    },
    body,
    call::{Answer, Call, Reply},
    eventual::Eventual,
    failure::Failure,
    metrics::{Cause, Metrics},
    store::Store,
};

/// A poll or an error larger than this is a result, not a status.
const LARGEST_STATUS: usize = 1 << 20;

/// Without it, a body that trickles would hold a write's place after its caller has left.
const STATUS_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Invalidate {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) metrics: Arc<Metrics>,
    /// The writes under way, which a shutdown waits for.
    pub(crate) writes: TaskTracker,
    pub(crate) max_writes: usize,
}

impl Middleware for Invalidate {
    fn handle(self: &Arc<Self>, call: Call, next: &Stack) -> Answer {
        match &call.route.action {
            Action::Read(_) | Action::Forward | Action::Write(Effect::Nothing) | Action::Poll(Effect::Nothing) => {
                next.run(call)
            }
            // Such a request changes nothing and learns of no operation, and anyone can send it.
            _ if !call.headers.contains_key(header::AUTHORIZATION) || is_anonymous(&call.route.path) => next.run(call),
            Action::Write(effect) => Eventual::later(self.clone().write_detached(effect.clone(), call, next.clone())),
            Action::Poll(effect) => Eventual::later(self.clone().poll(effect.clone(), call, next.clone())),
        }
    }
}

impl Invalidate {
    /// A write goes on, and moves its stamps, even if its caller hangs up.
    async fn write_detached(self: Arc<Self>, effect: Effect, call: Call, next: Stack) -> Result<Reply, Failure> {
        if self.writes.len() >= self.max_writes {
            return Err(Failure::Overloaded("writes under way"));
        }
        let write = self.writes.spawn(self.clone().write(effect, call, next));
        write.await.map_err(|error| Failure::upstream(&error))?
    }

    async fn write(self: Arc<Self>, effect: Effect, call: Call, next: Stack) -> Result<Reply, Failure> {
        let (method, route, is_proven) = (call.method.clone(), call.route.clone(), is_proven(&call));
        let mut reply = next.run(call).await;
        let status = status_of(&reply);
        let was_let_in = !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            && (is_proven || !is_refused_early(&mut reply).await);
        if was_let_in {
            self.store.bump(effect.stamps()).await;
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

    async fn poll(self: Arc<Self>, effect: Effect, call: Call, next: Stack) -> Result<Reply, Failure> {
        let is_proven = is_proven(&call);
        let mut reply = next.run(call).await;
        let body = short_body(&mut reply).await;
        let progress = Progress::of_poll(status_of(&reply), &body);
        if progress == Progress::Running || !is_proven && is_refused_early(&mut reply).await {
            return reply;
        }
        self.store.bump(effect.stamps()).await;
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

fn is_proven(call: &Call) -> bool {
    call.token.as_ref().is_some_and(|token| token.is_trusted(Instant::now()))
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
async fn short_body(reply: &mut Result<Reply, Failure>) -> Bytes {
    let Ok(answer) = reply else { return Bytes::new() };
    let read = body::buffer(answer.response.body_mut(), |length| length <= LARGEST_STATUS);
    *reply = Err(match timeout(STATUS_TIMEOUT, read).await {
        Ok(Ok(body)) => return body.unwrap_or_default(),
        Ok(Err(error)) => Failure::upstream(&*error),
        Err(_) => Failure::Timeout,
    });
    Bytes::new()
}
