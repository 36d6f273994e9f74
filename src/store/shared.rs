//! The store that replicas share, on Valkey or Redis.

mod codec;
mod connection;
mod copies;
mod dial;
mod entries;
mod lease;
mod names;
mod peers;
mod records;
mod script;

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use tokio::sync::Semaphore;

use self::{connection::Connection, copies::Copies, entries::LARGE_LOOKUPS, lease::Referrals};
use super::records::RecordTable;
use crate::{Config, StartError, arm::digest::Digest, config::Secret, message::Budget, metrics::Metrics};

/// This process's side of the store.
pub(crate) struct SharedStore {
    connection: Arc<Connection>,
    copies: Arc<Copies>,
    memory: Budget,
    large_lookups: Semaphore,
    referrals: Referrals,
    /// The records that this replica made, for when the store is down or has lost them.
    own_records: RecordTable,
    /// The latest time that the store gave a record, and the latest that one has.
    last_stored: AtomicU64,
    last_record: AtomicU64,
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
            own_records: RecordTable::new(config),
            last_stored: AtomicU64::new(0),
            last_record: AtomicU64::new(0),
            upstream: Digest::of(&[config.upstream_origin().to_string()]),
            max_entry_bytes: config.cache.entry_bytes(),
            read_timeout: config.limits.read_timeout,
        })
    }
}
