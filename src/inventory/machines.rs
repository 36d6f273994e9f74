//! The index of a list of VMs: a scale set's, or a resource group's.

use std::collections::BTreeMap;

use ahash::AHashMap;
use serde::{Deserialize, Serialize};

use super::{
    indexes::{Index, fingerprint},
    resource_group::name_in,
    tags::Tags,
};
use crate::arm::document::OsProfile;

const POOL_TAGS: [&str; 2] = ["aks-managed-poolName", "poolName"];
const POOL_TYPE_TAG: &str = "aks-managed-agentpool-type";

/// Keys are in lower case, and values are places in `all`.
#[derive(Default)]
pub(super) struct Machines {
    all: Vec<Machine>,
    by_name: AHashMap<String, usize>,
    by_computer_name: AHashMap<String, usize>,
    pools: BTreeMap<String, Pool>,
    fingerprint: u64,
}

#[derive(Clone, Default)]
pub(super) struct Machine {
    pub(super) id: String,
    pub(super) computer_name: Option<String>,
    pub(super) provisioning_state: Option<String>,
    pub(super) power_state: Option<String>,
    /// The primary one first.
    pub(super) interfaces: Vec<String>,
    /// The name of the Flexible scale set that a VM outside a scale set's path belongs to.
    pub(super) flexible_set: Option<String>,
    pub(super) availability_set: Option<String>,
    pub(super) pool: Option<String>,
}

/// Plain VMs that carry the same pool tag.
pub(super) struct Pool {
    pub(super) name: String,
    /// Whether AKS manages it as a VMs pool.
    pub(super) is_managed: bool,
    pub(super) location: Option<String>,
    /// `None` if its VMs differ.
    pub(super) vm_size: Option<String>,
    /// Those of its first VM.
    pub(super) tags: Tags,
    members: Vec<usize>,
}

/// The states that the autoscaler knows.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum InstanceState {
    Creating,
    Running,
    Deleting,
    Gone,
}

