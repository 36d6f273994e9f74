//! What a request asks for in its query, over the config's defaults.

use super::{resource_group::is_name, selection::Selection};
use crate::config::InventoryConfig;

/// Each costs at least two lists for an unknown node.
const MAX_EXTRA_GROUPS: usize = 32;

const PARAMETERS: &str = "nodes, discover, providerID, ips, extraResourceGroups and skipPlainVMs";

#[derive(Clone)]
pub(super) struct Options {
    pub(super) selection: Selection,
    pub(super) extra_groups: Vec<String>,
    pub(super) skips_plain_vms: bool,
    pub(super) wants_addresses: bool,
    pub(super) provider_id: Option<String>,
}

impl Options {
    pub(super) fn configured(config: &InventoryConfig) -> Result<Self, String> {
        Ok(Self {
            selection: Selection::new(config.nodes.clone(), config.discover.clone())?,
            extra_groups: checked_groups(config.extra_resource_groups.clone())?,
            skips_plain_vms: config.skip_plain_vms,
            wants_addresses: false,
            provider_id: None,
        })
    }

    /// What the query sets replaces the default; `nodes` and `discover` count as one setting.
    pub(super) fn with_query(&self, query: &str) -> Result<Self, String> {
        let mut options = self.clone();
        let (mut named, mut discover, mut extra_groups) = (Vec::new(), Vec::new(), None::<Vec<String>>);
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            match key.to_ascii_lowercase().as_str() {
                "nodes" => named.push(value.parse()?),
                "discover" => discover.push(value.parse()?),
                "extraresourcegroups" => {
                    let names = value.split(',').map(str::trim).filter(|name| !name.is_empty());
                    extra_groups.get_or_insert_default().extend(names.map(str::to_owned));
                }
                "skipplainvms" => options.skips_plain_vms = flag(&key, &value)?,
                "ips" => options.wants_addresses = flag(&key, &value)?,
                "providerid" if options.provider_id.is_some() => return Err("providerID is given twice".into()),
                "providerid" => options.provider_id = Some(value.into_owned()),
                // Clients that are made for ARM add it to every request.
                "api-version" => {}
                _ => return Err(format!("{key:?} is not a parameter; there are {PARAMETERS}")),
            }
        }
        if !named.is_empty() || !discover.is_empty() {
            options.selection = Selection::new(named, discover)?;
        }
        if let Some(groups) = extra_groups {
            options.extra_groups = checked_groups(groups)?;
        }
        Ok(options)
    }
}

fn flag(key: &str, value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "" | "true" => Ok(true),
        "false" => Ok(false),
        _ => Err(format!("{key} must be true or false, not {value:?}")),
    }
}

fn checked_groups(groups: Vec<String>) -> Result<Vec<String>, String> {
    if groups.len() > MAX_EXTRA_GROUPS {
        return Err(format!("at most {MAX_EXTRA_GROUPS} extra resource groups can be searched"));
    }
    match groups.iter().find(|name| !is_name(name)) {
        Some(name) => Err(format!("{name:?} is not the name of a resource group")),
        None => Ok(groups),
    }
}
