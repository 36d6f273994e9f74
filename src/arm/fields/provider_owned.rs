//! The fields that a provider changes by itself, so that a difference in them is nobody's update.
//!
//! Most are `readOnly` in the REST specs. The others are writable, but follow from writes to other resources.

use serde_json::Value;

use crate::arm::types::TypeId;

type Paths = &'static [&'static str];

/// In any type, at any depth.
#[rustfmt::skip]
const ANYWHERE: Paths = &[
    "etag", "provisioningState", "instanceView", "resourceGuid", "systemData", "timeCreated", "uniqueId", "managedBy",
    "principalId", "clientId", "tenantId", "exactVersion", "enableVMAgentPlatformUpdates", "allocatedAddressPrefixes",
    "privateEndpointConnections", "privateLinkServiceConnectionState", "flowLogs",
];

/// By top-level type. A path leaves out `properties`, and `*` stands for one name.
#[rustfmt::skip]
const FIELDS: &[(&str, Paths)] = &[
    ("Microsoft.Compute/virtualMachines", &["vmId", "resources"]),
    ("Microsoft.Compute/virtualMachineScaleSets", &["virtualMachines.vmId", "virtualMachines.resources", "virtualMachines.sku", "virtualMachines.zones", "virtualMachines.instanceId", "virtualMachines.latestModelApplied", "virtualMachines.modelDefinitionApplied", "virtualMachines.resilientVMDeletionStatus"]),
    ("Microsoft.Compute/disks", &["managedByExtended", "diskState", "diskSizeBytes", "shareInfo", "lastOwnershipUpdateTime", "propertyUpdatesInProgress", "burstingEnabledTime", "completionPercent", "sku.tier", "creationData.sourceUniqueId"]),
    ("Microsoft.Compute/snapshots", &["diskState", "diskSizeBytes", "snapshotAccessState", "incrementalSnapshotFamilyId", "completionPercent", "sku.tier", "creationData.sourceUniqueId"]),
    ("Microsoft.Compute/availabilitySets", &["virtualMachines", "statuses", "virtualMachineScaleSetMigrationInfo"]),
    ("Microsoft.Compute/proximityPlacementGroups", &["virtualMachines", "virtualMachineScaleSets", "availabilitySets", "colocationStatus"]),
    ("Microsoft.Compute/hostGroups", &["hosts", "hosts.hostId", "hosts.virtualMachines", "hosts.provisioningTime"]),
    ("Microsoft.Compute/diskEncryptionSets", &["previousKeys", "lastKeyRotationTimestamp", "autoKeyRotationError"]),
    ("Microsoft.Compute/galleries", &["identifier.uniqueName", "sharingProfile.groups", "sharingProfile.communityGalleryInfo.communityGalleryEnabled", "sharingProfile.communityGalleryInfo.publicNames", "sharingStatus", "images.versions.replicationStatus", "images.versions.storageProfile.*.sizeInGB", "images.versions.safetyProfile.reportedForPolicyViolation", "images.versions.safetyProfile.policyViolations"]),
    ("Microsoft.Network/networkInterfaces", &["virtualMachine", "macAddress", "primary", "privateEndpoint", "hostedWorkloads", "tapConfigurations", "dscpConfiguration", "vnetEncryptionSupported", "defaultOutboundConnectivityEnabled", "dnsSettings.appliedDnsServers", "dnsSettings.internalFqdn", "dnsSettings.internalDomainNameSuffix", "ipConfigurations.privateLinkConnectionProperties"]),
    ("Microsoft.Network/loadBalancers", &["*.loadBalancingRules", "*.inboundNatRules", "*.inboundNatPools", "*.outboundRules", "*.outboundRule", "*.backendIPConfigurations", "*.backendIPConfiguration", "*.loadBalancerBackendAddresses.inboundNatRulesPortMapping"]),
    ("Microsoft.Network/publicIPAddresses", &["ipConfiguration", "ipAddress", "natGateway"]),
    ("Microsoft.Network/publicIPPrefixes", &["ipPrefix", "publicIPAddresses", "loadBalancerFrontendIpConfiguration", "natGateway"]),
    ("Microsoft.Network/virtualNetworks", &["defaultPublicNatGateway", "bgpCommunities.regionalCommunity", "subnets.ipConfigurations", "subnets.ipConfigurationProfiles", "subnets.applicationGatewayIPConfigurations", "subnets.privateEndpoints", "subnets.purpose", "subnets.resourceNavigationLinks", "subnets.serviceAssociationLinks", "subnets.delegations.actions", "*.peeringState", "*.peeringSyncLevel", "*.remoteAddressSpace", "*.remoteVirtualNetworkAddressSpace", "*.remoteBgpCommunities", "*.remoteVirtualNetworkEncryption", "*.routeServiceVips"]),
    ("Microsoft.Network/networkSecurityGroups", &["defaultSecurityRules", "networkInterfaces", "subnets"]),
    ("Microsoft.Network/routeTables", &["subnets", "routes.hasBgpOverride"]),
    ("Microsoft.Network/natGateways", &["subnets"]),
    ("Microsoft.Network/privateLinkServices", &["alias", "networkInterfaces"]),
    ("Microsoft.Network/privateEndpoints", &["networkInterfaces", "customDnsConfigs", "privateDnsZoneGroups.privateDnsZoneConfigs.recordSets"]),
    ("Microsoft.Network/applicationGateways", &["operationalState", "defaultPredefinedSslPolicy", "backendAddressPools.backendIPConfigurations", "sslCertificates.publicCertData", "trustedClientCertificates.validatedCertData", "trustedClientCertificates.clientCertIssuerDN"]),
    ("Microsoft.Network/applicationGatewayWebApplicationFirewallPolicies", &["resourceState", "applicationGateways", "applicationGatewayForContainers", "httpListeners", "pathBasedRules", "managedRules.managedRuleSets.computedDisabledRules"]),
    ("Microsoft.Network/azureFirewalls", &["ipGroups", "ipConfigurations.privateIPAddress", "managementIpConfiguration.privateIPAddress"]),
    ("Microsoft.Network/firewallPolicies", &["size", "firewalls", "childPolicies", "ruleCollectionGroups", "ruleCollectionGroups.size"]),
    ("Microsoft.Network/ipGroups", &["firewalls", "firewallPolicies"]),
    ("Microsoft.Network/dnsZones", &["numberOfRecordSets", "maxNumberOfRecordSets", "maxNumberOfRecordsPerRecordSet", "nameServers", "*.fqdn"]),
    ("Microsoft.Network/privateDnsZones", &["numberOfRecordSets", "maxNumberOfRecordSets", "numberOfVirtualNetworkLinks", "maxNumberOfVirtualNetworkLinks", "numberOfVirtualNetworkLinksWithRegistration", "maxNumberOfVirtualNetworkLinksWithRegistration", "internalId", "*.fqdn", "*.isAutoRegistered", "virtualNetworkLinks.virtualNetworkLinkState"]),
];

