//! Resource groups, the ids in them, and the URLs of their lists.

use crate::arm::path::{ArmPath, encode};

// The controller manager's versions and queries, so that one identity's lists are fetched once for both.
const COMPUTE_VERSION: &str = "api-version=2025-04-01";
const NETWORK_VERSION: &str = "api-version=2025-05-01";
const SCALE_SET_NETWORK_VERSION: &str = "api-version=2018-10-01";
const SKU_VERSION: &str = "api-version=2021-07-01";
const WITH_POWER: &str = "%24expand=instanceView";

/// Names are in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ResourceGroup {
    pub(super) subscription: String,
    pub(super) name: String,
}

/// A URL to read, as its path and query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Target(pub(super) String);

impl ResourceGroup {
    pub(super) fn new(subscription: &str, name: &str) -> Self {
        Self { subscription: subscription.to_ascii_lowercase(), name: name.to_ascii_lowercase() }
    }

    /// The group that holds a resource.
    pub(super) fn of(id: &ArmPath) -> Option<Self> {
        Some(Self::new(id.subscription()?, id.group()?)).filter(|_| id.is_clean())
    }

    fn provider(&self, namespace: &str) -> String {
        let (subscription, name) = (encode(&self.subscription), encode(&self.name));
        format!("/subscriptions/{subscription}/resourceGroups/{name}/providers/Microsoft.{namespace}")
    }

    fn scale_set(&self, name: &str) -> String {
        format!("{}/virtualMachineScaleSets/{}", self.provider("Compute"), encode(name))
    }

    pub(super) fn scale_sets(&self) -> Target {
        Target(format!("{}/virtualMachineScaleSets?{COMPUTE_VERSION}", self.provider("Compute")))
    }

    /// Plain VMs and those of Flexible scale sets. ARM adds power states only to a filtered list.
    pub(super) fn machines(&self) -> Target {
        Target(format!("{}/virtualMachines?{COMPUTE_VERSION}", self.provider("Compute")))
    }

    pub(super) fn instance_view(&self, machine: &str) -> Target {
        let compute = self.provider("Compute");
        Target(format!("{compute}/virtualMachines/{}/instanceView?{COMPUTE_VERSION}", encode(machine)))
    }

    pub(super) fn uniform_machines(&self, scale_set: &str) -> Target {
        Target(format!("{}/virtualMachines?{WITH_POWER}&{COMPUTE_VERSION}", self.scale_set(scale_set)))
    }

    /// A Flexible scale set's own list holds only stubs.
    pub(super) fn flexible_machines(&self, scale_set_id: &str) -> Target {
        let (compute, filter) = (self.provider("Compute"), format!("'virtualMachineScaleSet/id' eq '{scale_set_id}'"));
        Target(format!("{compute}/virtualMachines?{WITH_POWER}&%24filter={}&{COMPUTE_VERSION}", encode(&filter)))
    }

    pub(super) fn skus(&self, location: &str) -> Target {
        let (subscription, filter) = (encode(&self.subscription), format!("location eq '{location}'"));
        let path = format!("/subscriptions/{subscription}/providers/Microsoft.Compute/skus");
        Target(format!("{path}?%24filter={}&{SKU_VERSION}", encode(&filter)))
    }
}

impl Target {
    /// The list of `kind` that holds a NIC or public IP, and the resource's own URL.
    pub(super) fn of_network_resource(id: &str, kind: &str) -> Option<(Self, Self)> {
        let id = ArmPath::parse(id);
        let (group, provided) = (ResourceGroup::of(&id)?, id.provided()?);
        let (parent, version) = match provided.segments[..] {
            ["virtualmachinescalesets", scale_set, ..] => (group.scale_set(scale_set), SCALE_SET_NETWORK_VERSION),
            _ => (group.provider("Network"), NETWORK_VERSION),
        };
        Some((Self(format!("{parent}/{kind}?{version}")), Self(format!("{}?{version}", id.encoded()))))
    }

    pub(super) fn path(&self) -> ArmPath {
        ArmPath::parse(self.0.split('?').next().unwrap_or_default())
    }
}

/// Whether a name stays one segment when it is put into a path.
pub(super) fn is_name(name: &str) -> bool {
    ArmPath::parse(&encode(name).to_string()).is_clean()
}

/// The last segment of an id.
pub(super) fn name_in(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

/// As Kubernetes spells it: with the resource group in lower case.
pub(super) fn provider_id(id: &str) -> String {
    const GROUP_POSITION: usize = 4;
    let mut segments: Vec<_> = id.split('/').map(str::to_owned).collect();
    if let Some(group) = segments.get_mut(GROUP_POSITION) {
        group.make_ascii_lowercase();
    }
    format!("azure://{}", segments.join("/"))
}
