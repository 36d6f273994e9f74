//! What the cache needs to know about a 200 body, read once when it is stored.

use std::{borrow::Cow, collections::BTreeMap, ops::Range};

use ahash::AHashMap;
use http::HeaderValue;
use memchr::memmem;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{
    digest::Digest,
    page::{Envelope, Items},
    route::Route,
    types::{Class, EXTRA, SCALE_SET_VM, STATES, SameBodyIn, TypeId},
};

#[derive(Debug, Default)]
pub(crate) struct Document {
    /// The resources inside the body that may answer their own GETs, by id.
    pub(crate) members: AHashMap<Digest, Member>,
    /// The VMs or scale sets that the body shows.
    pub(crate) seen: Vec<SeenResource>,
    /// Whether each member of a list has an id of its own. If not, a resource that seems absent may be there.
    pub(crate) has_distinct_members: bool,
    /// How many members a list has.
    pub(crate) length: usize,
    pub(crate) is_transitional: bool,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) bytes: Range<usize>,
    pub(crate) etag: Option<HeaderValue>,
}

#[derive(Clone, Debug)]
pub(crate) struct SeenResource {
    pub(crate) digest: Digest,
    pub(crate) id: Box<str>,
    pub(crate) computer_name: Option<Box<str>>,
    pub(crate) is_deleting: bool,
}

#[derive(Deserialize)]
struct Resource<'a> {
    #[serde(borrow)]
    id: Option<Cow<'a, str>>,
    name: Option<IgnoredAny>,
    etag: Option<String>,
    #[serde(default)]
    properties: Properties,
    #[serde(default)]
    resources: Vec<Extension>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Properties {
    provisioning_state: Option<String>,
    os_profile: Option<OsProfile>,
    network_profile: Option<NetworkProfile>,
}

/// A resource, read again for the children in it.
#[derive(Deserialize)]
struct Parent<'a> {
    #[serde(borrow)]
    properties: BTreeMap<&'a str, &'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OsProfile {
    pub(crate) computer_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NetworkProfile {
    network_interfaces: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
struct Extension {
    properties: Option<IgnoredAny>,
}

impl Document {
    /// `None` for a body that is not what ARM documents for `route`, and must not be stored.
    pub(crate) fn read(route: &Route, body: &[u8]) -> Option<Self> {
        let text = str::from_utf8(body).ok()?.trim_ascii();
        let openers: &[char] = if route.is_metadata() { &['{', '['] } else { &['{'] };
        // ARM sometimes answers 200 with `{}`, and clients then ask again.
        if text.strip_prefix(openers)?.trim_ascii_start().starts_with(['}', ']']) {
            return None;
        }
        // A route that was made without the config, as for an entry from Redis, has no row for an extra type.
        let kind = route.kind.or_else(|| TypeId::named(EXTRA))?;
        let children = TypeId::all().filter(|child| child.same_body_in == SameBodyIn::ListAndParent);
        let child_fields = children.filter(|child| child.parent() == Some(kind));
        let child_fields = child_fields.filter_map(|child| child.embedded_at?.strip_prefix("/properties/")).collect();
        let mut reader = Reader { route, body, child_fields, document: Self::default() };
        if route.is_list {
            let list: Envelope<Items> = serde_json::from_str(text).ok()?;
            if list.link.is_some() {
                return None;
            }
            if !matches!(kind.class, Class::Catalog | Class::Extra)
                && let Items(Some(members)) = list.value
            {
                reader.read_list(&members);
            }
        } else if let Some(resource) = Resource::parse(text) {
            reader.read_contents(text, &resource, resource.id.as_deref().map(Digest::of_id));
        } else {
            serde_json::from_str::<IgnoredAny>(text).ok()?;
        }
        Some(Self { is_transitional: is_transitional(kind, body), ..reader.document })
    }

    pub(crate) fn weight(&self) -> usize {
        self.members.capacity() * size_of::<(Digest, Member)>() + self.members.len() * 64
    }
}

struct Reader<'a> {
    route: &'a Route,
    body: &'a [u8],
    /// The properties that hold children which may answer their own GETs.
    child_fields: Vec<&'static str>,
    document: Document,
}

/// A resource inside a list or a parent.
struct Item<'a> {
    digest: Digest,
    json: &'a str,
    resource: Resource<'a>,
}

