"""Prometheus's `azure_sd` lists the VMs, and then reads all their NICs at once."""

import json
import re
import textwrap
import urllib.request
from contextlib import suppress

import install
from gateway import LOOPBACK
from job import Job
from machines import expect_each, private_addresses
from programs import CheckError, expect
from stage import Stage, until

ADDRESS = f"{LOOPBACK}:9090"
PATIENCE_SECONDS = 300


def discover(stage: Stage) -> None:
    wanted = private_addresses(stage)
    (stage.folder / "prometheus.yml").write_text(_config(stage))
    flags = ["--config.file=prometheus.yml", f"--web.listen-address={ADDRESS}"]
    flags += ["--storage.tsdb.path=samples"]

    with stage.row(f"discover {len(wanted)} VMs, with {len(stage.arm['scale_sets'])} scale sets"):
        stage.start("prometheus", install.prometheus(), *flags, env=stage.environment())
        until("a refresh", lambda: _refreshes("duration_seconds_count"), PATIENCE_SECONDS, 0.2)
        expect("refreshes that failed", _refreshes("failures_total"), 0)
    # Prometheus takes up new targets on timers of its own, which are no part of the time.
    if not (row := stage.rows[-1]).wrong:
        try:
            expect_each("targets", until("the targets", _targets, 30), wanted)
        except CheckError as error:
            row.wrong = str(error)


def _config(stage: Stage) -> str:
    recipe = textwrap.indent(stage.connect("prometheus"), " " * 8)
    # Every target is dropped, so that nothing is scraped.
    return f"""
scrape_configs:
  - job_name: azure
    relabel_configs: [{{source_labels: [job], action: drop}}]
    azure_sd_configs:
      - subscription_id: {stage.arm["subscription"]}
        tenant_id: {stage.arm["tenant"]}
        client_id: {stage.arm["client_id"]}
        client_secret: fake
        refresh_interval: 1h
{recipe}"""


def _refreshes(metric: str) -> int:
    with suppress(OSError):
        series = rf'^prometheus_sd_refresh_{metric}{{mechanism="azure"}} (\d+)$'
        return sum(map(int, re.findall(series, _get("metrics"), re.MULTILINE)))
    return 0


def _targets() -> dict[str, str]:
    dropped = json.loads(_get("api/v1/targets"))["data"]["droppedTargets"]
    return {
        labels["__meta_azure_machine_id"].lower(): labels["__meta_azure_machine_private_ip"]
        for labels in (target["discoveredLabels"] for target in dropped)
    }


def _get(path: str) -> str:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{ADDRESS}/{path}", timeout=30) as answer:
        return str(answer.read().decode())


def _job(name: str, nodes: int, sets: int, short_sets: int) -> Job:
    estate = [f"--nodes={nodes}", f"--scale-sets={sets}", f"--vms={nodes // 3}"]
    short_estate = ["--nodes=60", f"--scale-sets={short_sets}", "--vms=20"]
    return Job(name, discover, estate, short_estate, install.prometheus)


JOBS = [
    _job("prometheus", 600, 3, 3),
    _job("prometheus-small-sets", 600, 60, 6),
    _job("prometheus-tenfold", 6000, 60, 6),
]
