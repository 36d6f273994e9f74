//! Has ARM judge a token on a small read, where the caller's own read would fetch a large list again.
//!
//! Trust lasts a minute, so without this the SKU list would hardly ever be a hit, and each replica
//! would spend a scale set's list quota on proving the same token.

use http::StatusCode;
use tokio::time::Instant;

use super::{Cache, Reader};
use crate::{body, layer::Stack, store::Look};

/// More than one page of VMs, so that the extra call saves at least two.
const LARGE_LIST: usize = 768 * 1024;
/// A resource's body, which is read so that its connection can be used again.
const LARGEST_PROOF: usize = 1 << 20;

impl Cache {
    /// Whether the reader's token is now proven. The answer to the small read goes to nobody.
    pub(super) async fn prove_cheaply(&self, reader: &Reader, look: &Look, next: &Stack) -> bool {
        let would_hit = look.latest().is_some_and(|(source, entry)| {
            source == 0 && entry.body.len() >= LARGE_LIST && self.is_fresh(entry, reader)
        });
        // A hot list is about to be fetched for its principal in any case.
        let would_share = || reader.call.route.is_list && self.working_sets.is_hot_and_paged(reader);
        let Some(token) = reader.call.token.as_ref().filter(|_| would_hit || would_share()) else { return false };
        // Readers with the same token wait for one attempt.
        let mut has_failed = token.has_failed_cheap_proof.lock().await;
        if !*has_failed && !token.is_trusted(Instant::now()) {
            let scope = reader.call.route.scope_target(reader.call.target.as_str());
            if let Some(call) = scope.and_then(|scope| reader.call.get(&scope)) {
                let Ok(mut reply) = next.run(call).await else { return false };
                let _ = body::buffer(reply.response.body_mut(), |length| length <= LARGEST_PROOF).await;
                // The role may cover the list and not what holds it.
                *has_failed = reply.response.status() == StatusCode::FORBIDDEN;
            }
        }
        token.is_trusted(Instant::now())
    }
}
