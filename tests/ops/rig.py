"""The simulator, Redis, a proxy on it, a proxy in shadow mode, and Prometheus scraping both."""

import json
import urllib.parse
from contextlib import ExitStack

from programs import ROOT, free_port
from scene import Scene, call

PROGRAMS = ["kubernetes-cloudprovider", "cluster-autoscaler", "Prometheus"]
POOL = "Microsoft.Compute/virtualMachineScaleSets/pool0"
DISK = "Microsoft.Compute/disks/disk0"


class Rig(Scene):
    def __init__(self, stack: ExitStack) -> None:
        super().__init__(stack)
        port = free_port()
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        self.start("redis", "Ready to accept connections", *redis)
        proxies = [
            self.start_proxy("proxy", f"--redis=redis://127.0.0.1:{port}"),
            self.start_proxy("shadow", "--shadow"),
        ]
        self._readers = [self.client(proxy, "reader", it) for proxy in proxies for it in PROGRAMS]
        self._writer = self.client(proxies[0], "writer", "writer")
        self._prometheus = self._start_prometheus(
            [p.admin.removeprefix("http://") for p in proxies]
        )

    def load(self) -> None:
        """Hits, misses, a sweep, checked writes, a 429 that is sat out and a 503 that is retried."""
        for reader in self._readers:
            reader.send(f"{POOL}/virtualMachines")
            reader.send(f"{POOL}/virtualMachines/0")
        for node in range(20):
            self._writer.send(f"{POOL}/virtualMachines/{node}/networkInterfaces/nic")
        for fault in ({"throttle": 1}, {"status": 503}):
            self._writer.send(DISK)
            self._writer.send(DISK, "PATCH", {"tags": {"a": "b"}})
            self.fail_next_read("/disks/", fault)
            self._writer.send(DISK)

    def query(self, expression: str) -> list[float]:
        """The values of the series that an instant query returns."""
        parameters = urllib.parse.urlencode({"query": expression})
        answer = json.loads(call(f"http://{self._prometheus}/api/v1/query?{parameters}"))
        assert answer["status"] == "success", f"{expression}: {answer}"
        return [float(series["value"][1]) for series in answer["data"]["result"]]

    def _start_prometheus(self, targets: list[str]) -> str:
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ROOT / "grafana/alerts.yaml")],
            "scrape_configs": [{"job_name": "armcache", "static_configs": [{"targets": targets}]}],
        }
        (self.folder / "prometheus.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        command = ["prometheus", *flags, f"--web.listen-address={address}"]
        self.start("prometheus", "Server is ready to receive web requests", *command)
        return address
