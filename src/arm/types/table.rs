//! All that is known of each resource type. A type with no row is forwarded uncached.

use super::{
    Class,
    Class::*,
    Names, Policy, ResourceType, SameBodyIn,
    SameBodyIn::{List, ListAndParent, ScaleSetList},
    State,
};

pub(crate) const VM: &str = "Microsoft.Compute/virtualMachines";
pub(crate) const SCALE_SET: &str = "Microsoft.Compute/virtualMachineScaleSets";
pub(crate) const SCALE_SET_VM: &str = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines";
pub(crate) const SCALE_SET_NICS: &str = "Microsoft.Compute/virtualMachineScaleSets/networkInterfaces";
pub(crate) const PROVIDERS: &str = "Microsoft.Resources/providers";
pub(crate) const METADATA: &str = "metadata/endpoints";
pub(crate) const RESOURCE_GROUP: &str = "Microsoft.Resources/resourceGroups";
/// The one row for all types that config adds.
pub(crate) const EXTRA: &str = "extra";
pub(crate) const DISK: &str = "Microsoft.Compute/disks";
const AVAILABILITY_SET: &str = "Microsoft.Compute/availabilitySets";
const SNAPSHOT: &str = "Microsoft.Compute/snapshots";
const PLACEMENT_GROUP: &str = "Microsoft.Compute/proximityPlacementGroups";
const HOST_GROUP: &str = "Microsoft.Compute/hostGroups";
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
const APP_GATEWAY: &str = "Microsoft.Network/applicationGateways";
const WAF_POLICY: &str = "Microsoft.Network/applicationGatewayWebApplicationFirewallPolicies";
const FIREWALL: &str = "Microsoft.Network/azureFirewalls";
const FIREWALL_POLICY: &str = "Microsoft.Network/firewallPolicies";
const IP_GROUP: &str = "Microsoft.Network/ipGroups";
const ZONE: &str = "Microsoft.Network/dnsZones";
const PRIVATE_ZONE: &str = "Microsoft.Network/privateDnsZones";

const ADDRESSES: Names = &[NIC, PUBLIC_IP];
const PUBLIC_RECORDS: SameBodyIn = SameBodyIn::ZoneLists(&["all", "recordsets"]);
const PRIVATE_RECORDS: SameBodyIn = SameBodyIn::ZoneLists(&["ALL"]);

const SETTLED: Names = &["succeeded", "failed", "canceled", "cancelled"];
pub(crate) const STATES: &[State] = &[("\"provisioningState\"", SETTLED)];
const STATUSES: &[State] =
    &[("\"ProvisioningState/", SETTLED), ("\"PowerState/", &["running", "stopped", "deallocated"])];
const OPERATIONAL: &[State] = &[("\"operationalState\"", &["running", "stopped"])];
const LINKED: &[State] = &[("\"virtualNetworkLinkState\"", &["completed"])];
const REGISTRATION: &[State] = &[("\"registrationState\"", &["registered", "notregistered", "unregistered"])];

