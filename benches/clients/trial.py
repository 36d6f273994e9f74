"""One run of one job, in namespaces of its own. As a program, this is the part inside them."""

import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from catalogue import JOBS
from gateway import LOOPBACK
from install import Binaries
from programs import CheckError, expect, run, tool
from projection import keep_totals
from row import Row
from stage import ARM_HOST, LOGIN_HOST, staged

# No way out, a private /etc/hosts, port 443, and no process that outlives the run.
CONFINEMENT = ["--pdeathsig=KILL", "unshare", "--map-root-user", "--net", "--mount"]
CONFINEMENT += ["--pid", "--mount-proc", "--kill-child"]
ADMIN_PATH = f"{os.defpath}:/usr/sbin:/sbin"


@dataclass(frozen=True)
class Trial:
    job: str
    page_size: int
    proxied: bool
    short: bool
    shadow: bool = False

    @property
    def name(self) -> str:
        side = "shadow" if self.shadow else "proxied" if self.proxied else "direct"
        return f"{self.job}{'-short' * self.short}-{self.page_size}-{side}"

    def rows(self, results: Path) -> list[Row] | None:
        """What a finished run left in `results`."""
        file = results / self.name / "rows.json"
        return [Row(**row) for row in json.loads(file.read_text())] if file.exists() else None

    def run(self, binaries: Binaries, results: Path) -> None:
        folder = results / self.name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        inside = [sys.executable, "-B", __file__, json.dumps(asdict(self)), str(folder)]
        inside += [str(binaries.armcache), str(binaries.simulator)]
        command = [tool("setpriv", "install util-linux"), *CONFINEMENT, *inside]
        log = folder / "run.log"
        with log.open("w") as out:
            status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        if status != 0:
            raise CheckError(f"{self.name} broke off:\n{log.read_text()[-3000:]}")

    def play(self, binaries: Binaries, folder: Path) -> None:
        _become_azure(folder)
        job = JOBS[self.job]
        flags = [
            *(job.short_estate if self.short else job.estate),
            f"--scale-set-page-size={self.page_size}",
        ]
        proxy_flags = [*job.proxy_flags, *["--shadow"] * self.shadow] if self.proxied else None
        with staged(binaries, folder, flags, proxy_flags, short=self.short) as stage:
            job.play(stage)
            keep_totals(stage, shadow=self.shadow)
        (folder / "rows.json").write_text(json.dumps([asdict(row) for row in stage.rows]))


def _become_azure(folder: Path) -> None:
    """Makes Azure's names lead to loopback, so that a client that goes direct needs no setting."""
    expect("network interfaces", [name for _, name in socket.if_nameindex()], ["lo"])
    hosts = folder / "hosts"
    hosts.write_text(f"{LOOPBACK} localhost {socket.gethostname()} {ARM_HOST} {LOGIN_HOST}\n")
    run("ip", "link", "set", "lo", "up", env={"PATH": ADMIN_PATH})
    run("mount", "--bind", hosts, "/etc/hosts", env={"PATH": ADMIN_PATH})


if __name__ == "__main__":
    order, place, armcache, simulator = sys.argv[1:]
    Trial(**json.loads(order)).play(Binaries(Path(armcache), Path(simulator)), Path(place))
