//! Which NICs are in which backend pool. NICs name their pools, and pools only reflect that.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::{
    bodies::network::{NODE_IP_CONFIGURATION, NODE_NIC},
    path::{INSTANCE, Path},
    store::properties,
    world::{World, set_field},
};

const POOLS: &str = "loadBalancerBackendAddressPools";

#[derive(Default)]
pub(crate) struct Pools {
    /// By the key of a pool, the ids of its IP configurations.
    members: HashMap<String, BTreeSet<String>>,
    /// By the key of an IP configuration, the keys of its pools.
    joined: HashMap<String, BTreeSet<String>>,
    /// The balancers whose pools have yet to show a change.
    outdated: BTreeSet<String>,
}

impl Pools {
    /// Takes note of a resource's new body, which is null if it is gone.
    pub(crate) fn note(&mut self, path: &Path, body: &Value) {
        if !path.kind.ends_with("/networkinterfaces/ipconfigurations") {
            return;
        }
        let named = body["properties"][POOLS].as_array().into_iter().flatten();
        let now: BTreeSet<String> = named.filter_map(|pool| Some(Path::new(pool["id"].as_str()?).key)).collect();
        let before = self.joined.insert(path.key.clone(), now.clone()).unwrap_or_default();
        for pool in now.symmetric_difference(&before) {
            let members = self.members.entry(pool.clone()).or_default();
            if now.contains(pool) {
                members.insert(path.id.clone());
            } else {
                members.remove(&path.id);
            }
            self.outdated.insert(Path::new(pool).parent().key);
        }
    }

    /// Gives a pool its members, whatever its body says.
    pub(crate) fn fill(&self, path: &Path, body: &mut Value) {
        if path.kind == "microsoft.network/loadbalancers/backendaddresspools" {
            let members = self.members.get(&path.key).filter(|members| !members.is_empty());
            let references = members.map(|members| members.iter().map(|id| json!({ "id": id })).collect());
            set_field(properties(body), "backendIPConfigurations", references);
        }
    }
}

impl World {
    /// Gives a balancer one new revision for all the NICs that came or went at one moment.
    pub(crate) fn update_pools(&mut self) {
        while let Some(balancer) = self.store.pools.as_mut().and_then(|pools| pools.outdated.pop_first()) {
            self.edit(&Path::new(&balancer), |_| {});
        }
    }

    /// A Uniform VM's NIC cannot be written. It is in the pools that the VM's network profile names.
    pub(crate) fn follow_network_profile(&mut self, machine: &Path) {
        let Some(instance) = self.store.get(machine).filter(|_| machine.kind == INSTANCE) else {
            return;
        };
        let nic = &instance.value()["properties"]["networkProfileConfiguration"]["networkInterfaceConfigurations"][0];
        let wanted = nic["properties"]["ipConfigurations"][0]["properties"].get(POOLS);
        let address = machine.join(&format!("networkInterfaces/{NODE_NIC}/ipConfigurations/{NODE_IP_CONFIGURATION}"));
        if self.store.get(&address).is_some_and(|address| address.value()["properties"].get(POOLS) != wanted) {
            self.edit(&address, |body| set_field(properties(body), POOLS, wanted.cloned()));
        }
    }
}
