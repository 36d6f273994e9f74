"""Environments in which a client signs in to the simulator, and calls nothing else."""

import json

import install
from rig import Rig


def az(rig: Rig) -> dict[str, str]:
    env = rig.environment() | {
        "AZURE_CORE_COLLECT_TELEMETRY": "false",
        "AZURE_CORE_INSTANCE_DISCOVERY": "false",
        "AZURE_CORE_SURVEY_MESSAGE": "false",
        "AZURE_CORE_ERROR_RECOMMENDATION": "off",
        "AZURE_EXTENSION_USE_DYNAMIC_INSTALL": "no",
    }
    env["PATH"] = f"{install.az()}:{env['PATH']}"
    # Without this file, az looks online for a newer version. No setting stops that.
    (rig.folder / ".azure").mkdir()
    known = {"versions": {"core": {"local": install.AZ_VERSION}}}
    (rig.folder / ".azure" / "versionCheck.json").write_text(json.dumps(known))
    return env


def az_login(rig: Rig) -> list[str]:
    client, tenant = rig.arm["client_id"], rig.arm["tenant"]
    return ["login", "--service-principal", "-u", client, "-p", "fake", "--tenant", tenant]


def tofu(rig: Rig) -> dict[str, str]:
    return rig.environment() | {
        "CHECKPOINT_DISABLE": "1",
        "TF_INPUT": "0",
        "TF_CLI_ARGS": "-no-color",
        "ARM_USE_CLI": "false",
        "ARM_USE_MSI": "false",
        "ARM_USE_OIDC": "false",
        "ARM_SUBSCRIPTION_ID": rig.arm["subscription"],
        "ARM_TENANT_ID": rig.arm["tenant"],
        "ARM_CLIENT_ID": rig.arm["client_id"],
        "ARM_CLIENT_SECRET": "fake",
    }


def ansible(rig: Rig) -> dict[str, str]:
    return rig.environment() | {
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_AZURE_AUTH_SOURCE": "env",
        "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true",
        "AZURE_SUBSCRIPTION_ID": rig.arm["subscription"],
        "AZURE_TENANT": rig.arm["tenant"],
        "AZURE_CLIENT_ID": rig.arm["client_id"],
        "AZURE_SECRET": "fake",
    }
