"""ARM-shaped paths, bodies and tokens, the same on every run but for a token's expiry."""

import base64
import json
import random
import time
import uuid
from functools import cache

SUBSCRIPTION = "/subscriptions/6f1c2b7e-93d4-4a58-b0c6-2e7d51a8f394"
GROUP = f"{SUBSCRIPTION}/resourceGroups/mc_shop_eastus"
COMPUTE = f"{GROUP}/providers/Microsoft.Compute"
NETWORK = f"{GROUP}/providers/Microsoft.Network"
SCALE_SET = "aks-work-31415926-vmss"
VERSION = "?api-version=2024-07-01"

VM_COUNT = 1000
SKU_LIST_BYTES = 78_000_000
TOKEN_BYTES = 1800

VM_LIST_PATH = f"{COMPUTE}/virtualMachineScaleSets/{SCALE_SET}/virtualMachines{VERSION}"
SKU_LIST_PATH = f"{SUBSCRIPTION}/providers/Microsoft.Compute/skus?api-version=2021-07-01"
UNCACHED_PREFIX = f"{GROUP}/providers/Example.Unknown/"
UNCACHED_PATH = f"{UNCACHED_PREFIX}widgets/first{VERSION}"


def vm_path(instance: int = 0, scale_set: str = SCALE_SET) -> str:
    return _vm_id(instance, scale_set) + VERSION


def availability_set_path(group: str) -> str:
    provider = f"{SUBSCRIPTION}/resourceGroups/{group}/providers/Microsoft.Compute"
    return f"{provider}/availabilitySets/pool{VERSION}"


def availability_set(path: str) -> bytes:
    """A body small enough that 100,000 of them fit in a cache of ordinary size."""
    resource = {
        "name": "pool",
        "id": path.partition("?")[0],
        "type": "Microsoft.Compute/availabilitySets",
        "location": "eastus",
        "properties": {"platformUpdateDomainCount": 5, "platformFaultDomainCount": 3},
        "sku": {"name": "Aligned"},
    }
    return json.dumps(resource).encode()


def vm(instance: int = 0) -> bytes:
    """A Uniform scale set's VM, indented with CRLF as Compute sends it."""
    rng = random.Random(instance)
    resource_id = _vm_id(instance, SCALE_SET)
    disk = f"{SCALE_SET}_{instance}_OsDisk_1_{_guid(rng).hex}"
    volume = f"pvc-{_guid(rng)}"
    subnet = {"id": f"{NETWORK}/virtualNetworks/aks-vnet/subnets/aks-subnet"}
    pool = {"id": f"{NETWORK}/loadBalancers/kubernetes/backendAddressPools/kubernetes"}
    address = {
        "name": "ipconfig1",
        "properties": {
            "subnet": subnet,
            "privateIPAddressVersion": "IPv4",
            "loadBalancerBackendAddressPools": [pool],
        },
    }
    interface = {
        "name": SCALE_SET,
        "properties": {
            "primary": True,
            "enableIPForwarding": True,
            "dnsSettings": {"dnsServers": []},
            "ipConfigurations": [address],
        },
    }
    created = f"2025-03-{rng.randint(1, 28):02}T{rng.randrange(24):02}:{rng.randrange(60):02}"
    resource = {
        "name": f"{SCALE_SET}_{instance}",
        "id": resource_id,
        "type": "Microsoft.Compute/virtualMachineScaleSets/virtualMachines",
        "location": "eastus",
        "tags": {"aks-managed-poolName": "work", "aks-managed-orchestrator": "Kubernetes:1.31.5"},
        "instanceId": str(instance),
        "sku": {"name": "Standard_D8ds_v5", "tier": "Standard"},
        "zones": [str(rng.randint(1, 3))],
        "properties": {
            "latestModelApplied": rng.random() < 0.9,
            "modelDefinitionApplied": "VirtualMachineScaleSet",
            "networkProfileConfiguration": {"networkInterfaceConfigurations": [interface]},
            "provisioningState": "Succeeded",
            "hardwareProfile": {"vmSize": "Standard_D8ds_v5"},
            "vmId": str(_guid(rng)),
            "storageProfile": {
                "imageReference": {
                    "publisher": "Canonical",
                    "offer": "ubuntu-24_04-lts",
                    "sku": "server",
                    "version": "latest",
                    "exactVersion": "24.04.202502210",
                },
                "osDisk": {
                    "osType": "Linux",
                    "name": disk,
                    "createOption": "FromImage",
                    "caching": "ReadWrite",
                    "managedDisk": {
                        "storageAccountType": "Premium_LRS",
                        "id": f"{COMPUTE}/disks/{disk}",
                    },
                    "diskSizeGB": 128,
                },
                "dataDisks": [
                    {
                        "lun": 0,
                        "name": volume,
                        "createOption": "Attach",
                        "caching": "ReadOnly",
                        "managedDisk": {
                            "storageAccountType": "StandardSSD_LRS",
                            "id": f"{COMPUTE}/disks/{volume}",
                        },
                        "diskSizeGB": rng.choice([8, 32, 100, 256]),
                    }
                ],
            },
            "osProfile": {
                "computerName": f"{SCALE_SET}{instance:06x}",
                "adminUsername": "azureuser",
                "linuxConfiguration": {
                    "disablePasswordAuthentication": True,
                    "provisionVMAgent": True,
                },
                "secrets": [],
                "allowExtensionOperations": True,
                "requireGuestProvisionSignal": True,
            },
            "networkProfile": {
                "networkInterfaces": [{"id": f"{resource_id}/networkInterfaces/{SCALE_SET}"}]
            },
            "timeCreated": f"{created}:{rng.uniform(0, 59):010.7f}+00:00",
        },
        "etag": f'"{rng.randint(1, 40)}"',
    }
    return json.dumps(resource, indent=2).replace("\n", "\r\n").encode()


