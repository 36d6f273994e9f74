"""The disk driver: storms of attaches, and changes made behind its back."""

import time
from concurrent.futures import ThreadPoolExecutor

from controllers import autoscaler, driver
from controllers.autoscaler import BUSY_POOL, Autoscaler
from controllers.cluster import Cluster
from controllers.driver import Driver, attached, disk_names
from controllers.estate import Machine, compute, instances
from job import Job
from programs import expect
from stage import Stage, until


def _targets(stage: Stage, count: int = 200) -> list[Machine]:
    """The same number of VMs from each scale set."""
    pools = stage.arm["scale_sets"]
    each = (20 if stage.short else count) // len(pools)
    return [vm for pool in pools for vm in instances(stage, pool)[:each]]


def _started(stage: Stage) -> Driver:
    disks = Driver(stage)
    disks.start()
    return disks


def _let_quota_refill(stage: Stage) -> None:
    """ARM's bucket for writes takes 20 s."""
    time.sleep(0 if stage.short else 20)


def _writes(stage: Stage) -> int:
    return int(stage.simulator("counters")["writes"])


def one_set(stage: Stage) -> None:
    targets, disks = _targets(stage), _started(stage)
    with stage.row(f"{len(targets)} attaches in one set, operations of 4 s"):
        disks.storm(targets)
    with stage.row("then a restart, and one more attach"):
        disks.start()
        spare = f"disk{len(targets)}"
        disks.attach(spare, targets[0])
        expect("disks", attached(stage, targets[0]), {"disk0", spare})


def four_sets(stage: Stage) -> None:
    targets, disks = _targets(stage), _started(stage)
    with stage.row(f"{len(targets)} attaches in four sets, operations of 20 s"):
        disks.storm(targets)
    _let_quota_refill(stage)
    with stage.row(f"then {len(targets)} detaches of 20 s"):
        disks.detach_all(targets)


def retry_after(stage: Stage) -> None:
    targets, disks = _targets(stage), _started(stage)
    with stage.row(f"{len(targets)} attaches of 20 s, with a Retry-After of 1 s for polls"):
        disks.storm(targets)


def thousand(stage: Stage) -> None:
    targets, disks = _targets(stage, 1000), _started(stage)
    with stage.row(f"{len(targets):,} attaches of 20 s"):
        disks.storm(targets)


def mixed_lengths(stage: Stage) -> None:
    targets, disks = _targets(stage), _started(stage)
    with stage.row(f"{len(targets)} attaches of 2 s to {'20 s' if stage.short else '3 minutes'}"):
        disks.storm(targets)


def lone_attach(stage: Stage) -> None:
    targets, disks = _targets(stage), _started(stage)
    during, after = instances(stage, BUSY_POOL)[-2:]
    with ThreadPoolExecutor() as beside:
        storm = beside.submit(disks.storm, targets)
        until("the storm's writes", lambda: _writes(stage) >= len(targets), 600)
        time.sleep(5)
        stage.simulator("changes", {"action": "set_operation_duration", "duration": "2s"})
        with stage.row("one attach of 2 s during a storm of long ones, whose calls count too"):
            disks.attach(f"disk{len(targets)}", during)
        storm.result()
    with stage.row("one attach of 2 s just after it"):
        disks.attach(f"disk{len(targets) + 1}", after)


def beside_autoscaler(stage: Stage) -> None:
    targets, disks = _targets(stage), _started(stage)
    scaler = Autoscaler(stage, Cluster(stage))
    scaler.start()
    title = f"{len(targets)} attaches of 20 s while the autoscaler adds 10 nodes"
    with stage.row(title), ThreadPoolExecutor() as beside:
        growth = beside.submit(scaler.scale_up, 10)
        disks.storm(targets)
        growth.result()
    _let_quota_refill(stage)
    title = f"then {len(targets)} detaches of 20 s while it adds 10 more"
    with stage.row(title), ThreadPoolExecutor() as beside:
        growth = beside.submit(scaler.scale_up, 10)
        disks.detach_all(targets)
        growth.result()


