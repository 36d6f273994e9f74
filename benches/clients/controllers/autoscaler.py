"""cluster-autoscaler, over the simulator's scale sets, with a pod on each node of the first."""

import re
import subprocess
import urllib.request

from controllers.cluster import Cluster, need_programs
from controllers.estate import capacity, instance_id, instances, resource
from controllers.pod import pod
from gateway import LOOPBACK
from job import named_program
from programs import CheckError, expect
from stage import Stage, until

VARIABLE = "CLUSTER_AUTOSCALER_BINARY"
METRICS = f"{LOOPBACK}:8085"
BUSY_POOL = "pool0"
BUSY = {"pool": BUSY_POOL}
PATIENCE_SECONDS = 400


def prepare() -> None:
    named_program(VARIABLE)
    need_programs()


class Autoscaler:
    def __init__(self, stage: Stage, cluster: Cluster) -> None:
        self._stage, self._cluster = stage, cluster
        self._pod = pod(stage, "cluster-autoscaler")
        self._program: subprocess.Popen[bytes] | None = None
        self._flags = [
            "--cloud-provider=azure",
            f"--kubeconfig={cluster.kubeconfig}",
            f"--address={METRICS}",
            "--leader-elect=false",
            # Both are 10 minutes by default, in which it only repeats its steady reads.
            "--scale-down-unneeded-time=10s",
            "--scale-down-delay-after-add=10s",
            "--v=2",
        ]
        self.machines = {pool: instances(stage, pool) for pool in stage.arm["scale_sets"]}
        for pool, machines in self.machines.items():
            cluster.register(machines, {"pool": pool})
            self._flags.append(f"--nodes={1 if pool == BUSY_POOL else len(machines)}:1000:{pool}")
        self._pods = {vm: cluster.add_pod(BUSY, vm.name) for vm in self.machines[BUSY_POOL]}

    def start(self) -> None:
        """Starts it, and waits for its first loop."""
        arm = self._stage.arm
        # As in its chart. Going direct gets the recipe's guard too, so that only the proxy differs.
        env = {
            "ARM_SUBSCRIPTION_ID": arm["subscription"],
            "ARM_RESOURCE_GROUP": arm["group"],
            "ARM_TENANT_ID": arm["tenant"],
            "ARM_CLIENT_ID": "cluster-autoscaler",
            "ARM_CLIENT_SECRET": "fake",
            "ARM_VM_TYPE": "vmss",
            "AZURE_ENABLE_VMSS_ETAG": "true",
        } | self._pod.env
        command = [str(named_program(VARIABLE)), f"--cloud-config={self._pod.config_file()}"]
        self._program = self._stage.start("autoscaler", *command, *self._flags, env=env)
        self.loop(1)

    def stop(self) -> None:
        if self._program:
            self._program.kill()
            self._program.wait()

    def loop(self, times: int) -> None:
        """Waits until it has ended so many more loops."""
        loops = 'function_duration_seconds_count{function="main"}'
        wanted = self.counted(loops) + times
        until("the autoscaler's loop", lambda: self.counted(loops) >= wanted, PATIENCE_SECONDS)

    def scale_up(self, count: int) -> None:
        """Asks for room for `count` more pods, and gives each new VM a Node and one of them."""
        stage, before = self._stage, capacity(self._stage, BUSY_POOL)
        pods = [self._cluster.add_pod(BUSY) for _ in range(count)]
        last = instance_id(stage, BUSY_POOL, before + count - 1)

        def booted() -> bool:
            return stage.exists(last) and "osProfile" in resource(stage, last)["properties"]

        until("the new VMs", booted, PATIENCE_SECONDS)
        expect("capacity", capacity(stage, BUSY_POOL), before + count)
        for name, machine in zip(pods, instances(stage, BUSY_POOL, before), strict=True):
            self._cluster.register([machine], BUSY)
            self._cluster.bind(name, machine.name)
            self._pods[machine] = name

    def scale_down(self, count: int) -> None:
        """Empties `count` nodes, and removes their Nodes once their VMs are gone."""
        stage, before = self._stage, capacity(self._stage, BUSY_POOL)
        idle = list(self._pods)[:count]
        for machine in idle:
            self._cluster.remove_pod(self._pods.pop(machine))

        def gone() -> bool:
            return not any(stage.exists(machine.id) for machine in idle)

        until("the idle VMs to go", gone, PATIENCE_SECONDS)
        expect("capacity", capacity(stage, BUSY_POOL), before - count)
        for machine in idle:
            self._cluster.call("DELETE", f"/api/v1/nodes/{machine.name}")

    def counted(self, metric: str) -> float:
        """The sum of the series whose names start with `metric`."""
        if self._program and self._program.poll() is not None:
            raise CheckError(f"the autoscaler exited with {self._program.returncode}")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{METRICS}/metrics", timeout=60) as answer:
                text = answer.read().decode()
        except OSError:
            return 0
        series = rf"^cluster_autoscaler_{re.escape(metric)}\S* (\S+)$"
        return sum(map(float, re.findall(series, text, re.MULTILINE)))
