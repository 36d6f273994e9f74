//! Settings for the inventory API, and the two specs that choose node groups.

use std::{fmt, str::FromStr};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// The `[inventory]` section.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct InventoryConfig {
    /// Groups by name, for requests that choose none themselves.
    pub nodes: Vec<NodesSpec>,
    /// Scale sets by tag, for requests that choose no groups themselves.
    pub discover: Vec<DiscoverSpec>,
    /// Resource groups to search for a node, after the one in the URL.
    pub extra_resource_groups: Vec<String>,
    /// Ignores VMs that belong to no scale set.
    pub skip_plain_vms: bool,
    /// The bytes that all indexes may hold.
    pub max_size: ByteSize,
}

impl Default for InventoryConfig {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            discover: Vec::new(),
            extra_resource_groups: Vec::new(),
            skip_plain_vms: false,
            max_size: ByteSize::mib(64),
        }
    }
}

/// `MIN:MAX:NAME`, as the cluster autoscaler's `--nodes` takes it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct NodesSpec {
    pub(crate) min: u32,
    pub(crate) max: u32,
    pub(crate) name: String,
}

impl FromStr for NodesSpec {
    type Err = String;

    fn from_str(spec: &str) -> Result<Self, String> {
        let parse = || {
            let [min, max, name] = spec.splitn(3, ':').collect::<Vec<_>>()[..] else {
                return Err("it must be MIN:MAX:NAME".to_owned());
            };
            let (min, max, name) = (parse_bound("min", min)?, parse_bound("max", max)?, name.trim().to_owned());
            check_order(min, max)?;
            if name.is_empty() { Err("the name is empty".to_owned()) } else { Ok(Self { min, max, name }) }
        };
        parse().map_err(|cause| format!("bad nodes spec {spec:?}: {cause}"))
    }
}

impl fmt::Display for NodesSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.min, self.max, self.name)
    }
}

/// `key=value,...`, as the cluster autoscaler's `--node-group-auto-discovery` takes it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct DiscoverSpec {
    /// Never empty.
    pub(crate) tags: Vec<(String, String)>,
    /// For a scale set with no `min` tag.
    pub(crate) min: Option<u32>,
    /// For a scale set with no `max` tag.
    pub(crate) max: Option<u32>,
}

impl DiscoverSpec {
    fn parse(spec: &str) -> Result<Self, String> {
        let pairs = match spec.split_once(':') {
            Some(("label", pairs)) => pairs,
            Some((prefix, _)) if !prefix.contains('=') => {
                return Err(format!("{prefix:?} is not the prefix \"label\""));
            }
            _ => spec,
        };
        let mut parsed = Self { tags: Vec::new(), min: None, max: None };
        for pair in pairs.split(',') {
            match pair.split('=').map(str::trim).collect::<Vec<_>>()[..] {
                ["min", min] => parsed.min = Some(parse_bound("min", min)?),
                ["max", max] => parsed.max = Some(parse_bound("max", max)?),
                [key, value] if !key.is_empty() && !value.is_empty() => parsed.tags.push((key.into(), value.into())),
                _ => return Err(format!("{pair:?} is not key=value")),
            }
        }
        check_order(parsed.min.unwrap_or(0), parsed.max.unwrap_or(u32::MAX))?;
        if parsed.tags.is_empty() { Err("it names no tag".into()) } else { Ok(parsed) }
    }
}

impl FromStr for DiscoverSpec {
    type Err = String;

    fn from_str(spec: &str) -> Result<Self, String> {
        Self::parse(spec).map_err(|cause| format!("bad discover spec {spec:?}: {cause}"))
    }
}

impl fmt::Display for DiscoverSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pairs: Vec<_> = self.tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
        pairs.extend(self.min.map(|min| format!("min={min}")));
        pairs.extend(self.max.map(|max| format!("max={max}")));
        write!(f, "label:{}", pairs.join(","))
    }
}

macro_rules! stored_as_text {
    ($($spec:ty),*) => {$(
        impl TryFrom<String> for $spec {
            type Error = String;

            fn try_from(spec: String) -> Result<Self, String> {
                spec.parse()
            }
        }

        impl From<$spec> for String {
            fn from(spec: $spec) -> Self {
                spec.to_string()
            }
        }
    )*};
}

stored_as_text!(NodesSpec, DiscoverSpec);

pub(crate) fn parse_bound(name: &str, text: &str) -> Result<u32, String> {
    match text.trim().parse::<i64>() {
        Ok(..0) => Err(format!("{name} {text:?} is negative")),
        Ok(bound) => bound.try_into().map_err(|_| format!("{name} {text:?} is too large")),
        Err(_) => Err(format!("{name} {text:?} is not a whole number")),
    }
}

pub(crate) fn check_order(min: u32, max: u32) -> Result<(), String> {
    if min <= max { Ok(()) } else { Err(format!("min {min} is above max {max}")) }
}