def before_scale_up(stage: Stage) -> None:
    targets, disks = _targets(stage), _started(stage)
    scaler = Autoscaler(stage, Cluster(stage))
    scaler.start()
    with stage.row(f"{len(targets)} attaches of 4 s in a set that the autoscaler lists too"):
        disks.storm(targets)
    with stage.row("then the autoscaler adds 10 nodes"):
        scaler.scale_up(10)
        scaler.loop(1)


def outside_changes(stage: Stage) -> None:
    disks = _started(stage)
    *targets, vm, gone = instances(stage, BUSY_POOL)
    stage.change("delete", gone.id)

    rounds, names = 1 if stage.short else 4, disk_names(targets)
    with stage.row(f"{len(targets)} attaches, outside tags, and detaches; rounds: {rounds}"):
        for number in range(rounds):
            # In a storm, the proxy could answer the read that ends an attach from a list.
            disks.storm(targets)
            for target in targets:
                stage.change("patch", target.id, body={"tags": {"round": str(number)}})
            # One goes first, while no other write has made the proxy forget what it served.
            disks.detach(names[-1], targets[-1])
            with ThreadPoolExecutor(len(targets)) as callers:
                list(callers.map(disks.detach, names[:-1], targets[:-1]))
        expect("forced detaches", disks.forced_detaches(), 0)
        expect("VMs with a disk", sum(bool(attached(stage, each)) for each in targets), 0)

    with stage.row("a disk is attached outside between two lists, then another by the driver"):
        # A detach from a node that is gone makes the driver list the set again.
        disks.detach("disk1", gone)
        theirs = {"name": "disk2", "lun": 7, "createOption": "Attach"}
        theirs["managedDisk"] = {"id": compute(stage, "disks/disk2")}
        stage.change(
            "patch", vm.id, body={"properties": {"storageProfile": {"dataDisks": [theirs]}}}
        )
        time.sleep(1)
        disks.detach("disk1", gone)
        disks.attach("disk3", vm)
        expect(f"disks of {vm.name}", attached(stage, vm), {"disk2", "disk3"})


def _both() -> None:
    driver.prepare()
    autoscaler.prepare()


def _estates(nodes: int, sets: int, *flags: str, disks: int = 202) -> tuple[list[str], list[str]]:
    shared = [f"--scale-sets={sets}", f"--disks={disks}", *flags]
    return [f"--nodes={nodes}", *shared], ["--nodes=40", *shared]


# With no Retry-After, the driver polls at once and then every 5 s.
OWN_PACE = "--poll-retry-after=0"
QUICK = ["--operation-duration=4s", OWN_PACE]
# 20 s, give or take a sixth.
LONG = ["--operation-duration=16667ms", "--operation-spread=6667ms"]
MIXED = ["--scale-sets=4", "--disks=200", "--operation-duration=2s", OWN_PACE]
SMALL = ["--nodes=42", "--disks=40", "--operation-duration=4s"]

JOBS = [
    Job("disk-one-set", one_set, *_estates(1000, 1, *QUICK), driver.prepare),
    Job("disk-four-sets", four_sets, *_estates(1000, 4, *LONG, OWN_PACE), driver.prepare),
    Job("disk-retry-after", retry_after, *_estates(1000, 4, *LONG), driver.prepare),
    Job(
        "disk-thousand",
        thousand,
        *_estates(1000, 4, *LONG, OWN_PACE, disks=1000),
        driver.prepare,
    ),
    Job(
        "disk-mixed-lengths",
        mixed_lengths,
        ["--nodes=1000", "--operation-spread=178s", *MIXED],
        ["--nodes=40", "--operation-spread=18s", *MIXED],
        driver.prepare,
    ),
    Job("disk-lone-attach", lone_attach, *_estates(1000, 4, *LONG, OWN_PACE), driver.prepare),
    Job("disk-beside-autoscaler", beside_autoscaler, *_estates(1000, 4, *LONG, OWN_PACE), _both),
    Job("disk-before-scale-up", before_scale_up, *_estates(990, 1, *QUICK), _both),
    Job("disk-outside-changes", outside_changes, SMALL, SMALL, driver.prepare),
]
