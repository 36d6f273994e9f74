"""The simulator, Redis, a proxy on it, a proxy in shadow mode, and Prometheus scraping both."""

import json
import re
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from programs import ARMCACHE, PATIENCE_SECONDS, ROOT, SIMULATOR, await_line, free_port, serve

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
CLIENTS = ["kubernetes-cloudprovider", "cluster-autoscaler"]


def call(url, method="GET", body=None, headers=None):
    """The answer's body, whatever its status."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"content-type": "application/json"} | (headers or {})
    request = urllib.request.Request(url, data, headers, method=method)
    try:
        with DIRECT.open(request, timeout=PATIENCE_SECONDS) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.read()


class Rig:
    """Each server lasts as long as the context that `enter` puts it in."""

    def __init__(self, enter):
        self._enter = enter
        self._folder = Path(enter(tempfile.TemporaryDirectory()))
        self.arm = json.loads(self._start("arm", r"\{.*\}\n", SIMULATOR, "--disks=2", "--quota")[0])
        port = free_port()
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        self._start("redis", "Ready to accept connections", *redis)
        self.proxy, proxy_admin = self._start_proxy("proxy", f"--redis=redis://127.0.0.1:{port}")
        self.shadow, shadow_admin = self._start_proxy("shadow", "--shadow")
        self._prometheus = self._start_prometheus([proxy_admin, shadow_admin])

    def load(self):
        """One round of hits, misses, a write, a 429 that is sat out and a 503 that is retried."""
        for proxy in (self.proxy, self.shadow):
            for client in CLIENTS:
                self._send(proxy, client, "virtualMachineScaleSets/pool0/virtualMachines")
                for node in range(3):
                    path = f"virtualMachineScaleSets/pool0/virtualMachines/{node}"
                    self._send(proxy, client, path)
        for fault in ({"throttle": 1}, {"status": 503}):
            self._send(self.proxy, CLIENTS[0], "disks/disk0", "PATCH", {"tags": {"a": "b"}})
            order = {"match": {"method": "GET", "url_contains": "/disks/"}, "fault": fault}
            call(f"{self.arm['url']}/_simulator/faults", "POST", order)
            self._send(self.proxy, CLIENTS[0], "disks/disk0")

    def query(self, expression):
        """The values of the series that an instant query returns."""
        parameters = urllib.parse.urlencode({"query": expression})
        answer = json.loads(call(f"http://{self._prometheus}/api/v1/query?{parameters}"))
        assert answer["status"] == "success", f"{expression}: {answer}"
        return [float(series["value"][1]) for series in answer["data"]["result"]]

    def _send(self, proxy, client, path, method="GET", body=None):
        group = f"subscriptions/{self.arm['subscription']}/resourceGroups/{self.arm['group']}"
        url = f"{proxy}/{group}/providers/Microsoft.Compute/{path}?api-version=2024-11-01"
        token = self.arm["tokens"]["contributor"]
        call(url, method, body, {"authorization": f"Bearer {token}", "user-agent": client})

    def _start(self, name, ready, *command):
        log = self._folder / f"{name}.log"
        return await_line(self._enter(serve(log, *command)), log, re.compile(ready, re.DOTALL))

    def _start_proxy(self, name, flag):
        flags = ["--plain-http", "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--ttl=60s"]
        command = [ARMCACHE, "serve", f"--upstream={self.arm['url']}", *flags, flag]
        return self._start(name, r"endpoint: (\S+).*admin: http://(\S+)\n", *command).groups()

    def _start_prometheus(self, targets):
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ROOT / "grafana/alerts.yaml")],
            "scrape_configs": [{"job_name": "armcache", "static_configs": [{"targets": targets}]}],
        }
        (self._folder / "prometheus.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command = ["prometheus", *flags, f"--web.listen-address={address}"]
        self._start("prometheus", "Server is ready to receive web requests", *command)
        return address
