//! Holds polls while quota is short, and tells `polls` of each operation's start and end.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::Either;
use http::{HeaderMap, StatusCode};
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use super::invalidate::short_body;
use crate::{
    arm::{
        operation::{self, Progress},
        route::Action,
    },
    message::{Answer, Call, Failure, Inner, Outcome, Reply, forward_to_inner},
    polls::Polls,
};

#[derive(Clone)]
pub(crate) struct Hold<S> {
    polls: Arc<Polls>,
    inner: S,
}

impl<S> Hold<S> {
    pub(crate) fn layer(polls: Polls) -> impl Layer<S, Service = Self> + use<S> {
        let polls = Arc::new(polls);
        layer_fn(move |inner| Self { polls: polls.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for Hold<S> {
    forward_to_inner!(Reply, Either<S::Future, Answer>);

    fn call(&mut self, call: Call) -> Self::Future {
        match call.route.action {
            Action::Write(_) => Either::Right(Box::pin(self.clone().write(call))),
            _ if self.polls.may_concern(&call) => Either::Right(Box::pin(self.clone().poll(call))),
            _ => Either::Left(self.inner.call(call)),
        }
    }
}

impl<S: Inner> Hold<S> {
    async fn write(self, call: Call) -> Result<Reply, Failure> {
        let write = Call { headers: HeaderMap::new(), body: Bytes::new(), ..call.clone() };
        let reply = self.inner.oneshot(call).await?;
        if reply.status().is_success() {
            self.polls.note_write(&write, reply.response.headers());
        }
        Ok(reply)
    }

    async fn poll(self, call: Call) -> Result<Reply, Failure> {
        let Some(mut poll) = self.polls.arrive(&call) else { return self.inner.oneshot(call).await };
        let (mut was_held, mut cause) = (false, None);
        loop {
            let is_late = poll.turn(&call).await;
            was_held |= is_late;
            // Attempts after the first are the proxy's own.
            let mut attempt = Call { cause: cause.replace(call.route.clone()), ..call.clone() };
            if was_held {
                // Ages count from the arrival, so the cache would take what it fetched since for new.
                (attempt.max_age, attempt.is_urgent) = (Duration::ZERO, true);
            }
            let mut reply = self.inner.clone().oneshot(attempt).await;
            let (body, reply) = (short_body(&mut reply).await, reply?);
            match is_running(&call, reply.status(), &body) {
                Some(true) if is_late && poll.wait_for_next(reply.response.headers()).await => continue,
                Some(true) => poll.goes_on(matches!(reply.outcome, Outcome::Hit | Outcome::Member | Outcome::Listed)),
                Some(false) => poll.ends(),
                None => {}
            }
            return Ok(reply);
        }
    }
}

/// `None` if the answer says nothing of the operation.
fn is_running(call: &Call, status: StatusCode, body: &[u8]) -> Option<bool> {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS => None,
        _ if status.is_server_error() || status.is_redirection() => None,
        _ if call.route.poll_link.is_some() => Some(Progress::of_poll(status, body) == Progress::Running),
        _ => Some(operation::is_changing(body)),
    }
}
