"""The truth about the estate's VMs, for checking what a tool says of them."""

from collections.abc import Mapping
from typing import Any

from programs import CheckError
from stage import Stage


def private_addresses(stage: Stage) -> dict[str, str]:
    """The private address of every VM, plain or in a scale set, by the VM's id in lower case."""
    lists = [f"{stage.group_id}/providers/Microsoft.Network/networkInterfaces"]
    sets = f"{stage.group_id}/providers/Microsoft.Compute/virtualMachineScaleSets"
    lists += [f"{sets}/{name}/networkInterfaces" for name in stage.arm["scale_sets"]]
    nics = [nic["properties"] for each in lists for nic in stage.simulator(f"list?id={each}")]
    return {nic["virtualMachine"]["id"].lower(): _address(nic) for nic in nics}


def expect_each(what: str, found: Mapping[str, object], wanted: Mapping[str, object]) -> None:
    """Like `expect`, but names only the first of many differences."""
    if wrong := sorted(key for key in {*found, *wanted} if found.get(key) != wanted.get(key)):
        first = f"{wrong[0]} has {found.get(wrong[0])!r} for {wanted.get(wrong[0])!r}"
        raise CheckError(f"{len(wrong)} of {len(wanted)} {what} are wrong: {first}")


def _address(nic: Any) -> str:
    return str(nic["ipConfigurations"][0]["properties"]["privateIPAddress"])
