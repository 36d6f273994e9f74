"""What a controller's pod would hold: a cloud config, and what `armcache connect` adds."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from scenarios import KUBECTL
from stage import Stage


@dataclass(frozen=True)
class Pod:
    folder: Path
    env: dict[str, str]
    config: dict[str, object]

    def config_file(self) -> Path:
        file = self.folder / "azure.json"
        file.write_text(json.dumps(self.config))
        return file


def cloud_config(stage: Stage, client: str) -> dict[str, object]:
    """Each client has an identity of its own, and never asks for instance metadata."""
    return {
        "cloud": "AzurePublicCloud",
        "tenantId": stage.arm["tenant"],
        "subscriptionId": stage.arm["subscription"],
        "resourceGroup": stage.arm["group"],
        "location": stage.arm["location"],
        "aadClientId": client,
        "aadClientSecret": "fake",
        "useInstanceMetadata": False,
        "useManagedIdentityExtension": False,
        "vmType": "vmss",
        "loadBalancerSku": "standard",
        "vnetName": "vnet",
        "subnetName": "nodes",
        "securityGroupName": "nsg",
        "routeTableName": "routes",
    }


def pod(stage: Stage, client: str) -> Pod:
    folder = stage.folder / client
    folder.mkdir()
    env, config = stage.environment(), cloud_config(stage, client)
    for language, block in blocks(stage.connect(client)):
        if language == "sh":
            stage.paste(f"cd {client}\n{KUBECTL}{block}", env)
        elif language == "json":
            config |= json.loads(block)
        else:
            variables = dict(re.findall(r"- name: (\w+)\n +value: (.+)", block))
            env |= {name: json.loads(value) for name, value in variables.items()}
            for mount in re.findall(r"mountPath: (.+)", block):
                env |= {name: env[name].replace(mount, f"{folder}/mount") for name in variables}
    return Pod(folder, env, config)


def blocks(recipe: str) -> list[tuple[str, str]]:
    """The language and text of each block that `armcache connect` printed."""
    return re.findall(r"^## (\w+):.*\n((?:.+\n)+)", recipe, re.MULTILINE)
