//! Which scale sets and pools count as node groups, and within what bounds.

use ahash::AHashSet;
use serde::Serialize;

use super::{machines::Pool, problem::Problem, scale_sets::ScaleSet};
use crate::config::{DiscoverSpec, NodesSpec, check_order, parse_bound};

#[derive(Clone)]
pub(super) struct Selection {
    named: Vec<NodesSpec>,
    discover: Vec<DiscoverSpec>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Bounds {
    min: Option<u32>,
    max: Option<u32>,
}

pub(super) enum Verdict {
    Chosen(Bounds),
    NotChosen,
    /// Discovered, but left out for this reason.
    Unusable(String),
}

impl Selection {
    pub(super) fn new(named: Vec<NodesSpec>, discover: Vec<DiscoverSpec>) -> Result<Self, String> {
        let mut names = AHashSet::new();
        match named.iter().find(|spec| !names.insert(spec.name.to_ascii_lowercase())) {
            Some(spec) => Err(format!("two nodes specs name {:?}", spec.name)),
            None => Ok(Self { named, discover }),
        }
    }

    pub(super) fn is_everything(&self) -> bool {
        self.named.is_empty() && self.discover.is_empty()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.named.iter().map(|spec| spec.name.as_str())
    }

    fn naming(&self, name: &str) -> Option<&NodesSpec> {
        self.named.iter().find(|spec| spec.name.eq_ignore_ascii_case(name))
    }

    pub(super) fn of_scale_set(&self, set: &ScaleSet) -> Verdict {
        if let Some(spec) = self.naming(set.name()) {
            return Verdict::Chosen(spec.into());
        }
        if self.is_everything() {
            return Verdict::Chosen(self.tagged_bounds(set).unwrap_or_default());
        }
        // As in the autoscaler, a set has to match every spec.
        let mut wanted = self.discover.iter().flat_map(|spec| &spec.tags);
        if self.discover.is_empty() || !wanted.all(|(key, value)| set.tags.get(key) == Some(value)) {
            return Verdict::NotChosen;
        }
        self.tagged_bounds(set).map_or_else(Verdict::Unusable, Verdict::Chosen)
    }

    /// `None` for a pool that is not chosen.
    pub(super) fn of_pool(&self, pool: &Pool) -> Result<Option<Bounds>, Problem> {
        match self.naming(&pool.name) {
            Some(spec) if spec.min == 0 => Err(Problem::bad_request(format_args!(
                "bad nodes spec {:?}: it names a pool of VMs, and only a scale set may have a minimum of 0",
                spec.to_string()
            ))),
            Some(spec) => Ok(Some(spec.into())),
            None => Ok(self.is_everything().then(Bounds::default)),
        }
    }

    /// A set's own tags come first, then the narrowest bounds that the specs give.
    fn tagged_bounds(&self, set: &ScaleSet) -> Result<Bounds, String> {
        let bound = |name, fallback: Option<u32>| match set.tags.get(name) {
            Some(text) => parse_bound(name, text),
            None => fallback.ok_or_else(|| format!("it has no {name} tag")),
        };
        let min = bound("min", self.discover.iter().filter_map(|spec| spec.min).max())?;
        let max = bound("max", self.discover.iter().filter_map(|spec| spec.max).min())?;
        check_order(min, max).map(|()| Bounds { min: Some(min), max: Some(max) })
    }
}

impl From<&NodesSpec> for Bounds {
    fn from(spec: &NodesSpec) -> Self {
        Self { min: Some(spec.min), max: Some(spec.max) }
    }
}

impl Verdict {
    pub(super) fn is_chosen(&self) -> bool {
        matches!(self, Self::Chosen(_))
    }
}
