//! Ready-made resources to fill a simulator with.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    LOCATION, Simulator,
    bodies::{beside, catalog, compute, network, reference},
    path::Path,
    scale_set::standalone_network,
};

/// A scale set to add.
#[derive(Clone, Debug)]
pub struct ScaleSet {
    /// Its name.
    pub name: String,
    /// How many VMs it starts with.
    pub capacity: u64,
    /// Flexible orchestration, in place of Uniform.
    pub flexible: bool,
    /// Whether each VM has a public IP.
    pub public_ips: bool,
    /// The name of its SKU.
    pub vm_size: String,
    /// Its tags.
    pub tags: BTreeMap<String, String>,
}

impl ScaleSet {
    /// A Uniform scale set. VM `i` is `{id}/virtualMachines/{i}`, and its NIC `{vm}/networkInterfaces/nic`.
    pub fn uniform(name: &str, capacity: u64) -> Self {
        Self {
            name: name.to_owned(),
            capacity,
            flexible: false,
            public_ips: false,
            vm_size: compute::DEFAULT_SIZE.to_owned(),
            tags: BTreeMap::new(),
        }
    }

    /// A Flexible scale set. VM `i` is the plain VM `{name}_{i:08x}`, and its NIC `{vm name}-nic`.
    pub fn flexible(name: &str, capacity: u64) -> Self {
        Self { flexible: true, ..Self::uniform(name, capacity) }
    }

    /// Gives each VM a public IP: `{nic}/ipConfigurations/ipconfig1/publicIPAddresses/ip` if Uniform.
    pub fn with_public_ips(self) -> Self {
        Self { public_ips: true, ..self }
    }

    /// Adds a tag.
    pub fn with_tag(mut self, name: &str, value: &str) -> Self {
        self.tags.insert(name.to_owned(), value.to_owned());
        self
    }
}

/// A resource group to add resources to. Each `add_` method returns the new resource's id.
#[derive(Clone)]
pub struct Group {
    simulator: Simulator,
    path: Path,
}

/// Filling the simulator.
impl Simulator {
    /// The group that every simulator starts with.
    pub fn group(&self) -> Group {
        self.add_group(crate::SUBSCRIPTION, crate::GROUP)
    }

    /// A resource group, which is created with its subscription unless it exists.
    pub fn add_group(&self, subscription: &str, name: &str) -> Group {
        let store = &mut self.lock().world.store;
        let scope = Path::new(&format!("/subscriptions/{subscription}"));
        if store.get(&scope).is_none() {
            store.put(&scope, catalog::subscription(subscription));
            for (namespace, types) in catalog::PROVIDERS {
                store.put(&scope.join(&format!("providers/{namespace}")), catalog::provider(namespace, types));
            }
        }
        let path = scope.join(&format!("resourceGroups/{name}"));
        if store.get(&path).is_none() {
            let properties = json!({ "provisioningState": "Succeeded" });
            store.put(&path, json!({ "location": LOCATION, "tags": {}, "properties": properties }));
        }
        Group { simulator: self.clone(), path }
    }
}

impl Group {
    /// The group's id.
    pub fn id(&self) -> &str {
        &self.path.id
    }

    /// A path under this group's `Microsoft.Compute`, such as `compute("disks/data")`.
    pub fn compute(&self, tail: &str) -> String {
        beside(&self.path, "Compute", tail).id
    }

    /// A path under this group's `Microsoft.Network`, such as `network("routeTables")`.
    pub fn network(&self, tail: &str) -> String {
        beside(&self.path, "Network", tail).id
    }

    /// Adds a scale set with its VMs and their NICs.
    pub fn add_scale_set(&self, spec: ScaleSet) -> String {
        self.add(self.compute(&format!("virtualMachineScaleSets/{}", spec.name)), |path| {
            compute::scale_set(path, &spec)
        })
    }

    /// Adds a plain VM and its NIC `{name}-nic`, in the availability set with this id if one is given.
    pub fn add_vm(&self, name: &str, availability_set: Option<&str>) -> String {
        self.add(self.compute(&format!("virtualMachines/{name}")), |path| {
            let (nic, _) = standalone_network(path);
            self.simulator.lock().world.connect(path, &nic, None);
            let mut body = compute::machine(path, name, compute::DEFAULT_SIZE, self.simulator.revision());
            compute::boot(&mut body, name, &nic);
            if let Some(set) = availability_set {
                body["properties"]["availabilitySet"] = reference(&Path::new(set));
            }
            body
        })
    }

    /// Adds an unattached disk. Naming it in a VM's `dataDisks` sets its `managedBy`.
    pub fn add_disk(&self, name: &str) -> String {
        self.add(self.compute(&format!("disks/{name}")), compute::disk)
    }

    /// Adds an empty availability set.
    pub fn add_availability_set(&self, name: &str) -> String {
        self.add(self.compute(&format!("availabilitySets/{name}")), |_| compute::availability_set())
    }

    /// Adds a public IP.
    pub fn add_public_ip(&self, name: &str) -> String {
        self.add(self.network(&format!("publicIPAddresses/{name}")), |path| {
            network::public_ip(path, self.simulator.revision())
        })
    }

    /// Adds `virtualNetworks/vnet` with the subnet `nodes`, `networkSecurityGroups/nsg` with the rule
    /// `https`, `routeTables/routes` with the route `pods`, and `loadBalancers/kubernetes` with the
    /// backend pool `kubernetes`.
    pub fn add_cluster_network(&self) {
        for (path, body) in network::cluster_network(&self.path) {
            self.simulator.put(&path.id, body);
        }
    }

    fn add(&self, id: String, body: impl FnOnce(&Path) -> Value) -> String {
        self.simulator.put(&id, body(&Path::new(&id)));
        id
    }
}
