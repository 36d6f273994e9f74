//! What each program was given and has written lately, for the check before a write.
//!
//! Records are kept by identity and by the path that was read or written. Nothing ends one but its age.

mod table;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Key;
use crate::{
    ClientFamily,
    message::{Entry, Sequence, gzip},
};

pub(super) use self::table::RecordTable;

/// How long a record lasts after its event last happened.
pub(crate) const WINDOW: Duration = Duration::from_secs(120);

#[async_trait]
pub(crate) trait Records: Send + Sync {
    /// False while there is no room to record a hit, so that none may be given.
    fn has_room(&self) -> bool;

    /// Notes that an event has happened now. Done when any replica's history shows it.
    async fn add(&self, key: Key, new: NewRecord<'_>);

    async fn history(&self, keys: &[Key]) -> History;
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    /// The cache gave an answer that ARM had given before the reader arrived.
    Hit(Snapshot),
    /// ARM itself answered this URL. `is_whole` tells that its query left out no item and no field.
    Read { url: u128, is_whole: bool },
    /// A check found this at ARM.
    Checked(Snapshot),
    /// ARM accepted a write that changed these fields, none of them outdated.
    Wrote(Vec<String>),
    /// ARM accepted a write on the condition of this etag.
    Matched(String),
    /// ARM accepted a DELETE.
    Deleted,
    /// A write was refused. Each number names one field of one hit.
    Refused(Vec<u64>),
}

/// One answer's body.
#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// The normalised path and query.
    pub(crate) url: Box<str>,
    pub(crate) pages: u32,
    /// The body's length, if it is held gzipped.
    pub(crate) inflated_length: Option<usize>,
    #[serde(skip)]
    pub(crate) bytes: Bytes,
}

pub(crate) struct NewRecord<'a> {
    /// The same each time that the same event happens to the same program.
    pub(crate) id: u64,
    pub(crate) client: ClientFamily,
    /// When the fetch of an answer left. `None` stands for now.
    pub(crate) fetched: Option<Sequence>,
    /// Called only the first time.
    pub(crate) event: &'a (dyn Fn() -> Event + Sync),
}

#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) id: u64,
    pub(crate) client: ClientFamily,
    pub(crate) event: Arc<Event>,
    /// How often it has happened, and when last.
    pub(crate) count: u32,
    pub(crate) at: Sequence,
    pub(crate) fetched: Sequence,
}

pub(crate) struct History {
    /// For each key that was asked for.
    pub(crate) records: Vec<Vec<Record>>,
    /// Set if records from before this point may have been lost.
    pub(crate) lost_before: Option<Sequence>,
}

impl Event {
    pub(crate) fn snapshot(&self) -> Option<&Snapshot> {
        if let Self::Hit(snapshot) | Self::Checked(snapshot) = self { Some(snapshot) } else { None }
    }
}

impl Snapshot {
    /// An entry's body, in its smallest form.
    pub(crate) fn of(entry: &Entry) -> Self {
        let (inflated_length, bytes) =
            (entry.gzip.as_ref().map(|_| entry.body.len()), entry.gzip.as_ref().unwrap_or(&entry.body));
        Self { url: entry.url.clone(), pages: entry.pages, inflated_length, bytes: bytes.clone() }
    }

    pub(crate) fn body(&self) -> Option<Bytes> {
        self.inflated_length.map_or_else(|| Some(self.bytes.clone()), |length| gzip::inflate(&self.bytes, length))
    }

    pub(crate) fn path_and_query(&self) -> (&str, &str) {
        self.url.split_once('?').unwrap_or((&self.url, ""))
    }
}
