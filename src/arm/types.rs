//! The table of resource types. It is an allow-list: anything else is forwarded uncached.

use std::fmt;

/// Sets a type's default TTL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Compute,
    Network,
    Catalog,
}

/// Where ARM gives a resource the same body as its own GET does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SameBodyIn {
    None,
    /// In the list that holds it, below subscription scope.
    List,
    /// There, and embedded in its parent.
    ListAndParent,
    /// In the scale set's list of the same name.
    ScaleSetList,
}

#[derive(Debug)]
pub(crate) struct ResourceType {
    pub(crate) name: &'static str,
    pub(crate) class: Class,
    pub(crate) same_body_in: SameBodyIn,
    /// One object with no name of its own, where a list would stand.
    pub(crate) is_view: bool,
    pub(crate) gets_tombstones: bool,
    /// Types that a write to (or under) this one changes too, anywhere in the subscription.
    pub(crate) also_changes: &'static [&'static str],
    /// Types whose changes show in this one, beside its own top-level type.
    pub(crate) also_follows: &'static [&'static str],
}

const fn row(name: &'static str, class: Class) -> ResourceType {
    ResourceType {
        name,
        class,
        same_body_in: SameBodyIn::None,
        is_view: false,
        gets_tombstones: false,
        also_changes: &[],
        also_follows: &[],
    }
}

impl ResourceType {
    const fn same_body_in(self, same_body_in: SameBodyIn) -> Self {
        Self { same_body_in, ..self }
    }
    const fn view(self) -> Self {
        Self { is_view: true, ..self }
    }
    const fn tombstones(self) -> Self {
        Self { gets_tombstones: true, ..self }
    }
    const fn changes(self, also_changes: &'static [&'static str]) -> Self {
        Self { also_changes, ..self }
    }
    const fn follows(self, also_follows: &'static [&'static str]) -> Self {
        Self { also_follows, ..self }
    }
}

pub(crate) const VM: &str = "Microsoft.Compute/virtualMachines";
pub(crate) const SCALE_SET: &str = "Microsoft.Compute/virtualMachineScaleSets";
pub(crate) const SCALE_SET_VM: &str = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines";
pub(crate) const PROVIDERS: &str = "Microsoft.Resources/providers";
pub(crate) const METADATA: &str = "metadata/endpoints";
const DISK: &str = "Microsoft.Compute/disks";
const AVAILABILITY_SET: &str = "Microsoft.Compute/availabilitySets";
const NIC: &str = "Microsoft.Network/networkInterfaces";
const BALANCER: &str = "Microsoft.Network/loadBalancers";
const PUBLIC_IP: &str = "Microsoft.Network/publicIPAddresses";
const IP_PREFIX: &str = "Microsoft.Network/publicIPPrefixes";
const VNET: &str = "Microsoft.Network/virtualNetworks";
const NSG: &str = "Microsoft.Network/networkSecurityGroups";
const ROUTE_TABLE: &str = "Microsoft.Network/routeTables";
const NAT_GATEWAY: &str = "Microsoft.Network/natGateways";
const LINK_SERVICE: &str = "Microsoft.Network/privateLinkServices";
const PRIVATE_ENDPOINT: &str = "Microsoft.Network/privateEndpoints";

