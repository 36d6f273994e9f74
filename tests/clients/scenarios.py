"""One run for each client, set up with what `armcache connect` prints."""

import json
import re
import shutil
from typing import Any

import install
import offline
from install import HERE, Binaries
from programs import CheckError, expect, run
from rig import LOGIN_NAME, NODES, Rig, started

PATIENCE_SECONDS = 600

# Stands in for a cluster: the ConfigMap's files land in ./mount.
KUBECTL = """
kubectl() {
  mkdir -p mount
  for flag; do
    pair=${flag#*=}
    case $flag in
      --from-file=*) cp "${pair#*=}" "mount/${pair%%=*}" ;;
      --from-literal=*) printf %s "${pair#*=}" > "mount/${pair%%=*}" ;;
    esac
  done
}
"""


def python_sdk(binaries: Binaries) -> str:
    python = install.python_sdk()
    verdicts = []
    for mode, flags in [("endpoint", []), ("same name", ["--same-name"])]:
        with started(binaries, same_name=bool(flags)) as rig:
            (rig.folder / "printed.py").write_text(rig.connect("python", *flags))
            env = rig.environment() | _identity(rig) | {"PYTHONPATH": str(rig.folder)}
            run(python, "-B", HERE / "python" / "test_sdk.py", env=env, timeout=PATIENCE_SECONDS)
            expect("capacity in ARM", _pool(rig)["sku"]["capacity"], NODES + 1)
            verdicts.append(f"{mode}: " + rig.verdict('client="python"'))
    return "\n              ".join(verdicts)


def go_sdk(binaries: Binaries) -> str:
    """The SDK reads the environment file that the Kubernetes controllers are given."""
    program = install.go_program()
    with started(binaries) as rig:
        sheet = rig.connect("cluster-autoscaler", "--own-endpoint")
        printed = dict(re.findall(r"^## (\w+):.*\n((?:.+\n)+)", sheet, re.MULTILINE))
        env = rig.paste(KUBECTL + printed["sh"], rig.environment() | _identity(rig))
        mount = re.findall(r"mountPath: (.+)", printed["yaml"])[0]
        for name, value in re.findall(r"- name: (\w+)\n +value: (.+)", printed["yaml"]):
            env[name] = json.loads(value).replace(mount, str(rig.folder / "mount"))
        run(program, env=env, timeout=PATIENCE_SECONDS)
        expect("capacity in ARM", _pool(rig)["sku"]["capacity"], NODES + 2)
        return rig.verdict('client="go"')


def az(binaries: Binaries) -> str:
    programs = install.az()
    with started(binaries) as rig:
        # The second paste meets a cloud that is registered already.
        env = rig.paste(rig.connect("az") * 2, offline.az(rig))

        def call(*words: str) -> Any:
            return json.loads(run(programs / "az", *words, env=env, timeout=PATIENCE_SECONDS))

        call(*offline.az_login(rig))
        group = ["--resource-group", rig.arm["group"]]
        pool = [*group, "--name", "pool0"]
        for _ in range(2):
            expect("instances", len(call("vmss", "list-instances", *pool)), NODES)
        expect("scale sets", [each["name"] for each in call("vmss", "list", *group)], ["pool0"])

        call("vmss", "update", *pool, "--set", "tags.owner=az", f"sku.capacity={NODES + 2}")
        expect("tag in ARM", _pool(rig)["tags"].get("owner"), "az")
        expect("tag in the list", call("vmss", "list", *group)[0]["tags"].get("owner"), "az")
        expect("instances afterwards", len(call("vmss", "list-instances", *pool)), NODES + 2)
        return rig.verdict('client="az"')


def tofu(binaries: Binaries) -> str:
    prefix = install.tofu()
    with started(binaries, same_name=True) as rig:
        env = rig.paste(rig.connect("terraform"), offline.tofu(rig))
        shutil.copy(HERE / "tofu" / "main.tf", rig.folder)

        def call(*words: str) -> str:
            program = prefix / "bin" / "tofu"
            return run(program, *words, env=env, cwd=rig.folder, timeout=PATIENCE_SECONDS)

        # With a folder of plugins, it asks no registry.
        call("init", f"-plugin-dir={prefix / 'plugins'}")
        groups = f"/subscriptions/{rig.arm['subscription']}/resourceGroups"
        firewall = f"{groups}/tofu/providers/Microsoft.Network/networkSecurityGroups/firewall"
        for owner in ["first", "second"]:
            call("apply", "-auto-approve", f"-var=owner={owner}")
            expect(
                "tags in ARM", rig.simulator(f"resource?id={firewall}")["tags"], {"owner": owner}
            )
            # Exits with 2 if a refresh shows anything but what was applied.
            call("plan", "-detailed-exitcode", f"-var=owner={owner}")
        call("apply", "-refresh-only", "-auto-approve", "-var=owner=second")
        call("destroy", "-auto-approve", "-var=owner=second")
        if rig.exists(f"{groups}/tofu"):
            raise CheckError("the resource group outlived destroy")
        # Its HTTPS_PROXY was armcache, so only a tunnel can have brought it to the gateway.
        if not any(host.startswith(LOGIN_NAME) for host in rig.gateway.tunnelled):
            raise CheckError("the login did not pass through the tunnel")
        return rig.verdict('client="terraform"')


def _identity(rig: Rig) -> dict[str, str]:
    return {
        "TOKEN": rig.arm["tokens"]["contributor"],
        "SUBSCRIPTION": rig.arm["subscription"],
        "GROUP": rig.arm["group"],
        "NODES": str(NODES),
    }


def _pool(rig: Rig) -> Any:
    return rig.simulator(f"resource?id={rig.pool_id}")
