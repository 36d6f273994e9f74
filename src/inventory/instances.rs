//! The routes that go from a group to its instances, and from a provider id to its group.

use std::sync::Arc;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use quick_cache::sync::Cache;
use serde::Serialize;

use super::{
    machines::{InstanceState, Machine, Machines},
    options::Options,
    problem::Problem,
    reader::Reader,
    refresh::{Refreshed, refresh},
    resource_group::{ResourceGroup, Target, provider_id},
    scale_sets::ScaleSets,
};
use crate::{
    arm::{digest::Digest, path::ArmPath},
    store::Key,
    task::offload,
};

const MAX_UNOWNED: usize = 16_384;
const BYTES_PER_INSTANCE: usize = 256;

#[derive(Serialize)]
struct Instances<'a> {
    value: Vec<Instance<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Instance<'a> {
    #[serde(rename = "providerID")]
    provider_id: String,
    state: InstanceState,
    provisioning_state: Option<&'a str>,
    power_state: Option<&'a str>,
}

#[derive(Default, Serialize)]
pub(super) struct Ownership {
    /// `None` if no list was searched for it.
    exists: Option<bool>,
    state: Option<InstanceState>,
    group: Option<String>,
}

/// Ids that a refresh did not find, each with the fingerprint of the lists that lacked it.
///
/// An id that is asked for over and over would otherwise use up the refresh that a new VM needs.
pub(super) struct Unowned(Cache<Key, u64>);

/// A provider id that names a VM, in lower case.
struct VmId {
    digest: Digest,
    group: ResourceGroup,
    scale_set: Option<String>,
    name: String,
}

pub(super) async fn of_group(
    reader: &Reader,
    home: &ResourceGroup,
    name: String,
    options: &Options,
) -> Result<Response, Problem> {
    let unknown =
        || Problem::not_found("NodeGroupNotFound", format!("{name:?} is not among the node groups of {:?}", home.name));
    let sets = reader.list::<ScaleSets>(&home.scale_sets()).await?;
    let (list, is_pool) = match sets.named(&name) {
        Some(set) if options.selection.of_scale_set(set).is_chosen() => (set.machines(home), false),
        None if !options.skips_plain_vms => (home.machines(), true),
        _ => return Err(unknown()),
    };
    let machines = reader.list::<Machines>(&list).await?;
    if is_pool {
        options.selection.of_pool(machines.pool(&name).ok_or_else(unknown)?)?.ok_or_else(unknown)?;
    }
    let is_in_set = |name: &str, vm: &Machine| vm.scale_set().is_some_and(|set| set.eq_ignore_ascii_case(name));
    let bytes = machines.all().len() * BYTES_PER_INSTANCE;
    let render = move || {
        let value = match is_pool {
            true => machines.in_pool(&name).map(Instance::from).collect(),
            false => machines.all().iter().filter(|vm| is_in_set(&name, vm)).map(Instance::from).collect(),
        };
        Json(Instances { value }).into_response()
    };
    Ok(offload(bytes, render).await)
}

pub(super) async fn ownership(
    reader: &Arc<Reader>,
    home: &ResourceGroup,
    provider_id: &str,
    options: &Options,
) -> Result<Ownership, Problem> {
    let Some(id) = VmId::parse(provider_id) else { return Ok(Ownership::default()) };
    if let Some(known) = id.search(reader, home, options).await? {
        return Ok(known);
    }
    let absent = Ownership { exists: Some(false), ..Ownership::default() };
    let Unowned(unowned) = &reader.inventory.unowned;
    let key = reader.principal().map(|principal| Key(principal, id.digest));
    if key.and_then(|key| unowned.get(&key)) == Some(reader.fingerprint()) {
        return Ok(absent);
    }
    let refreshed = refresh(reader, home).await?;
    let known = id.search(reader, home, options).await?;
    if let (None, Refreshed::ForThis, Some(key)) = (&known, refreshed, key) {
        unowned.insert(key, reader.fingerprint());
    }
    Ok(known.unwrap_or(absent))
}

impl VmId {
    fn parse(provider_id: &str) -> Option<Self> {
        let (_, path) =
            provider_id.trim().split_once("://").filter(|(cloud, _)| cloud.eq_ignore_ascii_case("azure"))?;
        let path = ArmPath::parse(path);
        let provided = path.provided().filter(|provided| provided.namespace == "microsoft.compute")?;
        let (scale_set, name) = match provided.segments[..] {
            ["virtualmachines", name] => (None, name),
            ["virtualmachinescalesets", scale_set, "virtualmachines", name] => (Some(scale_set.to_owned()), name),
            _ => return None,
        };
        Some(Self {
            digest: Digest::of_id(path.as_str()),
            group: ResourceGroup::of(&path)?,
            scale_set,
            name: name.into(),
        })
    }

    /// `None` if neither the lists nor the tombstones know the id.
    async fn search(
        &self,
        reader: &Reader,
        home: &ResourceGroup,
        options: &Options,
    ) -> Result<Option<Ownership>, Problem> {
        let sets = reader.list::<ScaleSets>(&self.group.scale_sets()).await?;
        let list = match self.scale_set.as_deref().map(|name| (name, sets.named(name))) {
            Some((name, None)) => return Ok(buried(reader, &self.group.scale_sets(), name)),
            Some((name, Some(set))) if !set.is_flexible() => self.group.uniform_machines(name),
            None if options.skips_plain_vms && !sets.any_is_flexible() => return Ok(Some(Ownership::default())),
            _ => self.group.machines(),
        };
        let machines = reader.list::<Machines>(&list).await?;
        let is_in_named_set = |vm: &&Machine| {
            self.scale_set
                .as_ref()
                .is_none_or(|named| vm.scale_set().is_some_and(|set| set.eq_ignore_ascii_case(named)))
        };
        let Some(machine) = machines.named(&self.name).filter(is_in_named_set) else {
            return Ok(buried(reader, &list, &self.name));
        };
        let pool = machine.pool.as_deref().filter(|name| !options.skips_plain_vms && sets.named(name).is_none());
        let group = match (machine.scale_set().and_then(|name| sets.named(name)), pool.and_then(|it| machines.pool(it)))
        {
            _ if self.group != *home => None,
            (Some(set), _) => options.selection.of_scale_set(set).is_chosen().then(|| set.name().to_owned()),
            (None, Some(pool)) => options.selection.of_pool(pool)?.map(|_| pool.name.clone()),
            (None, None) => None,
        };
        Ok(Some(Ownership { exists: Some(true), state: Some(machine.state()), group }))
    }
}

fn buried(reader: &Reader, list: &Target, name: &str) -> Option<Ownership> {
    reader.has_tombstone(list, name).then_some(Ownership {
        exists: Some(false),
        state: Some(InstanceState::Gone),
        group: None,
    })
}

impl<'a> From<&'a Machine> for Instance<'a> {
    fn from(machine: &'a Machine) -> Self {
        Self {
            provider_id: provider_id(&machine.id),
            state: machine.state(),
            provisioning_state: machine.provisioning_state.as_deref(),
            power_state: machine.power_state.as_deref(),
        }
    }
}

impl Unowned {
    pub(super) fn new() -> Self {
        Self(Cache::new(MAX_UNOWNED))
    }
}
