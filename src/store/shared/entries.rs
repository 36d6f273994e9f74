//! Reads entries from the store, and writes them to it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::Instant;

use super::{
    SharedStore,
    codec::{self, Clocks},
    names,
    script::{self, micros, millis, parse_version, unknown_version},
};
use crate::{
    arm::{claims::Principal, route::Route, stamp::Stamp},
    message::{Budget, Entry, Sequence, Start},
    store::{Entries, Key, SETTLING, SourceState, Stored},
    task::offload,
};

/// A larger value could hold up the connection for longer than a heartbeat, so it is not kept.
const LARGEST_VALUE: usize = 16 << 20;

/// What any lookup may bring back. Only [`LARGE_LOOKUPS`] at a time may bring more, so that a crowd of
/// readers does not pull one large entry many times. The others wait for that copy, or ask for it.
const SMALL_VALUE: usize = 64 << 10;
pub(super) const LARGE_LOOKUPS: usize = 2;

/// Longer than from the end of a read until its answer is stored.
const STORING: Duration = Duration::from_secs(5);

/// Stands for no entry, and for a fetch whose start the store did not see.
const NO_SEQUENCE: Sequence = Sequence(0);

/// A source's version, its mark, its entry's sequence, and that entry if the replica lacks it.
type SourceReply = (String, u64, u64, Option<Vec<u8>>);

/// The store's time, the time since a write, and the sources.
type LookupReply = (u64, u64, Vec<SourceReply>);

impl SharedStore {
    /// `None` while the store is down.
    async fn ask(&self, principal: Principal, route: &Route) -> Option<Stored> {
        let sources = &route.read().filter(|_| self.connection.is_up())?.sources;
        let permit = self.large_lookups.try_acquire();
        let mut call = script::call(&script::LOOK);
        call.key(names::answers(principal)).arg(if permit.is_ok() { LARGEST_VALUE } else { SMALL_VALUE });
        let mut known = Vec::with_capacity(sources.len());
        for source in sources {
            let key = Key(principal, source.url);
            let (name, held) = (names::entry(self.upstream, key), self.copies.get(key));
            call.key(&name).key(names::stamps(&source.stamps));
            let sequence = held.as_ref().map_or(NO_SEQUENCE, |held| held.start.sequence);
            call.arg(source.url.to_string()).arg(source.stamps.len()).arg(sequence.0);
            known.push((key, name, held));
        }

        let asked = Instant::now();
        let (now, since_write, replies): LookupReply = self.connection.run(&call).await?;
        let clocks = Clocks { local: asked, store: Sequence(now) };
        let mut stored = Stored { follows_write: since_write < micros(SETTLING), ..Stored::default() };
        for ((state, (key, name, held)), reply) in stored.sources.iter_mut().zip(known).zip(replies) {
            let (version, answered, sequence, value) = reply;
            let (version, sequence) = (parse_version(&version), Sequence(sequence));
            let entry = match sequence {
                NO_SEQUENCE => None,
                _ => self.copies.resolve(key, (sequence, version), held, self.load(name, value, clocks)).await,
            };
            *state = SourceState { version, answered: Sequence(answered), entry };
        }
        Some(stored)
    }

    /// Decodes another replica's entry. `value` is `None` if the lookup did not bring it.
    fn load(
        &self,
        name: String,
        value: Option<Vec<u8>>,
        clocks: Clocks,
    ) -> impl Future<Output = Option<Entry>> + use<> {
        let (connection, memory, max_bytes) = (self.connection.clone(), self.memory.clone(), self.max_entry_bytes);
        async move {
            let value = match value {
                Some(value) => value,
                None => connection.run::<Option<_>>(&script::VALUE.key(&name)).await??,
            };
            let mut decoding = memory.reservation();
            let fits = |length| length <= max_bytes && decoding.grow_to(length);
            Some(codec::decode(&name, value, clocks, fits).await?.charged_to(&memory))
        }
    }
}

#[async_trait]
impl Entries for SharedStore {
    /// Without the store, another replica may have written at any moment. So a reader gets no
    /// entry, and shares only a fetch that has yet to leave.
    async fn lookup(&self, principal: Principal, route: &Route) -> Stored {
        let unknown = |_| SourceState { version: unknown_version(), ..SourceState::default() };
        let stored = self.ask(principal, route).await;
        stored.unwrap_or_else(|| Stored { sources: std::array::from_fn(unknown), follows_write: false })
    }

    async fn begin(&self, principal: Principal, route: &Route) -> Start {
        let mut call = script::call(&script::BEGIN);
        call.key(names::answers(principal)).key(names::stamps(&route.stamps));
        call.arg(millis(self.read_timeout + STORING));
        let (sequence, version, follows_write) = match self.connection.run::<(u64, String, u64)>(&call).await {
            Some((sequence, version, since)) => (Sequence(sequence), parse_version(&version), since < micros(SETTLING)),
            None => (NO_SEQUENCE, unknown_version(), false),
        };
        Start { sequence, version, sent: Instant::now(), follows_write }
    }

    async fn finish(&self, principal: Principal, route: &Arc<Route>, entry: Option<Arc<Entry>>) {
        let Some(read) = route.read() else { return };
        let key = Key(principal, read.own().url);
        let name = names::entry(self.upstream, key);
        let mut call = script::call(&script::FINISH);
        call.key(names::answers(principal)).key(&name).key(names::stamps(&route.stamps)).arg(key.1.to_string());
        let entry = entry.filter(|entry| entry.start.sequence != NO_SEQUENCE && entry.is_of_use(Instant::now()));
        if let Some(entry) = entry.clone() {
            call = offload(entry.body.len(), move || {
                append_entry(&mut call, &name, &entry);
                call
            })
            .await;
        }
        // First, so that a look which overtakes the reply need not decode what is here already.
        self.copies.set(key, entry);
        match self.connection.run(&call).await {
            Some(true) => {}
            Some(false) => self.copies.set(key, None),
            None => {
                self.copies.set(key, None);
                // Until then another replica could serve something older than this answer.
                self.connection.outlast_trust().await;
            }
        }
    }

    async fn invalidate(&self, stamps: &[Stamp]) {
        self.connection.bump(stamps).await;
    }

    fn held(&self) -> Vec<(Principal, Arc<Entry>)> {
        self.copies.all()
    }

    fn memory(&self) -> &Budget {
        &self.memory
    }

    fn size(&self) -> (usize, u64) {
        self.copies.size()
    }

    fn sweep(&self) {
        self.copies.sweep();
        self.own_records.sweep();
    }
}

fn append_entry(call: &mut redis::ScriptInvocation<'_>, name: &str, entry: &Entry) {
    let Some(value) = codec::encode(name, entry).filter(|value| value.len() <= LARGEST_VALUE) else { return };
    let remaining = entry.life.max(entry.life_on_error).saturating_sub(entry.age(Instant::now()));
    call.arg(entry.start.sequence.0).arg(script::version_text(entry.start.version));
    call.arg(micros(entry.life)).arg(millis(remaining).max(1)).arg(value);
}
