"""The simulator, proxies before it, and calls to them."""

import json
import re
import tempfile
import urllib.error
import urllib.request
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from programs import ARMCACHE, PATIENCE_SECONDS, SIMULATOR, await_line, serve

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(
    url: str, method: str = "GET", body: object = None, headers: Mapping[str, str] | None = None
) -> bytes:
    """The answer's body, whatever its status."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"content-type": "application/json", **(headers or {})}
    request = urllib.request.Request(url, data, headers, method=method)
    try:
        with DIRECT.open(request, timeout=PATIENCE_SECONDS) as response:
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        with error:
            return error.read()


@dataclass(frozen=True)
class Proxy:
    endpoint: str
    admin: str


@dataclass(frozen=True)
class Client:
    """Its paths begin below a resource group's `providers`."""

    base: str
    headers: Mapping[str, str]

    def send(self, path: str, method: str = "GET", body: object = None) -> None:
        version = "2018-10-01" if "/networkInterfaces" in path else "2024-11-01"
        call(f"{self.base}/{path}?api-version={version}", method, body, self.headers)


class Scene:
    """Each server lasts until `stack` is closed."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.arm = json.loads(self.start("arm", r"\{.*\}\n", SIMULATOR, "--disks=2", "--quota")[0])

    def start(self, name: str, ready: str, *command: str | Path) -> re.Match[str]:
        log = self.folder / f"{name}.log"
        process = self._stack.enter_context(serve(log, *command))
        return await_line(process, log, re.compile(ready, re.DOTALL))

    def start_proxy(self, name: str, *settings: str) -> Proxy:
        flags = ["--plain-http", "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--ttl=60s"]
        flags += [f"--upstream={self.arm['url']}", *settings]
        ready = r"endpoint: (\S+).*admin: (\S+)\n"
        return Proxy(*self.start(name, ready, ARMCACHE, "serve", *flags).groups())

    def client(self, proxy: Proxy, identity: str, program: str) -> Client:
        order = {"principal": identity, "role": "contributor"}
        token = json.loads(call(f"{self.arm['url']}/_simulator/tokens", "POST", order))["token"]
        group = f"subscriptions/{self.arm['subscription']}/resourceGroups/{self.arm['group']}"
        headers = {"authorization": f"Bearer {token}", "user-agent": program}
        return Client(f"{proxy.endpoint}/{group}/providers", headers)

    def fail_next_read(self, url_part: str, fault: Mapping[str, int]) -> None:
        order = {"match": {"method": "GET", "url_contains": url_part}, "fault": fault}
        call(f"{self.arm['url']}/_simulator/faults", "POST", order)
