//! Network resources, and which children they embed.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::{beside, reference};
use crate::{LOCATION, path::Path, random::guid};

pub(crate) const NODE_NIC: &str = "nic";
pub(crate) const NODE_IP_CONFIGURATION: &str = "ipconfig1";
pub(crate) const NODE_IP: &str = "ip";

/// The arrays in `properties` whose items are also resources of their own.
pub(crate) fn child_collections(path: &Path) -> &'static [&'static str] {
    match path.kind.as_str() {
        "microsoft.network/networksecuritygroups" => &["securityRules", "defaultSecurityRules"],
        "microsoft.network/routetables" => &["routes"],
        "microsoft.network/virtualnetworks" => &["subnets", "virtualNetworkPeerings"],
        "microsoft.network/loadbalancers" => &[
            "frontendIPConfigurations",
            "backendAddressPools",
            "loadBalancingRules",
            "probes",
            "inboundNatRules",
            "outboundRules",
        ],
        "microsoft.network/privatelinkservices" => &["ipConfigurations", "privateEndpointConnections"],
        kind if kind.ends_with("/networkinterfaces") => &["ipConfigurations"],
        _ => &[],
    }
}

/// The array of its parent that holds this resource, if it is an embedded child.
pub(crate) fn embedding(path: &Path) -> Option<&'static str> {
    let collection = path.segment(path.depth.checked_sub(2)?);
    child_collections(&path.parent()).iter().copied().find(|name| name.eq_ignore_ascii_case(collection))
}

pub(crate) fn node_subnet(neighbour: &Path) -> Path {
    beside(neighbour, "Network", "virtualNetworks/vnet/subnets/nodes")
}

pub(crate) fn node_pool(neighbour: &Path) -> Path {
    beside(neighbour, "Network", "loadBalancers/kubernetes/backendAddressPools/kubernetes")
}

/// The address of the `serial`th holder in the /8 that starts with `network`.
pub(crate) fn address(network: u8, serial: u64) -> String {
    let [.., b, c, d] = (serial + 4).to_be_bytes();
    Ipv4Addr::new(network, b, c, d).to_string()
}

pub(crate) fn nic(path: &Path, machine: &Path, public_ip: Option<&Path>, serial: u64) -> Value {
    let [.., x, y, z] = serial.to_be_bytes();
    let mut configuration = json!({
        "primary": true,
        "privateIPAddress": address(10, serial),
        "privateIPAddressVersion": "IPv4",
        "privateIPAllocationMethod": "Dynamic",
        "subnet": reference(&node_subnet(path)),
        "loadBalancerBackendAddressPools": [reference(&node_pool(path))],
    });
    if let Some(public_ip) = public_ip {
        configuration["publicIPAddress"] = reference(public_ip);
    }
    let mut properties = json!({
        "primary": true,
        "macAddress": format!("00-0D-3A-{x:02X}-{y:02X}-{z:02X}"),
        "enableAcceleratedNetworking": true,
        "enableIPForwarding": true,
        "disableTcpStateTracking": false,
        "nicType": "Standard",
        "dnsSettings": { "dnsServers": [], "appliedDnsServers": [] },
        "networkSecurityGroup": reference(&beside(path, "Network", "networkSecurityGroups/nsg")),
        "virtualMachine": reference(machine),
        "ipConfigurations": [{ "name": NODE_IP_CONFIGURATION }],
    });
    properties["ipConfigurations"][0]["properties"] = configuration;
    resource(path, properties)
}

pub(crate) fn public_ip(path: &Path, serial: u64) -> Value {
    let mut body = resource(
        path,
        json!({
            "ipAddress": address(20, serial),
            "publicIPAddressVersion": "IPv4",
            "publicIPAllocationMethod": "Static",
            "idleTimeoutInMinutes": 4,
            "ipTags": [],
            "ddosSettings": { "protectionMode": "VirtualNetworkInherited" },
        }),
    );
    body["sku"] = json!({ "name": "Standard", "tier": "Regional" });
    body
}

/// The vnet, NSG, route table and load balancer that a group's nodes refer to.
pub(crate) fn cluster_network(group: &Path) -> Vec<(Path, Value)> {
    let path = |tail| beside(group, "Network", tail);
    let (nsg, routes) = (path("networkSecurityGroups/nsg"), path("routeTables/routes"));
    let subnet = json!({ "addressPrefix": "10.0.0.0/8", "networkSecurityGroup": reference(&nsg), "routeTable": reference(&routes) });
    let rule = json!({
        "priority": 500,
        "direction": "Inbound",
        "access": "Allow",
        "protocol": "Tcp",
        "sourceAddressPrefix": "Internet",
        "sourcePortRange": "*",
        "destinationAddressPrefix": "*",
        "destinationPortRange": "443",
    });
    let route =
        json!({ "addressPrefix": "172.16.0.0/24", "nextHopType": "VirtualAppliance", "nextHopIpAddress": "10.0.0.4" });
    let frontend = json!({ "privateIPAllocationMethod": "Dynamic", "subnet": reference(&node_subnet(group)) });
    let child = |name: &str, properties: Value| json!([{ "name": name, "properties": properties }]);
    [
        (path("virtualNetworks/vnet"), json!({ "addressSpace": { "addressPrefixes": ["10.0.0.0/8"] }, "subnets": child("nodes", subnet) })),
        (nsg, json!({ "securityRules": child("https", rule) })),
        (routes, json!({ "disableBgpRoutePropagation": false, "routes": child("pods", route) })),
        (
            path("loadBalancers/kubernetes"),
            json!({ "frontendIPConfigurations": child("frontend", frontend), "backendAddressPools": child("kubernetes", json!({})) }),
        ),
    ]
    .into_iter()
    .map(|(path, properties)| (path.clone(), resource(&path, properties)))
    .collect()
}

fn resource(path: &Path, mut properties: Value) -> Value {
    properties["provisioningState"] = json!("Succeeded");
    properties["resourceGuid"] = json!(guid(&path.key));
    let mut body = json!({ "location": LOCATION, "tags": {} });
    body["properties"] = properties;
    body
}
