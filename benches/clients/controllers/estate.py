"""The simulator's VMs, looked at and changed from outside."""

from dataclasses import dataclass
from typing import Any

from stage import Stage


@dataclass(frozen=True)
class Machine:
    id: str
    name: str
    """Its Node's."""
    address: str
    nic: str


def compute(stage: Stage, tail: str) -> str:
    return f"{stage.group_id}/providers/Microsoft.Compute/{tail}"


def network(stage: Stage, tail: str) -> str:
    return f"{stage.group_id}/providers/Microsoft.Network/{tail}"


def scale_set(stage: Stage, pool: str) -> str:
    return compute(stage, f"virtualMachineScaleSets/{pool}")


def resource(stage: Stage, resource_id: str) -> Any:
    return stage.simulator(f"resource?id={resource_id}")


def capacity(stage: Stage, pool: str) -> int:
    return int(resource(stage, scale_set(stage, pool))["sku"]["capacity"])


def machine(stage: Stage, vm_id: str) -> Machine:
    vm = resource(stage, vm_id)
    return _described(vm, resource(stage, _nic_id(vm)))


def instance_id(stage: Stage, pool: str, number: int) -> str:
    return f"{scale_set(stage, pool)}/virtualMachines/{number}"


def instances(stage: Stage, pool: str, first: int = 0) -> list[Machine]:
    """The VMs of a Uniform set, from the instance id `first` on."""
    vms = stage.simulator(f"list?id={scale_set(stage, pool)}/virtualMachines")
    vms.sort(key=lambda vm: int(vm["instanceId"]))
    nics = stage.simulator(f"list?id={scale_set(stage, pool)}/networkInterfaces")
    by_id = {nic["id"]: nic for nic in nics}
    return [_described(vm, by_id[_nic_id(vm)]) for vm in vms if int(vm["instanceId"]) >= first]


def grow(stage: Stage, pool: str, count: int) -> list[Machine]:
    """Adds VMs to a Uniform set that has lost none."""
    before = capacity(stage, pool)
    stage.change("scale", scale_set(stage, pool), capacity=before + count)
    return instances(stage, pool, before)


def _nic_id(vm: Any) -> str:
    return str(vm["properties"]["networkProfile"]["networkInterfaces"][0]["id"])


def _described(vm: Any, nic: Any) -> Machine:
    address = nic["properties"]["ipConfigurations"][0]["properties"]["privateIPAddress"]
    name = vm["properties"]["osProfile"]["computerName"].lower()
    return Machine(vm["id"], name, address, nic["id"])
