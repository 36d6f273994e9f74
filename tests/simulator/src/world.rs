//! The resources, and how a change to one reaches the others.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use serde_json::{Value, json};

use crate::{
    Config,
    bodies::{dns, network, reference},
    operation::Operations,
    path::{AVAILABILITY_SET, DISK, GROUP_DEPTH, INSTANCE, Path, SCALE_SET, TOP_DEPTH},
    pools::Pools,
    reply::Reply,
    store::{Resource, Store, properties},
};

pub(crate) struct World {
    pub(crate) config: Config,
    pub(crate) store: Store,
    pub(crate) operations: Operations,
    /// The URL of the first listener.
    pub(crate) listener: Option<String>,
    /// Per scale set, the lowest instance id that it never used.
    pub(crate) unused_instance_ids: HashMap<String, u64>,
    /// The unfiltered SKU list, and the size that it was built for.
    pub(crate) skus: Option<(usize, Bytes)>,
    /// Per VM, the resources that point back at it.
    attachments: HashMap<String, Vec<String>>,
}

impl World {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            store: Store::new(config.pool_members.then(Pools::default)),
            config,
            operations: Operations::default(),
            listener: None,
            unused_instance_ids: HashMap::new(),
            skus: None,
            attachments: HashMap::new(),
        }
    }

    pub(crate) fn origin(&self) -> &str {
        self.config.origin.as_deref().map_or(self.own_origin(), |origin| origin.trim_end_matches('/'))
    }

    /// Logins do not follow the origin of links.
    pub(crate) fn login_origin(&self) -> &str {
        self.config.login_origin.as_deref().map_or(self.own_origin(), |origin| origin.trim_end_matches('/'))
    }

    fn own_origin(&self) -> &str {
        self.listener.as_deref().unwrap_or("https://arm.test")
    }

    /// The resource, or the error that ARM gives for its absence.
    pub(crate) fn find(&self, path: &Path) -> Result<Arc<Resource>, Reply> {
        if let Some(resource) = self.store.get(path) {
            return Ok(resource);
        }
        self.check_scope(path)?;
        let message = format!("The resource '{}' was not found.", path.id);
        Err(if path.kind == INSTANCE {
            Reply::inactive_instance(path.name())
        } else if path.depth > TOP_DEPTH {
            Reply::error(404, "NotFound", &message)
        } else {
            Reply::gateway_error(404, "ResourceNotFound", &message)
        })
    }

    /// Checks that the subscription, group and top-level resource around a path exist.
    pub(crate) fn check_scope(&self, path: &Path) -> Result<(), Reply> {
        let scopes = [
            (path.segment(0) == "subscriptions" && path.depth >= 2, 2, "SubscriptionNotFound"),
            (path.group().is_some(), GROUP_DEPTH, "ResourceGroupNotFound"),
            (path.group().is_some() && path.depth > TOP_DEPTH, TOP_DEPTH, "ParentResourceNotFound"),
        ];
        for (_, depth, code) in scopes.into_iter().filter(|(applies, ..)| *applies) {
            let scope = path.prefix(depth);
            if self.store.get(&scope).is_none() {
                return Err(Reply::gateway_error(404, code, &format!("'{}' could not be found.", scope.name())));
            }
        }
        Ok(())
    }

    /// Stores a body. An embedded child is written into its parent.
    pub(crate) fn save(&mut self, path: &Path, mut body: Value) {
        match network::embedding(path) {
            Some(collection) => {
                body["name"] = json!(path.name());
                self.replace_child(path, collection, Some(body));
            }
            None if path.is_dns() => {
                let is_new_zone = path.depth == TOP_DEPTH && self.store.get(path).is_none();
                dns::complete(path, &mut body);
                self.store.put(path, body);
                if is_new_zone {
                    dns::apex(path).into_iter().for_each(|(record, body)| self.save(&record, body));
                }
            }
            None => self.store.put(path, body),
        }
    }

    /// Changes a resource, if it exists.
    pub(crate) fn edit(&mut self, path: &Path, change: impl FnOnce(&mut Value)) {
        if let Some(resource) = self.store.get(path) {
            let mut body = resource.value();
            change(&mut body);
            self.save(&resource.path, body);
        }
    }

    /// An embedded child shares its parent's state.
    pub(crate) fn set_state(&mut self, path: &Path, state: &str) {
        self.edit(&owner(path), |body| properties(body)["provisioningState"] = json!(state));
    }

    pub(crate) fn set_power(&mut self, path: &Path, power: &str) {
        if let Some(machine) = self.store.get(path) {
            self.store.put_powered(path, machine.value(), Some(power));
        }
    }

    /// Removes a resource with all that depends on it.
    pub(crate) fn remove(&mut self, path: &Path) {
        if let Some(collection) = network::embedding(path) {
            return self.replace_child(path, collection, None);
        }
        let Some(resource) = self.store.get(path) else {
            return;
        };
        if path.kind == SCALE_SET {
            self.instances(path).iter().for_each(|instance| self.remove(&instance.path));
        }
        let descendants = self.store.descendants(path);
        self.store.remove(path);
        descendants.iter().chain([path]).for_each(|path| self.sync_attachments(path));
        self.remove_flexible_parts(&resource);
    }

    /// Makes disks, NICs and the availability set point back at the VM that names them, and at no other.
    pub(crate) fn sync_attachments(&mut self, path: &Path) {
        if !path.is_machine() {
            return;
        }
        self.follow_network_profile(path);
        let machine = self.store.get(path);
        let path = machine.as_ref().map_or(path, |machine| &machine.path);
        let wanted = machine.as_ref().map(|machine| attachments_of(&machine.value())).unwrap_or_default();
        let before = self.attachments.insert(path.key.clone(), wanted.clone()).unwrap_or_default();
        for (these, those, attached) in [(&before, &wanted, false), (&wanted, &before, true)] {
            for target in these.iter().filter(|key| !those.contains(key)).map(|key| Path::new(key)) {
                // A Uniform instance's NIC is born attached and goes with it.
                if target.depth == TOP_DEPTH {
                    self.edit(&target, |body| point_back(&target, body, path, attached));
                }
            }
        }
    }

    fn replace_child(&mut self, path: &Path, collection: &str, child: Option<Value>) {
        self.edit(&path.parent(), |parent| {
            let slot = &mut properties(parent)[collection];
            let mut children = slot.as_array().cloned().unwrap_or_default();
            let named =
                |other: &Value| other["name"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(path.name()));
            let index = children.iter().position(named).unwrap_or(children.len());
            children.splice(index..children.len().min(index + 1), child);
            *slot = Value::Array(children);
        });
    }
}

