//! Bounds the polls that are held for one client.

use ahash::AHashMap;
use parking_lot::Mutex;

use crate::{arm::digest::Digest, message::Call};

/// An identity and a client family.
type Client = (Digest, u8);

pub(super) struct Places {
    taken: Mutex<AHashMap<Client, u32>>,
    limit: u32,
}

pub(super) struct Place<'a> {
    places: &'a Places,
    client: Client,
}

impl Places {
    /// A client's requests may be spread over all replicas.
    pub(super) fn new(per_client: u32, replicas: u32) -> Self {
        Self { taken: Mutex::default(), limit: (per_client / replicas).max(1) }
    }

    pub(super) fn take(&self, call: &Call) -> Option<Place<'_>> {
        let client = (call.token.as_ref()?.identity, call.client as u8);
        let mut taken = self.taken.lock();
        let count = taken.entry(client).or_default();
        (*count < self.limit).then(|| {
            *count += 1;
            Place { places: self, client }
        })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut taken = self.places.taken.lock();
        if let Some(count @ 2..) = taken.remove(&self.client) {
            taken.insert(self.client, count - 1);
        }
    }
}
