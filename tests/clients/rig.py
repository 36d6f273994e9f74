"""The simulator with the proxy before it, and what both have counted."""

import json
import os
import re
import socket
import ssl
import tempfile
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateway import LOOPBACK, Gateway, gateway
from install import Binaries
from programs import CheckError, expect, run, serving

NODES = 7
ARM_NAME = "arm.localhost"
LOGIN_NAME = "login.localhost"


@dataclass(frozen=True)
class Rig:
    binaries: Binaries
    folder: Path
    gateway: Gateway
    arm: dict[str, Any]
    """What the simulator printed: its URL, ids and tokens."""
    proxy: dict[str, str]
    """What the proxy printed."""
    settings: list[str]
    """The proxy's flags."""

    @property
    def group_id(self) -> str:
        return f"/subscriptions/{self.arm['subscription']}/resourceGroups/{self.arm['group']}"

    @property
    def pool_id(self) -> str:
        return f"{self.group_id}/providers/Microsoft.Compute/virtualMachineScaleSets/pool0"

    def environment(self) -> dict[str, str]:
        """All that a client starts with. The simulator's CA stands for the public roots."""
        return {
            "PATH": os.defpath,
            "HOME": str(self.folder),
            "HTTPS_PROXY": self.gateway.url,
            "NO_PROXY": LOOPBACK,
            "SSL_CERT_FILE": self.arm["ca"],
            "REQUESTS_CA_BUNDLE": self.arm["ca"],
        }

    def connect(self, client: str, *flags: str) -> str:
        return run(self.binaries.armcache, "connect", client, *flags, *self.settings, env={})

    def paste(self, script: str, env: dict[str, str]) -> dict[str, str]:
        """Runs `script` in a shell, and returns the environment that it leaves."""
        dump = run("/bin/sh", "-ec", f"{{\n{script}\n}} >&2\nenv -0", env=env, cwd=self.folder)
        return dict(entry.split("=", 1) for entry in dump.split("\0") if entry)

    def simulator(self, control: str, body: object = None) -> Any:
        """Calls one of the simulator's controls, which it does not count."""
        data = None if body is None else json.dumps(body).encode()
        return json.loads(self._fetch(f"{self.arm['url']}/_simulator/{control}", data))

    def exists(self, resource_id: str) -> bool:
        try:
            self.simulator(f"resource?id={resource_id}")
        except urllib.error.HTTPError as error:
            expect("status of a missing resource", error.code, 404)
            return False
        return True

    def verdict(self, family: str) -> str:
        """Checks what must hold for every client, and sums up the traffic."""
        counters = self.simulator("counters")
        expect("requests that went round the proxy", counters["without_via"], 0)
        expect("other hosts that were called", self.gateway.refused, [])
        total, hits, own = self._answered(), self._answered('outcome="hit"'), self._answered(family)
        if hits == 0 or own == 0:
            raise CheckError(f"of {total} requests, {hits} were hits and {own} had {family}")
        return (
            f"{total} requests, {own} with {family}, {hits} hits; ARM got {counters['calls']}, "
            f"with {counters['writes']} writes and {counters['polls']} polls, none round the proxy"
        )

    def _answered(self, label: str = "") -> int:
        metrics = self._fetch(f"{self.proxy['admin']}/metrics")
        series = re.findall(r"^armcache_requests_total\{(.*)\} (\d+)$", metrics, re.MULTILINE)
        return sum(int(count) for labels, count in series if label in labels)

    def _fetch(self, url: str, data: bytes | None = None) -> str:
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.arm["ca"]))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
        with opener.open(url, data, timeout=30) as answer:
            return str(answer.read().decode())


@contextmanager
def started(binaries: Binaries, *, same_name: bool = False) -> Iterator[Rig]:
    with ExitStack() as stack:
        # A name that only proper quoting survives.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="armcache's $run ")))
        port = _free_port()
        exit_ = stack.enter_context(gateway([ARM_NAME, LOGIN_NAME], port))

        flags = [f"--listen={LOOPBACK}:{port}", "--tls", f"--ca-file={folder}/roots.pem"]
        flags += [f"--nodes={NODES}", "--page-size=3", "--gzip"]
        if same_name:
            flags += [f"--origin=https://{ARM_NAME}:{port}"]
            flags += [f"--login-origin=https://{LOGIN_NAME}:{port}"]
        ready = stack.enter_context(serving(binaries.simulator, *flags, env={})).readline()
        if not ready:
            raise CheckError("the simulator did not start")
        arm = json.loads(ready)

        # With so long a TTL, a missed invalidation shows as a stale read.
        settings = [f"--upstream={arm['origin']}", f"--upstream-ca={arm['ca']}", "--ttl=600s"]
        settings += [f"--state-dir={folder}/state", "--log-level=warn"]
        ports = [f"--listen={LOOPBACK}:0", f"--admin-listen={LOOPBACK}:0"]
        ports += [f"--connect-listen={LOOPBACK}:0"]
        env = {"HTTPS_PROXY": exit_.url, "NO_PROXY": LOOPBACK}
        env["ARMCACHE_TUNNEL_HOSTS"] = f"{LOGIN_NAME}:{port}"
        lines = stack.enter_context(serving(binaries.armcache, "serve", *settings, *ports, env=env))
        proxy = _announced(lines)
        settings += [f"--listen={proxy['endpoint'].removeprefix('https://')}"]
        settings += [f"--connect-listen={proxy['connect'].removeprefix('http://')}"]
        yield Rig(binaries, folder, exit_, arm, proxy, settings)


def _announced(lines: Iterator[str]) -> dict[str, str]:
    found = {}
    for line in lines:
        name, value = line.rstrip("\n").split(": ", 1)
        found[name] = value
        if name == "admin":
            return found
    raise CheckError("armcache did not start")


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])