#[rustfmt::skip]
pub(super) static TABLE: &[ResourceType] = &[
    row(VM, Compute).tombstones().states(STATUSES).reads(&["retrieveBootDiagnosticsData"]).quotas(Policy::Vm, Policy::VmList)
        .changes(&[DISK, AVAILABILITY_SET, SCALE_SET, NIC, PUBLIC_IP, BALANCER, VNET, NSG, PLACEMENT_GROUP, HOST_GROUP, APP_GATEWAY, PRIVATE_ZONE]),
    row("Microsoft.Compute/virtualMachines/instanceView", Compute).view().quota(Policy::Vm),
    row("Microsoft.Compute/virtualMachines/extensions", Compute).embedded("/resources").quota(Policy::Vm),
    row(SCALE_SET, Compute).tombstones().states(STATUSES).quotas(Policy::ScaleSet, Policy::ScaleSetList)
        .changes(&[DISK, VM, NIC, PUBLIC_IP, IP_PREFIX, BALANCER, VNET, NSG, PLACEMENT_GROUP, HOST_GROUP, APP_GATEWAY, PRIVATE_ZONE]),
    row("Microsoft.Compute/virtualMachineScaleSets/instanceView", Compute).view().quota(Policy::ScaleSetList),
    row("Microsoft.Compute/virtualMachineScaleSets/extensions", Compute).embedded("/properties/virtualMachineProfile/extensionProfile/extensions").quota(Policy::ScaleSet),
    row("Microsoft.Compute/virtualMachineScaleSets/skus", Compute).read_only(),
    row(SCALE_SET_NICS, Compute).read_only().follows(ADDRESSES),
    row("Microsoft.Compute/virtualMachineScaleSets/publicIPAddresses", Compute).read_only().follows(ADDRESSES),
    row(SCALE_SET_VM, Compute).same_body_in(List).tombstones().reads(&["retrieveBootDiagnosticsData"]).quotas(Policy::ScaleSetVm, Policy::ScaleSetList),
    row("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/instanceView", Compute).view().quota(Policy::ScaleSetVm),
    row("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/extensions", Compute).embedded("/resources").quota(Policy::ScaleSetVm),
    row("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces", Compute).read_only().same_body_in(ScaleSetList).follows(ADDRESSES),
    row("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces/ipConfigurations", Compute).read_only().embedded("/properties/ipConfigurations").follows(ADDRESSES),
    row("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces/ipConfigurations/publicIPAddresses", Compute).read_only().follows(ADDRESSES),
    row(DISK, Compute).same_body_in(List).changes(&[VM, SCALE_SET]),
    row(SNAPSHOT, Compute),
    row(AVAILABILITY_SET, Compute).same_body_in(List).changes(&[VM, SCALE_SET, PLACEMENT_GROUP]).quota(Policy::Vm)
        .reads(&["validateMigrationToVirtualMachineScaleSet"]),
    row(PLACEMENT_GROUP, Compute).states(STATUSES).quota(Policy::VmList),
    row(HOST_GROUP, Compute).states(STATUSES).changes(&[VM, SCALE_SET]),
    row("Microsoft.Compute/hostGroups/hosts", Compute),
    row("Microsoft.Compute/diskEncryptionSets", Compute).changes(&[DISK, SNAPSHOT]),
    row("Microsoft.Compute/images", Compute),
    row("Microsoft.Compute/galleries", Compute),
    row("Microsoft.Compute/galleries/images", Compute),
    row("Microsoft.Compute/galleries/images/versions", Compute),

    row(NIC, Network).same_body_in_all_lists().reads(&["effectiveNetworkSecurityGroups", "effectiveRouteTable"])
        .changes(&[NIC, BALANCER, PUBLIC_IP, VNET, NSG, APP_GATEWAY, PRIVATE_ZONE]),
    row("Microsoft.Network/networkInterfaces/ipConfigurations", Network).embedded("/properties/ipConfigurations"),
    row(BALANCER, Network).same_body_in_all_lists().changes(&[BALANCER, PUBLIC_IP, IP_PREFIX, NIC, VNET, LINK_SERVICE]),
    row("Microsoft.Network/loadBalancers/backendAddressPools", Network).embedded("/properties/backendAddressPools").same_body_in(ListAndParent).reads(&["queryInboundNatRulePortMapping"]),
    row("Microsoft.Network/loadBalancers/frontendIPConfigurations", Network).embedded("/properties/frontendIPConfigurations"),
    row("Microsoft.Network/loadBalancers/inboundNatRules", Network).embedded("/properties/inboundNatRules"),
    row("Microsoft.Network/loadBalancers/loadBalancingRules", Network).embedded("/properties/loadBalancingRules").reads(&["health"]),
    row("Microsoft.Network/loadBalancers/outboundRules", Network).embedded("/properties/outboundRules"),
    row("Microsoft.Network/loadBalancers/probes", Network).embedded("/properties/probes"),
    row(PUBLIC_IP, Network).same_body_in_all_lists().reads(&["ddosProtectionStatus"]).changes(&[IP_PREFIX, ZONE]),
    row(IP_PREFIX, Network),
    row(VNET, Network).same_body_in_all_lists().reads(&["ddosProtectionStatus"]).changes(&[VNET, NSG, ROUTE_TABLE, NAT_GATEWAY, PRIVATE_ZONE]),
    row("Microsoft.Network/virtualNetworks/subnets", Network).embedded("/properties/subnets").same_body_in(ListAndParent),
    row("Microsoft.Network/virtualNetworks/virtualNetworkPeerings", Network).embedded("/properties/virtualNetworkPeerings").same_body_in(List).far_reaching(),
    row(NSG, Network).same_body_in_all_lists(),
    row("Microsoft.Network/networkSecurityGroups/securityRules", Network).embedded("/properties/securityRules").same_body_in(ListAndParent),
    row("Microsoft.Network/networkSecurityGroups/defaultSecurityRules", Network).embedded("/properties/defaultSecurityRules").read_only(),
    row(ROUTE_TABLE, Network).same_body_in_all_lists(),
    row("Microsoft.Network/routeTables/routes", Network).embedded("/properties/routes").same_body_in(ListAndParent),
    row(NAT_GATEWAY, Network).same_body_in_all_lists().changes(&[PUBLIC_IP, IP_PREFIX]),
    row(LINK_SERVICE, Network).same_body_in_all_lists().changes(&[BALANCER, VNET, PRIVATE_ENDPOINT, NIC]),
    row("Microsoft.Network/privateLinkServices/privateEndpointConnections", Network).embedded("/properties/privateEndpointConnections"),
    row(PRIVATE_ENDPOINT, Network).same_body_in_all_lists().far_reaching().changes(&[LINK_SERVICE, VNET, NIC]),
    row("Microsoft.Network/privateEndpoints/privateDnsZoneGroups", Network),
    row("Microsoft.Network/applicationSecurityGroups", Network).same_body_in_all_lists(),
    row(APP_GATEWAY, Network).states(OPERATIONAL).reads(&["backendHealth", "getBackendHealthOnDemand"])
        .changes(&[PUBLIC_IP, VNET, NIC, PRIVATE_ENDPOINT, WAF_POLICY]),
    row(WAF_POLICY, Network).changes(&[APP_GATEWAY]),
    row(FIREWALL, Network).reads(&["learnedIPPrefixes"]).changes(&[PUBLIC_IP, VNET, FIREWALL_POLICY, IP_GROUP]),
    row(FIREWALL_POLICY, Network).changes(&[FIREWALL_POLICY, FIREWALL, IP_GROUP]),
    row("Microsoft.Network/firewallPolicies/ruleCollectionGroups", Network),
    row(IP_GROUP, Network).changes(&[FIREWALL, FIREWALL_POLICY]),
    row("Microsoft.Network/bastionHosts", Network).reads(&["getActiveSessions", "getShareableLinks"]).changes(&[PUBLIC_IP, VNET]),

    row(ZONE, Network).same_body_in(List),
    row("Microsoft.Network/dnsZones/all", Network),
    row("Microsoft.Network/dnsZones/recordsets", Network),
    row("Microsoft.Network/dnsZones/A", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/AAAA", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/CAA", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/CNAME", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/DS", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/MX", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/NAPTR", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/NS", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/PTR", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/SOA", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/SRV", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/TLSA", Network).same_body_in(PUBLIC_RECORDS),
    row("Microsoft.Network/dnsZones/TXT", Network).same_body_in(PUBLIC_RECORDS),
    row(PRIVATE_ZONE, Network).same_body_in(List).changes(&[PRIVATE_ENDPOINT]),
    row("Microsoft.Network/privateDnsZones/virtualNetworkLinks", Network).same_body_in(List).states(LINKED),
    row("Microsoft.Network/privateDnsZones/ALL", Network),
    row("Microsoft.Network/privateDnsZones/A", Network).same_body_in(PRIVATE_RECORDS),
    row("Microsoft.Network/privateDnsZones/AAAA", Network).same_body_in(PRIVATE_RECORDS),
    row("Microsoft.Network/privateDnsZones/CNAME", Network).same_body_in(PRIVATE_RECORDS),
    row("Microsoft.Network/privateDnsZones/MX", Network).same_body_in(PRIVATE_RECORDS),
    row("Microsoft.Network/privateDnsZones/PTR", Network).same_body_in(PRIVATE_RECORDS),
    row("Microsoft.Network/privateDnsZones/SOA", Network).same_body_in(PRIVATE_RECORDS),
    row("Microsoft.Network/privateDnsZones/SRV", Network).same_body_in(PRIVATE_RECORDS),
    row("Microsoft.Network/privateDnsZones/TXT", Network).same_body_in(PRIVATE_RECORDS),

    // Providers make groups of their own, and automation tags a group when something is made in it.
    row(RESOURCE_GROUP, Network).follows_any_write(),
    // Not in the catalog: a run that waits for a registration must see it soon.
    row(PROVIDERS, Network).read_only().states(REGISTRATION),

    row("Microsoft.Compute/skus", Catalog).read_only(),
    row("Microsoft.Compute/locations/vmSizes", Catalog).read_only(),
    row(METADATA, Catalog).view(),

    row(EXTRA, Extra).follows_any_write(),
];

#[rustfmt::skip]
const fn row(name: &'static str, class: Class) -> ResourceType {
    ResourceType {
        name, class, same_body_in: SameBodyIn::None, same_body_in_subscription_list: false, is_view: false,
        is_read_only: false, embedded_at: None, gets_tombstones: false, is_far_reaching: false, follows_any_write: false,
        also_changes: &[], also_follows: &[], reading_actions: &[], states: &[], policies: [None; 2],
    }
}

#[rustfmt::skip]
impl ResourceType {
    const fn same_body_in(self, same_body_in: SameBodyIn) -> Self { Self { same_body_in, ..self } }
    const fn same_body_in_all_lists(self) -> Self { Self { same_body_in_subscription_list: true, ..self.same_body_in(List) } }
    const fn view(self) -> Self { Self { is_view: true, ..self.read_only() } }
    const fn read_only(self) -> Self { Self { is_read_only: true, ..self } }
    const fn embedded(self, pointer: &'static str) -> Self { Self { embedded_at: Some(pointer), ..self } }
    const fn tombstones(self) -> Self { Self { gets_tombstones: true, ..self } }
    const fn far_reaching(self) -> Self { Self { is_far_reaching: true, ..self } }
    const fn changes(self, also_changes: Names) -> Self { Self { also_changes, ..self } }
    const fn follows(self, also_follows: Names) -> Self { Self { also_follows, ..self } }
    const fn follows_any_write(self) -> Self { Self { follows_any_write: true, ..self } }
    const fn reads(self, reading_actions: Names) -> Self { Self { reading_actions, ..self } }
    const fn states(self, states: &'static [State]) -> Self { Self { states, ..self } }
    const fn quotas(self, get: Policy, list: Policy) -> Self { Self { policies: [Some(get), Some(list)], ..self } }
    const fn quota(self, policy: Policy) -> Self { self.quotas(policy, policy) }
}
