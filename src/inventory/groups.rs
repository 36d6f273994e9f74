//! The `nodeGroups` route.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use serde::Serialize;

use super::{
    machines::{Machines, Pool},
    options::Options,
    problem::Problem,
    reader::Reader,
    resource_group::ResourceGroup,
    scale_sets::{ScaleSet, ScaleSets},
    selection::{Bounds, Verdict},
    skus::{Resources, Skus},
};

#[derive(Default, Serialize)]
pub(super) struct NodeGroups {
    value: Vec<NodeGroup>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct NodeGroup {
    name: String,
    kind: Kind,
    #[serde(flatten)]
    bounds: Bounds,
    size: Option<u64>,
    options: BTreeMap<String, String>,
    location: Option<String>,
    sku: Option<String>,
    #[serde(flatten)]
    resources: Option<Resources>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Kind {
    Uniform,
    Flexible,
    VirtualMachines,
    AvailabilitySet,
}

pub(super) async fn list(reader: &Reader, home: &ResourceGroup, options: &Options) -> Result<NodeGroups, Problem> {
    let (selection, mut groups) = (&options.selection, NodeGroups::default());
    let sets = reader.list::<ScaleSets>(&home.scale_sets()).await?;
    for set in sets.iter() {
        match selection.of_scale_set(set) {
            Verdict::Chosen(bounds) => groups.value.push(NodeGroup::of_scale_set(set, bounds)),
            Verdict::Unusable(cause) => groups.warnings.push(format!("{} is left out: {cause}", set.name())),
            Verdict::NotChosen => {}
        }
    }
    let may_choose_pools = selection.is_everything() || selection.names().any(|name| sets.named(name).is_none());
    if may_choose_pools && !options.skips_plain_vms {
        for pool in reader.list::<Machines>(&home.machines()).await?.pools() {
            match sets.named(&pool.name) {
                None => groups.value.extend(selection.of_pool(pool)?.map(|bounds| NodeGroup::of_pool(pool, bounds))),
                Some(_) => {
                    groups.warnings.push(format!("the pool {} is left out: a scale set has its name", pool.name))
                }
            }
        }
    }
    let is_listed = |name: &&str| groups.value.iter().any(|group| group.name.eq_ignore_ascii_case(name));
    let vanished = selection.names().filter(|name| !is_listed(name));
    groups.warnings.extend(vanished.map(|name| format!("{name} is left out: there is no such group")));
    groups.value.sort_by_cached_key(|group| group.name.to_ascii_lowercase());
    add_resources(reader, home, &mut groups.value).await;
    Ok(groups)
}

async fn add_resources(reader: &Reader, home: &ResourceGroup, groups: &mut [NodeGroup]) {
    let sized = groups.iter().filter(|group| group.sku.is_some());
    let locations: BTreeSet<_> =
        sized.filter_map(|group| Some(group.location.as_ref()?.to_ascii_lowercase())).collect();
    let lists = join_all(locations.iter().map(|location| Skus::read(reader, home, location))).await;
    for group in groups {
        if let (Some(location), Some(sku)) = (&group.location, &group.sku) {
            group.resources = lists.iter().flatten().find_map(|skus| skus.resources(location, sku));
        }
    }
}

impl NodeGroup {
    fn of_scale_set(set: &ScaleSet, bounds: Bounds) -> Self {
        Self {
            name: set.name().to_owned(),
            kind: if set.is_flexible() { Kind::Flexible } else { Kind::Uniform },
            bounds,
            size: set.capacity(),
            options: set.tags.options(),
            location: set.location.clone(),
            sku: set.vm_size().map(str::to_owned),
            resources: None,
        }
    }

    fn of_pool(pool: &Pool, bounds: Bounds) -> Self {
        Self {
            name: pool.name.clone(),
            kind: if pool.is_managed { Kind::VirtualMachines } else { Kind::AvailabilitySet },
            bounds,
            size: Some(pool.size()),
            options: pool.tags.options(),
            location: pool.location.clone(),
            sku: pool.vm_size.clone(),
            resources: None,
        }
    }
}
