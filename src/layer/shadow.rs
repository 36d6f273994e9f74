//! Shadow mode: callers get ARM's own answers as they come, and the trial gets a copy of each exchange.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::header;
use http_body::{Frame, SizeHint};
use tokio::time::Instant;
use tower::{BoxError, Layer, Service, layer::layer_fn};

use crate::{
    message::{Answer, Body, Call, Failure, Inner, Reply, body, forward_to_inner},
    trial::{Exchange, Recording, Trial},
};

#[derive(Clone)]
pub(crate) struct Shadow<S> {
    trial: Arc<Trial>,
    inner: S,
}

/// Gives the exchange to the trial however it ends.
struct Recorder {
    trial: Arc<Trial>,
    exchange: Option<Exchange>,
}

/// A body that is copied on its way to the caller.
struct Tee {
    body: Body,
    length: Option<usize>,
    /// The answer so far. `None` once it is whole, or too large to keep.
    copy: Option<(Recording, Vec<u8>, Recorder)>,
}

impl<S: Clone> Shadow<S> {
    /// Sends every call to `direct`, and none to the service that it is put over.
    pub(crate) fn layer<Cache>(trial: Arc<Trial>, direct: S) -> impl Layer<Cache, Service = Self> + use<S, Cache> {
        layer_fn(move |_| Self { trial: trial.clone(), inner: direct.clone() })
    }
}

impl<S: Inner> Service<Call> for Shadow<S> {
    forward_to_inner!(Reply);

    fn call(&mut self, call: Call) -> Answer {
        let (exchange, arrived) = (Exchange::begin(&call, self.trial.memory.reservation()), call.arrived);
        let recorder = Recorder { trial: self.trial.clone(), exchange: Some(exchange) };
        let answer = self.inner.call(call);
        Box::pin(async move {
            let mut recorder = recorder;
            let mut reply = answer.await.inspect_err(|failure| {
                // ARM never got it.
                recorder.exchange.take_if(|_| matches!(failure, Failure::Overloaded(_)));
            })?;
            let Some(exchange) = &mut recorder.exchange else { return Ok(reply) };
            let mut head = Recording::of(&reply.response, arrived.elapsed());
            if reply.throttled_for.is_some() {
                exchange.note_refusal();
            } else if !exchange.needs_body(reply.status()) {
                exchange.answer = Some(head);
            } else if let Some(body) = body::in_memory(reply.response.body()) {
                head.body = body;
                exchange.answer = Some(head);
            } else {
                let length = reply.response.headers().get(header::CONTENT_LENGTH);
                let length = length.and_then(|length| length.to_str().ok()?.parse().ok());
                let copy = Some((head, Vec::new(), recorder));
                reply.response = reply.response.map(|body| body::streamed(Tee { body, length, copy }));
            }
            Ok(reply)
        })
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some(mut exchange) = self.exchange.take() {
            exchange.ended = Instant::now();
            self.trial.record(exchange);
        }
    }
}

impl Tee {
    /// `None` stands for the end, which a server does not wait for once it has the promised length.
    fn note(&mut self, data: Option<&Bytes>) {
        let Some((mut answer, mut bytes, mut recorder)) = self.copy.take() else { return };
        let length = bytes.len() + data.map_or(0, Bytes::len);
        let fits = length <= recorder.trial.largest_body;
        let Some(exchange) = recorder.exchange.as_mut().filter(|_| fits) else { return };
        if !exchange.memory.grow_to(length) {
            return;
        }
        bytes.extend_from_slice(data.map_or(&[], |data| data));
        if data.is_none() || Some(length) == self.length {
            answer.body = bytes.into_boxed_slice().into();
            exchange.answer = Some(answer);
        } else {
            self.copy = Some((answer, bytes, recorder));
        }
    }
}

impl http_body::Body for Tee {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        match &frame {
            Some(Ok(frame)) => self.note(frame.data_ref()),
            Some(Err(_)) => self.copy = None,
            None => self.note(None),
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
