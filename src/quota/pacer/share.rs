//! A read's share of a scale set's bucket for lists, which replicas keep in their store.
//!
//! That bucket holds only a few lists, so a replica cannot learn its level by trying.

use std::{sync::Arc, time::Duration};

use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};

use super::{
    super::{meters::Waiting, plan::Key},
    Pacer, is_urgent, opens_list, throttled,
};
use crate::{
    message::{Call, Failure},
    store::peers::{Draw, Peers, SharedBucket},
};

/// Another replica may give its claim back, and cannot wake us.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// Dropping it gives back its claim, unless ARM has reported on the call.
pub(super) struct Share {
    peers: Arc<dyn Peers>,
    bucket: SharedBucket,
    on_drop: Option<Draw>,
}

impl Share {
    /// Waits until the read fits beside those of all replicas. Later pages were claimed with their first.
    pub(super) async fn claim(
        peers: Arc<dyn Peers>,
        pacer: &Pacer,
        key: Key,
        call: &Call,
        waiting: &mut Waiting<'_>,
    ) -> Result<Self, Failure> {
        let config = pacer.configs.of(key.0);
        let bucket = SharedBucket { name: key.name(), capacity: config.capacity, per_second: config.per_second };
        if call.route.continues_a_list {
            return Ok(Self { peers, bucket, on_drop: None });
        }
        let (is_list, least) = (opens_list(call, key.0), 1.0 + config.floor(is_urgent(call)));
        loop {
            let balance = peers.draw(bucket, Draw::Claim { is_list, least }).await;
            if balance.wait.is_zero() {
                let calls = if is_list { balance.pages } else { balance.pages.min(1) };
                return Ok(Self { peers, bucket, on_drop: (calls > 0).then_some(Draw::Release(calls)) });
            }
            let now = Instant::now();
            // So that members stop counting on this list.
            if let Some(own) = pacer.buckets.lock().open(key, &pacer.configs, now) {
                own.adopt(balance.level, balance.pages);
            }
            if balance.wait >= waiting.deadline.saturating_duration_since(now) {
                return Err(throttled(key.0, balance.wait));
            }
            waiting.begin();
            sleep(balance.wait.min(LONGEST_SLEEP)).await;
        }
    }

    pub(super) fn report(&mut self, left: u32, pages: u32) {
        self.on_drop = Some(Draw::Report { left, pages });
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if let (Some(draw), Ok(runtime)) = (self.on_drop, Handle::try_current()) {
            let (peers, bucket) = (self.peers.clone(), self.bucket);
            runtime.spawn(async move { peers.draw(bucket, draw).await });
        }
    }
}
