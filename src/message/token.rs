//! A bearer token, and how far ARM has vouched for it.

use std::{
    sync::atomic::AtomicBool,
    time::{Duration, SystemTime},
};

use parking_lot::RwLock;
use tokio::time::Instant;

use super::Bearer;
use crate::arm::{
    claims::{Claims, Principal},
    digest::Digest,
};

/// Tokens can be revoked before they expire, so ARM has to accept one at least this often.
const TRUST: Duration = Duration::from_secs(60);

/// Holds nothing from which the token could be rebuilt.
#[derive(Debug)]
pub(crate) struct Token {
    pub(crate) id: Digest,
    pub(crate) bearer: Bearer,
    /// Whom the token claims to be; true only while [`Self::is_trusted`].
    pub(crate) principal: Principal,
    /// The principal less its groups and roles. Quota and records go by this.
    pub(crate) identity: Digest,
    /// The object id and application id that it claims, for rules.
    names: Vec<String>,
    expires: Option<Instant>,
    standing: RwLock<Standing>,
    /// Whether ARM refused the small read with which `prove` has a token judged.
    pub(crate) is_proof_forbidden: AtomicBool,
}

#[derive(Debug, Default)]
struct Standing {
    /// When the latest read that ARM accepted was sent.
    accepted: Option<Instant>,
    rejected: Option<Instant>,
}

impl Token {
    pub(crate) fn new(token: &[u8]) -> Self {
        let id = Digest::of(&[token]);
        let claims = Claims::of(token);
        Self {
            id,
            bearer: Bearer::new(&claims),
            principal: claims.principal().unwrap_or(Principal(id)),
            identity: claims.identity().unwrap_or(id),
            names: claims.oid.as_deref().into_iter().chain(claims.application()).map(Into::into).collect(),
            expires: claims.exp.and_then(instant_of),
            standing: RwLock::default(),
            is_proof_forbidden: false.into(),
        }
    }

    pub(crate) fn is_named(&self, wanted: &str) -> bool {
        self.names.iter().any(|name| name.eq_ignore_ascii_case(wanted.trim()))
    }

    /// Whether the token is no forgery. To read from the cache, it must pass [`Self::was_accepted_within`].
    pub(crate) fn is_trusted(&self, now: Instant) -> bool {
        self.was_accepted_within(TRUST, now)
    }

    /// Whether ARM accepted the token less than `span` before `now`, or later.
    pub(crate) fn was_accepted_within(&self, span: Duration, now: Instant) -> bool {
        let is_recent = self.standing.read().accepted.is_some_and(|sent| now < sent + span.min(TRUST));
        is_recent && self.expires.is_none_or(|expires| now < expires)
    }

    /// ARM answered a read with 2xx. One sent before the last 401 proves nothing.
    pub(crate) fn accepted(&self, sent: Instant) {
        let mut standing = self.standing.write();
        if standing.rejected.is_none_or(|rejected| sent > rejected) {
            standing.accepted = standing.accepted.max(Some(sent));
        }
    }

    /// ARM answered 401.
    pub(crate) fn rejected(&self, now: Instant) {
        *self.standing.write() = Standing { accepted: None, rejected: Some(now) };
    }
}

/// `None` for a time too far ahead to matter.
fn instant_of(unix_seconds: f64) -> Option<Instant> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    Instant::now().checked_add(Duration::try_from_secs_f64((unix_seconds - now).max(0.0)).ok()?)
}
