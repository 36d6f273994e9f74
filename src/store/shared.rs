//! The store that replicas share, on Valkey or Redis.

mod codec;
mod connection;
mod copies;
mod dial;
mod entries;
mod etags;
mod lease;
mod names;
mod peers;
mod script;

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;

use self::{connection::Connection, copies::Copies, entries::LARGE_LOOKUPS, lease::Referrals};
use crate::{Config, StartError, arm::digest::Digest, config::Secret, message::Budget, metrics::Metrics};

/// This process's side of the store.
pub(crate) struct SharedStore {
    connection: Arc<Connection>,
    copies: Arc<Copies>,
    memory: Budget,
    large_lookups: Semaphore,
    referrals: Referrals,
    upstream: Digest,
    max_entry_bytes: usize,
    read_timeout: Duration,
}

impl SharedStore {
    pub(crate) fn check_url(url: &Secret) -> Result<(), StartError> {
        dial::client(url).map(drop)
    }

    /// Fails only for a malformed URL. A store that is down is tried again in the background.
    pub(crate) async fn open(url: &Secret, config: &Config, metrics: &Metrics) -> Result<Self, StartError> {
        Ok(Self {
            connection: Connection::open(url, metrics).await?,
            copies: Arc::new(Copies::new(config.cache.store_bytes())),
            memory: Budget::new(config.cache.max_size.as_u64()),
            large_lookups: Semaphore::new(LARGE_LOOKUPS),
            referrals: Referrals::new(),
            upstream: Digest::of(&[config.upstream_origin().to_string()]),
            max_entry_bytes: config.cache.entry_bytes(),
            read_timeout: config.limits.read_timeout,
        })
    }
}
