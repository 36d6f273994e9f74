//! What a modelled client takes from a response body.

use std::{collections::HashMap, io::Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::{Response, header};
use parking_lot::Mutex;
use serde::Deserialize;

/// A resource, a page of a list or an error.
#[derive(Clone, Default)]
pub(crate) struct Answer {
    pub(crate) next_link: Option<String>,
    pub(crate) error_code: Option<String>,
    pub(crate) json_bytes: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    next_link: Option<String>,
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
    let document: Document = serde_json::from_slice(&json).expect("every answer is a JSON object");
    Answer { next_link: document.next_link, error_code: document.error.map(|error| error.code), json_bytes: json.len() }
}
