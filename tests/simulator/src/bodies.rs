//! The JSON that resources start out with.

pub(crate) mod catalog;
pub(crate) mod compute;
pub(crate) mod dns;
pub(crate) mod metadata;
pub(crate) mod network;

use serde_json::{Value, json};

use crate::path::{GROUP_DEPTH, Path};

/// The id of a resource in the same group as `neighbour`.
pub(crate) fn beside(neighbour: &Path, namespace: &str, tail: &str) -> Path {
    neighbour.prefix(GROUP_DEPTH).join(&format!("providers/Microsoft.{namespace}/{tail}"))
}

pub(crate) fn reference(path: &Path) -> Value {
    json!({ "id": path.id })
}
