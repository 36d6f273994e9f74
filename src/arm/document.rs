//! What the cache needs to know about a 200 body, read once when it is stored.

use std::{borrow::Cow, collections::hash_map, ops::Range};

use ahash::AHashMap;
use http::HeaderValue;
use memchr::memmem;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{
    digest::Digest,
    route::Route,
    types::{Class, SCALE_SET_VM},
};

#[derive(Debug, Default)]
pub(crate) struct Document {
    /// The resources inside the body that may answer their own GETs, by id.
    pub(crate) members: AHashMap<Digest, Member>,
    /// The VMs or scale sets that the body shows.
    pub(crate) sightings: Vec<Sighting>,
    /// Whether every member of a list could be told apart, so that absence means something.
    pub(crate) is_beyond_doubt: bool,
    pub(crate) is_transitional: bool,
    pub(crate) etag: Option<HeaderValue>,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) bytes: Range<usize>,
    pub(crate) etag: Option<HeaderValue>,
}

#[derive(Clone, Debug)]
pub(crate) struct Sighting {
    pub(crate) digest: Digest,
    pub(crate) id: Box<str>,
    pub(crate) computer_name: Option<Box<str>>,
    pub(crate) is_deleting: bool,
}

#[derive(Deserialize)]
struct List<'a> {
    #[serde(borrow)]
    value: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    #[serde(borrow)]
    id: Option<Cow<'a, str>>,
    name: Option<IgnoredAny>,
    etag: Option<String>,
    #[serde(borrow, default)]
    properties: Properties<'a>,
    #[serde(default)]
    resources: Vec<Extension>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Properties<'a> {
    provisioning_state: Option<String>,
    os_profile: Option<OsProfile>,
    network_profile: Option<NetworkProfile>,
    /// A parent embeds at most one of these.
    #[serde(borrow, alias = "subnets", alias = "routes", alias = "securityRules", alias = "backendAddressPools")]
    children: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OsProfile {
    computer_name: Option<String>,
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
        let text = str::from_utf8(body).ok()?;
        let mut reader = Reader { route, body, members: AHashMap::new(), document: Self::default() };
        reader.document.is_beyond_doubt = true;
        if route.is_metadata() {
            serde_json::from_str::<IgnoredAny>(text).ok()?;
        } else if !text.trim_start().starts_with('{') {
            return None;
        } else if route.is_list {
            let list: List = serde_json::from_str(text).ok()?;
            if route.kind?.class != Class::Catalog {
                list.value.into_iter().for_each(|member| reader.read_member(member, true));
            }
        } else if let Ok(resource) = serde_json::from_str::<Resource>(text) {
            reader.document.etag = resource.etag();
            reader.read_contents(&resource);
        } else {
            serde_json::from_str::<IgnoredAny>(text).ok()?;
        }
        Some(reader.finish())
    }

    pub(crate) fn weight(&self) -> usize {
        self.members.capacity() * size_of::<(Digest, Member)>() + self.members.len() * 64
    }
}

struct Reader<'a> {
    route: &'a Route,
    body: &'a [u8],
    /// `None` for an id that must not answer.
    members: AHashMap<Digest, Option<Member>>,
    document: Document,
}

impl Reader<'_> {
    fn read_member(&mut self, raw: &RawValue, is_listed: bool) {
        let resource = serde_json::from_str::<Resource>(raw.get()).ok();
        let Some((resource, id)) = resource.as_ref().and_then(|resource| Some((resource, resource.id.as_deref()?)))
        else {
            self.document.is_beyond_doubt = false;
            return;
        };
        let is_whole = resource.name.is_some() && (!self.route.is(SCALE_SET_VM) || resource.is_whole_instance());
        match self.members.entry(Digest::of_id(id)) {
            hash_map::Entry::Occupied(mut twice) => {
                twice.insert(None);
                self.document.is_beyond_doubt = false;
            }
            hash_map::Entry::Vacant(slot) => {
                slot.insert(is_whole.then(|| Member { bytes: range_in(self.body, raw.get()), etag: resource.etag() }));
                if is_listed {
                    self.read_contents(resource);
                }
            }
        }
    }

    fn read_contents(&mut self, resource: &Resource) {
        if self.route.kind.is_some_and(|kind| kind.gets_tombstones) {
            self.document.sightings.extend(resource.sighting());
        }
        for child in &resource.properties.children {
            self.read_member(child, false);
        }
    }

    fn finish(self) -> Document {
        let answers_members = self.route.read().is_some_and(|read| read.holds_twins);
        let members = self.members.into_iter().filter(|_| answers_members);
        Document {
            members: members.filter_map(|(id, member)| Some((id, member?))).collect(),
            is_transitional: is_transitional(self.body),
            ..self.document
        }
    }
}

impl Resource<'_> {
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

    fn sighting(&self) -> Option<Sighting> {
        let id = self.id.as_deref()?;
        let state = self.properties.provisioning_state.as_deref();
        Some(Sighting {
            digest: Digest::of_id(id),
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
fn is_transitional(body: &[u8]) -> bool {
    const SETTLED: &[&str] = &["succeeded", "failed", "canceled", "cancelled"];
    const STATES: &[(&str, &[&str])] = &[
        ("\"provisioningState\"", SETTLED),
        ("\"registrationState\"", &["registered", "notregistered", "unregistered"]),
        ("\"ProvisioningState/", SETTLED),
        ("\"PowerState/", &["running", "stopped", "deallocated"]),
    ];
    STATES.iter().any(|(marker, settled)| {
        memmem::find_iter(body, marker).any(|at| {
            let rest = body[at + marker.len()..].iter().skip_while(|byte| b": \t\r\n\"".contains(byte));
            let state = rest.take_while(|byte| byte.is_ascii_alphabetic()).map(u8::to_ascii_lowercase);
            !settled.iter().any(|name| name.bytes().eq(state.clone()))
        })
    })
}
