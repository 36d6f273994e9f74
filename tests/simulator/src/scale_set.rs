//! How scale sets gain and lose VMs.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    bodies::{beside, compute, network, reference},
    path::{INSTANCE, Path, SCALE_SET},
    store::Resource,
    world::World,
};

/// The most VMs in one scale set.
pub(crate) const MAX_CAPACITY: u64 = 1000;

/// A scale set with its body parsed.
pub(crate) struct Model {
    path: Path,
    body: Value,
}

impl Model {
    pub(crate) fn is_flexible(&self) -> bool {
        self.body["properties"]["orchestrationMode"] == "Flexible"
    }

    /// Where the VM with this instance id lives. A Flexible one's instance id is its name.
    pub(crate) fn instance(&self, instance_id: &str) -> Path {
        let tail = format!("virtualMachines/{instance_id}");
        if self.is_flexible() { beside(&self.path, "Compute", &tail) } else { self.path.join(&tail) }
    }

    fn numbered(&self, number: u64) -> Path {
        self.instance(&if self.is_flexible() {
            format!("{}_{number:08x}", self.path.name())
        } else {
            number.to_string()
        })
    }

    fn network_profile(&self) -> &Value {
        &self.body["properties"]["virtualMachineProfile"]["networkProfile"]
    }
}

impl World {
    pub(crate) fn model(&self, set: &Path) -> Option<Model> {
        let set = self.store.get(set).filter(|set| set.path.kind == SCALE_SET)?;
        Some(Model { path: set.path.clone(), body: set.value() })
    }

    /// The scale set that a VM belongs to.
    pub(crate) fn model_of(&self, machine: &Resource) -> Option<Model> {
        match &machine.flexible_set {
            Some(set) => self.model(&Path::new(set)),
            None => self.model(&machine.path.parent()).filter(|_| machine.path.kind == INSTANCE),
        }
    }

    /// A scale set's VMs, by rising instance id.
    pub(crate) fn instances(&self, set: &Path) -> Vec<Arc<Resource>> {
        let Some(model) = self.model(set) else {
            return Vec::new();
        };
        let listed = self.store.list(&set.join("virtualMachines"), "");
        let mut instances: Vec<_> = if model.is_flexible() {
            listed.filter_map(|stub| self.store.get(&model.instance(stub.path.name()))).collect()
        } else {
            listed.cloned().collect()
        };
        instances.sort_by_key(|instance| instance.path.key.len());
        instances
    }

    /// Starts creating the VMs that `sku.capacity` lacks. Returns them, and those it has too many.
    pub(crate) fn follow_capacity(&mut self, set: &Path) -> (Vec<Path>, Vec<Path>) {
        let Some(model) = self.model(set) else {
            return Default::default();
        };
        let Some(capacity) = model.body["sku"]["capacity"].as_u64() else {
            return Default::default();
        };
        let live = self.live_instances(set);
        let mut number = if self.config.reuse_instance_ids {
            0
        } else {
            self.unused_instance_ids.get(&set.key).copied().unwrap_or(0)
        };
        let mut added = Vec::new();
        for _ in live.len() as u64..capacity {
            while self.store.get(&model.numbered(number)).is_some() {
                number += 1;
            }
            added.push(self.begin_instance(&model, number));
        }
        (added, live.into_iter().skip(capacity as usize).collect())
    }

    /// Sets `sku.capacity` to the number of VMs that are staying.
    pub(crate) fn recount(&mut self, model: &Model) {
        let count = self.live_instances(&model.path).len();
        if model.body["sku"]["capacity"].as_u64().is_some_and(|capacity| capacity != count as u64) {
            self.edit(&model.path, |body| body["sku"]["capacity"] = json!(count));
        }
    }

