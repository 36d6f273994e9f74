//! Which tokens ARM bills to the identity that they claim. Only those take its place in a queue, or close its gates.
//!
//! Unlike trust, this does not lapse, since it gives a token nothing to read.

use std::{sync::Arc, time::Duration};

use quick_cache::sync::Cache;
use tokio::{
    sync::{AcquireError, OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use crate::{arm::digest::Digest, message::Token};

const MAX_TOKENS: usize = 16_384;
/// The reads of a stranger that go ahead, unpaced. They fit in a bucket's reserve.
const SCOUTS: usize = 6;
/// How long its other reads wait for what the scouts find.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Each token's scouts. Their semaphore is closed once the token is known to be genuine.
pub(super) struct Tokens(Cache<Digest, Arc<Semaphore>>);

/// A token that ARM has yet to bill, or has rejected since.
pub(super) struct Stranger(Arc<Semaphore>);

impl Tokens {
    pub(super) fn new() -> Self {
        Self(Cache::new(MAX_TOKENS))
    }

    /// `None` for a genuine token.
    pub(super) fn stranger(&self, token: &Token) -> Option<Stranger> {
        let scouts = (!token.is_trusted(Instant::now())).then(|| self.scouts(token))?;
        (!scouts.is_closed()).then_some(Stranger(scouts))
    }

    pub(super) fn note_acceptance(&self, token: &Token) {
        self.scouts(token).close();
    }

    pub(super) fn note_rejection(&self, token: &Token) {
        self.0.remove_if(&token.id, |scouts| scouts.is_closed());
    }

    fn scouts(&self, token: &Token) -> Arc<Semaphore> {
        let new = || Ok::<_, std::convert::Infallible>(Arc::new(Semaphore::new(SCOUTS)));
        let Ok(scouts) = self.0.get_or_insert_with(&token.id, new);
        scouts
    }
}

impl Stranger {
    /// Waits until a read may go unpaced. Fails if the token turns out to be genuine.
    pub(super) async fn scout(&self) -> Result<Option<OwnedSemaphorePermit>, AcquireError> {
        timeout(LONGEST_WAIT, self.0.clone().acquire_owned()).await.ok().transpose()
    }
}
