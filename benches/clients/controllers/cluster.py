"""A real API server on etcd. There is no kubelet and no scheduler, so the jobs do their part."""

import ipaddress
import itertools
import json
import secrets
import shutil
import ssl
import urllib.request
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from controllers.estate import Machine
from gateway import LOOPBACK
from job import SkippedError
from programs import expect, run, tool
from stage import Stage, until

SERVER = f"https://{LOOPBACK}:6443"
POD_RANGE = ipaddress.ip_network("100.64.0.0/12")
DEFAULT = "/api/v1/namespaces/default"
# Several clusters may share a few cores.
FRUGAL = {"GOMAXPROCS": "1", "GOGC": "300"}


def need_programs(*more: str) -> None:
    for name in ("etcd", "kube-apiserver", "openssl", *more):
        if not shutil.which(name):
            raise SkippedError(f"{name} is not on PATH")


class Cluster:
    def __init__(self, stage: Stage) -> None:
        self._folder = stage.folder / "cluster"
        self._token = secrets.token_hex()
        self._pod_ranges = POD_RANGE.subnets(new_prefix=24)
        self._pod_numbers = itertools.count()
        self.kubeconfig = self._folder / "kubeconfig"
        self._start(stage)

    def call(self, method: str, path: str, body: object = None) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(SERVER + path, data, headers, method=method)
        with self._opener.open(request, timeout=120) as answer:
            return json.load(answer)

    def node_names(self) -> set[str]:
        nodes = self.call("GET", "/api/v1/nodes")["items"]
        return {node["metadata"]["name"] for node in nodes}

    def register(
        self,
        machines: Iterable[Machine],
        labels: Mapping[str, str] | None = None,
        *,
        ready: bool = True,
        initialised: bool = True,
    ) -> None:
        """Makes Nodes. One that cloud-node-manager has not initialised has no provider id."""
        for machine in machines:
            room = {"cpu": "4", "memory": "16Gi", "pods": "110"}
            names = {"kubernetes.io/hostname": machine.name, "kubernetes.io/os": "linux"}
            spec = {"podCIDR": str(next(self._pod_ranges))}
            if initialised:
                spec["providerID"] = f"azure://{machine.id}"
            status = {
                "capacity": room,
                "allocatable": room,
                "addresses": [{"type": "InternalIP", "address": machine.address}],
                "conditions": [_condition("Ready", str(ready))],
            }
            metadata = {"name": machine.name, "labels": {**names, **(labels or {})}}
            self.call(
                "POST", "/api/v1/nodes", {"metadata": metadata, "spec": spec, "status": status}
            )

    def lose_contact(self, machine: Machine) -> None:
        status = {"conditions": [_condition("Ready", "Unknown")]}
        self.call("PATCH", f"/api/v1/nodes/{machine.name}/status", {"status": status})

    def add_service(self, name: str) -> None:
        spec = {"type": "LoadBalancer", "selector": {"app": name}, "ports": [{"port": 80}]}
        self.call("POST", f"{DEFAULT}/services", {"metadata": {"name": name}, "spec": spec})

    def service_addresses(self) -> list[str]:
        states = [each["status"] for each in self.call("GET", f"{DEFAULT}/services")["items"]]
        return [way["ip"] for state in states for way in state["loadBalancer"].get("ingress", [])]

    def add_pod(self, selector: Mapping[str, str], node: str | None = None) -> str:
        """Makes a pod that fills a node. Without a `node`, it is one that found no room."""
        name = f"pod{next(self._pod_numbers)}"
        container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": "3"}}}
        spec = {"containers": [container], "nodeSelector": dict(selector), "nodeName": node}
        self.call("POST", f"{DEFAULT}/pods", {"metadata": {"name": name}, "spec": spec})
        if node is None:
            refusal = _condition("PodScheduled", "False") | {"reason": "Unschedulable"}
            self.call(
                "PATCH", f"{DEFAULT}/pods/{name}/status", {"status": {"conditions": [refusal]}}
            )
        return name

    def bind(self, pod: str, node: str) -> None:
        binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
        self.call("POST", f"{DEFAULT}/pods/{pod}/binding", binding)

    def remove_pod(self, name: str) -> None:
        self.call("DELETE", f"{DEFAULT}/pods/{name}?gracePeriodSeconds=0")

    def _start(self, stage: Stage) -> None:
        folder = self._folder
        folder.mkdir()
        stage.stack.callback(shutil.rmtree, folder)
        (folder / "tokens").write_text(f"{self._token},admin,admin,system:masters\n")
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        subject = ["-subj", "/CN=kubernetes", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
        curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        run("openssl", "req", "-x509", *curve, *subject, "-keyout", key, "-out", certificate)
        self.kubeconfig.write_text(json.dumps(self._kubeconfig(str(certificate))))

        store = f"http://{LOOPBACK}:2379"
        flags = [f"--data-dir={folder}/etcd", "--unsafe-no-fsync", "--log-level=error"]
        flags += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
        stage.start("etcd", tool("etcd", "install it"), *flags, env=FRUGAL)
        flags = [
            f"--etcd-servers={store}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={folder}/tokens",
            f"--service-account-issuer={SERVER}",
            f"--service-account-key-file={certificate}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=192.168.0.0/16",
            # Both wait for kube-controller-manager.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
        ]
        program = tool("kube-apiserver", "install it")
        server = stage.start("kube-apiserver", program, *flags, env=FRUGAL)
        until("the API server", lambda: server.poll() is not None or self._is_up(), 300)
        expect("exit status of the API server", server.poll(), None)

    def _is_up(self) -> bool:
        try:
            self.call("GET", "/api/v1/namespaces/kube-system")
            self.call("GET", DEFAULT)
        except OSError:
            return False
        return True

    def _kubeconfig(self, ca: str) -> object:
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": "rig", "cluster": {"server": SERVER, "certificate-authority": ca}}
            ],
            "users": [{"name": "rig", "user": {"token": self._token}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
            "current-context": "rig",
        }

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        context = ssl.create_default_context(cafile=self._folder / "certificate.pem")
        tls = urllib.request.HTTPSHandler(context=context)
        return urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)


def _condition(kind: str, status: str) -> dict[str, str]:
    # The autoscaler takes no Node as a template that became Ready in the last minutes.
    since = (datetime.now(UTC) - timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"type": kind, "status": status, "lastTransitionTime": since}
