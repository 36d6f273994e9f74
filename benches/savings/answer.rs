//! What a modelled client takes from a response body.

use std::{collections::HashMap, io::Read, sync::Arc};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::{Response, header};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::ledger::Revisions;

/// A resource, a page of a list, an operation's status or an error.
#[derive(Clone, Default)]
pub(crate) struct Answer {
    pub(crate) revisions: Arc<Revisions>,
    pub(crate) next_link: Option<String>,
    pub(crate) operation_status: Option<String>,
    pub(crate) error_code: Option<String>,
    pub(crate) json_bytes: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    id: Option<String>,
    simulator_revision: Option<u64>,
    value: Vec<Document>,
    next_link: Option<String>,
    status: Option<String>,
    error: Option<Fault>,
}

#[derive(Deserialize)]
struct Fault {
    code: String,
}

/// Decodes each large body once, so that many cells can share a few cores.
#[derive(Default)]
pub(crate) struct Decoder(Mutex<HashMap<u128, Answer>>);

impl Decoder {
    pub(crate) fn decode(&self, response: &Response<Bytes>) -> Answer {
        if response.body().len() < 4096 {
            return parse(response);
        }
        let digest = xxhash_rust::xxh3::xxh3_128(response.body());
        self.0.lock().entry(digest).or_insert_with(|| parse(response)).clone()
    }
}

fn parse(response: &Response<Bytes>) -> Answer {
    let mut json = response.body().clone();
    if response.headers().contains_key(header::CONTENT_ENCODING) {
        let mut inflated = Vec::new();
        MultiGzDecoder::new(&json[..]).read_to_end(&mut inflated).expect("the only encoding asked for is gzip");
        json = inflated.into();
    }
    // Writes may have no body, and cloud metadata is an array.
    let document: Document = match json.trim_ascii_start().first() {
        Some(b'{') => serde_json::from_slice(&json).expect("an answer that opens as JSON is JSON"),
        _ => Document::default(),
    };
    let revision = |item: &Document| Some((item.id.as_ref()?.to_ascii_lowercase(), item.simulator_revision?));
    Answer {
        revisions: Arc::new(document.value.iter().chain([&document]).filter_map(revision).collect()),
        next_link: document.next_link,
        operation_status: document.status,
        error_code: document.error.map(|error| error.code),
        json_bytes: json.len(),
    }
}
