//! Which kinds of list have been seen to hold a member just as its own GET gives it.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use ahash::RandomState;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::{
    arm::{
        digest::Digest,
        route::{OWN, Route},
        types::TypeId,
    },
    message::Entry,
};

/// How often a kind that is in use is compared again.
const SAMPLE_INTERVAL: Duration = Duration::from_mins(5);
/// How long a kind is not used after a difference, unless a second look settles it. That look costs a list.
const DOUBT: Duration = Duration::from_mins(1);
const MAX_KINDS: usize = 1024;
const SINGLES_PER_TYPE: usize = 8;

/// A type of member at one api-version, in one of its sources: its list, its parent, the subscription's list.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    member: TypeId,
    query: u64,
    source: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Unverified,
    Verified { sample_at: Instant },
    Doubted { until: Instant },
    Off,
}

/// Members that were lately fetched singly, by id. The store's own bound decides how long they live.
type Singles = VecDeque<(Digest, Weak<Entry>)>;

pub(crate) struct ListChecks {
    kinds: Cache<Kind, Standing>,
    /// By the kind of the member's own source.
    singles: Cache<Kind, Singles>,
    hasher: RandomState,
}

impl Default for ListChecks {
    fn default() -> Self {
        Self { kinds: Cache::new(MAX_KINDS), singles: Cache::new(MAX_KINDS), hasher: RandomState::new() }
    }
}

impl ListChecks {
    /// Whether this source of a member may answer it, with no comparison first.
    pub(crate) fn may_answer(&self, member: &Route, source: usize, now: Instant) -> bool {
        let standing = self.kind(member, source).map(|kind| self.standing(kind, now));
        matches!(standing, Some(Standing::Verified { sample_at }) if now < sample_at)
    }

    /// Whether this source is of no use to a member, so that it is not worth fetching.
    pub(crate) fn rules_out(&self, member: &Route, source: usize) -> bool {
        let standing = self.kind(member, source).map(|kind| self.standing(kind, Instant::now()));
        matches!(standing, Some(Standing::Doubted { .. } | Standing::Off))
    }

    pub(super) fn kind(&self, member: &Route, source: usize) -> Option<Kind> {
        // A member has other sources only if its query is an api-version alone.
        let (_, query) = member.read()?.url.rsplit_once('?')?;
        Some(Kind { member: member.kind?, query: self.hasher.hash_one(query), source })
    }

    pub(super) fn standing(&self, kind: Kind, now: Instant) -> Standing {
        match self.kinds.get(&kind) {
            Some(Standing::Doubted { until }) if until <= now => Standing::Unverified,
            standing => standing.unwrap_or(Standing::Unverified),
        }
    }

    pub(super) fn mark_verified(&self, kind: Kind) {
        self.kinds.insert(kind, Standing::Verified { sample_at: Instant::now() + SAMPLE_INTERVAL });
    }

    pub(super) fn doubt(&self, kind: Kind) {
        self.kinds.insert(kind, Standing::Doubted { until: Instant::now() + DOUBT });
    }

    pub(super) fn turn_off(&self, kind: Kind) {
        self.kinds.insert(kind, Standing::Off);
    }

    pub(super) fn note_single(&self, member: &Route, entry: &Arc<Entry>) {
        let Some(kind) = self.kind(member, OWN) else { return };
        let mut singles = self.singles.get(&kind).unwrap_or_default();
        singles.truncate(SINGLES_PER_TYPE - 1);
        singles.push_front((member.id, Arc::downgrade(entry)));
        self.singles.insert(kind, singles);
    }

    /// The latest member of this kind that was fetched singly, and that `holder` has too.
    pub(super) fn single_in(&self, kind: Kind, holder: &Entry) -> Option<(Digest, Arc<Entry>)> {
        let singles = self.singles.get(&Kind { source: OWN, ..kind })?;
        let mut held = singles.into_iter().filter(|(id, _)| holder.document.members.contains_key(id));
        held.find_map(|(id, entry)| Some((id, entry.upgrade()?)))
    }
}
