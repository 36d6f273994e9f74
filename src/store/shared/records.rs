//! Records in the store, since a write may reach another replica than the read before it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use redis::ScriptInvocation;
use tokio::time::{Instant, sleep};

use super::{
    SharedStore,
    connection::Connection,
    names,
    script::{self, micros},
};
use crate::{
    ClientFamily,
    message::Sequence,
    store::{
        Key,
        records::{Event, History, NewRecord, Record, Records, WINDOW},
    },
};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// An id, how often and when last it happened, when it was fetched, and the encoded event.
type RecordReply = (String, u32, u64, u64, Vec<u8>);

#[async_trait]
impl Records for SharedStore {
    fn has_room(&self) -> bool {
        self.own_records.has_room()
    }

    async fn add(&self, key: Key, new: NewRecord<'_>) {
        // A fetch whose start the store did not see has no place in its order.
        let new = NewRecord { fetched: new.fetched.filter(|fetched| *fetched != Sequence::default()), ..new };
        let call = |event: Vec<u8>| {
            let mut call = script::RECORD.key(names::records(key));
            call.arg(micros(WINDOW)).arg(new.id).arg(new.fetched.unwrap_or_default().0).arg(event);
            call
        };
        let whole = || call(encode(new.client, &(new.event)()));
        // The event is sent only if the store may lack it.
        let mut stored = match self.own_records.contains(key, new.id) {
            true => self.connection.run(&call(Vec::new())).await,
            false => Some(None),
        };
        if stored == Some(None) {
            stored = self.connection.run::<Option<u64>>(&whole()).await;
        }
        let at = match stored.flatten() {
            Some(at) => {
                self.last_stored.fetch_max(at, Relaxed);
                self.last_record.fetch_max(at, Relaxed);
                at
            }
            None => {
                if let Event::Hit(_) = (new.event)() {
                    tokio::spawn(deliver(self.connection.clone(), whole()));
                }
                self.last_record.fetch_add(1, Relaxed) + 1
            }
        };
        self.own_records.add(key, &new, Sequence(at));
    }

    async fn history(&self, keys: &[Key]) -> History {
        let mut call = script::HISTORY.key(names::heartbeat());
        call.key(keys.iter().copied().map(names::records).collect::<Vec<_>>()).arg(micros(WINDOW));
        let down = || (Some(self.last_stored.load(Relaxed)), Vec::new());
        let (lost_before, stored): (Option<u64>, Vec<Vec<RecordReply>>) =
            self.connection.run(&call).await.unwrap_or_else(down);
        let mut records = self.own_records.get(keys);
        for (own, stored) in records.iter_mut().zip(stored) {
            for record in stored.into_iter().filter_map(decode) {
                // The store may have lost a record and then been given it again.
                let earlier = own.extract_if(.., |own| own.id == record.id).next();
                own.push(Record { count: earlier.map_or(0, |own| own.count).max(record.count), ..record });
            }
        }
        History { records, lost_before: lost_before.map(Sequence) }
    }
}

/// Records a hit that was given just as the store went down, once that is back.
async fn deliver(connection: Arc<Connection>, call: ScriptInvocation<'static>) {
    let ends = Instant::now() + WINDOW;
    while Instant::now() < ends && connection.run::<()>(&call).await.is_none() {
        sleep(RETRY_PAUSE).await;
    }
}

/// A line of JSON, and the body if there is one.
fn encode(client: ClientFamily, event: &Event) -> Vec<u8> {
    let head = serde_json::to_vec(&(client, event)).unwrap_or_default();
    [&head[..], b"\n", event.snapshot().map_or(&[][..], |snapshot| &snapshot.bytes)].concat()
}

fn decode((id, count, at, fetched, value): RecordReply) -> Option<Record> {
    let mut head = Bytes::from(value);
    let body = head.split_off(memchr::memchr(b'\n', &head)? + 1);
    let (client, mut event) = serde_json::from_slice(&head).ok()?;
    if let Event::Hit(snapshot) | Event::Checked(snapshot) = &mut event {
        // No gzip inflates further, so a damaged length claims no more memory.
        snapshot.inflated_length = snapshot.inflated_length.map(|length| length.min(body.len() * 1032));
        snapshot.bytes = body;
    }
    Some(Record {
        id: id.parse().ok()?,
        client,
        event: Arc::new(event),
        count,
        at: Sequence(at),
        fetched: Sequence(fetched),
    })
}
