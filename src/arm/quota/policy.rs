//! Which of ARM's and the providers' buckets a call draws on.

use strum::{IntoStaticStr, VariantArray};

use crate::arm::route::{Action, Route};

/// What Compute adds to a policy's name for its bucket per subscription.
pub(crate) const PER_SUBSCRIPTION: &str = "SubscriptionMaximum";
/// What Compute adds to a policy's name for its bucket per resource.
pub(crate) const PER_RESOURCE: &str = "Resource";

/// Compute's policies for reads. Converts to the name that its headers use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
pub(crate) enum Policy {
    #[strum(serialize = "LowCostGet")]
    Vm,
    #[strum(serialize = "HighCostGet")]
    VmList,
    #[strum(serialize = "GetVMScaleSet")]
    ScaleSet,
    #[strum(serialize = "HighCostGetVMScaleSet")]
    ScaleSetList,
    #[strum(serialize = "GetVMScaleSetVM")]
    ScaleSetVm,
}

impl Policy {
    /// `None` where Compute publishes no rates, as for disks.
    pub(crate) fn of(route: &Route) -> Option<Self> {
        route.kind?.policy(route.is_list)
    }
}

/// Whether a call may be held back and sent again. The queries of Resource Graph and Cost Management are POSTs.
pub(crate) fn is_read(route: &Route) -> bool {
    !matches!(route.action, Action::Write(_)) || is_graph_query(route) || is_cost_query(route)
}

pub(crate) fn is_graph_query(route: &Route) -> bool {
    route.path.as_str() == "/providers/microsoft.resourcegraph/resources"
}

fn is_cost_query(route: &Route) -> bool {
    let action = route.path.as_str().rsplit_once("/providers/microsoft.costmanagement/");
    action.is_some_and(|(_, action)| matches!(action, "query" | "forecast"))
}

/// Whether a read draws on ARM's own buckets. DNS and Cost Management have limits in place of those.
pub(crate) fn draws_on_arm(route: &Route) -> bool {
    let path = route.path.as_str();
    route.subscription.is_some()
        && !is_cost_query(route)
        && !path.contains("/providers/microsoft.network/dnszones")
        && !path.contains("/providers/microsoft.network/privatednszones")
}
