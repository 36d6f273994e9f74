//! Scale sets, VMs and disks.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{beside, network, reference};
use crate::{
    LOCATION, ScaleSet,
    path::Path,
    random::{filler, guid},
};

const CREATED: &str = "2025-03-04T08:15:42.1234567+00:00";
pub(crate) const DEFAULT_SIZE: &str = "Standard_D4s_v5";

static SSH_KEY: LazyLock<String> = LazyLock::new(|| format!("ssh-rsa {}", filler("ssh", 544)));

pub(crate) fn scale_set(path: &Path, spec: &ScaleSet) -> Value {
    let mut address = json!({
        "primary": true,
        "privateIPAddressVersion": "IPv4",
        "subnet": reference(&network::node_subnet(path)),
        "loadBalancerBackendAddressPools": [reference(&network::node_pool(path))],
    });
    if spec.public_ips {
        address["publicIPAddressConfiguration"] =
            json!({ "name": network::NODE_IP, "properties": { "idleTimeoutInMinutes": 15 } });
    }
    json!({
        "location": LOCATION,
        "tags": spec.tags,
        "sku": { "name": spec.vm_size, "tier": "Standard", "capacity": spec.capacity },
        "properties": {
            "provisioningState": "Succeeded",
            "orchestrationMode": if spec.flexible { "Flexible" } else { "Uniform" },
            "singlePlacementGroup": false,
            "overprovision": false,
            "platformFaultDomainCount": 1,
            "upgradePolicy": { "mode": "Manual" },
            "uniqueId": guid(&path.key),
            "timeCreated": CREATED,
            "virtualMachineProfile": {
                "osProfile": os_profile("computerNamePrefix", path.name()),
                "storageProfile": {
                    "imageReference": image(),
                    "osDisk": { "osType": "Linux", "createOption": "FromImage", "caching": "ReadOnly", "diskSizeGB": 128 },
                },
                "networkProfile": { "networkInterfaceConfigurations": [{
                    "name": network::NODE_NIC,
                    "properties": {
                        "primary": true,
                        "enableAcceleratedNetworking": true,
                        "enableIPForwarding": true,
                        "dnsSettings": { "dnsServers": [] },
                        "ipConfigurations": [{ "name": network::NODE_IP_CONFIGURATION, "properties": address }],
                    },
                }] },
            },
        },
    })
}

/// A VM that has no computer name and no NIC yet. `serial` sets it apart from others that had its id.
pub(crate) fn machine(path: &Path, name: &str, size: &str, serial: u64) -> Value {
    let vm_id = guid(&format!("{}{serial}", path.key));
    let disk = beside(path, "Compute", &format!("disks/{name}_OsDisk_{}", &vm_id[..8]));
    json!({
        "name": name,
        "location": LOCATION,
        "tags": {},
        "properties": {
            "provisioningState": "Creating",
            "vmId": vm_id,
            "timeCreated": CREATED,
            "hardwareProfile": { "vmSize": size },
            "storageProfile": {
                "imageReference": image(),
                "osDisk": {
                    "name": disk.name(),
                    "osType": "Linux",
                    "createOption": "FromImage",
                    "caching": "ReadOnly",
                    "diskSizeGB": 128,
                    "managedDisk": { "storageAccountType": "Premium_LRS", "id": disk.id },
                },
                "dataDisks": [],
            },
        },
    })
}

/// Adds what a VM gains once it has been created.
pub(crate) fn boot(machine: &mut Value, computer_name: &str, nic: &Path) {
    let properties = &mut machine["properties"];
    properties["provisioningState"] = json!("Succeeded");
    properties["osProfile"] = os_profile("computerName", computer_name);
    properties["networkProfile"] = json!({ "networkInterfaces": [reference(nic)] });
}

pub(crate) fn instance_view(machine: &Value, power: &str) -> Value {
    let properties = &machine["properties"];
    let state = properties["provisioningState"].as_str().unwrap_or("Succeeded").to_lowercase();
    let provisioning = json!({
        "code": format!("ProvisioningState/{state}"),
        "level": if state == "failed" { "Error" } else { "Info" },
        "displayStatus": format!("Provisioning {state}"),
        "time": CREATED,
    });
    let mut view = json!({ "systemData": machine["systemData"], "statuses": [provisioning] });
    if let Some(computer_name) = properties["osProfile"]["computerName"].as_str() {
        view["computerName"] = json!(computer_name);
        view["osName"] = json!("ubuntu");
        view["osVersion"] = json!("24.04");
        view["hyperVGeneration"] = json!("V2");
        view["platformFaultDomain"] = json!(0);
        view["platformUpdateDomain"] = json!(0);
        view["vmAgent"] = json!({
            "vmAgentVersion": "2.13.1.1",
            "extensionHandlers": [],
            "statuses": [{ "code": "ProvisioningState/succeeded", "level": "Info", "displayStatus": "Ready", "time": CREATED }],
        });
        view["disks"] = json!([{ "name": properties["storageProfile"]["osDisk"]["name"], "statuses": [provisioning] }]);
        view["statuses"] = json!([
            provisioning,
            { "code": format!("PowerState/{power}"), "level": "Info", "displayStatus": format!("VM {power}") },
        ]);
    }
    view
}

pub(crate) fn disk(path: &Path) -> Value {
    json!({
        "location": LOCATION,
        "tags": {},
        "sku": { "name": "Premium_LRS", "tier": "Premium" },
        "properties": {
            "provisioningState": "Succeeded",
            "creationData": { "createOption": "Empty" },
            "diskSizeGB": 64,
            "diskSizeBytes": 64_u64 << 30,
            "diskIOPSReadWrite": 240,
            "diskMBpsReadWrite": 50,
            "diskState": "Unattached",
            "encryption": { "type": "EncryptionAtRestWithPlatformKey" },
            "networkAccessPolicy": "AllowAll",
            "publicNetworkAccess": "Enabled",
            "tier": "P6",
            "timeCreated": CREATED,
            "uniqueId": guid(&path.key),
        },
    })
}

pub(crate) fn availability_set() -> Value {
    json!({
        "location": LOCATION,
        "tags": {},
        "sku": { "name": "Aligned" },
        "properties": { "platformFaultDomainCount": 2, "platformUpdateDomainCount": 5, "virtualMachines": [] },
    })
}

fn os_profile(name_field: &str, name: &str) -> Value {
    json!({
        name_field: name,
        "adminUsername": "azureuser",
        "allowExtensionOperations": true,
        "requireGuestProvisionSignal": true,
        "linuxConfiguration": {
            "disablePasswordAuthentication": true,
            "provisionVMAgent": true,
            "ssh": { "publicKeys": [{ "path": "/home/azureuser/.ssh/authorized_keys", "keyData": *SSH_KEY }] },
        },
        "secrets": [],
    })
}

fn image() -> Value {
    json!({ "publisher": "Canonical", "offer": "ubuntu-24_04-lts", "sku": "server", "version": "latest" })
}