    /// Adds a VM that is still being created.
    pub(crate) fn begin_instance(&mut self, model: &Model, number: u64) -> Path {
        let path = model.numbered(number);
        self.remove(&path);
        let unused = self.unused_instance_ids.entry(model.path.key.clone()).or_default();
        *unused = number.saturating_add(1).max(*unused);
        let size = model.body["sku"]["name"].as_str().unwrap_or(compute::DEFAULT_SIZE);
        let name = if model.is_flexible() { path.name().to_owned() } else { format!("{}_{number}", model.path.name()) };
        let mut body = compute::machine(&path, &name, size, self.store.revision);
        if model.is_flexible() {
            body["properties"]["virtualMachineScaleSet"] = reference(&model.path);
            let stub = json!({ "name": name, "instanceId": name, "location": body["location"] });
            self.store.put(&model.path.join(&format!("virtualMachines/{name}")), stub);
        } else {
            body["instanceId"] = json!(number.to_string());
            body["sku"] = json!({ "name": size, "tier": "Standard" });
            body["properties"]["latestModelApplied"] = json!(true);
            body["properties"]["modelDefinitionApplied"] = json!("VirtualMachineScaleSet");
            body["properties"]["networkProfileConfiguration"] = model.network_profile().clone();
        }
        self.store.put(&path, body);
        path
    }

    /// Gives a scale set's new VM its computer name and its network. False for any other resource.
    pub(crate) fn finish_instance(&mut self, path: &Path) -> bool {
        let Some(machine) = self.store.get(path).filter(|machine| machine.path.is_machine()) else {
            return false;
        };
        let (path, mut body) = (&machine.path, machine.value());
        let Some(model) = self.model_of(&machine).filter(|_| body["properties"]["osProfile"].is_null()) else {
            return false;
        };
        let address =
            &model.network_profile()["networkInterfaceConfigurations"][0]["properties"]["ipConfigurations"][0];
        let (computer_name, nic, ip) = if model.is_flexible() {
            let (nic, ip) = standalone_network(path);
            (path.name().replace('_', "-"), nic, ip)
        } else {
            let nic = path.join(&format!("networkInterfaces/{}", network::NODE_NIC));
            let ip = nic.join(&format!(
                "ipConfigurations/{}/publicIPAddresses/{}",
                network::NODE_IP_CONFIGURATION,
                network::NODE_IP
            ));
            (format!("{}{}", model.path.name(), base36(path.name().parse().unwrap_or_default())), nic, ip)
        };
        let ip = address["properties"]["publicIPAddressConfiguration"].is_object().then_some(&ip);
        self.connect(path, &nic, ip);
        compute::boot(&mut body, &computer_name, &nic);
        self.store.put(path, body);
        self.follow_network_profile(path);
        true
    }

    /// Creates a VM's NIC and public IP.
    pub(crate) fn connect(&mut self, machine: &Path, nic: &Path, ip: Option<&Path>) {
        self.store.put(nic, network::nic(nic, machine, ip, self.store.revision));
        if let Some(ip) = ip {
            let mut body = network::public_ip(ip, self.store.revision);
            body["properties"]["ipConfiguration"] =
                reference(&nic.join(&format!("ipConfigurations/{}", network::NODE_IP_CONFIGURATION)));
            self.store.put(ip, body);
        }
    }

    /// Removes what a Flexible VM had outside its own path.
    pub(crate) fn remove_flexible_parts(&mut self, machine: &Resource) {
        if let Some(set) = &machine.flexible_set {
            let (nic, ip) = standalone_network(&machine.path);
            let stub = Path::new(&format!("{set}/virtualMachines/{}", machine.path.name()));
            [stub, nic, ip].iter().for_each(|part| self.store.remove(part));
        }
    }

    fn live_instances(&self, set: &Path) -> Vec<Path> {
        self.instances(set)
            .iter()
            .filter(|instance| !instance.is_deleting())
            .map(|instance| instance.path.clone())
            .collect()
    }
}

/// The ids of the NIC and public IP of a VM that is a top-level resource.
pub(crate) fn standalone_network(machine: &Path) -> (Path, Path) {
    let name = machine.name();
    (
        beside(machine, "Network", &format!("networkInterfaces/{name}-nic")),
        beside(machine, "Network", &format!("publicIPAddresses/{name}-ip")),
    )
}

/// The six digits that end a Uniform VM's computer name.
fn base36(number: u64) -> String {
    (0..6)
        .rev()
        .filter_map(|place| char::from_digit((number / 36_u64.pow(place) % 36) as u32, 36))
        .collect::<String>()
        .to_uppercase()
}
