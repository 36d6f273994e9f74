//! How a request was answered. One value feeds the metric, the log and `Cache-Status`.

use strum::{EnumCount, IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Outcome {
    /// From the entry of the same URL.
    Hit,
    /// From a cached list or parent.
    Member,
    /// ARM's earlier 404 for a deleted VM or scale set.
    Tombstone,
    /// Past its TTL, because ARM failed.
    Stale,
    /// From ARM, for this caller.
    Miss,
    /// From a fetch that another caller began.
    Coalesced,
    /// From a list that was fetched in place of a run of members.
    Listed,
    /// Not cacheable.
    Bypass,
    Poll,
    Write,
    /// A write that followed a hit, and was checked first.
    GuardedWrite,
    /// A write that would undo a change which a hit hid, or one to a scale set that is being deleted.
    RefusedWrite,
    /// From the inventory API.
    Inventory,
    /// A batch of GETs, each of which has an outcome of its own.
    Batch,
    /// A local 429.
    Throttled,
    /// Any other error of the proxy's own.
    Error,
}

/// Why the store had no answer for a cacheable read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum MissCause {
    /// Nothing is stored for it.
    Cold,
    Expired,
    /// By a write, a purge or a newer answer.
    Invalidated,
    /// The caller's `Cache-Control` refused what is stored.
    AskedFor,
    /// ARM has not accepted the token lately.
    UnprovenToken,
    /// A rule keeps this client from answers that old.
    ClientRule,
}

impl Outcome {
    /// The RFC 9211 header value.
    pub(crate) const fn cache_status(self) -> &'static str {
        match self {
            Self::Hit => "armcache; hit",
            Self::Member => "armcache; hit; detail=member",
            Self::Tombstone => "armcache; hit; detail=tombstone",
            Self::Stale => "armcache; hit; detail=stale",
            Self::Miss => "armcache; fwd=miss",
            Self::Coalesced => "armcache; fwd=miss; collapsed",
            Self::Listed => "armcache; fwd=miss; collapsed; detail=listed",
            Self::Bypass => "armcache; fwd=bypass",
            Self::Poll => "armcache; fwd=bypass; detail=poll",
            Self::Write => "armcache; fwd=method",
            Self::GuardedWrite => "armcache; fwd=method; detail=guarded-write",
            Self::RefusedWrite => "armcache; detail=refused-write",
            Self::Inventory => "armcache; detail=inventory",
            Self::Batch => "armcache; detail=batch",
            Self::Throttled => "armcache; detail=throttled",
            Self::Error => "armcache; detail=error",
        }
    }
}
