//! One row of the table of usage.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Counts, Program, counts::Tally};
use crate::{
    arm::{digest::Digest, route::Route, type_name, types::TypeId},
    message::{Bearer, IdentityNames},
};

/// How many spans of time make up "recent".
pub(super) const SLOTS: usize = 10;
/// Most buckets have refilled by then.
const LEVEL_LIFE: Duration = Duration::from_secs(60);
/// Reads, writes and deletes have up to four each.
const MAX_POLICIES: usize = 12;
/// A GUID.
const LONGEST_SUBSCRIPTION: usize = 36;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Use {
        identity: Digest,
        program: Program,
        subscription: Option<Digest>,
        kind: Kind,
    },
    /// An identity's uses that lost their own rows.
    Rest(Digest),
    /// The identities that lost theirs.
    Others,
    /// Calls with no token, or one that ARM has never let in.
    Unaccepted,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    InTable(TypeId),
    Named(Digest),
}

#[derive(Clone, Default)]
pub(crate) struct Row {
    pub(super) identity: Arc<IdentityNames>,
    pub(super) program: Option<Program>,
    pub(super) subscription: Option<String>,
    pub(super) type_name: Option<String>,
    pub(super) tally: Tally,
    /// What `tally.recent` is the sum of, the newest first.
    slots: [Counts; SLOTS],
    levels: BTreeMap<String, Level>,
}

/// What ARM last said is left under a policy.
#[derive(Clone, Copy)]
pub(super) struct Level {
    pub(super) left: u32,
    /// The most that it ever said.
    pub(super) most: u32,
    at: Instant,
}

impl Key {
    pub(super) fn of(bearer: &Bearer, program: Program, route: &Route) -> Self {
        let kind =
            type_name::own_row(route).map_or_else(|| Kind::Named(Digest::of(&[type_name::of(route)])), Kind::InTable);
        Self::Use { identity: bearer.id, program, subscription: route.subscription, kind }
    }

    pub(super) fn wider(self) -> Option<Self> {
        match self {
            Self::Use { identity, .. } => Some(Self::Rest(identity)),
            Self::Rest(_) => Some(Self::Others),
            Self::Others | Self::Unaccepted => None,
        }
    }
}

impl Row {
    pub(super) fn new(bearer: &Bearer, program: Program, route: &Route) -> Self {
        Self {
            identity: bearer.names.clone(),
            program: Some(program),
            subscription: route.path.subscription().map(|id| id.chars().take(LONGEST_SUBSCRIPTION).collect()),
            type_name: Some(type_name::of(route)),
            ..Self::default()
        }
    }

    /// An empty row for `wider`, which is to hold this one.
    pub(super) fn rest(&self, wider: Key) -> Self {
        let others = || Arc::new(IdentityNames { name: Some("(others)".into()), ..IdentityNames::default() });
        Self { identity: if wider == Key::Others { others() } else { self.identity.clone() }, ..Self::default() }
    }

    pub(crate) fn add(&mut self, counts: Counts) {
        self.tally += Tally { recent: counts, since_start: counts };
        self.slots[0] += counts;
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        self.tally += other.tally;
        self.slots.iter_mut().zip(other.slots).for_each(|(own, more)| *own += more);
    }

    pub(super) fn begin_slot(&mut self) {
        self.slots.rotate_right(1);
        self.slots[0] = Counts::default();
        self.tally.recent = self.slots.into_iter().sum();
    }

    /// Whether ARM has throttled it in this half minute.
    pub(crate) fn was_just_throttled(&self) -> bool {
        self.slots[0].throttled > 0
    }

    pub(crate) fn note_level(&mut self, policy: &str, left: u32) {
        let at = Instant::now();
        if let Some(level) = self.levels.get_mut(policy) {
            *level = Level { left, most: level.most.max(left), at };
        } else if self.levels.len() < MAX_POLICIES {
            self.levels.insert(policy.into(), Level { left, most: left, at });
        }
    }

    /// Those that are new enough to mean something.
    pub(super) fn levels(&self) -> impl Iterator<Item = (&String, Level)> {
        self.levels.iter().filter(|(_, level)| level.at.elapsed() < LEVEL_LIFE).map(|(policy, level)| (policy, *level))
    }
}
