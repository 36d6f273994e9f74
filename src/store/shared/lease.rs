//! Lets one replica fetch while the others wait for its entry.
//!
//! A lease only saves calls. Nothing goes wrong if two replicas fetch at once.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::{
    SharedStore,
    connection::Connection,
    names,
    script::{self, millis},
};
use crate::{
    arm::route::Route,
    message::Sequence,
    store::{Key, peers::Lease},
};

/// What a dead holder costs.
const LEASE_TIME: Duration = Duration::from_secs(3);
const RENEWAL: Duration = Duration::from_secs(1);
const FIRST_POLL: Duration = Duration::from_millis(5);
const SLOWEST_POLL: Duration = Duration::from_millis(100);
/// Holders that leave no entry, as when ARM fails, before a waiter stops waiting.
const MAX_HOLDERS: usize = 2;
/// Longer than from a reader's look to its request for the lease.
const LOOK_TO_LEASE: Duration = Duration::from_secs(1);
const MAX_REFERRALS: usize = 16_384;

/// When, and under which version, the readers of each key were last told to look again. If they
/// come straight back the entry was of no use to them, and they must not be sent round again.
pub(super) struct Referrals(quick_cache::sync::Cache<Key, (String, Instant)>);

impl Referrals {
    pub(super) fn new() -> Self {
        Self(quick_cache::sync::Cache::new(MAX_REFERRALS))
    }

    fn recent_version(&self, key: Key) -> Option<String> {
        self.0.get(&key).filter(|(_, at)| at.elapsed() < LOOK_TO_LEASE).map(|(version, _)| version)
    }
}

impl SharedStore {
    pub(super) async fn wait_for_lease(&self, name: Key, key: Key, route: &Route, min_sequence: Sequence) -> Lease {
        let us = script::random();
        let in_vain = self.referrals.recent_version(name);
        let mut holders = Vec::new();
        let mut pause = FIRST_POLL;
        while self.connection.is_up() {
            let mut call = script::call(&script::LEASE);
            call.key(names::lease(name)).key(names::entry(self.upstream, key));
            call.key(names::stamps(&route.stamps));
            call.arg(&us).arg(millis(LEASE_TIME)).arg(min_sequence.0);
            call.arg(in_vain.as_deref().unwrap_or_default());
            let Some((version, is_stored, holder)) = self.connection.run::<(String, bool, Vec<u8>)>(&call).await else {
                break;
            };
            if is_stored {
                self.referrals.0.insert(name, (version, Instant::now()));
                return Lease::Elsewhere;
            }
            if holder == us.as_bytes() {
                let (guard, dropped) = oneshot::channel();
                tokio::spawn(hold(self.connection.clone(), name, us, dropped));
                return Lease::Ours(Some(guard));
            }
            if !holders.contains(&holder) {
                holders.push(holder);
            }
            if holders.len() > MAX_HOLDERS || in_vain == Some(version) {
                break;
            }
            sleep(pause).await;
            pause = SLOWEST_POLL.min(pause + pause / 2);
        }
        Lease::Ours(None)
    }
}

/// Renews the lease until its guard is dropped, and then gives it back.
async fn hold(connection: Arc<Connection>, name: Key, us: String, mut dropped: oneshot::Receiver<()>) {
    loop {
        let is_over = timeout(RENEWAL, &mut dropped).await.is_ok();
        let life = if is_over { 0 } else { millis(LEASE_TIME) };
        connection.run::<()>(script::HOLD.key(names::lease(name)).arg(&us).arg(life)).await;
        if is_over {
            return;
        }
    }
}
