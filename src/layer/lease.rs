//! Lets one replica fetch, while the others wait for its entry.

use std::sync::Arc;

use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use super::miss::{Fetched, Miss};
use crate::{
    arm::claims::Principal,
    message::{Answer, Inner, forward_to_inner},
    store::{
        Key,
        peers::{Lease, Peers},
    },
};

#[derive(Clone)]
pub(crate) struct Leasing<S> {
    /// `None` for a single process.
    peers: Option<Arc<dyn Peers>>,
    inner: S,
}

impl<S> Leasing<S> {
    pub(crate) fn layer(peers: Option<Arc<dyn Peers>>) -> impl Layer<S, Service = Self> + use<S> {
        layer_fn(move |inner| Self { peers: peers.clone(), inner })
    }
}

impl<S: Inner<Miss, Fetched>> Service<Miss> for Leasing<S> {
    forward_to_inner!(Fetched);

    fn call(&mut self, miss: Miss) -> Answer<Fetched> {
        let is_worth_it = !miss.call.max_age.is_zero();
        let Some((peers, fetch)) = self.peers.clone().zip(miss.call.fetch.clone()).filter(|_| is_worth_it) else {
            return Box::pin(self.inner.call(miss));
        };
        let (inner, entry, ttl) = (self.inner.clone(), miss.key(), miss.ttl);
        // A token that may be forged must not hold up the principal that it claims.
        let name = miss.token_id().filter(|_| !miss.is_proven).map_or(entry, |token| Key(Principal(token), entry.1));
        Box::pin(async move {
            let Lease::Ours(lease) = peers.lease(name, entry, &miss.call.route, miss.stored.min_sequence()).await
            else {
                return Ok(Fetched::LookAgain);
            };
            let mut answer = std::pin::pin!(inner.oneshot(miss));
            tokio::select! {
                result = &mut answer => return result,
                () = fetch.stalled(ttl) => drop(lease),
            }
            answer.await
        })
    }
}
