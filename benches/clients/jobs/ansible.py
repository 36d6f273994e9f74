"""Ansible's `azure_rm` inventory reads each VM's NIC once, and its instance view twice."""

import json
from functools import partial

import install
import offline
from job import Job
from machines import expect_each, private_addresses
from programs import run
from stage import Stage

PATIENCE_SECONDS = 600


def take_inventory(stage: Stage, *, batches: bool) -> None:
    wanted = {vm: ([address], "running") for vm, address in private_addresses(stage).items()}
    env = stage.paste(stage.connect("ansible"), offline.ansible(stage))
    file = stage.folder / "azure_rm.yml"

    def inventory(**options: object) -> str:
        file.write_text(json.dumps({"plugin": "azure.azcollection.azure_rm"} | options))
        command = [install.ansible() / "ansible-inventory", "--inventory", file, "--list"]
        return run(*map(str, command), env=env, cwd=stage.folder, timeout=PATIENCE_SECONDS)

    # This reads nothing, but has Python compile the plugin's many imports.
    inventory(include_vm_resource_groups=[])
    groups = ["*"] if stage.arm["scale_sets"] else []
    title = f"inventory of {len(wanted)} {'scale-set ' if groups else ''}VMs"
    with stage.row(title if batches else f"{title}, batch_fetch: false"):
        listed = inventory(batch_fetch=batches, include_vmss_resource_groups=groups)
        hosts = json.loads(listed, object_hook=_plain)["_meta"]["hostvars"].values()
        found = {h["id"].lower(): (h["private_ipv4_addresses"], h["powerstate"]) for h in hosts}
        expect_each("hosts", found, wanted)


def _plain(value: dict[str, object]) -> object:
    """Ansible wraps the text that must not be read as a template."""
    return value.get("__ansible_unsafe", value)


def _job(name: str, estate: list[str], short_estate: list[str], *, batches: bool) -> Job:
    play = partial(take_inventory, batches=batches)
    return Job(name, play, estate, short_estate, install.ansible)


_VMS, _FEW_VMS = ["--nodes=0", "--vms=100"], ["--nodes=0", "--vms=10"]
JOBS = [
    _job("ansible", _VMS, _FEW_VMS, batches=True),
    _job("ansible-unbatched", _VMS, _FEW_VMS, batches=False),
    _job("ansible-tenfold", ["--nodes=0", "--vms=1000"], _FEW_VMS, batches=True),
    _job("ansible-scale-set", ["--nodes=100"], ["--nodes=10"], batches=True),
]
