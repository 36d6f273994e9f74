//! A response on its way up the stack, with what the lower layers know of it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Response, StatusCode, header};

use super::{Body, Entry, Failure, MissCause, Outcome, Reservation, Start, body};
use crate::arm::quota::levels::Levels;

pub(crate) struct Reply {
    pub(crate) response: Response<Body>,
    pub(crate) outcome: Outcome,
    /// Set by `lookup` when the store had no answer.
    pub(crate) miss_cause: Option<MissCause>,
    /// Set by `lookup` when the body is an entry's, or a part of one. Such a body holds no links.
    pub(crate) served: Option<Arc<Entry>>,
    /// When the request left, if it was for the cache. Set by `collect`.
    pub(crate) start: Option<Start>,
    /// The room that the body takes while it is read for the cache. Set by `collect`.
    pub(crate) memory: Vec<Reservation>,
    /// How many of ARM's pages make up the body. Set by `paginate`.
    pub(crate) pages: u32,
    /// How long a throttling 429 asks us to wait. Set by `pace`.
    pub(crate) throttled_for: Option<Duration>,
    /// Whether that 429 holds back the next attempt.
    pub(crate) closed_gate: bool,
    /// How long the call waited for quota, and what ARM says is left. Set by `pace`.
    pub(crate) waited: Duration,
    pub(crate) levels: Levels,
}

impl Reply {
    pub(crate) fn new(response: Response<Body>, outcome: Outcome) -> Self {
        Self {
            response,
            outcome,
            miss_cause: None,
            served: None,
            start: None,
            memory: Vec::new(),
            pages: 1,
            throttled_for: None,
            closed_gate: false,
            waited: Duration::ZERO,
            levels: Levels::default(),
        }
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// The body, if it ends within `limit` bytes. It can still be sent on afterwards.
    pub(crate) async fn read(&mut self, limit: usize) -> Result<Option<Bytes>, Failure> {
        body::buffer(self.response.body_mut(), |length| length <= limit).await
    }

    pub(crate) fn replace_body(&mut self, body: Body) {
        self.response.headers_mut().remove(header::CONTENT_LENGTH);
        *self.response.body_mut() = body;
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        let outcome = match failure {
            Failure::Throttled { .. } => Outcome::Throttled,
            Failure::ScaleSetDeleting | Failure::Outdated(_) => Outcome::RefusedWrite,
            _ => Outcome::Error,
        };
        Self::new(failure.to_response(), outcome)
    }
}
