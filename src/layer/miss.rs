//! What the layers from `lookup` to `fill` pass to each other: a [`Miss`] goes down, and [`Fetched`] comes back.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use crate::{
    arm::{claims::Principal, digest::Digest},
    message::{Call, Entry, Outcome, Reply},
    store::{Key, Stored},
};

/// A cacheable read that the store could not answer.
#[derive(Clone)]
pub(crate) struct Miss {
    /// Its `max_age` is the oldest answer that the reader may be given, the TTL included.
    pub(crate) call: Call,
    /// Whom the token claims to be.
    pub(crate) principal: Principal,
    /// Whether ARM has vouched for that. If not, the reader gets only what its own token fetches.
    pub(crate) is_proven: bool,
    pub(crate) stored: Stored,
    /// How long an answer that is fetched for it lives.
    pub(crate) ttl: Duration,
    pub(crate) demand: Demand,
    /// Whether the reader may wait for the list that holds its resource. It does so only once.
    pub(crate) may_use_list: bool,
}

/// What a reader wants of a fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    /// Join or start one, and pay for this many of its pages.
    Pages(usize),
    /// Only join one, and pay for this many more. One that has yet to leave may be waiting for quota.
    Join { pages: usize, only_if_sent: bool },
}

#[derive(Clone)]
pub(crate) enum Fetched {
    Answer(FetchedAnswer),
    /// An answer too large to hold, for the one reader whose request it was.
    Stream(Arc<Mutex<Option<Reply>>>),
    /// There is no fetch to share: the reader has to ask ARM by itself.
    Unshared,
    /// What the reader knew of the store or of its token is out of date.
    LookAgain,
}

#[derive(Clone)]
pub(crate) struct FetchedAnswer {
    pub(crate) entry: Arc<Entry>,
    /// All of ARM's headers, for the reader whose request it was.
    pub(crate) headers: Arc<HeaderMap>,
    /// False for a list that was cut off, and for a body that we cannot parse: either may hold links.
    pub(crate) is_complete: bool,
    /// `Miss`, `Coalesced` or `Listed`.
    pub(crate) outcome: Outcome,
}

impl Demand {
    pub(crate) const WHOLE: Self = Self::Pages(usize::MAX);
}

impl Miss {
    /// Names the entry of its own URL.
    pub(crate) fn key(&self) -> Key {
        Key(self.principal, self.call.route.read().map(|read| read.own().url).unwrap_or_default())
    }

    pub(crate) fn token_id(&self) -> Option<Digest> {
        self.call.token.as_ref().map(|token| token.id)
    }
}

/// Whether an answer supersedes what is stored for its URL.
pub(super) fn tells_of_resource(status: StatusCode) -> bool {
    status.is_success() || matches!(status.as_u16(), 304 | 400 | 403 | 404 | 410 | 412)
}
