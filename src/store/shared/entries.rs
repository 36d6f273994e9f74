//! Reads entries from the store, and writes them to it.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::StatusCode;
use tokio::time::Instant;

use super::{
    Replica,
    codec::{self, Clocks, Decoded},
    etags::RECORD_LIFE,
    names,
    script::{self, micros, millis, parse_version, unknown_version},
};
use crate::{
    arm::{claims::Principal, route::Route, types::SCALE_SET},
    offload::offload,
    store::{
        Key, Look, SETTLING, SourceState, Start, Ticket,
        entry::Entry,
        sightings,
        tombstones::{Epitaph, TombstoneState},
    },
};

/// A larger value could hold up the connection for longer than a heartbeat, so it is not kept.
const LARGEST_VALUE: usize = 16 << 20;

/// What any look may bring back. Only [`CARRIERS`] at a time may bring more, so that a crowd of
/// readers does not pull one large entry many times. The others wait for that copy, or ask for it.
const SMALL_VALUE: usize = 64 << 10;
pub(super) const CARRIERS: usize = 2;

/// Longer than from the end of a read until its answer is stored.
const STORING: Duration = Duration::from_secs(5);

/// Stands for no entry, and for a fetch whose start the store did not see.
const NO_TICKET: Ticket = Ticket(0);

/// A source's version, its mark, its entry's ticket, and that entry if the replica lacks it.
type SourceReply = (String, u64, u64, Option<Vec<u8>>);

/// The store's time, the time since a write, the etag recorded, and the sources.
type LookReply = (u64, u64, Option<Vec<u8>>, Vec<SourceReply>);

/// What is known without the store. Another replica may have written at any moment, so a reader
/// gets no entry, and shares only a fetch that has yet to leave.
pub(super) fn blind_look() -> Look {
    let source = |_| SourceState { version: unknown_version(), ..SourceState::default() };
    Look { sources: std::array::from_fn(source), ..Look::default() }
}

impl Replica {
    /// Also records the etag of an answer younger than `max_age`, for the write guard.
    pub(super) async fn look(&self, principal: Principal, route: &Route, max_age: Duration) -> Option<Look> {
        let sources = &route.read()?.sources;
        let resource = Key(principal, route.id);
        let mut call = script::call(&script::LOOK);
        call.key(names::answers(principal)).key(names::guard_record(resource));
        let carrier = self.carriers.try_acquire();
        call.arg(if carrier.is_ok() { LARGEST_VALUE } else { SMALL_VALUE }).arg(route.id.to_string());
        call.arg(if route.is_resource() { micros(max_age) } else { 0 }).arg(millis(RECORD_LIFE));
        let mut known = Vec::with_capacity(sources.len());
        for source in sources {
            let key = Key(principal, source.url);
            let (name, held) = (names::entry(self.upstream, key), self.copies.get(key));
            call.key(&name).key(names::stamps(&source.stamps));
            let ticket = held.as_ref().map_or(NO_TICKET, |held| held.start.ticket);
            call.arg(source.url.to_string()).arg(source.stamps.len()).arg(ticket.0);
            known.push((key, name, held));
        }

        let asked = Instant::now();
        let (now, since_write, etag, replies): LookReply = self.connection.run(&call).await?;
        let clocks = Clocks { local: asked, store: Ticket(now) };
        let mut look = Look { follows_write: since_write < micros(SETTLING), ..Look::default() };
        for ((state, (key, name, held)), reply) in look.sources.iter_mut().zip(known).zip(replies) {
            let (version, answered, ticket, value) = reply;
            let (version, ticket) = (parse_version(&version), Ticket(ticket));
            let entry = match ticket {
                NO_TICKET => None,
                _ => {
                    self.copies.resolve(key, (ticket, version), held, self.load(principal, &name, value, clocks)).await
                }
            };
            *state = SourceState { version, answered: Ticket(answered), entry };
        }
        self.etags.recorded(resource, etag, look.sources[0].version);
        Some(look)
    }

