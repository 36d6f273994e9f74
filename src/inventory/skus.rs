//! What a VM size holds, from the SKU list of its location.

use std::{sync::Arc, time::Duration};

use ahash::AHashMap;
use http::StatusCode;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::{indexes::Index, reader::Reader, resource_group::ResourceGroup};
use crate::{arm::digest::Digest, store::Key};

/// The fetch goes on after this, and a later request finds it in the cache.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A role on one resource group cannot read the list, and would otherwise ask at every request.
const AFTER_REFUSAL: Duration = Duration::from_secs(60);
const MAX_REFUSALS: usize = 4096;

/// By location and name, in lower case.
pub(super) struct Skus(AHashMap<(String, String), Resources>);

#[derive(Clone, Copy, Serialize)]
pub(super) struct Resources {
    #[serde(skip_serializing_if = "Option::is_none")]
    cores: Option<u32>,
    #[serde(rename = "memoryGiB", skip_serializing_if = "Option::is_none")]
    memory: Option<f64>,
    gpus: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Listed {
    resource_type: Option<String>,
    name: Option<String>,
    locations: Option<Vec<String>>,
    capabilities: Option<Vec<Capability>>,
}

#[derive(Deserialize)]
struct Capability {
    name: Option<String>,
    value: Option<String>,
}

impl Listed {
    fn capability<T: std::str::FromStr>(&self, wanted: &str) -> Option<T> {
        let is_wanted = |it: &&Capability| it.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(wanted));
        self.capabilities.iter().flatten().find(is_wanted)?.value.as_ref()?.parse().ok()
    }
}

impl Index for Skus {
    type Member = Listed;

    fn new(members: Vec<Listed>) -> Self {
        let mut sizes = AHashMap::new();
        for sku in members {
            let is_vm_size = sku.resource_type.as_ref().is_some_and(|it| it.eq_ignore_ascii_case("virtualMachines"));
            let Some(name) = sku.name.as_ref().filter(|_| is_vm_size) else { continue };
            let resources = Resources {
                cores: sku.capability("vCPUs"),
                memory: sku.capability("MemoryGB"),
                gpus: sku.capability("GPUs").unwrap_or(0),
            };
            sizes.extend(sku.locations.iter().flatten().map(|location| (key(location, name), resources)));
        }
        Self(sizes)
    }

    fn weight(&self) -> usize {
        self.0.len() * 192
    }
}

impl Skus {
    /// `None` if the list is unavailable, for whatever reason.
    pub(super) async fn read(reader: &Reader, group: &ResourceGroup, location: &str) -> Option<Arc<Self>> {
        let Refusals(refusals) = &reader.inventory.sku_refusals;
        let caller = reader.principal().map(|principal| Key(principal, Digest::of(&[&group.subscription])));
        if caller.and_then(|caller| refusals.get(&caller)).is_some_and(|at| at.elapsed() < AFTER_REFUSAL) {
            return None;
        }
        let skus = timeout(TIMEOUT, reader.list(&group.skus(location))).await.ok()?;
        if let (Err(problem), Some(caller)) = (&skus, caller)
            && problem.arm_status() == Some(StatusCode::FORBIDDEN)
        {
            refusals.insert(caller, Instant::now());
        }
        skus.ok()
    }

    pub(super) fn resources(&self, location: &str, vm_size: &str) -> Option<Resources> {
        self.0.get(&key(location, vm_size)).copied()
    }
}

fn key(location: &str, name: &str) -> (String, String) {
    (location.to_ascii_lowercase(), name.to_ascii_lowercase())
}

/// When ARM last refused a principal a subscription's SKU list.
pub(super) struct Refusals(Cache<Key, Instant>);

impl Refusals {
    pub(super) fn new() -> Self {
        Self(Cache::new(MAX_REFUSALS))
    }
}
