//! Where resources are. Providers throttle by region, and a URL names none.

use memchr::memmem;
use quick_cache::sync::Cache;

use crate::arm::{digest::Digest, route::Route};

const MAX_RESOURCES: usize = 32_768;
/// ARM gives a resource's location before its properties.
const HEAD_BYTES: usize = 4096;

/// By top-level resource.
pub(super) struct Regions(Cache<Digest, Digest>);

impl Regions {
    pub(super) fn new() -> Self {
        Self(Cache::new(MAX_RESOURCES))
    }

    pub(super) fn of(&self, route: &Route) -> Option<Digest> {
        self.0.get(&top_level(route)?)
    }

    /// `json` is the resource, something under it, or a list of such.
    pub(super) fn learn(&self, route: &Route, json: &[u8]) {
        if let Some(location) = location(json)
            && let Some(resource) = top_level(route)
        {
            self.0.insert(resource, Digest::of_id(&location.replace(' ', "")));
        }
    }
}

fn top_level(route: &Route) -> Option<Digest> {
    let provided = route.path.provided().filter(|provided| provided.segments.len() >= 2)?;
    Some(Digest::of(&[route.path.prefix(provided.offset + 2)]))
}

fn location(json: &[u8]) -> Option<&str> {
    const KEY: &[u8] = b"\"location\"";
    let head = &json[..json.len().min(HEAD_BYTES)];
    let value = head[memmem::find(head, KEY)? + KEY.len()..].trim_ascii_start().strip_prefix(b":")?;
    serde_json::Deserializer::from_slice(value).into_iter().next()?.ok()
}
