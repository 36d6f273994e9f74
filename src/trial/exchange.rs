//! A caller's request and ARM's answer, as the trial keeps them.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header, uri::PathAndQuery};
use tokio::time::Instant;

use crate::{
    arm::route::Action,
    message::{Addressed, Call, Reservation},
    usage::Payer,
};

/// What the layers act on. The levels of quota are left out, since the twin would have spent less of it.
const KEPT_HEADERS: [&str; 6] =
    ["content-type", "etag", "location", "azure-asyncoperation", "retry-after", "x-ms-failure-cause"];

pub(crate) struct Exchange {
    pub(super) call: Call,
    pub(super) payer: Payer,
    /// `None` if ARM only throttled it, or the trial could not keep the answer.
    pub(crate) answer: Option<Recording>,
    /// How many of its attempts ARM throttled.
    pub(super) refusals: u64,
    /// Whether the last one was among those.
    pub(super) is_refused: bool,
    /// Whether ARM had given the same answer before.
    pub(super) is_repeat: bool,
    pub(crate) ended: Instant,
    pub(crate) memory: Reservation,
}

#[derive(Clone, Default)]
pub(crate) struct Recording {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(super) latency: Duration,
}

impl Exchange {
    /// Copies what it keeps, which would otherwise pin the connection's buffers and the room for request bodies.
    pub(crate) fn begin(call: &Call, memory: Reservation) -> Self {
        let target = PathAndQuery::try_from(call.target.as_str()).unwrap_or_else(|_| call.target.clone());
        // The twin's answers are compared, not sent.
        let headers = call.headers.iter().filter(|(name, _)| *name != header::ACCEPT_ENCODING);
        let call = Call {
            headers: headers.map(|(name, value)| (name.clone(), copy(value))).collect(),
            body: Bytes::copy_from_slice(&call.body),
            target,
            addressed: Addressed::Nowhere,
            ..call.clone()
        };
        // A write whose caller hangs up may still happen.
        let is_write = matches!(call.route.action, Action::Write(_));
        let answer = is_write.then(|| Recording { status: StatusCode::GATEWAY_TIMEOUT, ..Recording::default() });
        let (payer, ended) = (Payer::of(&call), call.arrived);
        Self { call, payer, answer, refusals: 0, is_refused: false, is_repeat: false, ended, memory }
    }

    pub(crate) fn note_refusal(&mut self) {
        (self.answer, self.refusals, self.is_refused) = (None, 1, true);
    }

    /// Whether ARM has accepted its token, whose claims could otherwise be forged.
    pub(super) fn was_let_in(&self) -> bool {
        self.call.token.as_ref().is_some_and(|token| token.bearer.was_accepted())
    }

    pub(super) fn is_read(&self) -> bool {
        matches!(self.call.route.action, Action::Read(_) | Action::Forward)
    }

    /// Whether a layer could look at the body of an answer with `status`. Others may hold secrets, and are not kept.
    pub(crate) fn needs_body(&self, status: StatusCode) -> bool {
        let route = &self.call.route;
        !status.is_success()
            || super::batch::is_of_reads(&self.call)
            || matches!(route.action, Action::Poll(_))
            || self.call.method.is_safe() && route.kind.is_some()
    }

    /// The calls that ARM got for it.
    pub(super) fn attempts(&self) -> u64 {
        self.refusals + u64::from(!self.is_refused)
    }

    pub(super) fn weight(&self) -> usize {
        let headers: usize = self.call.headers.values().map(|value| value.len() + 112).sum();
        let body = self.answer.as_ref().filter(|_| !self.is_repeat).map_or(0, |answer| answer.body.len());
        2048 + headers + self.call.route.weight() + self.call.target.as_str().len() + self.call.body.len() + body
    }
}

impl Recording {
    /// The head of a response.
    pub(crate) fn of<B>(response: &Response<B>, latency: Duration) -> Self {
        let kept = response.headers().iter().filter(|(name, _)| KEPT_HEADERS.contains(&name.as_str()));
        let headers = kept.map(|(name, value)| (name.clone(), copy(value))).collect();
        Self { status: response.status(), headers, body: Bytes::from_static(b"{}"), latency }
    }
}

fn copy(value: &HeaderValue) -> HeaderValue {
    HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone())
}
