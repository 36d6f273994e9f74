//! Bounds the memory of answers that wait for their callers to read them, where no entry accounts for it.

use std::{
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::FutureExt;
use http::header;
use http_body::Body as _;
use http_body_util::Either;
use tower::{Layer, Service, layer::layer_fn};

use crate::{
    arm::route::Action,
    message::{Body, Budget, Call, Failure, Inner, Party, Reply, Token, body, forward_to_inner},
};

#[derive(Clone)]
pub(crate) struct Deliver<S> {
    memory: Budget,
    /// What one answer is counted as at most, so that any answer fits while its caller holds no other.
    heaviest: usize,
    inner: S,
}

/// Not boxed, since every hit passes through it.
pub(crate) struct Delivery<F> {
    answer: F,
    memory: Budget,
    heaviest: usize,
    token: Option<Arc<Token>>,
    address: Option<IpAddr>,
    is_write: bool,
}

impl<S> Deliver<S> {
    pub(crate) fn layer(max_bytes: u64) -> impl Layer<S, Service = Self> {
        let (memory, heaviest) = (Budget::new(max_bytes), (max_bytes / 4) as usize);
        layer_fn(move |inner| Self { memory: memory.clone(), heaviest, inner })
    }
}

impl<S: Inner<Future: Unpin>> Service<Call> for Deliver<S> {
    forward_to_inner!(Reply, Delivery<S::Future>);

    fn call(&mut self, call: Call) -> Self::Future {
        Delivery {
            memory: self.memory.clone(),
            heaviest: self.heaviest,
            token: call.token.clone(),
            address: call.peer,
            is_write: matches!(call.route.action, Action::Write(_)),
            answer: self.inner.call(call),
        }
    }
}

impl<F: Future<Output = Result<Reply, Failure>> + Unpin> Future for Delivery<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let reply = ready!(self.answer.poll_unpin(context))?;
        Poll::Ready(if reply.served.is_some() { Ok(reply) } else { self.count(reply) })
    }
}

impl<F> Delivery<F> {
    fn count(&self, mut reply: Reply) -> Result<Reply, Failure> {
        if reply.response.body().is_end_stream() {
            return Ok(reply);
        }
        let (answer, weight) = weigh(std::mem::replace(reply.response.body_mut(), body::whole("")));
        if let Some(length) = answer.size_hint().exact().filter(|_| matches!(answer, Either::Right(_))) {
            // Holding a stream hides its length.
            reply.response.headers_mut().entry(header::CONTENT_LENGTH).or_insert(length.into());
        }
        let party = Party::of(self.token.as_deref(), self.address);
        *reply.response.body_mut() = match self.memory.take(party, weight.min(self.heaviest)) {
            Some(memory) => body::holding(answer, memory),
            // Its caller must learn what became of it.
            None if self.is_write => answer,
            None => return Err(Failure::Overloaded("unread answers")),
        };
        Ok(reply)
    }
}

fn weigh(answer: Body) -> (Body, usize) {
    let Either::Left(full) = answer else {
        let weight = answer.size_hint().exact().map_or(body::STREAM_WEIGHT, |length| length as usize);
        return (answer, weight);
    };
    let bytes = full.into_inner().unwrap_or_default();
    // Bytes that many readers share are counted where they were read.
    let weight = if bytes.is_unique() { bytes.len() } else { bytes.len().min(body::STREAM_WEIGHT) };
    (body::whole(bytes), weight)
}
