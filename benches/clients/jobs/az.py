"""`az vm list -d` reads each VM with its instance view, then its NIC and public IP."""

import json
from typing import Any

import install
import offline
from job import Job
from machines import expect_each, private_addresses
from programs import run
from stage import Stage

PATIENCE_SECONDS = 600


def list_details(stage: Stage) -> None:
    wanted = {}
    for number, (vm, private) in enumerate(private_addresses(stage).items()):
        public = _add_public_ip(stage, vm, f"ip{number // 2}") if number % 2 else ""
        wanted[vm] = (private, public, "VM running")
    env = stage.paste(stage.connect("az"), offline.az(stage))

    def az(*words: str) -> Any:
        return json.loads(run(install.az() / "az", *words, env=env, timeout=PATIENCE_SECONDS))

    az(*offline.az_login(stage))
    # Has az index its commands, and Python compile them.
    az("vm", "show", "--show-details", "--ids", list(wanted)[-1])
    with stage.row(f"az vm list -d, {len(wanted)} VMs"):
        vms = az("vm", "list", "--show-details")
        found = {v["id"].lower(): (v["privateIps"], v["publicIps"], v["powerState"]) for v in vms}
        expect_each("VMs", found, wanted)


def _add_public_ip(stage: Stage, vm: str, name: str) -> str:
    """Returns its address."""
    network = f"{stage.group_id}/providers/Microsoft.Network"
    nic = f"{network}/networkInterfaces/{vm.rsplit('/', 1)[1]}-nic"
    ip = f"{network}/publicIPAddresses/{name}"
    body = {"properties": {"publicIPAddress": {"id": ip}}}
    stage.change("patch", f"{nic}/ipConfigurations/ipconfig1", body=body)
    return str(stage.simulator(f"resource?id={ip}")["properties"]["ipAddress"])


def _estate(vms: int) -> list[str]:
    return ["--nodes=0", f"--vms={vms}", f"--public-ips={vms // 2}"]


JOBS = [Job("az", list_details, _estate(200), _estate(20), install.az)]
