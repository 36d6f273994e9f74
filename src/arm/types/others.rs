//! What is known of the types that have no row, from the SDKs that Azure's REST specs generate.

use super::Names;

/// The POST actions of any type that only read, beside `list…` and `check…Availability`.
#[rustfmt::skip]
pub(crate) const READING_ACTIONS: Names = &[
    // Templates and moves.
    "calculateTemplateHash", "exportTemplate", "validate", "validateMoveResources", "whatIf",
    // Cost, policy, metrics and logs.
    "checkPolicyRestrictions", "forecast", "generateCostDetailsReport", "generateDetailedCostReport",
    "generateReservationDetailsReport", "metrics", "query", "queryResults", "schema", "summarize",
    // Keys and addresses.
    "getCallbackConfig", "getDeliveryAttributes", "getFullUrl", "publishxml", "readonlykeys", "sharedKeys",
    // Compute's request logs.
    "getRequestRateByInterval", "getThrottledRequests",
    // Private links and DNS.
    "checkPrivateLinkServiceVisibility", "getDnsResourceReference", "resolvePrivateLinkServiceId",
    // Gateways and hubs.
    "advertisedRoutes", "effectiveRoutes", "getAdvertisedRoutes", "getBgpPeerStatus", "getikesas", "getLearnedRoutes",
    "getP2sVpnConnectionHealth", "getResiliencyInformation", "getRoutesInformation", "getVpnClientConnectionHealth",
    "getvpnclientipsecparameters", "getvpnprofilepackageurl", "inboundRoutes", "learnedRoutes", "outboundRoutes",
    "supportedvpndevices", "vpndeviceconfigurationscript",
    // Network Watcher.
    "availableProvidersList", "azureReachabilityReport", "ipFlowVerify", "networkConfigurationDiagnostic", "nextHop",
    "queryFlowLogStatus", "queryStatus", "queryTroubleshootResult", "securityGroupView", "topology",
];

/// Children and actions of any type whose other end may be in another subscription.
pub(crate) const FAR_REACHING_SEGMENTS: Names = &["moveResources", "privateEndpointConnections"];

/// Providers and types that, with all under them, neither join a subnet nor make or own a cached resource.
pub(crate) const HARMLESS: Names = &[
    "Microsoft.AlertsManagement",
    "Microsoft.ApiManagement/service/apis",
    "Microsoft.ApiManagement/service/backends",
    "Microsoft.ApiManagement/service/namedValues",
    "Microsoft.ApiManagement/service/policies",
    "Microsoft.ApiManagement/service/products",
    "Microsoft.ApiManagement/service/subscriptions",
    "Microsoft.Authorization",
    "Microsoft.Consumption",
    "Microsoft.ContainerRegistry/registries/importImage",
    "Microsoft.ContainerRegistry/registries/scopeMaps",
    "Microsoft.ContainerRegistry/registries/tokens",
    "Microsoft.ContainerRegistry/registries/webhooks",
    "Microsoft.CostManagement",
    "Microsoft.EventGrid/eventSubscriptions",
    "Microsoft.EventGrid/systemTopics",
    "Microsoft.Insights/actionGroups",
    "Microsoft.Insights/activityLogAlerts",
    "Microsoft.Insights/alertRules",
    "Microsoft.Insights/autoscaleSettings",
    "Microsoft.Insights/dataCollectionRuleAssociations",
    "Microsoft.Insights/dataCollectionRules",
    "Microsoft.Insights/diagnosticSettings",
    "Microsoft.Insights/logProfiles",
    "Microsoft.Insights/metricAlerts",
    "Microsoft.Insights/scheduledQueryRules",
    "Microsoft.Insights/webTests",
    "Microsoft.Insights/workbooks",
    "Microsoft.KeyVault/vaults/secrets",
    "Microsoft.ManagedIdentity/userAssignedIdentities/federatedIdentityCredentials",
    "Microsoft.Network/trafficManagerProfiles",
    "Microsoft.OperationalInsights/workspaces",
    "Microsoft.PolicyInsights/policyStates",
];

/// Harmless too, except that deleting one disconnects the private endpoints that lead to it.
pub(crate) const HARMLESS_UNTIL_DELETED: Names = &[
    "Microsoft.DocumentDB/databaseAccounts",
    "Microsoft.EventGrid/domains",
    "Microsoft.EventGrid/topics",
    "Microsoft.EventHub/namespaces",
    "Microsoft.ServiceBus/namespaces",
    "Microsoft.Sql/servers",
    "Microsoft.Storage/storageAccounts",
];

/// Types whose GET, or that of a type under them, can hold a secret, and which secret.
pub(super) const SECRET_BEARING: &[(&str, &str)] = &[
    ("Microsoft.ApiManagement/service", "keys and client secrets"),
    ("Microsoft.Automation/automationAccounts", "variables and registration keys"),
    ("Microsoft.Compute/galleries/applications", "scripts and SAS links"),
    ("Microsoft.Compute/virtualMachines/runCommands", "scripts, their output and SAS links"),
    ("Microsoft.Compute/virtualMachineScaleSets/virtualMachines/runCommands", "scripts, their output and SAS links"),
    ("Microsoft.ContainerInstance/containerGroups", "environment variables"),
    ("Microsoft.Insights/actionGroups", "webhook URLs"),
    ("Microsoft.Insights/autoscaleSettings", "webhook URLs"),
    ("Microsoft.Insights/components", "instrumentation keys"),
    ("Microsoft.KeyVault/vaults/secrets", "secrets"),
    ("Microsoft.Logic/workflows", "parameters and signed links"),
    ("Microsoft.Network/connections", "shared keys"),
    ("Microsoft.Network/expressRouteCircuits", "service and authorization keys"),
    ("Microsoft.Network/expressRouteCrossConnections", "shared keys"),
    ("Microsoft.Network/expressRouteGateways", "authorization keys"),
    ("Microsoft.Network/expressRoutePorts/authorizations", "authorization keys"),
    ("Microsoft.Network/virtualNetworkGateways", "RADIUS secrets and shared keys"),
    ("Microsoft.Network/vpnGateways", "shared keys"),
    ("Microsoft.Network/vpnServerConfigurations", "RADIUS secrets"),
    ("Microsoft.Resources/deployments", "parameters and outputs"),
    ("Microsoft.Resources/deploymentScripts", "scripts and their output"),
    ("Microsoft.Web/certificates", "private keys"),
    ("Microsoft.Web/sites", "connection strings and SAS links"),
    ("Microsoft.Web/sourceControls", "tokens"),
    ("Microsoft.Web/staticSites", "repository tokens"),
];

/// Whether the type `name` is `ancestor`, a provider or a type, or sits under it.
pub(crate) fn is_under(name: &str, ancestor: &str) -> bool {
    name.split_at_checked(ancestor.len())
        .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(ancestor) && (rest.is_empty() || rest.starts_with('/')))
}
