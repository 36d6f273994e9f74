//! PUT, PATCH, DELETE and POST.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    bodies::network,
    call::Call,
    operation::Step,
    path::{AVAILABILITY_SET, DISK, GROUP, INSTANCE, Path, SCALE_SET, TOP_DEPTH, VM, ZONE},
    random::guid,
    read::{tags_reply, tags_target},
    reply::Reply,
    scale_set::MAX_CAPACITY,
    store::{Resource, properties},
    world::{World, owner, set_field},
};

/// Fields of `properties` that the provider owns, whatever a write says.
const READ_ONLY: [&str; 9] = [
    "instanceView",
    "vmId",
    "uniqueId",
    "resourceGuid",
    "timeCreated",
    "ipAddress",
    "diskState",
    "virtualMachine",
    "virtualMachines",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ActionBody {
    instance_ids: Option<Vec<String>>,
}

impl World {
    pub(crate) fn write(&mut self, call: &Call) -> Result<Reply, Reply> {
        if let Some(target) = tags_target(&call.path) {
            return self.write_tags(call, &target);
        }
        let path = &call.path;
        let writable = path.is_member() && path.group().is_some() && (path.kind == GROUP || path.depth >= TOP_DEPTH);
        match call.method().as_str() {
            "PUT" | "PATCH" if writable => self.upsert(call),
            "DELETE" if writable => self.delete(call),
            "POST" if !path.is_member() => self.act(call),
            method => Err(Reply::unsupported(&format!("{method} on {}", path.id))),
        }
    }

    fn upsert(&mut self, call: &Call) -> Result<Reply, Reply> {
        let path = &call.path;
        let patch = call.method() == "PATCH";
        let existing =
            if patch || path.kind == INSTANCE { Some(self.find_served(path)?) } else { self.store.get(path) };
        self.check_scope(&if path.kind == GROUP { path.parent() } else { path.clone() })?;
        if path.depth > TOP_DEPTH {
            self.find(&path.parent())?;
        }
        check_conditions(call, existing.as_deref())?;
        if self.is_going(path) {
            let message = format!(
                "Operation '{}' is not allowed on '{}' since it is marked for deletion.",
                call.method(),
                path.name()
            );
            return Err(Reply::error(409, "OperationNotAllowed", &message));
        }

        let old = existing.as_ref().map_or_else(|| json!({}), |resource| resource.value());
        let mut body = Value::Object(call.json()?);
        if patch || path.kind == SCALE_SET || path.kind == INSTANCE {
            let tags = body.get("tags").cloned();
            body = merged(old.clone(), body);
            set_field(&mut body, "tags", tags.or_else(|| old.get("tags").cloned()));
        } else if path.kind == VM {
            keep_essentials(&old, &mut body);
        }
        if path.kind == SCALE_SET && body["sku"]["capacity"].as_u64() > Some(MAX_CAPACITY) {
            return Err(Reply::error(
                400,
                "InvalidParameter",
                &format!("sku.capacity must be between 0 and {MAX_CAPACITY}."),
            ));
        }
        self.fill_in(path, &old, &mut body);

        let status = if existing.is_some() { 200 } else { 201 };
        let immediate = matches!(path.kind.as_str(), AVAILABILITY_SET | ZONE)
            || path.is_record_set()
            || !(path.is_compute() || path.is_network());
        let state = if immediate {
            "Succeeded"
        } else if existing.is_none() && path.is_compute() {
            "Creating"
        } else {
            "Updating"
        };
        properties(&mut body)["provisioningState"] = json!(state);
        self.save(path, body);
        if immediate {
            return Ok(Reply::new(status, self.find(path)?.body_for(call).clone()));
        }
        if network::embedding(path).is_some() {
            self.set_state(path, state);
        }
        let (added, surplus) = self.follow_capacity(path);
        let mut steps = self.begin_removal(surplus);
        steps.extend(added.into_iter().chain([path.clone()]).map(|path| (path, Step::Settle)));
        let reply = Reply::new(if path.kind == DISK { 202 } else { status }, self.find(path)?.body_for(call).clone());
        Ok(self.start_operation(call, steps, reply))
    }

    /// Keeps the fields that the provider owns, and makes them up for a new resource.
    fn fill_in(&self, path: &Path, old: &Value, body: &mut Value) {
        for field in ["managedBy", "type", "etag", "name"] {
            set_field(body, field, old.get(field).cloned());
        }
        let properties = properties(body);
        for field in READ_ONLY {
            set_field(properties, field, old["properties"].get(field).cloned());
        }
        if let Some(disks) = properties.pointer_mut("/storageProfile/dataDisks").and_then(Value::as_array_mut) {
            disks.retain(|disk| disk["toBeDetached"] != true);
        }
        let unique = json!(guid(&format!("{}{}", path.key, self.store.revision)));
        let mut defaults: Vec<_> = network::child_collections(path).iter().map(|name| (*name, json!([]))).collect();
        match path.kind.as_str() {
            DISK => defaults.extend([("diskState", json!("Unattached")), ("uniqueId", unique)]),
            SCALE_SET => defaults.extend([("orchestrationMode", json!("Uniform")), ("uniqueId", unique)]),
            "microsoft.network/publicipaddresses" => {
                defaults.extend([
                    ("ipAddress", json!(network::address(20, self.store.revision))),
                    ("resourceGuid", unique),
                ]);
            }
            _ if path.is_machine() => defaults.push(("vmId", unique)),
            _ if path.is_network() && !path.is_dns() && path.depth == TOP_DEPTH => {
                defaults.push(("resourceGuid", unique))
            }
            _ => {}
        }
        for (field, value) in defaults {
            if properties[field].is_null() {
                properties[field] = value;
            }
        }
    }

    fn delete(&mut self, call: &Call) -> Result<Reply, Reply> {
        let path = &call.path;
        self.check_scope(path)?;
        if self.store.get(path).is_none() {
            return Ok(Reply::empty(204));
        }
        let resource = self.find_served(path)?;
        check_conditions(call, Some(&resource))?;
        if let Some(machine) = resource.value()["managedBy"].as_str().filter(|_| path.kind == DISK) {
            return Err(Reply::error(
                409,
                "OperationNotAllowed",
                &format!("Disk {} is attached to VM {machine}.", path.name()),
            ));
        }
        if path.is_record_set() {
            self.remove(path);
            return Ok(Reply::empty(200));
        }
        let instances = self.instances(path).into_iter().map(|instance| instance.path.clone());
        let steps = self.begin_removal(instances.chain([path.clone()]).collect());
        if let Some(model) = self.model_of(&resource) {
            self.recount(&model);
        }
        Ok(self.start_operation(call, steps, Reply::empty(202)))
    }

    fn act(&mut self, call: &Call) -> Result<Reply, Reply> {
        let target = self.find_served(&call.path.parent())?;
        let action = call.path.name().to_ascii_lowercase();
        let model = self.model(&target.path);
        let power = match action.as_str() {
            "register" if target.path.kind == "subscriptions/providers" => {
                return Ok(Reply::new(200, target.body.clone()));
            }
            _ if model.is_none() && !target.path.is_machine() => None,
            "start" | "restart" | "redeploy" | "reimage" | "manualupgrade" => Some("running"),
            "poweroff" => Some("stopped"),
            "deallocate" => Some("deallocated"),
            _ => None,
        };
        let machines: Vec<Path> = match (&model, call.json::<Option<ActionBody>>()?.and_then(|body| body.instance_ids))
        {
            (None, _) => vec![target.path.clone()],
            (Some(model), Some(ids)) if ids != ["*"] => {
                let find = |id: &String| {
                    self.store
                        .get(&model.instance(id))
                        .map(|vm| vm.path.clone())
                        .ok_or_else(|| Reply::inactive_instance(id))
                };
                ids.iter().map(find).collect::<Result<_, _>>()?
            }
            (Some(_), _) => self.instances(&target.path).iter().map(|instance| instance.path.clone()).collect(),
        };
        let steps = match (power, model) {
            (Some(power), _) => {
                let staying = |path: &Path| self.store.get(path).is_some_and(|machine| !machine.is_deleting());
                let machines: Vec<Path> = machines.into_iter().filter(staying).collect();
                machines.iter().for_each(|machine| self.set_state(machine, "Updating"));
                machines.into_iter().map(|machine| (machine, Step::Power(power))).collect()
            }
            (None, Some(model)) if action == "delete" => {
                let steps = self.begin_removal(machines);
                self.recount(&model);
                steps
            }
            _ => return Err(Reply::unsupported(&format!("the action {}", call.path.id))),
        };
        Ok(self.start_operation(call, steps, Reply::empty(202)))
    }

    /// Whether this resource, or the parent that embeds it, is being deleted.
    fn is_going(&self, path: &Path) -> bool {
        self.store.get(&owner(path)).is_some_and(|resource| resource.is_deleting())
    }

    fn begin_removal(&mut self, paths: Vec<Path>) -> Vec<(Path, Step)> {
        for path in &paths {
            if self.is_going(path) {
                continue;
            }
            self.set_state(path, if network::embedding(path).is_some() { "Updating" } else { "Deleting" });
        }
        paths.into_iter().map(|path| (path, Step::Remove)).collect()
    }

    fn write_tags(&mut self, call: &Call, target: &Path) -> Result<Reply, Reply> {
        let mut tags = self.find(target)?.value()["tags"].as_object().cloned().unwrap_or_default();
        let body: Value = call.json()?;
        let given = body["properties"]["tags"].as_object().cloned().unwrap_or_default();
        match (call.method().as_str(), body["operation"].as_str()) {
            ("DELETE", _) => tags = Map::new(),
            ("PUT", _) | ("PATCH", Some("Replace")) => tags = given,
            ("PATCH", Some("Merge")) => tags.extend(given),
            ("PATCH", Some("Delete")) => tags.retain(|name, _| !given.contains_key(name)),
            _ => {
                return Err(Reply::invalid_content("the operation must be Merge, Replace or Delete"));
            }
        }
        self.edit(target, |body| body["tags"] = Value::Object(tags));
        Ok(tags_reply(&call.path, &*self.find(target)?))
    }
}

/// A PUT replaces a plain VM, but for what no VM can lose. The disk driver sends only `dataDisks`.
fn keep_essentials(old: &Value, body: &mut Value) {
    let keep = |old: &Value, new: &mut Value, fields: &[&str]| {
        for field in fields {
            set_field(new, field, new.get(field).or(old.get(field)).cloned());
        }
    };
    let (old, new) = (&old["properties"], properties(body));
    keep(old, new, &["hardwareProfile", "osProfile", "networkProfile", "storageProfile"]);
    keep(old, new, &["availabilitySet", "virtualMachineScaleSet"]);
    if let Some(storage) = new.get_mut("storageProfile") {
        keep(&old["storageProfile"], storage, &["imageReference", "osDisk"]);
    }
}

fn check_conditions(call: &Call, existing: Option<&Resource>) -> Result<(), Reply> {
    let stale = call.header("if-match").is_some_and(|wanted| match existing {
        Some(resource) => wanted != "*" && resource.etag_for(call).is_some_and(|etag| etag != wanted),
        None => true,
    });
    if !stale && (existing.is_none() || call.header("if-none-match") != Some("*")) {
        return Ok(());
    }
    let message = format!("The etag of '{}' does not meet the request's condition.", call.path.id);
    let mut error = json!({ "code": "PreconditionFailed", "message": message });
    if call.path.is_network() {
        error["details"] = json!([{ "code": "PreconditionFailedEtagMismatch", "message": message }]);
    }
    Err(Reply::failure(412, &error))
}

/// A JSON merge patch (RFC 7386).
pub(crate) fn merged(base: Value, patch: Value) -> Value {
    let Value::Object(changes) = patch else {
        return patch;
    };
    let mut fields = if let Value::Object(fields) = base { fields } else { Map::new() };
    for (name, change) in changes {
        let old = fields.remove(&name).unwrap_or_default();
        if !change.is_null() {
            fields.insert(name, merged(old, change));
        }
    }
    Value::Object(fields)
}
