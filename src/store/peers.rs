//! What replicas tell each other to save calls. Nothing goes wrong if it is lost.

use std::time::Duration;

use async_trait::async_trait;

use super::Key;
use crate::{
    arm::{digest::Digest, route::Route},
    message::Sequence,
};

#[async_trait]
pub(crate) trait Peers: Send + Sync {
    /// Asks to be the one replica that fetches `entry` under the lease `name`, or waits for the one that is.
    /// An answer whose fetch began after `min_sequence` is as good as one that was waited for.
    async fn lease(&self, name: Key, entry: Key, route: &Route, min_sequence: Sequence) -> Lease;

    /// Raises a flag for at least `span`.
    async fn raise(&self, flag: Flag, span: Duration);

    /// The flags that are raised, and for how much longer.
    async fn raised(&self, flags: &[Flag]) -> Vec<(Flag, Duration)>;

    /// Draws on a quota bucket together with the other replicas.
    async fn draw(&self, bucket: SharedBucket, draw: Draw) -> Balance;
}

pub(crate) enum Lease {
    /// Fetch. Dropping the value gives the lease back.
    Ours(Option<tokio::sync::oneshot::Sender<()>>),
    /// Another replica has fetched meanwhile: look again.
    Elsewhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flag {
    /// ARM wants no reads behind this gate.
    Gate(Digest),
    /// A scale set, named by its id, was seen being deleted.
    Deleting(Key),
}

#[derive(Clone, Copy)]
pub(crate) struct SharedBucket {
    pub(crate) name: Digest,
    pub(crate) capacity: f64,
    pub(crate) per_second: f64,
}

#[derive(Clone, Copy)]
pub(crate) enum Draw {
    /// Sets aside one call, or all pages of a list, if they fit and the level is at least `least`.
    Claim { is_list: bool, least: f64 },
    /// ARM has counted one call. `pages` is the most that this replica has seen a list have.
    Report { left: u32, pages: u32 },
    /// Gives back calls that were claimed.
    Release(u32),
}

/// All zero if nothing is known of the bucket.
#[derive(Default)]
pub(crate) struct Balance {
    pub(crate) level: u32,
    /// The most that a list has had.
    pub(crate) pages: u32,
    /// How long until a claim fits. Zero if it was granted.
    pub(crate) wait: Duration,
}