impl Reader<'_> {
    fn read_list(&mut self, members: &[&RawValue]) {
        let items = distinct(members.iter().copied());
        self.document.length = members.len();
        self.document.has_distinct_members = items.len() == members.len();
        for item in &items {
            self.index(item);
            self.read_contents(item.json, &item.resource, Some(item.digest));
        }
    }

    fn read_contents(&mut self, json: &str, resource: &Resource, digest: Option<Digest>) {
        if self.route.kind.is_some_and(|kind| kind.gets_tombstones) {
            self.document.seen.extend(digest.and_then(|digest| resource.seen(digest)));
        }
        let parent = self.child_fields.first().and_then(|_| serde_json::from_str::<Parent>(json).ok());
        let arrays = self.child_fields.iter().filter_map(|field| parent.as_ref()?.properties.get(field).copied());
        let children = arrays.filter_map(|array| serde_json::from_str::<Items>(array.get()).ok()?.0).flatten();
        for child in distinct(children) {
            self.index(&child);
        }
    }

    fn index(&mut self, Item { digest, json, resource }: &Item) {
        let is_whole = !self.route.is(SCALE_SET_VM) || resource.is_whole_instance();
        if is_whole && self.route.read().is_some_and(|read| read.may_answer_members) {
            self.document.members.insert(*digest, Member { bytes: range_in(self.body, json), etag: resource.etag() });
        }
    }
}

/// The resources that have a name, and an id that no other has. Only these can answer a GET.
fn distinct<'a>(resources: impl Iterator<Item = &'a RawValue>) -> Vec<Item<'a>> {
    let item = |json: &'a str| {
        let resource = Resource::parse(json)?;
        let digest = Digest::of_id(resource.id.as_deref().filter(|id| !id.is_empty())?);
        Some(Item { digest, json, resource })
    };
    let mut items: Vec<_> = resources.map(RawValue::get).filter_map(item).collect();
    let mut counts = AHashMap::<Digest, usize>::with_capacity(items.len());
    for item in &items {
        *counts.entry(item.digest).or_default() += 1;
    }
    items.retain(|item| item.resource.name.is_some() && counts.get(&item.digest) == Some(&1));
    items
}

impl<'a> Resource<'a> {
    fn parse(json: &'a str) -> Option<Self> {
        // serde would also fill the fields from an array.
        json.starts_with('{').then(|| serde_json::from_str(json).ok())?
    }

    fn etag(&self) -> Option<HeaderValue> {
        self.etag.as_deref().filter(|etag| !etag.is_empty())?.parse().ok()
    }

    fn computer_name(&self) -> Option<&str> {
        self.properties.os_profile.as_ref()?.computer_name.as_deref().filter(|name| !name.is_empty())
    }

    /// False while the VM is being created, for a Flexible stub, and if its extensions are cut to ids.
    fn is_whole_instance(&self) -> bool {
        let interfaces =
            self.properties.network_profile.as_ref().and_then(|profile| profile.network_interfaces.as_ref());
        self.computer_name().is_some()
            && interfaces.is_some_and(|interfaces| !interfaces.is_empty())
            && self.resources.iter().all(|extension| extension.properties.is_some())
    }

    fn seen(&self, digest: Digest) -> Option<SeenResource> {
        let id = self.id.as_deref()?;
        let state = self.properties.provisioning_state.as_deref();
        Some(SeenResource {
            digest,
            id: id.into(),
            computer_name: self.computer_name().map(Into::into),
            is_deleting: state.is_some_and(|state| state.eq_ignore_ascii_case("Deleting")),
        })
    }
}

/// Where `part`, which must be borrowed from `body`, lies in it.
pub(crate) fn range_in(body: &[u8], part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - body.as_ptr().addr();
    start..start + part.len()
}

/// Whether anything in the body, at any depth, is on its way to another state.
///
/// A search, not a parse: a tag that looks like a state only shortens a TTL.
fn is_transitional(kind: TypeId, body: &[u8]) -> bool {
    STATES.iter().chain(kind.lineage().flat_map(|kind| kind.states)).any(|(marker, settled)| {
        memmem::find_iter(body, marker).any(|at| {
            let rest = body[at + marker.len()..].iter().skip_while(|byte| b": \t\r\n\"".contains(byte));
            let state = rest.take_while(|byte| byte.is_ascii_alphabetic()).map(u8::to_ascii_lowercase);
            !settled.iter().any(|name| name.bytes().eq(state.clone()))
        })
    })
}

#[cfg(test)]
mod tests;
