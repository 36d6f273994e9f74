//! Compute's policies for reads.

use strum::{IntoStaticStr, VariantArray};

use crate::arm::{
    digest::Digest,
    route::Route,
    types::{SCALE_SET, SCALE_SET_VM, VM},
};

/// What Compute adds to a policy's name for its bucket per subscription.
pub(crate) const PER_SUBSCRIPTION: &str = "SubscriptionMaximum";
/// What Compute adds to a policy's name for its bucket per resource.
pub(crate) const PER_RESOURCE: &str = "Resource";

/// Converts to the name that Compute's headers use.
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
        let name = route.kind?.name;
        let viewed = name.strip_suffix("/instanceView");
        Some(match (viewed.unwrap_or(name), route.is_list) {
            (VM, false) => Self::Vm,
            (VM, true) => Self::VmList,
            (SCALE_SET, false) if viewed.is_none() => Self::ScaleSet,
            (SCALE_SET, _) | (SCALE_SET_VM, true) => Self::ScaleSetList,
            (SCALE_SET_VM, false) => Self::ScaleSetVm,
            _ => return None,
        })
    }
}

/// The VM or scale set whose own bucket a read draws on.
pub(crate) fn charged_resource(route: &Route) -> Option<Digest> {
    route.tracked.last().map(|owner| owner.id)
}
