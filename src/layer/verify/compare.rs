//! Compares an item of a list with its own GET, as JSON: ARM indents the two differently.

use bytes::Bytes;
use serde::Deserialize;

use crate::{
    arm::difference::{self, BODY, Fields},
    task::offload,
};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    Different(Fields),
    /// The etags show two versions of the resource, or a body cannot be read.
    Inconclusive,
}

pub(super) async fn compare(one: Bytes, other: Bytes) -> Comparison {
    offload(one.len() + other.len(), move || match difference::of_resources(&one, &other) {
        fields if fields.is_empty() => Comparison::Equal,
        fields if fields.contains(BODY) => Comparison::Inconclusive,
        _ if etag(&one).zip(etag(&other)).is_some_and(|(one, other)| one != other) => Comparison::Inconclusive,
        fields => Comparison::Different(fields),
    })
    .await
}

fn etag(json: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Resource {
        etag: String,
    }
    serde_json::from_slice(json).ok().map(|Resource { etag }| etag)
}
