"""What is meant for a cluster, put into a real API server: the chart, the sidecar and a Secret.

No pod runs there. The controller then runs beside the proxy, as it would in its pod.
"""

import json
import os
import re
import textwrap
from typing import Any

from controllers import driver, manager
from controllers.cluster import Cluster, need_programs
from controllers.driver import Driver
from controllers.estate import instances
from controllers.manager import Manager
from controllers.pod import blocks, cloud_config
from install import ROOT
from job import Job
from programs import expect, run
from stage import Stage, until

SYSTEM = "--namespace=kube-system"
DEPLOYMENTS = "/apis/apps/v1/namespaces/kube-system/deployments"
CONTROLLER = "cloud-controller-manager"


def chart_and_sidecar(stage: Stage) -> None:
    cluster = Cluster(stage)
    if stage.proxied:
        env = _operator(stage, cluster)
        _install_chart(cluster, env)
        _patch_controller(stage, cluster, env)
    cluster.register(instances(stage, "pool0"))
    with stage.row("a Service, through the sidecar's plain HTTP"):
        Manager(stage, cluster, routes=False).start()
        cluster.add_service("web")
        until("the Service's address", cluster.service_addresses, 300)


def secret(stage: Stage) -> None:
    cluster, machines = Cluster(stage), instances(stage, "pool0")
    cluster.register(machines)
    env, recipe = _operator(stage, cluster), stage.connect("azuredisk-csi")
    flags = [f"--kubeconfig={cluster.kubeconfig}"]
    names = re.findall(r"cloudConfigSecretName to ([\w-]+)", recipe)
    disks = Driver(stage, *flags, *(f"--cloud-config-secret-name={name}" for name in names))

    shared = f"--from-literal=cloud-config={json.dumps(cloud_config(stage, 'azuredisk-csi'))}"
    run("kubectl", "create", "secret", "generic", "azure-cloud-provider", shared, SYSTEM, env=env)
    _paste_commands(stage, recipe, env)
    # Leaves the driver nothing but a Secret to go by.
    disks.pod.config.clear()
    disks.start()
    with stage.row(f"{len(machines)} attaches, with the cloud config in a Secret"):
        disks.storm(machines)


def _install_chart(cluster: Cluster, env: dict[str, str]) -> None:
    release = ["armcache", str(ROOT / "deploy/helm/armcache"), SYSTEM, "--set=tls.secretName=tls"]
    run("helm", "install", *release, env=env)
    _admit_pod(cluster, "armcache")
    shared = "--set=replicas=3,redis.secretName=redis,adminToken.secretName=admin,sameName=true"
    run("helm", "upgrade", *release, shared, env=env)
    _admit_pod(cluster, "armcache-shared")


def _patch_controller(stage: Stage, cluster: Cluster, env: dict[str, str]) -> None:
    deployment = ["deployment", CONTROLLER, SYSTEM]
    run("kubectl", "create", *deployment, f"--image={CONTROLLER}", env=env)
    run("kubectl", "patch", *deployment, f"--patch-file={ROOT}/deploy/sidecar.yaml", env=env)
    recipe = stage.connect("cloud-provider-azure")
    _paste_commands(stage, recipe, env)
    spec = textwrap.indent(dict(blocks(recipe))["yaml"], " " * 6)
    run("kubectl", "patch", *deployment, f"--patch=spec:\n  template:\n    spec:\n{spec}", env=env)
    pod = _admit_pod(cluster, CONTROLLER)
    names = [each["name"] for each in pod["initContainers"] + pod["containers"]]
    expect("containers", names, ["armcache", CONTROLLER])


def _admit_pod(cluster: Cluster, deployment: str) -> Any:
    """A pod is checked more strictly than its template. Returns its spec."""
    pod = cluster.call("GET", f"{DEPLOYMENTS}/{deployment}")["spec"]["template"]
    pod["metadata"]["name"] = deployment
    return cluster.call("POST", "/api/v1/namespaces/kube-system/pods", pod)["spec"]


def _paste_commands(stage: Stage, recipe: str, env: dict[str, str]) -> None:
    stage.paste("".join(block for language, block in blocks(recipe) if language == "sh"), env)


def _operator(stage: Stage, cluster: Cluster) -> dict[str, str]:
    return stage.environment() | {"PATH": os.environ["PATH"], "KUBECONFIG": str(cluster.kubeconfig)}


def _for_sidecar() -> None:
    manager.prepare()
    need_programs("kubectl", "helm")


def _for_secret() -> None:
    driver.prepare()
    need_programs("kubectl", "jq")


ESTATE = ["--nodes=3", "--disks=3"]
SIDECAR = ["--plain-http", "--listen=127.0.0.1:7788"]

JOBS = [
    Job("install-chart-and-sidecar", chart_and_sidecar, ESTATE, ESTATE, _for_sidecar, SIDECAR),
    Job("install-disk-secret", secret, ESTATE, ESTATE, _for_secret),
]
