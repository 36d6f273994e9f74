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
