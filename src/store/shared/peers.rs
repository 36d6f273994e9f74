//! Leases and flags in the store.

use std::time::Duration;

use async_trait::async_trait;

use super::{SharedStore, names, script};
use crate::{
    arm::route::Route,
    message::Sequence,
    store::{
        Key,
        peers::{Flag, Lease, Peers},
    },
};

#[async_trait]
impl Peers for SharedStore {
    async fn lease(&self, name: Key, entry: Key, route: &Route, min_sequence: Sequence) -> Lease {
        self.wait_for_lease(name, entry, route, min_sequence).await
    }

    async fn raise(&self, flag: Flag, span: Duration) {
        self.connection.run::<()>(script::FLAGS.key(names::flag(flag)).arg(script::millis(span))).await;
    }

    async fn raised(&self, flags: &[Flag]) -> Vec<(Flag, Duration)> {
        let keys: Vec<_> = flags.iter().copied().map(names::flag).collect();
        let spans: Vec<u64> = self.connection.run(script::FLAGS.key(keys).arg(0)).await.unwrap_or_default();
        let raised = flags.iter().zip(spans).filter(|(_, span)| *span > 0);
        raised.map(|(flag, span)| (*flag, Duration::from_millis(span))).collect()
    }
}