/// Elements that the provider adds to a writable array: a top-level type, the array, and text that marks them.
#[rustfmt::skip]
const ELEMENTS: &[(&str, &str, &str)] = &[
    ("Microsoft.Network/loadBalancers", "inboundNatRules", "/virtualmachinescalesets/"),
    ("Microsoft.Network/loadBalancers", "*.loadBalancerBackendAddresses", "\"networkinterfaceipconfiguration\""),
];

/// Values that the provider shows at some times and leaves out at others: a top-level type, the field, and its default.
const DEFAULTS: &[(&str, &str, &str)] =
    &[("Microsoft.Compute/virtualMachines", "networkProfile.networkInterfaces.deleteOption", "Detach")];

/// The provider's fields in one type.
pub(super) struct ProviderOwned {
    top: &'static str,
    fields: Paths,
    /// The type's own path in its top-level type. Each name in a path follows a dot.
    pub(super) root: String,
}

impl ProviderOwned {
    pub(super) fn of(kind: TypeId) -> Self {
        let top = kind.lineage().last().unwrap_or(kind).name;
        let fields = FIELDS.iter().find(|(name, _)| *name == top).map_or(&[][..], |(_, fields)| fields);
        Self { top, fields, root: kind.name[top.len()..].replace('/', ".") }
    }

    pub(super) fn has_field(&self, path: &str) -> bool {
        let name = path.rsplit('.').next().unwrap_or(path);
        ANYWHERE.iter().any(|own| own.eq_ignore_ascii_case(name)) || self.fields.iter().any(|own| matches(own, path))
    }

    pub(super) fn is_default(&self, path: &str, text: &str) -> bool {
        DEFAULTS.iter().any(|(top, field, default)| text == *default && *top == self.top && matches(field, path))
    }

    pub(super) fn has_element(&self, path: &str, element: &Value) -> bool {
        let mut arrays = ELEMENTS.iter().filter(|(top, array, _)| *top == self.top && matches(array, path));
        arrays.any(|(.., mark)| element.to_string().to_ascii_lowercase().contains(mark))
    }
}

fn matches(pattern: &str, path: &str) -> bool {
    let mut names = path.split('.').skip(1);
    pattern.split('.').all(|own| names.next().is_some_and(|name| own == "*" || own.eq_ignore_ascii_case(name)))
        && names.next().is_none()
}

#[cfg(test)]
#[test]
fn rows_name_top_level_types() {
    for name in FIELDS.iter().map(|row| row.0).chain(ELEMENTS.iter().chain(DEFAULTS).map(|row| row.0)) {
        assert!(TypeId::named(name).is_some_and(|kind| kind.name == name && kind.parent().is_none()), "{name}");
    }
}
