//! Settings for how long answers live.

use std::{collections::BTreeMap, time::Duration};

use humantime_serde::Serde;
use serde::{Deserialize, Serialize};

pub use crate::arm::types::extra::ExtraType;
use crate::{
    ClientFamily,
    arm::types::{Class, TypeId},
};

/// The `[ttl]` section. A TTL of 0 means that callers only share fetches.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct TtlConfig {
    /// VMs, scale sets, disks and the other cached Compute types.
    #[serde(with = "humantime_serde")]
    pub compute: Duration,
    /// The cached Network types, resource groups and provider registrations.
    #[serde(with = "humantime_serde")]
    pub network: Duration,
    /// SKUs, VM sizes and cloud metadata.
    #[serde(with = "humantime_serde")]
    pub catalog: Duration,
    /// How long a deleted VM or scale set is remembered.
    #[serde(with = "humantime_serde")]
    pub tombstone: Duration,
    /// TTLs for single types, which the types under them inherit.
    pub types: BTreeMap<TypeName, Serde<Duration>>,
    /// More types to cache, and their TTLs. Any write in a subscription invalidates them.
    pub extra_types: BTreeMap<ExtraType, Serde<Duration>>,
}

impl Default for TtlConfig {
    fn default() -> Self {
        Self {
            compute: Duration::from_secs(5),
            network: Duration::from_secs(15),
            catalog: Duration::from_hours(1),
            tombstone: Duration::from_mins(10),
            types: BTreeMap::new(),
            extra_types: BTreeMap::new(),
        }
    }
}

impl TtlConfig {
    pub(crate) fn of(&self, kind: TypeId) -> Duration {
        let own = kind.lineage().find_map(|kind| self.types.get(&TypeName(kind)));
        own.map_or(
            match kind.class {
                Class::Compute => self.compute,
                Class::Network => self.network,
                Class::Catalog => self.catalog,
                // They share one row, so each route carries its own TTL.
                Class::Extra => Duration::ZERO,
            },
            |ttl| **ttl,
        )
    }
}

/// A cached resource type, such as `Microsoft.Compute/disks`. Parses in any letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "String", into = "&str")]
pub struct TypeName(pub(crate) TypeId);

impl TryFrom<String> for TypeName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let unknown = || format!("{name:?} is not a type that armcache caches, such as \"Microsoft.Compute/disks\"");
        TypeId::named(name.trim()).filter(|kind| kind.class != Class::Extra).map(Self).ok_or_else(unknown)
    }
}

impl From<TypeName> for &str {
    fn from(name: TypeName) -> Self {
        name.0.name
    }
}

/// One `[[rules]]` table: how old the answers of some callers may be. Of the rules that match, the strictest holds.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Matches a client family.
    pub client: Option<ClientFamily>,
    /// Matches a token's object id or application id.
    pub principal: Option<String>,
    /// Shortens every TTL to this; 0 means that these callers only share fetches.
    #[serde(default, with = "humantime_serde")]
    pub max_ttl: Option<Duration>,
    /// Lengthens every TTL to this, for callers that only read.
    #[serde(default, with = "humantime_serde")]
    pub min_ttl: Option<Duration>,
    /// False turns off the built-in rules for what these callers may be given.
    pub client_rules: Option<bool>,
}