/// The resource that carries this one's state: its parent if it is embedded, else itself.
pub(crate) fn owner(path: &Path) -> Path {
    if network::embedding(path).is_some() { path.parent() } else { path.clone() }
}

fn attachments_of(machine: &Value) -> Vec<String> {
    let properties = &machine["properties"];
    let disks = properties["storageProfile"]["dataDisks"].as_array().into_iter().flatten();
    let nics = properties["networkProfile"]["networkInterfaces"].as_array().into_iter().flatten();
    (disks.filter(|disk| disk["toBeDetached"] != true).map(|disk| &disk["managedDisk"]))
        .chain(nics)
        .chain([&properties["availabilitySet"]])
        .filter_map(|target| Some(target["id"].as_str()?.to_ascii_lowercase()))
        .collect()
}

fn point_back(target: &Path, body: &mut Value, machine: &Path, attached: bool) {
    match target.kind.as_str() {
        DISK => {
            set_field(body, "managedBy", attached.then(|| json!(machine.id)));
            properties(body)["diskState"] = json!(if attached { "Attached" } else { "Unattached" });
        }
        AVAILABILITY_SET => {
            let slot = &mut properties(body)["virtualMachines"];
            let mut members = slot.as_array().cloned().unwrap_or_default();
            members.retain(|member| member["id"] != machine.id);
            members.extend(attached.then(|| reference(machine)));
            *slot = Value::Array(members);
        }
        _ => set_field(properties(body), "virtualMachine", attached.then(|| reference(machine))),
    }
}

/// Sets a field of an object, or removes it.
pub(crate) fn set_field(object: &mut Value, name: &str, value: Option<Value>) {
    match (object.as_object_mut(), value) {
        (Some(fields), Some(value)) => drop(fields.insert(name.to_owned(), value)),
        (Some(fields), None) => drop(fields.remove(name)),
        (None, _) => {}
    }
}