@cache
def vm_list() -> bytes:
    return _list_of([vm(instance) for instance in range(VM_COUNT)])


@cache
def sku_list() -> bytes:
    """Every size in as many regions as it takes to match ARM's unfiltered, single-page list."""
    rng = random.Random(0)
    sizes = [_sku(rng) for _ in range(1000)]
    regions = round(SKU_LIST_BYTES / sum(map(len, sizes)))
    return _list_of(
        [size.replace(b"REGION", b"area%02d" % n) for n in range(regions) for size in sizes]
    )


@cache
def token(principal: int) -> str:
    """An Authorization value holding an unsigned, JWT-shaped token that is good for a day."""
    rng = random.Random(principal)
    claims = {
        "aud": "https://management.core.windows.net/",
        "exp": int(time.time()) + 24 * 3600,
        "tid": "0b9d4c1a-57e2-4f83-a6b1-c83e9f20d745",
        "oid": str(_guid(rng)),
        "appid": str(_guid(rng)),
        "groups": [str(_guid(rng)) for _ in range(20)],
    }
    header = {"typ": "JWT", "alg": "RS256", "kid": _base64(rng.randbytes(20))}
    signed = ".".join(_base64(json.dumps(part).encode()) for part in (header, claims))
    signature = rng.randbytes((TOKEN_BYTES - len(signed) - 1) * 3 // 4)
    return f"Bearer {signed}.{_base64(signature)}"


def _sku(rng: random.Random) -> bytes:
    family, cores, generation = rng.choice("BDEFLMN"), 2 * rng.randint(1, 48), rng.randint(2, 6)
    size = f"{family}{cores}{rng.choice(['', 's', 'ds', 'as', 'ads'])}_v{generation}"
    capabilities = {
        "vCPUs": cores,
        "vCPUsAvailable": cores,
        "vCPUsPerCore": 2,
        "MemoryGB": cores * rng.choice([2, 4, 8]),
        "MaxResourceVolumeMB": cores * 38400,
        "OSVhdSizeMB": 1047552,
        "MaxDataDiskCount": min(2 * cores, 64),
        "MaxNetworkInterfaces": rng.choice([2, 4, 8]),
        "UncachedDiskIOPS": rng.randrange(3200, 80000, 50),
        "UncachedDiskBytesPerSecond": rng.randrange(48, 2600) * 10**6,
        "HyperVGenerations": "V1,V2",
        "CpuArchitectureType": "x64",
        "PremiumIO": rng.random() < 0.7,
        "LowPriorityCapable": rng.random() < 0.9,
        "EphemeralOSDiskSupported": rng.random() < 0.5,
        "EncryptionAtHostSupported": rng.random() < 0.8,
        "AcceleratedNetworkingEnabled": rng.random() < 0.9,
    }
    sku = {
        "resourceType": "virtualMachines",
        "name": f"Standard_{size}",
        "tier": "Standard",
        "size": size,
        "family": f"standard{family}v{generation}Family",
        "locations": ["REGION"],
        "locationInfo": [{"location": "REGION", "zones": rng.sample("123", 3), "zoneDetails": []}],
        "capabilities": [{"name": k, "value": str(v)} for k, v in capabilities.items()],
        "restrictions": [],
    }
    return json.dumps(sku, separators=(",", ":")).encode()


def _vm_id(instance: int, scale_set: str) -> str:
    return f"{COMPUTE}/virtualMachineScaleSets/{scale_set}/virtualMachines/{instance}"


def _list_of(members: list[bytes]) -> bytes:
    return b'{"value":[' + b",".join(members) + b"]}"


def _guid(rng: random.Random) -> uuid.UUID:
    return uuid.UUID(int=rng.getrandbits(128), version=4)


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
