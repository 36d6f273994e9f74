"""cluster-autoscaler: its daily work, a start without quota, and a set that grew behind its back."""

import ssl
import time
import urllib.error
import urllib.request

from controllers.autoscaler import BUSY, BUSY_POOL, Autoscaler, prepare
from controllers.cluster import Cluster
from controllers.estate import capacity, grow, scale_set
from job import Job
from programs import CheckError, expect
from stage import Stage


def daily(stage: Stage) -> None:
    scaler = Autoscaler(stage, Cluster(stage))
    with stage.row("start"):
        scaler.start()
    loops = 2 if stage.short else 12
    with stage.row(f"{loops} loops with nothing to do"):
        scaler.loop(loops)
    with stage.row("10 nodes up"):
        scaler.scale_up(10)
        scaler.loop(1)
    with stage.row("10 nodes down"):
        scaler.scale_down(10)
        scaler.loop(1)


def without_quota(stage: Stage) -> None:
    scaler = Autoscaler(stage, Cluster(stage))
    for wait in [30] if stage.short else [50, 30, 15]:
        # A bucket's first refill comes a minute after its first use.
        stage.simulator("reset", {})
        refill = time.monotonic() + 60
        _empty_list_bucket(stage)
        time.sleep(max(0, refill - wait - time.monotonic()))
        with stage.row(f"start with the set's list bucket empty for {wait} s more"):
            scaler.start()
        scaler.stop()


def outside_growth(stage: Stage) -> None:
    cluster = Cluster(stage)
    scaler = Autoscaler(stage, cluster)
    scaler.start()
    with stage.row("a set of 50 becomes 70 outside, then a pod needs a node"):
        grow(stage, BUSY_POOL, 20)
        cluster.add_pod(BUSY)
        scaler.loop(3)
        if not scaler.counted("scaled_up_nodes_total") + scaler.counted("failed_scale_ups_total"):
            raise CheckError("the autoscaler did not try to scale up")
        if (left := capacity(stage, BUSY_POOL)) < 70:
            raise CheckError(f"the set shrank to {left}")


def _empty_list_bucket(stage: Stage) -> None:
    """Another principal lists the set's VMs, straight from ARM, until it is refused."""
    url = f"{stage.arm['url']}{scale_set(stage, BUSY_POOL)}/virtualMachines?api-version=2024-11-01"
    token = {"Authorization": f"Bearer {stage.arm['tokens']['reader']}"}
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=stage.arm["ca"]))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
    try:
        while True:
            with opener.open(urllib.request.Request(url, headers=token), timeout=60) as answer:
                answer.read()
    except urllib.error.HTTPError as refusal:
        expect("status of a list without quota", refusal.code, 429)


LARGE = ["--nodes=1000", "--scale-sets=10", "--operation-duration=4s"]
SMALL = ["--nodes=50"]

JOBS = [
    Job("autoscaler-daily", daily, LARGE, SMALL, prepare),
    Job("autoscaler-without-quota", without_quota, ["--nodes=300"], SMALL, prepare),
    Job("autoscaler-outside-growth", outside_growth, SMALL, SMALL, prepare),
]
