//! Stamps tie entries to the writes that outdate them.
//!
//! An entry is valid while none of its stamps has moved since its fetch began.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    path::ArmPath,
    types::{Class, TypeId},
};

/// The same in every process, so replicas can share it. A collision only invalidates too much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp(pub(crate) u64);

impl Stamp {
    pub(crate) const EVERYTHING: Self = Self(0);
    /// Everything but the catalog.
    pub(crate) const ALL_SUBSCRIPTIONS: Self = Self(1);

    fn of(parts: &[&str]) -> Self {
        Self(parts.iter().fold(0, |seed, part| xxh3_64_with_seed(part.as_bytes(), seed)))
    }

    /// A subscription's SKUs and sizes.
    pub(crate) fn catalog(subscription: &str) -> Self {
        Self::of(&["catalog", subscription])
    }

    /// The types that follow any write. Each write in the subscription moves this or a wider stamp.
    pub(crate) fn any_write(subscription: &str) -> Self {
        Self::of(&["any write", subscription])
    }

    /// All in a subscription but its catalog.
    pub(crate) fn subscription(subscription: &str) -> Self {
        Self::of(&["subscription", subscription])
    }

    /// A resource group's entries, or with `None` the subscription-wide lists. Only a purge moves it.
    pub(crate) fn group(subscription: &str, group: Option<&str>) -> Self {
        Self::of(&["group", subscription, group.unwrap_or_default()])
    }

    /// Everything of one top-level type.
    pub(crate) fn resource_type(subscription: &str, type_name: &str) -> Self {
        Self::of(&["type", subscription, type_name])
    }

    /// The lists of one top-level type.
    pub(crate) fn lists(subscription: &str, type_name: &str) -> Self {
        Self::of(&["lists", subscription, type_name])
    }

    /// A top-level resource, by its lower-case id, and all that is under it.
    pub(crate) fn resource(id: &str) -> Self {
        Self::of(&["resource", id])
    }

    /// The stamps that an answer for `path` depends on.
    pub(crate) fn read_by(path: &ArmPath, kind: TypeId) -> Box<[Self]> {
        let Some(subscription) = path.subscription() else {
            return [Self::EVERYTHING].into();
        };
        if kind.class == Class::Catalog {
            return [Self::EVERYTHING, Self::catalog(subscription)].into();
        }
        let mut stamps = vec![
            Self::EVERYTHING,
            Self::ALL_SUBSCRIPTIONS,
            Self::subscription(subscription),
            Self::group(subscription, path.group()),
        ];
        if kind.follows_any_write {
            stamps.push(Self::any_write(subscription));
            return stamps.into();
        }
        let top = kind.lineage().last().unwrap_or(kind).name;
        let types = std::iter::once(&top).chain(kind.also_follows);
        stamps.extend(types.map(|name| Self::resource_type(subscription, name)));
        stamps.extend(path.provided().map(|provided| match provided.segments.len() {
            1 => Self::lists(subscription, top),
            _ => Self::resource(path.prefix(provided.offset + 2)),
        }));
        stamps.into()
    }
}
