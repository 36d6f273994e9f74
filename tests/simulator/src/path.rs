//! ARM paths, which compare without case.

pub(crate) const SCALE_SET: &str = "microsoft.compute/virtualmachinescalesets";
pub(crate) const INSTANCE: &str = "microsoft.compute/virtualmachinescalesets/virtualmachines";
pub(crate) const VM: &str = "microsoft.compute/virtualmachines";
pub(crate) const DISK: &str = "microsoft.compute/disks";
pub(crate) const AVAILABILITY_SET: &str = "microsoft.compute/availabilitysets";
pub(crate) const ZONE: &str = "microsoft.network/dnszones";
pub(crate) const PRIVATE_ZONE: &str = "microsoft.network/privatednszones";
pub(crate) const GROUP: &str = "subscriptions/resourcegroups";

/// Segments in the id of a resource group.
pub(crate) const GROUP_DEPTH: usize = 4;
/// Segments in the id of a top-level resource.
pub(crate) const TOP_DEPTH: usize = 8;

/// The path of a resource, a list or an action.
#[derive(Clone, Debug)]
pub(crate) struct Path {
    /// As spelled, without empty segments.
    pub(crate) id: String,
    /// In lower case.
    pub(crate) key: String,
    /// The type in lower case, such as `microsoft.compute/disks`.
    pub(crate) kind: String,
    pub(crate) depth: usize,
}

impl Path {
    pub(crate) fn new(text: &str) -> Self {
        let mut segments: Vec<&str> = text.split('/').filter(|s| !s.is_empty()).collect();
        if segments.get(2).is_some_and(|s| s.eq_ignore_ascii_case("resourceGroups")) {
            segments[2] = "resourceGroups";
        }
        let id = format!("/{}", segments.join("/"));
        Self { key: id.to_ascii_lowercase(), kind: type_of(&segments).to_ascii_lowercase(), depth: segments.len(), id }
    }

    /// The type as spelled in the path.
    pub(crate) fn type_name(&self) -> String {
        type_of(&self.id.split('/').skip(1).collect::<Vec<_>>())
    }

    /// One segment, in lower case; empty past the end.
    pub(crate) fn segment(&self, index: usize) -> &str {
        self.key.split('/').nth(index + 1).unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.id.rsplit('/').next().unwrap_or_default()
    }

    pub(crate) fn prefix(&self, depth: usize) -> Self {
        Self::new(leading(&self.id, depth))
    }

    /// The resource that holds this resource, list or action.
    pub(crate) fn parent(&self) -> Self {
        self.prefix(self.depth.saturating_sub(if self.is_member() { 2 } else { 1 }))
    }

    pub(crate) fn join(&self, tail: &str) -> Self {
        Self::new(&format!("{}/{tail}", self.id))
    }

    pub(crate) fn is_member(&self) -> bool {
        self.depth.is_multiple_of(2)
    }

    pub(crate) fn group(&self) -> Option<&str> {
        (self.depth >= GROUP_DEPTH && self.segment(2) == "resourcegroups").then(|| self.segment(3))
    }

    pub(crate) fn is_compute(&self) -> bool {
        self.kind.starts_with("microsoft.compute/") && !self.is_scale_set_network()
    }

    pub(crate) fn is_network(&self) -> bool {
        self.kind.starts_with("microsoft.network/") || self.is_scale_set_network()
    }

    pub(crate) fn is_dns(&self) -> bool {
        self.kind.starts_with(ZONE) || self.kind.starts_with(PRIVATE_ZONE)
    }

    pub(crate) fn is_record_set(&self) -> bool {
        self.is_dns() && self.depth == TOP_DEPTH + 2 && !self.kind.ends_with("/virtualnetworklinks")
    }

    pub(crate) fn is_machine(&self) -> bool {
        self.kind == VM || self.kind == INSTANCE
    }

    /// A scale set's NICs and public IPs are served by Network, under a Compute path.
    pub(crate) fn is_scale_set_network(&self) -> bool {
        self.kind.starts_with(SCALE_SET)
            && (self.kind.contains("/networkinterfaces") || self.kind.ends_with("/publicipaddresses"))
    }

    /// The keys of the lists that show this resource.
    pub(crate) fn lists(&self) -> Vec<String> {
        let mut lists = vec![leading(&self.key, self.depth.saturating_sub(1)).to_owned()];
        if self.depth == TOP_DEPTH && self.group().is_some() {
            let subscription = leading(&self.key, 2);
            lists.push(format!("{subscription}/providers/{}", self.kind));
            lists.push(format!("{subscription}/resources"));
            lists.push(format!("{}/resources", leading(&self.key, GROUP_DEPTH)));
        } else if self.is_scale_set_network() && !self.kind.ends_with("/ipconfigurations") {
            let collection = self.segment(self.depth - 2);
            lists.push(format!("{}/{collection}", leading(&self.key, TOP_DEPTH)));
        } else if self.is_record_set() {
            lists.extend(["all", "recordsets"].map(|name| format!("{}/{name}", leading(&self.key, TOP_DEPTH))));
        }
        lists
    }
}

fn leading(path: &str, depth: usize) -> &str {
    path.match_indices('/').nth(depth).map_or(path, |(end, _)| &path[..end])
}

fn type_of(segments: &[&str]) -> String {
    let provider = (0..segments.len().saturating_sub(2))
        .step_by(2)
        .rfind(|&index| segments[index].eq_ignore_ascii_case("providers"));
    let (namespace, rest) = match provider {
        Some(index) => (Some(&segments[index + 1]), &segments[index + 2..]),
        None => (None, segments),
    };
    namespace.into_iter().chain(rest.iter().step_by(2)).copied().collect::<Vec<_>>().join("/")
}
