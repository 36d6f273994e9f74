"""cloud-provider-azure's cloud-controller-manager, with the flags of its chart."""

import subprocess

from controllers.cluster import POD_RANGE, Cluster, need_programs
from controllers.pod import pod
from job import named_program
from stage import Stage

VARIABLE = "CLOUD_CONTROLLER_MANAGER_BINARY"


def prepare() -> None:
    named_program(VARIABLE)
    need_programs()


class Manager:
    def __init__(self, stage: Stage, cluster: Cluster, *, routes: bool) -> None:
        self.pod = pod(stage, "cloud-provider-azure")
        self._stage = stage
        self._program: subprocess.Popen[bytes] | None = None
        self._flags = [
            "--cloud-provider=azure",
            "--controllers=*,-cloud-node",
            "--cluster-name=kubernetes",
            "--allocate-node-cidrs=true",
            f"--cluster-cidr={POD_RANGE}",
            f"--configure-cloud-routes={routes}",
            "--route-reconciliation-period=10s",
            f"--kubeconfig={cluster.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--v=2",
        ]

    def start(self) -> None:
        """Starts it, or starts it again."""
        if self._program:
            self._program.kill()
            self._program.wait()
        command = [str(named_program(VARIABLE)), f"--cloud-config={self.pod.config_file()}"]
        self._program = self._stage.start("manager", *command, *self._flags, env=self.pod.env)

    def said(self, words: str) -> int:
        """How often its log has `words`."""
        return (self._stage.folder / "manager.log").read_text().count(words)
