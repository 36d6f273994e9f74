//! The index of a resource group's scale sets.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    indexes::{Index, fingerprint},
    resource_group::{ResourceGroup, Target, name_in},
    tags::Tags,
};

pub(super) struct ScaleSets {
    /// By name in lower case.
    by_name: BTreeMap<String, ScaleSet>,
    fingerprint: u64,
}

#[derive(Deserialize)]
pub(super) struct ScaleSet {
    pub(super) id: String,
    pub(super) location: Option<String>,
    #[serde(default)]
    pub(super) tags: Tags,
    sku: Option<Sku>,
    properties: Option<Properties>,
}

#[derive(Deserialize)]
struct Sku {
    name: Option<String>,
    capacity: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    orchestration_mode: Option<String>,
    virtual_machine_profile: Option<MachineProfile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MachineProfile {
    os_profile: Option<OsProfile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OsProfile {
    computer_name_prefix: Option<String>,
}

impl Index for ScaleSets {
    type Member = ScaleSet;

    fn new(members: Vec<ScaleSet>) -> Self {
        Self {
            fingerprint: fingerprint(members.iter().map(|set| set.id.as_str())),
            by_name: members.into_iter().map(|set| (set.name().to_ascii_lowercase(), set)).collect(),
        }
    }

    fn weight(&self) -> usize {
        self.iter().map(|set| size_of::<ScaleSet>() + 2 * set.id.len() + set.tags.weight()).sum()
    }

    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }
}

impl ScaleSets {
    pub(super) fn iter(&self) -> impl Iterator<Item = &ScaleSet> {
        self.by_name.values()
    }

    pub(super) fn named(&self, name: &str) -> Option<&ScaleSet> {
        self.by_name.get(&name.to_ascii_lowercase())
    }

    pub(super) fn any_is_flexible(&self) -> bool {
        self.iter().any(ScaleSet::is_flexible)
    }
}

impl ScaleSet {
    pub(super) fn name(&self) -> &str {
        name_in(&self.id)
    }

    pub(super) fn is_flexible(&self) -> bool {
        let mode = self.properties.as_ref().and_then(|properties| properties.orchestration_mode.as_deref());
        mode.is_some_and(|mode| mode.eq_ignore_ascii_case("Flexible"))
    }

    pub(super) fn capacity(&self) -> Option<u64> {
        self.sku.as_ref()?.capacity?.try_into().ok()
    }

    pub(super) fn vm_size(&self) -> Option<&str> {
        self.sku.as_ref()?.name.as_deref()
    }

    pub(super) fn computer_name_prefix(&self) -> Option<&str> {
        let profile = self.properties.as_ref()?.virtual_machine_profile.as_ref()?;
        profile.os_profile.as_ref()?.computer_name_prefix.as_deref().filter(|prefix| !prefix.is_empty())
    }

    /// The list of its VMs, with their power states.
    pub(super) fn machines(&self, group: &ResourceGroup) -> Target {
        if self.is_flexible() { group.flexible_machines(&self.id) } else { group.uniform_machines(self.name()) }
    }
}
