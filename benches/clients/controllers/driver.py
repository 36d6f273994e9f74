"""The Azure disk driver's controller, called as csi-attacher calls it."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from controllers import csi
from controllers.estate import Machine, compute, resource
from controllers.pod import pod
from job import named_program
from programs import CheckError, expect
from stage import Stage, until

VARIABLE = "AZUREDISK_DRIVER_BINARY"
# csi-attacher's first retries, in seconds.
BACKOFF = [1, 2, 4, 8, 16, 32, 64, 128]


def prepare() -> None:
    named_program(VARIABLE)


class Driver:
    def __init__(self, stage: Stage, *flags: str) -> None:
        self.pod = pod(stage, "azuredisk-csi")
        self._stage = stage
        self._program: subprocess.Popen[bytes] | None = None
        # A socket's path must be short.
        self._socket = Path(stage.stack.enter_context(tempfile.TemporaryDirectory())) / "csi.sock"
        self._flags = [f"--endpoint=unix://{self._socket}", "--allow-empty-cloud-config=false"]
        self._flags += ["--v=2", *flags]

    def start(self) -> None:
        """Starts it, or starts it again."""
        if self._program:
            self._program.kill()
            self._program.wait()
            self._socket.unlink()
        env = self.pod.env | {"AZURE_CREDENTIAL_FILE": str(self.pod.config_file())}
        self._program = self._stage.start("driver", named_program(VARIABLE), *self._flags, env=env)
        until("the driver's socket", self._socket.exists, 120, pause=0.1)

    def attach(self, disk: str, machine: Machine) -> None:
        self._insist(csi.publish, disk, machine)

    def detach(self, disk: str, machine: Machine) -> None:
        self._insist(csi.unpublish, disk, machine)

    def storm(self, machines: Sequence[Machine]) -> None:
        """Attaches one disk to each machine, all at once."""
        disks = disk_names(machines)
        with ThreadPoolExecutor(len(machines)) as callers:
            list(callers.map(self.attach, disks, machines))
        for disk, machine in zip(disks, machines, strict=True):
            expect(f"disks of {machine.name}", attached(self._stage, machine), {disk})

    def detach_all(self, machines: Sequence[Machine]) -> None:
        """Undoes `storm`, all at once."""
        with ThreadPoolExecutor(len(machines)) as callers:
            list(callers.map(self.detach, disk_names(machines), machines))
        expect("VMs with a disk", sum(bool(attached(self._stage, each)) for each in machines), 0)

    def forced_detaches(self) -> int:
        return (self._stage.folder / "driver.log").read_text().count("retry with force detach")

    def _insist(self, call: Callable[[Path, str, str], bool], disk: str, machine: Machine) -> None:
        for pause in [0, *BACKOFF]:
            time.sleep(pause)
            if call(self._socket, compute(self._stage, f"disks/{disk}"), machine.name):
                return
        raise CheckError(f"the driver failed to {call.__name__} {disk} on {machine.name}")


def disk_names(machines: Sequence[Machine]) -> list[str]:
    return [f"disk{number}" for number in range(len(machines))]


def attached(stage: Stage, machine: Machine) -> set[str]:
    disks = resource(stage, machine.id)["properties"]["storageProfile"]["dataDisks"]
    return {disk["name"] for disk in disks}