#[rustfmt::skip]
static TABLE: &[ResourceType] = {
    use {Class::*, SameBodyIn::{List, ListAndParent, ScaleSetList}};
    const ADDRESSES: &[&str] = &[NIC, PUBLIC_IP];
    &[
        row(VM, Compute).tombstones().changes(&[DISK, AVAILABILITY_SET, SCALE_SET, NIC, PUBLIC_IP, BALANCER, VNET, NSG]),
        row("Microsoft.Compute/virtualMachines/instanceView", Compute).view(),
        row("Microsoft.Compute/virtualMachines/extensions", Compute),
        row(SCALE_SET, Compute).tombstones().changes(&[DISK, VM, NIC, PUBLIC_IP, IP_PREFIX, BALANCER, VNET, NSG]),
        row("Microsoft.Compute/virtualMachineScaleSets/instanceView", Compute).view(),
        row("Microsoft.Compute/virtualMachineScaleSets/extensions", Compute),
        row("Microsoft.Compute/virtualMachineScaleSets/skus", Compute),
        row("Microsoft.Compute/virtualMachineScaleSets/networkInterfaces", Compute).follows(ADDRESSES),
        row("Microsoft.Compute/virtualMachineScaleSets/publicIPAddresses", Compute).follows(ADDRESSES),
        row(SCALE_SET_VM, Compute).same_body_in(List).tombstones(),
        row("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/instanceView", Compute).view(),
        row("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/extensions", Compute),
        row("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces", Compute).same_body_in(ScaleSetList).follows(ADDRESSES),
        row("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces/ipConfigurations", Compute).follows(ADDRESSES),
        row("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces/ipConfigurations/publicIPAddresses", Compute).follows(ADDRESSES),
        row(DISK, Compute).same_body_in(List).changes(&[VM, SCALE_SET]),
        row("Microsoft.Compute/snapshots", Compute),
        row(AVAILABILITY_SET, Compute).same_body_in(List).changes(&[VM]),

        row(NIC, Network).same_body_in(List).changes(&[NIC, BALANCER, PUBLIC_IP, VNET, NSG]),
        row("Microsoft.Network/networkInterfaces/ipConfigurations", Network),
        row(BALANCER, Network).same_body_in(List).changes(&[BALANCER, PUBLIC_IP, IP_PREFIX, NIC, VNET, LINK_SERVICE]),
        row("Microsoft.Network/loadBalancers/backendAddressPools", Network).same_body_in(ListAndParent),
        row("Microsoft.Network/loadBalancers/frontendIPConfigurations", Network),
        row("Microsoft.Network/loadBalancers/inboundNatRules", Network),
        row("Microsoft.Network/loadBalancers/loadBalancingRules", Network),
        row("Microsoft.Network/loadBalancers/outboundRules", Network),
        row("Microsoft.Network/loadBalancers/probes", Network),
        row(PUBLIC_IP, Network).same_body_in(List).changes(&[IP_PREFIX]),
        row(IP_PREFIX, Network),
        row(VNET, Network).same_body_in(List).changes(&[VNET, NSG, ROUTE_TABLE, NAT_GATEWAY]),
        row("Microsoft.Network/virtualNetworks/subnets", Network).same_body_in(ListAndParent),
        row("Microsoft.Network/virtualNetworks/virtualNetworkPeerings", Network).same_body_in(List),
        row(NSG, Network).same_body_in(List),
        row("Microsoft.Network/networkSecurityGroups/securityRules", Network).same_body_in(ListAndParent),
        row("Microsoft.Network/networkSecurityGroups/defaultSecurityRules", Network),
        row(ROUTE_TABLE, Network).same_body_in(List),
        row("Microsoft.Network/routeTables/routes", Network).same_body_in(ListAndParent),
        row(NAT_GATEWAY, Network).same_body_in(List).changes(&[PUBLIC_IP, IP_PREFIX]),
        row(LINK_SERVICE, Network).same_body_in(List).changes(&[BALANCER, VNET, PRIVATE_ENDPOINT, NIC]),
        row("Microsoft.Network/privateLinkServices/privateEndpointConnections", Network),
        row(PRIVATE_ENDPOINT, Network).same_body_in(List).changes(&[LINK_SERVICE, VNET, NIC]),
        row("Microsoft.Network/privateEndpoints/privateDnsZoneGroups", Network),

        row("Microsoft.Compute/skus", Catalog),
        row("Microsoft.Compute/locations/vmSizes", Catalog),
        row(PROVIDERS, Catalog),
        row(METADATA, Catalog).view(),
    ]
};

/// A row of the table.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct TypeId(u8);

impl TypeId {
    pub(crate) fn all() -> impl ExactSizeIterator<Item = Self> {
        (0..TABLE.len() as u8).map(Self)
    }

    /// Finds a type by its full name, in any letter case.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::all().find(|id| id.name.eq_ignore_ascii_case(name))
    }

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }

    /// This type, then each type that it sits under.
    pub(crate) fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |id| Self::named(id.name.rsplit_once('/')?.0))
    }
}

impl std::ops::Deref for TypeId {
    type Target = ResourceType;

    fn deref(&self) -> &ResourceType {
        &TABLE[self.index()]
    }
}

impl fmt::Debug for TypeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
