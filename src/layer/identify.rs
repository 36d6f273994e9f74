//! Finds each caller's token. `upstream` learns from ARM's answers whether to believe it.

use std::sync::Arc;

use http::{HeaderMap, header};
use quick_cache::{OptionsBuilder, Weighter, sync::Cache};

use super::{Middleware, Stack};
use crate::{
    arm::claims::bearer_token,
    call::{Answer, Call},
    token::Token,
};

pub(crate) struct Identify {
    /// Keyed by the whole token, since a SHA-256 for each request would cost a tenth of a hit.
    /// The hasher's seed is random, so a caller cannot steer a guess into being compared.
    tokens: Cache<Vec<u8>, Arc<Token>, TokenWeight>,
}

#[derive(Clone)]
struct TokenWeight;

impl Weighter<Vec<u8>, Arc<Token>> for TokenWeight {
    fn weight(&self, token: &Vec<u8>, _: &Arc<Token>) -> u64 {
        token.len() as u64 + 512
    }
}

impl Identify {
    /// A token that is forgotten for lack of room proves itself again.
    pub(crate) fn new(max_bytes: u64) -> Self {
        let mut options = OptionsBuilder::new();
        // Half is for new tokens, or a flood would push one out before its second request.
        options.weight_capacity(max_bytes).estimated_items_capacity((max_bytes / 2048) as usize).hot_allocation(0.5);
        let options = options.build().expect("both capacities are set");
        Self { tokens: Cache::with_options(options, TokenWeight, Default::default(), Default::default()) }
    }

    fn token(&self, headers: &HeaderMap) -> Option<Arc<Token>> {
        let mut values = headers.get_all(header::AUTHORIZATION).into_iter();
        // With two headers, ARM might judge one while we trust the other.
        let (Some(only), None) = (values.next(), values.next()) else { return None };
        let token = bearer_token(only.as_bytes())?;
        self.tokens.get_or_insert_with(token, || Ok::<_, ()>(Arc::new(Token::new(token)))).ok()
    }
}

impl Middleware for Identify {
    fn handle(self: &Arc<Self>, mut call: Call, next: &Stack) -> Answer {
        call.token = self.token(&call.headers);
        next.run(call)
    }
}
