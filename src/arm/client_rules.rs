//! What each client may be given. These come to harm from a hit however short its TTL, so no TTL overrides a rule.

use std::fmt;

use super::{
    client::ClientFamily::{self, AzurediskCsi, CloudProviderAzure, ClusterAutoscaler},
    route::Route,
    types::{SCALE_SET, SCALE_SET_VM, VM},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// Shares only a fetch that has yet to leave.
    FromArm,
    /// A hit only once the list of scale sets, read after the reader arrived, agrees with it.
    Confirmed,
    /// Never a 404 that was stored.
    PresenceOnly,
}

pub(crate) struct ClientRule {
    pub(crate) clients: &'static [ClientFamily],
    types: &'static [&'static str],
    /// Whether it is about lists, or single resources. `None` for both.
    is_list: Option<bool>,
    pub(crate) freshness: Freshness,
    why: &'static str,
}

const NODE_MANAGERS: &[ClientFamily] = &[CloudProviderAzure, ClusterAutoscaler];

#[rustfmt::skip]
pub(crate) const CLIENT_RULES: &[ClientRule] = &[
    ClientRule { clients: NODE_MANAGERS, types: &[VM, SCALE_SET], is_list: Some(true), freshness: Freshness::FromArm,
        why: "a VM or scale set that a list lacks has its node deleted, or filed under the wrong kind for good" },
    ClientRule { clients: NODE_MANAGERS, types: &[SCALE_SET_VM], is_list: Some(true), freshness: Freshness::Confirmed,
        why: "a VM that the list lacks has its node deleted" },
    ClientRule { clients: NODE_MANAGERS, types: &[VM, SCALE_SET, SCALE_SET_VM], is_list: Some(false), freshness: Freshness::PresenceOnly,
        why: "names are reused, and a 404 has the node deleted" },
    ClientRule { clients: &[AzurediskCsi], types: &[VM, SCALE_SET_VM], is_list: None, freshness: Freshness::FromArm,
        why: "it builds a PUT from what it read, and answers a 412 with a forced detach" },
];

impl ClientRule {
    pub(crate) fn of(client: ClientFamily, route: &Route) -> Option<&'static Self> {
        CLIENT_RULES.iter().find(|rule| {
            rule.clients.contains(&client)
                && rule.is_list.is_none_or(|is_list| is_list == route.is_list)
                && rule.types.iter().any(|name| route.is(name))
        })
    }
}

/// Whether a 412 makes a client do more harm than the write would have. Only its own hits may draw one.
pub(crate) fn is_harmed_by_412(client: ClientFamily) -> bool {
    client == AzurediskCsi
}

impl fmt::Display for ClientRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reads = self.is_list.map_or("reads and lists", |is_list| if is_list { "lists" } else { "reads" });
        let freshness = match self.freshness {
            Freshness::FromArm => "always from ARM",
            Freshness::Confirmed => "a hit only once ARM confirms that the scale set is unchanged",
            Freshness::PresenceOnly => "never a stored 404",
        };
        write!(f, "{reads} of {}: {freshness}, since {}", self.types.join(", "), self.why)
    }
}
