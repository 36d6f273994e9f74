//! Subscriptions, providers and SKUs.

use bytes::Bytes;
use serde_json::{Value, json};

use crate::{LOCATION, TENANT};

/// Each namespace with its resource types.
pub(crate) const PROVIDERS: [(&str, &[&str]); 3] = [
    ("Microsoft.Compute", &["virtualMachines", "virtualMachineScaleSets", "disks", "snapshots", "availabilitySets"]),
    (
        "Microsoft.Network",
        &[
            "virtualNetworks",
            "networkInterfaces",
            "publicIPAddresses",
            "networkSecurityGroups",
            "routeTables",
            "loadBalancers",
            "applicationGateways",
            "applicationSecurityGroups",
            "natGateways",
            "publicIPPrefixes",
            "privateEndpoints",
            "privateLinkServices",
            "dnszones",
            "privateDnsZones",
        ],
    ),
    ("Microsoft.Resources", &["resourceGroups", "tags"]),
];

/// Name, cores, memory in GB and GPUs.
const SIZES: [(&str, u32, u32, u32); 6] = [
    ("Standard_DS2_v2", 2, 7, 0),
    ("Standard_D2s_v5", 2, 8, 0),
    ("Standard_D4s_v5", 4, 16, 0),
    ("Standard_D8s_v5", 8, 32, 0),
    ("Standard_E16s_v5", 16, 128, 0),
    ("Standard_NC6s_v3", 6, 112, 1),
];

pub(crate) fn tenant() -> Value {
    json!({ "tenantId": TENANT, "tenantCategory": "Home", "displayName": "Simulated tenant" })
}

pub(crate) fn subscription(id: &str) -> Value {
    json!({
        "subscriptionId": id,
        "tenantId": TENANT,
        "displayName": "Simulated subscription",
        "state": "Enabled",
        "authorizationSource": "RoleBased",
        "managedByTenants": [],
    })
}

pub(crate) fn provider(namespace: &str, types: &[&str]) -> Value {
    let describe = |name| {
        json!({
            "resourceType": name,
            "locations": ["East US"],
            "apiVersions": ["2024-11-01", "2024-07-01", "2023-09-01"],
            "zoneMappings": [{ "location": "East US", "zones": ["1", "2", "3"] }],
        })
    };
    json!({
        "namespace": namespace,
        "registrationState": "Registered",
        "registrationPolicy": "RegistrationRequired",
        "resourceTypes": types.iter().map(describe).collect::<Vec<_>>(),
    })
}

pub(crate) fn vm_sizes() -> Value {
    let sizes = SIZES.map(|(name, cores, memory, _)| json!({ "name": name, "numberOfCores": cores, "memoryInMB": memory * 1024, "maxDataDiskCount": cores * 2 }));
    json!({ "value": sizes })
}

/// The SKUs of one location, then those of made-up ones until the page has `bytes`.
pub(crate) fn skus(location: &str, bytes: usize) -> Bytes {
    let regional = SIZES.map(|size| sku(size).to_string()).join(",");
    let pieces: Vec<&str> = regional.split(LOCATION).collect();
    let mut page = String::with_capacity(bytes + 2 * regional.len());
    page += "{\"value\":[";
    page += &pieces.join(&json!(location).to_string().trim_matches('"').to_lowercase());
    for region in 0.. {
        if page.len() >= bytes {
            break;
        }
        page.push(',');
        page += &pieces.join(&format!("region{region}"));
    }
    (page + "]}").into()
}

fn sku((name, cores, memory, gpus): (&str, u32, u32, u32)) -> Value {
    let mut numbers = vec![
        ("vCPUs", cores),
        ("vCPUsAvailable", cores),
        ("vCPUsPerCore", 2),
        ("MemoryGB", memory),
        ("MaxDataDiskCount", cores * 2),
        ("MaxNetworkInterfaces", cores.min(8)),
        ("OSVhdSizeMB", 1_047_552),
        ("UncachedDiskIOPS", cores * 1600),
    ];
    if gpus > 0 {
        numbers.push(("GPUs", gpus));
    }
    let words = [
        ("CpuArchitectureType", "x64"),
        ("HyperVGenerations", "V1,V2"),
        ("PremiumIO", "True"),
        ("AcceleratedNetworkingEnabled", "True"),
        ("EphemeralOSDiskSupported", "False"),
        ("LowPriorityCapable", "True"),
    ];
    let capabilities: Vec<Value> = (numbers.into_iter().map(|(name, value)| (name, value.to_string())))
        .chain(words.map(|(name, value)| (name, value.to_owned())))
        .map(|(name, value)| json!({ "name": name, "value": value }))
        .collect();
    json!({
        "resourceType": "virtualMachines",
        "name": name,
        "tier": "Standard",
        "size": name.trim_start_matches("Standard_"),
        "locations": [LOCATION],
        "locationInfo": [{ "location": LOCATION, "zones": ["1", "2", "3"], "zoneDetails": [] }],
        "capabilities": capabilities,
        "restrictions": [],
    })
}