#[derive(Deserialize)]
pub(super) struct Listed {
    id: String,
    location: Option<String>,
    #[serde(default)]
    tags: Tags,
    properties: Option<Properties>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    provisioning_state: Option<String>,
    hardware_profile: Option<HardwareProfile>,
    os_profile: Option<OsProfile>,
    network_profile: Option<NetworkProfile>,
    instance_view: Option<InstanceView>,
    virtual_machine_scale_set: Option<Reference>,
    availability_set: Option<Reference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HardwareProfile {
    vm_size: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NetworkProfile {
    network_interfaces: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
pub(super) struct Reference {
    pub(super) id: Option<String>,
    properties: Option<Rank>,
}

#[derive(Deserialize)]
struct Rank {
    primary: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct InstanceView {
    statuses: Option<Vec<Status>>,
}

#[derive(Deserialize)]
struct Status {
    code: Option<String>,
}

impl InstanceView {
    pub(super) fn power_state(self) -> Option<String> {
        let mut codes = self.statuses.into_iter().flatten().filter_map(|status| status.code);
        codes.find_map(|code| Some(code.to_ascii_lowercase().strip_prefix("powerstate/")?.to_owned()))
    }
}

impl Index for Machines {
    type Member = Listed;

    fn new(members: Vec<Listed>) -> Self {
        let mut machines =
            Self { fingerprint: fingerprint(members.iter().map(|vm| vm.id.as_str())), ..Self::default() };
        // A VM on its way out can be listed with an empty id.
        members.into_iter().filter(|listed| !listed.id.is_empty()).for_each(|listed| machines.add(listed));
        machines.all.shrink_to_fit();
        machines
    }

    fn weight(&self) -> usize {
        // The struct, its short strings, and its share of the maps.
        const FIXED: usize = size_of::<Machine>() + 320;
        let ids = |vm: &Machine| -> usize {
            vm.interfaces.iter().chain(&vm.availability_set).chain([&vm.id]).map(String::len).sum()
        };
        let pools: usize = self.pools().map(|pool| size_of::<Pool>() + pool.tags.weight()).sum();
        self.all.iter().map(|vm| FIXED + ids(vm)).sum::<usize>() + pools
    }

    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }
}

impl Machines {
    fn add(&mut self, Listed { id, location, tags, properties }: Listed) {
        let (properties, place) = (properties.unwrap_or_default(), self.all.len());
        // A VM can be on two pages, if the list changed between them.
        if *self.by_name.entry(name_in(&id).to_ascii_lowercase()).or_insert(place) != place {
            return;
        }
        let mut interfaces = properties.network_profile.and_then(|it| it.network_interfaces).unwrap_or_default();
        interfaces.sort_by_key(|nic| nic.properties.as_ref().and_then(|rank| rank.primary) != Some(true));
        let flexible_set = properties.virtual_machine_scale_set.and_then(|set| Some(name_in(&set.id?).to_owned()));
        let is_plain = flexible_set.is_none() && uniform_set_in(&id).is_none();
        let pool = POOL_TAGS.iter().find_map(|key| tags.get(key).filter(|name| is_plain && !name.is_empty()));
        let machine = Machine {
            id,
            computer_name: properties.os_profile.and_then(|it| it.computer_name).filter(|name| !name.is_empty()),
            provisioning_state: properties.provisioning_state,
            power_state: properties.instance_view.and_then(InstanceView::power_state),
            interfaces: interfaces.into_iter().filter_map(|nic| nic.id).collect(),
            flexible_set,
            availability_set: properties.availability_set.and_then(|set| set.id),
            pool: pool.map(str::to_owned),
        };
        if let Some(name) = machine.computer_name.as_ref().filter(|_| machine.is_node()) {
            let holder = self.by_computer_name.entry(name.to_ascii_lowercase()).or_insert(place);
            // A replacement takes the name from the VM that it replaces.
            if self.all.get(*holder).is_some_and(|earlier| earlier.state() == InstanceState::Deleting) {
                *holder = place;
            }
        }
        if let Some(name) = &machine.pool {
            let vm_size = properties.hardware_profile.and_then(|profile| profile.vm_size);
            let is_managed = tags.get(POOL_TYPE_TAG).is_some_and(|kind| kind.eq_ignore_ascii_case("VirtualMachines"));
            let pool = self.pools.entry(name.to_ascii_lowercase()).or_insert_with(|| Pool {
                name: name.clone(),
                is_managed,
                location,
                vm_size: vm_size.clone(),
                tags,
                members: Vec::new(),
            });
            pool.is_managed |= is_managed;
            pool.vm_size.take_if(|size| vm_size.is_none_or(|own| !own.eq_ignore_ascii_case(size)));
            pool.members.push(place);
        }
        self.all.push(machine);
    }

    pub(super) fn all(&self) -> &[Machine] {
        &self.all
    }

    /// By the last segment of its id, which in a Uniform scale set is its instance id.
    pub(super) fn named(&self, name: &str) -> Option<&Machine> {
        self.all.get(*self.by_name.get(&name.to_ascii_lowercase())?)
    }

    pub(super) fn with_computer_name(&self, name: &str) -> Option<&Machine> {
        self.all.get(*self.by_computer_name.get(&name.to_ascii_lowercase())?)
    }

    pub(super) fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.values()
    }

    pub(super) fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.get(&name.to_ascii_lowercase())
    }

    pub(super) fn in_pool(&self, name: &str) -> impl Iterator<Item = &Machine> {
        self.pool(name).into_iter().flat_map(|pool| &pool.members).filter_map(|place| self.all.get(*place))
    }
}

impl Pool {
    pub(super) fn size(&self) -> u64 {
        self.members.len() as u64
    }
}

impl Machine {
    pub(super) fn name(&self) -> &str {
        name_in(&self.id)
    }

    pub(super) fn state(&self) -> InstanceState {
        match &self.provisioning_state {
            Some(state) if state.eq_ignore_ascii_case("Deleting") => InstanceState::Deleting,
            Some(state) if state.eq_ignore_ascii_case("Creating") => InstanceState::Creating,
            _ => InstanceState::Running,
        }
    }

    /// False while the VM is being created.
    pub(super) fn is_node(&self) -> bool {
        self.computer_name.is_some() && !self.interfaces.is_empty() || self.state() == InstanceState::Deleting
    }

    pub(super) fn scale_set(&self) -> Option<&str> {
        uniform_set_in(&self.id).or(self.flexible_set.as_deref())
    }
}

fn uniform_set_in(id: &str) -> Option<&str> {
    let mut segments = id.rsplit('/').skip(2);
    let name = segments.next()?;
    segments.next()?.eq_ignore_ascii_case("virtualMachineScaleSets").then_some(name)
}
