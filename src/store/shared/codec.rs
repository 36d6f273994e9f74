//! An entry as the store holds it: a format byte, a checksum, a line of JSON and the body.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{
    arm::{digest::Digest, document::Document, route::Route},
    message::{Entry, Sequence, SharedTombstone, Start, Version, gzip},
    task::offload,
};

/// Changes with the layout, or with the meaning of any field.
const FORMAT: u8 = 3;

#[derive(Serialize, Deserialize)]
struct Head {
    url: Box<str>,
    status: u16,
    headers: Vec<(String, String)>,
    pages: u32,
    token: Option<u128>,
    sequence: u64,
    version: u64,
    follows_write: bool,
    life: Duration,
    life_on_error: Duration,
    length: usize,
    /// False for a body too small to be worth it.
    is_compressed: bool,
    tombstones: Vec<SharedTombstone>,
}

/// One moment on both clocks. `local` is no later than `store`, so ages err on the old side.
#[derive(Clone, Copy)]
pub(super) struct Clocks {
    pub(super) local: Instant,
    pub(super) store: Sequence,
}

/// `name` is the entry's key in the store. `None` if a header is not text.
pub(super) fn encode(name: &str, entry: &Entry) -> Option<Vec<u8>> {
    let text = |value: &HeaderValue| str::from_utf8(value.as_bytes()).ok().map(str::to_owned);
    let headers = entry.headers.iter().map(|(name, value)| Some((name.to_string(), text(value)?)));
    let head = Head {
        url: entry.url.clone(),
        status: entry.status.as_u16(),
        headers: headers.collect::<Option<_>>()?,
        pages: entry.pages,
        token: entry.token.map(|token| token.0),
        sequence: entry.start.sequence.0,
        version: entry.start.version.0,
        follows_write: entry.start.follows_write,
        life: entry.life,
        life_on_error: entry.life_on_error,
        length: entry.body.len(),
        is_compressed: entry.gzip.is_some(),
        tombstones: entry.tombstones.clone(),
    };
    let rest = [&serde_json::to_vec(&head).ok()?[..], b"\n", entry.gzip.as_ref().unwrap_or(&entry.body)].concat();
    Some([&[FORMAT][..], &checksum(name, &rest), &rest].concat())
}

/// `None` for anything but what [`encode`] gave for `name`, and for a body whose length `fits` refuses.
pub(super) async fn decode(
    name: &str,
    value: Vec<u8>,
    clocks: Clocks,
    fits: impl FnOnce(usize) -> bool,
) -> Option<Entry> {
    let (sum, rest) = value.strip_prefix(&[FORMAT])?.split_first_chunk()?;
    if *sum != checksum(name, rest) {
        return None;
    }
    let (head, payload) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
    let head = serde_json::from_slice::<Head>(head).ok().filter(|head| fits(head.length))?;
    let payload = Bytes::copy_from_slice(payload);
    offload(head.length, move || rebuild(head, payload, clocks)).await
}

fn rebuild(head: Head, payload: Bytes, clocks: Clocks) -> Option<Entry> {
    let (body, gzip) =
        if head.is_compressed { (gzip::inflate(&payload, head.length)?, Some(payload)) } else { (payload, None) };
    let status = StatusCode::from_u16(head.status).ok()?;
    let route = Route::new(&Method::GET, &head.url, None);
    let mut document = match status {
        StatusCode::OK => Document::read(&route, &body)?,
        _ => Document::default(),
    };
    let header = |(name, value): (String, String)| Some((HeaderName::try_from(name).ok()?, value.try_into().ok()?));
    let age = Duration::from_micros(clocks.store.0.saturating_sub(head.sequence));
    Some(Entry {
        unlearned: Some(std::mem::take(&mut document.seen)).into(),
        tombstones: head.tombstones,
        url: head.url,
        status,
        headers: head.headers.into_iter().map(header).collect::<Option<_>>()?,
        content: xxh3_64(&body),
        body,
        token: head.token.map(Digest),
        gzip,
        document,
        pages: head.pages,
        hits: Default::default(),
        start: Start {
            sequence: Sequence(head.sequence),
            version: Version(head.version),
            sent: clocks.local.checked_sub(age)?,
            follows_write: head.follows_write,
        },
        life: head.life,
        life_on_error: head.life_on_error,
        generation: Entry::next_generation(),
    })
}

/// Covers the key too, so that a value that was moved to another principal's key is a miss.
fn checksum(name: &str, rest: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(rest, xxh3_64(name.as_bytes())).to_be_bytes()
}
