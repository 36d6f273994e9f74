//! Resource types: what a row of the [`table`] says, and how to find one.

pub(crate) mod extra;
pub(crate) mod others;
mod table;

use std::fmt;

use self::table::TABLE;
pub(crate) use self::table::{
    DISK, EXTRA, METADATA, PROVIDERS, RESOURCE_GROUP, SCALE_SET, SCALE_SET_NICS, SCALE_SET_VM, STATES, VM,
};
use super::quota::policy::Policy;

type Names = &'static [&'static str];

/// The text that comes before a state in a body, and the states that are settled.
pub(crate) type State = (&'static str, Names);

/// Sets a type's default TTL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Compute,
    Network,
    Catalog,
    /// Added by config, with a TTL of its own.
    Extra,
}

/// Where ARM gives a resource the same body as its own GET does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SameBodyIn {
    None,
    /// In the list that holds it, below subscription scope.
    List,
    /// There, and embedded in its parent.
    ListAndParent,
    /// In the scale set's list of the same name.
    ScaleSetList,
    /// In the list that holds it, and in these lists of its zone, which hold records of every kind.
    ZoneLists(Names),
}

#[derive(Debug)]
pub(crate) struct ResourceType {
    pub(crate) name: &'static str,
    pub(crate) class: Class,
    pub(crate) same_body_in: SameBodyIn,
    /// The subscription-wide list gives the same body too. Compute's does not: it upper-cases the group in ids.
    pub(crate) same_body_in_subscription_list: bool,
    /// One object with no name of its own, where a list would stand.
    pub(crate) is_view: bool,
    /// Nobody can write it, or what it lists.
    pub(crate) is_read_only: bool,
    /// The JSON pointer of the array that holds it in its parent's body.
    pub(crate) embedded_at: Option<&'static str>,
    pub(crate) gets_tombstones: bool,
    /// A write to (or under) it can change resources in other subscriptions.
    pub(crate) is_far_reaching: bool,
    /// Top-level types that a write to (or under) this top-level type changes too, anywhere in the subscription.
    pub(crate) also_changes: Names,
    /// Top-level types whose changes show in this one, beside its own.
    pub(crate) also_follows: Names,
    /// What changes it is not known, so any write in its subscription may.
    pub(crate) follows_any_write: bool,
    /// Its POST actions that only read, beside the [`others::READING_ACTIONS`] of every type.
    pub(crate) reading_actions: Names,
    /// The states in its body and under it, beside the [`STATES`] of every type.
    pub(crate) states: &'static [State],
    /// The provider's quota for a GET, and for a list. `None` where no rates are published.
    policies: [Option<Policy>; 2],
}

/// A row of the table.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct TypeId(u8);

impl TypeId {
    pub(crate) fn all() -> impl ExactSizeIterator<Item = Self> {
        (0..TABLE.len() as u8).map(Self)
    }

    /// Finds a type by its full name, in any letter case.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::all().find(|id| id.name.eq_ignore_ascii_case(name))
    }

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }

    pub(crate) fn parent(self) -> Option<Self> {
        Self::named(self.name.rsplit_once('/')?.0)
    }

    /// This type, then each type that it sits under.
    pub(crate) fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |id| id.parent())
    }

    /// The provider's quota that a read of this type draws on.
    pub(crate) fn policy(self, is_list: bool) -> Option<Policy> {
        self.policies[usize::from(is_list)]
    }
}

impl std::ops::Deref for TypeId {
    type Target = ResourceType;

    fn deref(&self) -> &ResourceType {
        &TABLE[self.index()]
    }
}

impl fmt::Debug for TypeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

#[cfg(test)]
mod tests;
