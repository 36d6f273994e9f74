//! Resources as rendered bytes, the lists they appear in, and their past.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    bodies::{compute, network},
    call::Call,
    path::{GROUP, INSTANCE, Path, SCALE_SET},
    pools::Pools,
    random::guid,
    world::set_field,
};

const FIRST_WITH_COMPUTE_ETAGS: &str = "2023-09-01";

/// The field of `systemData` that carries the revision in every resource, list item and instance view.
const REVISION_FIELD: &str = "simulatorRevision";

/// Reads the revision from a resource, a list item or an instance view.
pub fn revision_of(body: &Value) -> Option<u64> {
    body.get("systemData")?.get(REVISION_FIELD)?.as_u64()
}

/// One step in the life of a resource id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    /// From one counter for all resources, so it also orders changes made at the same instant.
    pub revision: u64,
    /// When the change was made. It holds until the next version's `since`.
    pub since: Instant,
    /// False if the change removed the resource.
    pub exists: bool,
}

/// One revision of a resource.
pub(crate) struct Resource {
    pub(crate) path: Path,
    pub(crate) body: Bytes,
    pub(crate) etag: Option<String>,
    pub(crate) state: String,
    pub(crate) power: String,
    /// The key of the Flexible scale set that this VM belongs to.
    pub(crate) flexible_set: Option<String>,
    /// The other forms of the body, rendered when first asked for.
    forms: [OnceLock<Bytes>; 3],
}

impl Resource {
    pub(crate) fn value(&self) -> Value {
        serde_json::from_slice(&self.body).expect("stored bodies are JSON")
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.state.eq_ignore_ascii_case("Deleting")
    }

    /// The etag, if the call's api-version has one.
    pub(crate) fn etag_for(&self, call: &Call) -> Option<&str> {
        self.etag.as_deref().filter(|_| !(self.path.is_compute() && call.predates(FIRST_WITH_COMPUTE_ETAGS)))
    }

    /// The body at the call's api-version.
    pub(crate) fn body_for(&self, call: &Call) -> &Bytes {
        self.form(call, false)
    }

    /// The same, with a VM's instance view if `expand` is set.
    pub(crate) fn form(&self, call: &Call, expand: bool) -> &Bytes {
        let expand = expand && self.path.is_machine() && !self.state.is_empty();
        let hide_etag = self.etag.is_some() && self.etag_for(call).is_none();
        let Some(index) = (usize::from(expand) + 2 * usize::from(hide_etag)).checked_sub(1) else {
            return &self.body;
        };
        self.forms[index].get_or_init(|| {
            let mut body = self.value();
            if expand {
                body["properties"]["instanceView"] = compute::instance_view(&body, &self.power);
            }
            if hide_etag {
                set_field(&mut body, "etag", None);
            }
            render(&self.path, &body)
        })
    }
}

pub(crate) struct Store {
    resources: BTreeMap<String, Arc<Resource>>,
    lists: HashMap<String, BTreeMap<String, Arc<Resource>>>,
    history: HashMap<String, Vec<Version>>,
    /// Set if backend pools list their members.
    pub(crate) pools: Option<Pools>,
    pub(crate) revision: u64,
    /// The time that changes are recorded at.
    pub(crate) now: Instant,
}

impl Store {
    pub(crate) fn new(pools: Option<Pools>) -> Self {
        Self {
            resources: BTreeMap::new(),
            lists: HashMap::new(),
            history: HashMap::new(),
            pools,
            revision: 0,
            now: Instant::now(),
        }
    }

    pub(crate) fn get(&self, path: &Path) -> Option<Arc<Resource>> {
        self.resources.get(&path.key).cloned()
    }

