//! Has ARM judge a token on a small read, where the caller's own read would fetch a large list again.
//!
//! Trust is brief, so without this the SKU list would hardly ever be a hit. For the same reason, the first of a
//! burst of members goes ahead alone: once ARM has accepted its token, a list can answer the rest.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::StatusCode;
use prometheus::IntCounter;
use quick_cache::sync::Cache;
use tokio::time::{Instant, timeout};
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use super::miss::{Fetched, Miss};
use crate::{
    arm::{digest::Digest, route::OWN},
    message::{Answer, Call, Failure, Inner, Token, forward_to_inner},
    metrics::Metrics,
    task::InFlight,
};

/// More than one page of VMs, so that the extra call saves at least two.
const LARGE_LIST: usize = 768 * 1024;
/// A resource's body, which is read so that its connection can be used again.
const LARGEST_PROOF: usize = 1 << 20;
/// The rest of a burst waits for its first member for at most this share of a TTL, which is how often it can recur.
const WAIT_SHARE: u32 = 10;
const MAX_UNPROVED: usize = 1024;

#[derive(Clone)]
pub(crate) struct Prove<D, S> {
    /// Sends the small read.
    direct: D,
    /// By token.
    proofs: Arc<InFlight<Digest, ()>>,
    /// By token, the member that has gone ahead.
    firsts: Arc<InFlight<Digest, Result<Fetched, Failure>>>,
    /// By token, until when none goes ahead, since the last proved nothing. No 404 does.
    unproved: Arc<Cache<Digest, Instant>>,
    count: IntCounter,
    inner: S,
}

impl<D: Clone, S> Prove<D, S> {
    pub(crate) fn layer(direct: D, metrics: &Metrics) -> impl Layer<S, Service = Self> + use<D, S> {
        let count = metrics.counter("token_proofs_total", "Small reads that had ARM judge a token, to spare a list.");
        layer_fn(move |inner| Self {
            direct: direct.clone(),
            proofs: Arc::default(),
            firsts: Arc::default(),
            unproved: Arc::new(Cache::new(MAX_UNPROVED)),
            count: count.clone(),
            inner,
        })
    }
}

impl<D: Inner, S: Inner<Miss, Fetched>> Service<Miss> for Prove<D, S> {
    forward_to_inner!(Fetched);

    fn call(&mut self, miss: Miss) -> Answer<Fetched> {
        let has_list = miss.call.route.read().is_some_and(|read| read.list().is_some()) && !miss.call.max_age.is_zero();
        if let Some(token) = miss.call.token.clone().filter(|_| has_list && !miss.is_proven)
            && self.unproved.get(&token.id).is_none_or(|until| until <= miss.call.arrived)
        {
            let (inner, unproved) = (self.inner.clone(), self.unproved.clone());
            let (first, is_own) = self.firsts.join_or_start(token.id, inner.clone().oneshot(miss.clone()));
            return Box::pin(async move {
                if is_own {
                    return first.result().await.ok_or_else(|| Failure::Upstream("the fetch was aborted".into()))?;
                }
                let _ = timeout(miss.ttl / WAIT_SHARE, first.result()).await;
                if !token.was_accepted_within(miss.ttl, miss.call.arrived) {
                    unproved.insert(token.id, miss.call.arrived + miss.ttl);
                }
                once_judged(&token, miss, inner).await
            });
        }
        let Some((token, read)) = small_read(&miss) else { return Box::pin(self.inner.call(miss)) };
        let (direct, inner, judged) = (self.direct.clone(), self.inner.clone(), token.clone());
        let (proof, is_new) = self.proofs.join_or_start(token.id, async move {
            if let Ok(mut reply) = direct.oneshot(read).await {
                // The role may cover the list and not what holds it.
                judged.is_proof_forbidden.store(reply.status() == StatusCode::FORBIDDEN, Relaxed);
                let _ = reply.read(LARGEST_PROOF).await;
            }
        });
        self.count.inc_by(is_new.into());
        Box::pin(async move {
            proof.result().await;
            once_judged(&token, miss, inner).await
        })
    }
}

async fn once_judged(token: &Token, miss: Miss, inner: impl Inner<Miss, Fetched>) -> Result<Fetched, Failure> {
    if token.was_accepted_within(miss.ttl, miss.call.arrived) {
        Ok(Fetched::LookAgain)
    } else {
        inner.oneshot(miss).await
    }
}

/// The read of what holds the list, if only the token keeps a large list from being a hit.
fn small_read(Miss { call, stored, is_proven, .. }: &Miss) -> Option<(Arc<Token>, Call)> {
    let token = call.token.as_ref().filter(|token| !is_proven && !token.is_proof_forbidden.load(Relaxed))?;
    stored
        .latest()
        .filter(|(source, list)| *source == OWN && list.body.len() >= LARGE_LIST && list.is_fresh_for(call))?;
    Some((token.clone(), call.get(&call.route.scope_target(call.target.as_str())?)?))
}
