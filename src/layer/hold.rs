//! Holds polls while quota is short, and tells `polls` of each operation's start and end.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, future::Either, stream};
use http::{HeaderMap, Response, StatusCode};
use http_body_util::{BodyStream, StreamBody};
use tokio::sync::oneshot;
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use super::invalidate::short_body;
use crate::{
    arm::{
        operation::{self, PollLink, Progress},
        route::Action,
    },
    message::{Answer, Call, Failure, Inner, Outcome, Reply, body, forward_to_inner},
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
        let (send_ahead, ahead) = oneshot::channel();
        let mut last = Box::pin(self.follow(call, send_ahead));
        tokio::select! {
            biased;
            Ok(first) = ahead => Ok(with_later_body(first, last)),
            last = &mut last => last,
        }
    }

    /// Asks ARM until there is an answer to pass on. If only the body is held, the first goes to `send_ahead`.
    async fn follow(self, call: Call, send_ahead: oneshot::Sender<Reply>) -> Result<Reply, Failure> {
        let Some(mut poll) = self.polls.arrive(&call) else { return self.inner.oneshot(call).await };
        // The head of such a link's answer is the same whatever becomes of the operation.
        let may_hold_body = call.client.uses_azclient() && call.route.poll_link == Some(PollLink::Status);
        let (mut send_ahead, mut was_held, mut cause) = (Some(send_ahead).filter(|_| may_hold_body), false, None);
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
                Some(true) => {}
                Some(false) => {
                    poll.ends();
                    return Ok(reply);
                }
                None => return Ok(reply),
            }
            let ahead = send_ahead.take_if(|_| reply.status() == StatusCode::OK && poll.hold_body(&call));
            let is_kept = is_late || ahead.is_some();
            if let Some(ahead) = ahead {
                let mut first = Response::new(body::whole(body));
                *first.headers_mut() = reply.response.headers().clone();
                let _ = ahead.send(Reply::new(first, reply.outcome));
            }
            if !(is_kept && poll.wait_for_next(reply.response.headers()).await) {
                poll.goes_on(matches!(reply.outcome, Outcome::Hit | Outcome::Member | Outcome::Listed));
                return Ok(reply);
            }
        }
    }
}

/// The head of `first`, and the body of `last`. If that has another status, the caller learns of it at its next poll.
fn with_later_body(mut first: Reply, last: impl Future<Output = Result<Reply, Failure>> + Send + 'static) -> Reply {
    let earlier = std::mem::replace(first.response.body_mut(), body::whole(""));
    let later = stream::once(async {
        let last = last.await.ok().filter(|last| last.status() == StatusCode::OK);
        BodyStream::new(last.map_or(earlier, |last| last.response.into_body()))
    });
    first.replace_body(body::streamed(StreamBody::new(later.flatten())));
    first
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