    /// The items of a list whose keys sort after `after`.
    pub(crate) fn list<'a>(&'a self, list: &Path, after: &'a str) -> impl Iterator<Item = &'a Arc<Resource>> + use<'a> {
        let items = self.lists.get(&list.key).into_iter();
        items.flat_map(move |items| {
            items.range::<str, _>((Bound::Excluded(after), Bound::Unbounded)).map(|(_, item)| item)
        })
    }

    pub(crate) fn descendants(&self, path: &Path) -> Vec<Path> {
        // '0' is the character after '/'.
        let range = format!("{}/", path.key)..format!("{}0", path.key);
        self.resources.range(range).map(|(_, resource)| resource.path.clone()).collect()
    }

    pub(crate) fn history(&self, path: &Path) -> Vec<Version> {
        self.history.get(&path.key).cloned().unwrap_or_default()
    }

    /// Stores a new revision of a resource and of the children embedded in it.
    pub(crate) fn put(&mut self, path: &Path, body: Value) {
        self.put_powered(path, body, None);
    }

    pub(crate) fn put_powered(&mut self, path: &Path, mut body: Value, power: Option<&str>) {
        let previous = self.get(path);
        let path = previous.as_ref().map_or(path, |previous| &previous.path);
        let power = power.or(previous.as_ref().map(|previous| previous.power.as_str())).unwrap_or("running");
        self.revision += 1;
        let etag = if path.is_dns() {
            Some(guid(&self.revision.to_string()))
        } else if path.is_network() {
            Some(format!("W/\"{}\"", guid(&self.revision.to_string())))
        } else {
            let versioned = path.is_machine() || path.kind == SCALE_SET;
            (versioned && body.get("properties").is_some()).then(|| format!("\"{}\"", self.revision))
        };
        let state = body["properties"]["provisioningState"].clone();
        for collection in network::child_collections(path) {
            let list = path.join(collection);
            let mut gone: Vec<Path> = self.list(&list, "").map(|child| child.path.clone()).collect();
            let children = body["properties"].get_mut(collection).and_then(Value::as_array_mut);
            for child in children.into_iter().flatten() {
                let Some(name) = child["name"].as_str() else {
                    continue;
                };
                let child_path = list.join(name);
                gone.retain(|old| old.key != child_path.key);
                properties(child)["provisioningState"] = state.clone();
                self.insert(&child_path, child, etag.clone(), power);
            }
            gone.iter().for_each(|child| self.forget(child));
        }
        self.insert(path, &mut body, etag, power);
    }

    /// Removes a resource and all that is under it.
    pub(crate) fn remove(&mut self, path: &Path) {
        self.revision += 1;
        self.descendants(path).iter().chain([path]).for_each(|path| self.forget(path));
    }

    fn insert(&mut self, path: &Path, body: &mut Value, etag: Option<String>, power: &str) {
        body["id"] = json!(path.id);
        body["systemData"] = json!({ REVISION_FIELD: self.revision });
        if path.kind != INSTANCE || body["name"].is_null() {
            body["name"] = json!(path.name());
        }
        if path.kind == GROUP {
            body["type"] = json!("Microsoft.Resources/resourceGroups");
        } else if body["type"].is_null() && path.kind.contains('.') {
            body["type"] = json!(path.type_name());
        }
        if let Some(etag) = &etag {
            body["etag"] = json!(etag);
        }
        if let Some(pools) = &mut self.pools {
            pools.note(path, body);
            pools.fill(path, body);
        }
        let resource = Arc::new(Resource {
            path: path.clone(),
            body: render(path, body),
            etag,
            state: body["properties"]["provisioningState"].as_str().unwrap_or_default().to_owned(),
            power: power.to_owned(),
            flexible_set: body["properties"]["virtualMachineScaleSet"]["id"].as_str().map(|id| Path::new(id).key),
            forms: Default::default(),
        });
        for list in path.lists() {
            self.lists.entry(list).or_default().insert(path.key.clone(), resource.clone());
        }
        self.resources.insert(path.key.clone(), resource);
        self.record(path, true);
    }

    fn forget(&mut self, path: &Path) {
        if let Some(resource) = self.resources.remove(&path.key) {
            if let Some(pools) = &mut self.pools {
                pools.note(&resource.path, &Value::Null);
            }
            for list in path.lists() {
                self.lists.entry(list).or_default().remove(&path.key);
            }
            self.record(path, false);
        }
    }

    fn record(&mut self, path: &Path, exists: bool) {
        let version = Version { revision: self.revision, since: self.now, exists };
        self.history.entry(path.key.clone()).or_default().push(version);
    }
}

/// The `properties` of a JSON object, made an object if it is anything else.
pub(crate) fn properties(body: &mut Value) -> &mut Value {
    let properties = &mut body["properties"];
    if !properties.is_object() {
        *properties = json!({});
    }
    properties
}

/// Compute indents its JSON and ends lines with CRLF; the other providers send it compact.
pub(crate) fn render(path: &Path, body: &Value) -> Bytes {
    if path.is_compute() { format!("{body:#}").replace('\n', "\r\n").into() } else { body.to_string().into() }
}
