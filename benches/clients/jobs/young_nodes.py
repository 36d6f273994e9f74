"""cloud-controller-manager, when a VM appears just after a list and its Node registers NotReady.

It deletes a Node that is not Ready and whose VM it cannot find.
"""

import json
import time
from collections.abc import Callable
from functools import partial

from controllers.cluster import Cluster
from controllers.machines import Machine, capacity, compute, grow, machine, resource, scale_set
from controllers.manager import Manager, prepare
from job import Job
from programs import expect
from stage import Stage, until

GRACE_KEY = "nodeInstanceNotFoundGracePeriodInSeconds"
# Longer than any grace period that a recipe has had.
WATCH_SECONDS = 135

Birth = Callable[[Stage, int], Machine]


def _uniform(stage: Stage, number: int) -> Machine:
    """Each pair has a set of its own, so that no list runs out of quota."""
    return grow(stage, f"pool{number // 2}", 1)[0]


def _flexible(stage: Stage, _: int) -> Machine:
    count = capacity(stage, "pool0")
    stage.change("scale", scale_set(stage, "pool0"), capacity=count + 1)
    return machine(stage, compute(stage, f"virtualMachines/pool0_{count:08x}"))


def _plain(stage: Stage, number: int) -> Machine:
    """A copy of vm0."""
    original, name = machine(stage, compute(stage, "virtualMachines/vm0")), f"young{number}"
    for part in (original.nic, original.id):
        text = json.dumps(resource(stage, part)).replace("vm0", name)
        body = json.loads(text.replace(original.address, f"10.1.0.{number + 4}"))
        stage.change("put", body["id"], body=body)
    return machine(stage, compute(stage, f"virtualMachines/{name}"))


def _join(kind: str, birth: Birth, listed: str, age: int, stage: Stage) -> None:
    """`listed` ends the list's path, and `age` is the VM's, in seconds, when its Node registers."""
    cluster = Cluster(stage)
    manager = Manager(stage, cluster, routes=False)
    manager.pod.config["enableVmssFlexNodes"] = birth is _flexible
    if birth is _uniform:
        manager.pod.config.pop(GRACE_KEY, None)
    manager.start()
    # With a Service, each Node that joins is looked up at once.
    cluster.add_service("web")
    until("the Service's address", cluster.service_addresses, 300)

    def lists() -> int:
        answered = [call for call in stage.simulator("requests") if call["status"] == 200]
        return sum(call["url"].split("?")[0].endswith(listed.format(pair)) for call in answered)

    pairs = 1 if age else 3 if stage.short else 10
    with stage.row(f"{kind} VMs that appear 1 s after a list: {pairs}"):
        young = set()
        for pair in range(pairs):
            before = lists()
            cluster.register([birth(stage, 2 * pair)])
            until("a list", lambda: lists() > before, 90, pause=0.2)  # noqa: B023
            time.sleep(1)
            newcomer = birth(stage, 2 * pair + 1)
            time.sleep(age)
            cluster.register([newcomer], ready=False, initialised=False)
            young.add(newcomer.name)
            # It looks at Nodes that are not Ready every 5 s.
            time.sleep(7)
        time.sleep(WATCH_SECONDS if birth is not _uniform else 10)
        expect("live Nodes that were deleted", len(young - cluster.node_names()), 0)


def _job(name: str, play: Callable[[Stage], None], estate: list[str], *flags: str) -> Job:
    return Job(f"manager-young-{name}", play, estate, estate, prepare, flags)


IN_SET, IN_GROUP = "/pool{}/virtualMachines", "Microsoft.Compute/virtualMachines"
SETS, FLEXIBLE = ["--nodes=20", "--scale-sets=10"], ["--nodes=2", "--flexible"]
PLAIN = ["--nodes=2", "--vms=1"]

JOBS = [
    _job("uniform", partial(_join, "Uniform", _uniform, IN_SET, 0), SETS),
    _job("flexible", partial(_join, "Flexible", _flexible, IN_GROUP, 0), FLEXIBLE),
    _job("plain", partial(_join, "plain", _plain, IN_GROUP, 0), PLAIN),
    _job(
        "long-ttl",
        partial(_join, "with --ttl 60s, plain", _plain, IN_GROUP, 40),
        PLAIN,
        "--ttl=60s",
    ),
]
