"""An OpenTofu plan reads every resource in its state, ten at a time."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import install
import offline
from job import Job
from programs import expect, run
from stage import Stage

PATIENCE_SECONDS = 600
PROVIDER = "registry.terraform.io/hashicorp/azurerm"
ZONE = "example.test"


@dataclass(frozen=True)
class Kind:
    name: str
    path: str
    """Of its list, under a group."""
    arguments: dict[str, Any]
    body: dict[str, Any]
    """What ARM holds for those arguments."""
    schema_version: int = 0


LOCATED = {"location": "eastus"}
DISK = Kind(
    "azurerm_managed_disk",
    "Microsoft.Compute/disks",
    LOCATED | {"storage_account_type": "Premium_LRS", "create_option": "Empty", "disk_size_gb": 64},
    LOCATED
    | {
        "sku": {"name": "Premium_LRS"},
        "properties": {
            "creationData": {"createOption": "Empty"},
            "diskSizeGB": 64,
            "networkAccessPolicy": "AllowAll",
            "publicNetworkAccess": "Enabled",
        },
    },
    schema_version=1,
)
NSG = Kind(
    "azurerm_network_security_group", "Microsoft.Network/networkSecurityGroups", LOCATED, LOCATED
)
PUBLIC_IP = Kind(
    "azurerm_public_ip",
    "Microsoft.Network/publicIPAddresses",
    LOCATED | {"allocation_method": "Static"},
    LOCATED
    | {
        "sku": {"name": "Standard", "tier": "Regional"},
        "properties": {
            "publicIPAllocationMethod": "Static",
            "publicIPAddressVersion": "IPv4",
            "idleTimeoutInMinutes": 4,
        },
    },
)
ASG = Kind(
    "azurerm_application_security_group",
    "Microsoft.Network/applicationSecurityGroups",
    LOCATED,
    LOCATED,
)
RECORD = Kind(
    "azurerm_dns_a_record",
    f"Microsoft.Network/dnsZones/{ZONE}/A",
    {"zone_name": ZONE, "ttl": 300, "records": ["10.0.0.4"]},
    {"properties": {"TTL": 300, "ARecords": [{"ipv4Address": "10.0.0.4"}], "targetResource": {}}},
    schema_version=1,
)


@dataclass(frozen=True)
class Resource:
    type: str
    id: str
    arguments: dict[str, Any]
    schema_version: int = 0

    @property
    def name(self) -> str:
        return str(self.arguments["name"])


def one_group(stage: Stage) -> None:
    count = 6 if stage.short else 48
    kinds = [DISK, NSG, PUBLIC_IP]
    resources = [r for kind in kinds for r in _create(stage, stage.arm["group"], kind, count)]
    _plan(stage, resources, "one group")


def many_groups(stage: Stage, shape: tuple[int, int, int]) -> None:
    """`shape` is the groups, and in each the resources of each of four types and the records."""
    groups, count, records = (2, 2, 3) if stage.short else shape
    resources = []
    for name in (f"team{number}" for number in range(groups)):
        group = _group_id(stage, name)
        stage.change("put", group, body=LOCATED)
        stage.change("put", f"{group}/providers/Microsoft.Network/dnsZones/{ZONE}", body={})
        resources += [Resource("azurerm_resource_group", group, LOCATED | {"name": name})]
        for kind in [DISK, NSG, PUBLIC_IP, ASG]:
            resources += _create(stage, name, kind, count)
        resources += _create(stage, name, RECORD, records)
    _plan(stage, resources, f"{groups} groups, with ASGs and DNS records")


def _group_id(stage: Stage, name: str) -> str:
    return f"/subscriptions/{stage.arm['subscription']}/resourceGroups/{name}"


def _create(stage: Stage, group: str, kind: Kind, count: int) -> Iterator[Resource]:
    for name in (f"{group}-{number}" for number in range(count)):
        resource_id = f"{_group_id(stage, group)}/providers/{kind.path}/{name}"
        stage.change("put", resource_id, body=kind.body)
        arguments = kind.arguments | {"name": name, "resource_group_name": group}
        yield Resource(kind.name, resource_id, arguments, kind.schema_version)


def _plan(stage: Stage, resources: list[Resource], where: str) -> None:
    """One resource has drifted, and the plan must find that one and no other."""
    (stage.folder / "main.tf.json").write_text(json.dumps(_configuration(resources)))
    (stage.folder / "terraform.tfstate").write_text(json.dumps(_state(resources)))
    drifted = [resource for resource in resources if resource.type == NSG.name][-1]
    stage.change("patch", drifted.id, body={"tags": {"owner": "someone"}})
    prefix, env = install.tofu(), stage.paste(stage.connect("terraform"), offline.tofu(stage))

    def tofu(*words: str) -> str:
        program = prefix / "bin" / "tofu"
        return run(program, *words, env=env, cwd=stage.folder, timeout=PATIENCE_SECONDS)

    # With a folder of plugins, it asks no registry.
    tofu("init", f"-plugin-dir={prefix / 'plugins'}")
    with stage.row(f"plan {len(resources)} resources in {where}"):
        events = [json.loads(line) for line in tofu("plan", "-json").splitlines()]
        changes = [event["change"] for event in events if event["type"] == "planned_change"]
        planned = [(change["resource"]["addr"], change["action"]) for change in changes]
        expect("the plan", planned, [(f"{drifted.type}.{drifted.name}", "update")])


def _configuration(resources: list[Resource]) -> dict[str, Any]:
    blocks: dict[str, dict[str, Any]] = {}
    for resource in resources:
        blocks.setdefault(resource.type, {})[resource.name] = resource.arguments
    return {
        "terraform": {"required_providers": {"azurerm": {"source": PROVIDER}}},
        "provider": {"azurerm": {"features": {}, "resource_provider_registrations": "none"}},
        "resource": blocks,
    }


def _state(resources: list[Resource]) -> dict[str, Any]:
    """Only the ids, as after an import, so all that the plan compares comes from ARM."""
    entries = [
        {
            "mode": "managed",
            "type": each.type,
            "name": each.name,
            "provider": f'provider["{PROVIDER}"]',
            "instances": [{"schema_version": each.schema_version, "attributes": {"id": each.id}}],
        }
        for each in resources
    ]
    return {"version": 4, "serial": 1, "lineage": "benchmark", "resources": entries}


def _job(name: str, play: Callable[[Stage], None]) -> Job:
    return Job(name, play, ["--nodes=0"], ["--nodes=0"], install.tofu)


JOBS = [
    _job("tofu", one_group),
    _job("tofu-many-groups", partial(many_groups, shape=(8, 6, 15))),
    _job("tofu-half-dns", partial(many_groups, shape=(8, 31, 125))),
    _job("tofu-tenfold", partial(many_groups, shape=(80, 6, 15))),
]
