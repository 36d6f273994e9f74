//! Finds each caller's token. `trust` learns from ARM's answers whether to believe it.

use std::sync::Arc;

use http::{HeaderMap, header};
use quick_cache::{OptionsBuilder, Weighter, sync::Cache};
use tower::{Layer, Service, layer::layer_fn};

use crate::{
    arm::claims::bearer_token,
    message::{Call, Inner, Reply, Token, forward_to_inner},
};

#[derive(Clone)]
pub(crate) struct Identify<S> {
    tokens: Tokens,
    inner: S,
}

/// Keyed by the whole token, since a SHA-256 for each request would cost a tenth of a hit.
/// The hasher's seed is random, so a caller cannot steer a guess into being compared.
#[derive(Clone)]
pub(crate) struct Tokens(Arc<Cache<Vec<u8>, Arc<Token>, TokenWeight>>);

#[derive(Clone)]
struct TokenWeight;

impl Weighter<Vec<u8>, Arc<Token>> for TokenWeight {
    fn weight(&self, token: &Vec<u8>, _: &Arc<Token>) -> u64 {
        token.len() as u64 + 512
    }
}

impl<S> Identify<S> {
    pub(crate) fn layer(tokens: Tokens) -> impl Layer<S, Service = Self> {
        layer_fn(move |inner| Self { tokens: tokens.clone(), inner })
    }
}

impl Tokens {
    /// A token that is forgotten for lack of room proves itself again.
    pub(crate) fn new(max_bytes: u64) -> Self {
        let mut options = OptionsBuilder::new();
        // Half is for new tokens, or a flood would push one out before its second request.
        options.weight_capacity(max_bytes).estimated_items_capacity((max_bytes / 2048) as usize).hot_allocation(0.5);
        let options = options.build().expect("both capacities are set");
        Self(Arc::new(Cache::with_options(options, TokenWeight, Default::default(), Default::default())))
    }

    pub(super) fn find(&self, headers: &HeaderMap) -> Option<Arc<Token>> {
        let mut values = headers.get_all(header::AUTHORIZATION).into_iter();
        // With two headers, ARM might judge one while we trust the other.
        let (Some(only), None) = (values.next(), values.next()) else { return None };
        let token = bearer_token(only.as_bytes())?;
        self.0.get_or_insert_with(token, || Ok::<_, ()>(Arc::new(Token::new(token)))).ok()
    }
}

impl<S: Inner> Service<Call> for Identify<S> {
    forward_to_inner!(Reply, S::Future);

    fn call(&mut self, mut call: Call) -> S::Future {
        call.token = self.tokens.find(&call.headers);
        self.inner.call(call)
    }
}
