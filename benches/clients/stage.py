"""What a job plays on: the simulator under Azure's own names, and on one side the proxy."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from gateway import LOOPBACK, Gateway
from install import Binaries
from programs import CheckError, expect, serving
from rig import Rig
from row import Row

ARM_HOST = "management.azure.com"
LOGIN_HOST = "login.microsoftonline.com"
ARM_BEHAVIOUR = ["--quota", "--gzip", "--member-latency=80ms", "--page-latency=200ms"]

T = TypeVar("T")


@dataclass(frozen=True)
class Stage(Rig):
    """A `Rig` that needs no gateway. On the direct side, `proxy` and `settings` are empty."""

    short: bool
    stack: ExitStack
    """Unwinds when the job is over."""
    rows: list[Row] = field(default_factory=list)

    @property
    def proxied(self) -> bool:
        return bool(self.proxy)

    def environment(self) -> dict[str, str]:
        """All that a client starts with. The simulator's CA stands for the public roots."""
        roots = {"SSL_CERT_FILE": self.arm["ca"], "REQUESTS_CA_BUNDLE": self.arm["ca"]}
        return {"PATH": os.defpath, "HOME": str(self.folder)} | roots

    def connect(self, client: str, *flags: str) -> str:
        """What `armcache connect` prints. Going direct takes no settings."""
        return super().connect(client, *flags) if self.proxied else ""

    def paste(self, script: str, env: dict[str, str]) -> dict[str, str]:
        return super().paste(script, env) if script else env

    def change(self, action: str, resource_id: str, **details: object) -> None:
        """Changes a resource at ARM, unseen by the proxy."""
        self.simulator("changes", {"action": action, "id": resource_id, **details})

    def start(
        self, name: str, *command: str | Path, env: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        """Starts a program that lasts until the job ends at most, and logs to `name`.log."""
        with (self.folder / f"{name}.log").open("ab") as log:
            program = subprocess.Popen(
                command, env=env, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.stack.enter_context(program)
        self.stack.callback(program.kill)
        return program

    @contextmanager
    def row(self, title: str) -> Iterator[None]:
        """Measures the block. A `CheckError` in it makes the result wrong, and the job goes on."""
        row = Row(title)
        before, start = self.simulator("counters"), time.monotonic()
        try:
            yield
        except CheckError as error:
            row.wrong = str(error)
        row.seconds = time.monotonic() - start
        after = self.simulator("counters")
        row.calls = after["calls"] - before["calls"]
        row.throttled = after["throttled"] - before["throttled"]
        if self.proxied:
            expect("calls round the proxy", after["without_via"] - before["without_via"], 0)
        self.rows.append(row)

    def _keep_evidence(self) -> None:
        (self.folder / "requests.json").write_text(json.dumps(self.simulator("requests")))
        if self.proxied:
            (self.folder / "metrics.txt").write_text(self._fetch(f"{self.proxy['admin']}/metrics"))


def until(what: str, probe: Callable[[], T | None], seconds: float, pause: float = 0.5) -> T:
    """The first true value of `probe`."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise CheckError(f"waited {seconds:g} s for {what}")
        time.sleep(pause)
    return found


@contextmanager
def staged(
    binaries: Binaries,
    folder: Path,
    simulator_flags: Sequence[str],
    proxy_flags: Sequence[str] | None,
    *,
    short: bool,
) -> Iterator[Stage]:
    """With no `proxy_flags` there is no proxy. The ports are fixed, so this needs a namespace."""
    with ExitStack() as stack:
        flags = [f"--listen={LOOPBACK}:443", "--tls", f"--ca-file={folder}/roots.pem"]
        flags += [f"--origin=https://{ARM_HOST}", f"--login-origin=https://{LOGIN_HOST}"]
        command = [binaries.simulator, *flags, *ARM_BEHAVIOUR, *simulator_flags]
        if not (ready := stack.enter_context(serving(*map(str, command), env={})).readline()):
            raise CheckError("the simulator did not start")
        arm = json.loads(ready)

        proxy: dict[str, str] = {}
        settings: list[str] = []
        if proxy_flags is not None:
            settings += [f"--upstream-ca={arm['ca']}", f"--state-dir={folder}/state"]
            settings += [f"--connect-listen={LOOPBACK}:8080", *proxy_flags]
            for line in stack.enter_context(serving(binaries.armcache, "serve", *settings, env={})):
                name, proxy[name] = line.rstrip("\n").split(": ", 1)
                if name == "admin":
                    break
            else:
                raise CheckError("armcache did not start")

        stage = Stage(binaries, folder, Gateway(), arm, proxy, settings, short, stack)
        stack.callback(stage._keep_evidence)
        yield stage