    /// Decodes another replica's entry, and learns from it which VMs and scale sets are gone.
    async fn load(&self, principal: Principal, name: &str, value: Option<Vec<u8>>, clocks: Clocks) -> Option<Entry> {
        let value = match value {
            Some(value) => value,
            None => self.connection.run::<Option<_>>(&script::VALUE.key(name)).await??,
        };
        let Decoded { mut entry, route, epitaphs } = codec::decode(name, value, clocks, self.max_entry_bytes).await?;
        let sent = entry.start.sent;
        self.tombstones.adopt(principal, &route.tracked, &epitaphs, sent);
        if entry.status == StatusCode::OK {
            let outdated =
                sightings::learn(&self.tombstones, principal, &Arc::new(route), &mut entry.document, sent).await;
            if !outdated.is_empty() {
                self.connection.bump(&outdated).await;
            }
        }
        Some(entry)
    }

    pub(super) async fn begin(&self, principal: Principal, route: &Route) -> Start {
        let mut call = script::call(&script::BEGIN);
        call.key(names::answers(principal)).key(names::stamps(&route.stamps));
        call.arg(millis(self.read_timeout + STORING));
        let (ticket, version, follows_write) = match self.connection.run::<(u64, String, u64)>(&call).await {
            Some((ticket, version, since)) => (Ticket(ticket), parse_version(&version), since < micros(SETTLING)),
            None => (NO_TICKET, unknown_version(), false),
        };
        Start { ticket, version, sent: Instant::now(), follows_write }
    }

    pub(super) async fn finish(self: Arc<Self>, principal: Principal, route: Arc<Route>, entry: Option<Arc<Entry>>) {
        let Some(read) = route.read() else { return };
        let key = Key(principal, read.own().url);
        self.share_deletions(principal, &route).await;
        let name = names::entry(self.upstream, key);
        let mut call = script::call(&script::FINISH);
        call.key(names::answers(principal)).key(&name).key(names::stamps(&route.stamps)).arg(key.1.to_string());
        let entry = entry.filter(|entry| entry.start.ticket != NO_TICKET && entry.is_of_use(Instant::now()));
        if let Some(entry) = entry.clone() {
            let owners = if entry.status == StatusCode::OK { &[][..] } else { &route.tracked };
            let epitaphs = self.tombstones.epitaphs(principal, owners);
            call = offload(entry.body.len(), move || {
                append_entry(&mut call, &name, &route, &entry, epitaphs);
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

    /// Passes on the scale sets that an answer for `route` has shown as being deleted.
    async fn share_deletions(self: &Arc<Self>, principal: Principal, route: &Route) {
        if !route.is(SCALE_SET) {
            return;
        }
        let own = route.own_tracked();
        let tombstones = self.tombstones.within(Key(principal, own.map_or(route.id, |own| own.collection)));
        let deleting = tombstones.into_iter().filter(|tombstone| tombstone.state == TombstoneState::Deleting);
        let ids = deleting.filter_map(|tombstone| Some(tombstone.last_seen?.digest));
        let ids: Vec<_> = ids.filter(|id| own.is_none_or(|own| own.id == *id)).collect();
        join_all(ids.into_iter().map(|id| self.note_deleting(Key(principal, id)).into_future())).await;
    }
}

fn append_entry(
    call: &mut redis::ScriptInvocation<'_>,
    name: &str,
    route: &Route,
    entry: &Entry,
    epitaphs: Vec<Epitaph>,
) {
    let Some(value) = codec::encode(name, entry, epitaphs).filter(|value| value.len() <= LARGEST_VALUE) else { return };
    let remaining = entry.life.max(entry.life_on_error).saturating_sub(entry.age(Instant::now()));
    call.arg(entry.start.ticket.0).arg(script::version_text(entry.start.version));
    call.arg(micros(entry.life)).arg(millis(remaining).max(1)).arg(value);
    let members = entry.document.members.iter().map(|(id, member)| (id, &member.etag));
    for (id, etag) in members.chain([(&route.id, &entry.document.etag)]) {
        if let Some(etag) = etag {
            call.arg(id.to_string()).arg(etag.as_bytes());
        }
    }
}
