"""cloud-controller-manager, when a VM appears just after a list and its Node registers NotReady.

It deletes a Node that is not Ready and whose VM it cannot find. A plain or Flexible VM that one
list lacked stays unknown to it until something else makes it list, whatever its grace period.
"""

import json
import time
from functools import partial

from controllers.cluster import Cluster
from controllers.estate import Machine, capacity, compute, grow, machine, resource, scale_set
from controllers.manager import Manager, prepare
from job import Job
from programs import expect
from stage import Stage, until

GRACE_KEY = "nodeInstanceNotFoundGracePeriodInSeconds"
POOLS = "loadBalancerBackendAddressPools"
# It looks at Nodes that are not Ready every 5 s.
ROUND_SECONDS = 7


def uniform(stage: Stage) -> None:
    cluster, manager = _started(stage, {GRACE_KEY: 0})
    # Each VM has a set of its own, so that no list runs out of quota.
    pools = stage.arm["scale_sets"]
    with stage.row(f"{len(pools)} Uniform VMs, each 1 s after a list"):
        young = []
        for pool in pools:
            _cause_list(stage, cluster, grow(stage, pool, 1)[0], f"/{pool}/virtualMachines")
            young += grow(stage, pool, 1)
            cluster.register(young[-1:], ready=False, initialised=False)
            time.sleep(ROUND_SECONDS)
        time.sleep(ROUND_SECONDS)
        _expect_in_service(stage, cluster, manager, young)


def standalone(stage: Stage, *, flexible: bool, ttl: int = 5, age: int = 0) -> None:
    grace = 10 if stage.short else 120
    cluster, manager = _started(stage, {GRACE_KEY: grace, "enableVmssFlexNodes": flexible})
    birth = _flexible if flexible else _plain
    # Outlasts the lists of its start.
    time.sleep(ttl)
    title = f"a {'Flexible' if flexible else 'plain'} VM 1 s after a list"
    with stage.row(f"{title}, its Node {age} s later, --ttl {ttl}s" if age else title):
        _cause_list(stage, cluster, birth(stage, 1), "Microsoft.Compute/virtualMachines")
        young = birth(stage, 2)
        _leave_pool(stage, young)
        time.sleep(age)
        cluster.register([young], ready=False, initialised=False)
        time.sleep(grace + 2 * ROUND_SECONDS)
        _expect_in_service(stage, cluster, manager, [young])


def _started(stage: Stage, config: dict[str, object]) -> tuple[Cluster, Manager]:
    cluster = Cluster(stage)
    manager = Manager(stage, cluster, routes=False)
    manager.pod.config.update(config)
    manager.start()
    cluster.add_service("web")
    until("the Service's address", cluster.service_addresses, 300)
    return cluster, manager


def _cause_list(stage: Stage, cluster: Cluster, joiner: Machine, path: str) -> None:
    """With a Service, a Node that joins is looked up at once. Returns 1 s after that list."""

    def lists() -> int:
        answered = [call for call in stage.simulator("requests") if call["status"] == 200]
        return sum(call["url"].split("?")[0].endswith(path) for call in answered)

    before = lists()
    cluster.register([joiner])
    until("a list", lambda: lists() > before, 90, pause=0.2)
    time.sleep(1)


def _expect_in_service(
    stage: Stage, cluster: Cluster, manager: Manager, machines: list[Machine]
) -> None:
    deleted = {vm.name for vm in machines} - cluster.node_names()
    expect("live Nodes that were deleted", len(deleted), 0)
    for vm in machines:
        # A later list can put it right in time, but only by luck.
        expect(f"failures to find {vm.name}", manager.said(f"Unable to find node {vm.name}"), 0)
        address = resource(stage, vm.nic)["properties"]["ipConfigurations"][0]["properties"]
        expect(f"backend pools of {vm.name}", len(address.get(POOLS, [])), 1)


def _leave_pool(stage: Stage, vm: Machine) -> None:
    """The simulator puts every NIC in the pool. Here that is the controller's work."""
    stage.change("patch", f"{vm.nic}/ipConfigurations/ipconfig1", body={"properties": {POOLS: []}})


def _flexible(stage: Stage, _: int) -> Machine:
    count = capacity(stage, "pool0")
    stage.change("scale", scale_set(stage, "pool0"), capacity=count + 1)
    return machine(stage, compute(stage, f"virtualMachines/pool0_{count:08x}"))


def _plain(stage: Stage, number: int) -> Machine:
    """A copy of vm0."""
    first, name = machine(stage, compute(stage, "virtualMachines/vm0")), f"vm{number}"
    text = json.dumps([resource(stage, first.nic), resource(stage, first.id)])
    nic, vm = json.loads(text.replace("vm0", name).replace(first.address, f"10.1.0.{number}"))
    for body in (nic, vm):
        stage.change("put", body["id"], body=body)
    return machine(stage, vm["id"])


SETS, FEW_SETS = ["--nodes=20", "--scale-sets=10"], ["--nodes=6", "--scale-sets=3"]
FLEXIBLE, PLAIN = ["--nodes=2", "--flexible"], ["--nodes=2", "--vms=1"]
_in_flexible_set = partial(standalone, flexible=True)
_alone = partial(standalone, flexible=False)
_with_long_ttl = partial(_alone, ttl=60, age=40)

JOBS = [
    Job("manager-young-uniform", uniform, SETS, FEW_SETS, prepare),
    Job("manager-young-flexible", _in_flexible_set, FLEXIBLE, FLEXIBLE, prepare),
    Job("manager-young-plain", _alone, PLAIN, PLAIN, prepare),
    Job("manager-young-long-ttl", _with_long_ttl, PLAIN, PLAIN, prepare, ["--ttl=60s"]),
]
