"""Finding, pinning, metering and stopping the programs that the benchmark runs."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

LOOPBACK = "127.0.0.1"
START_TIMEOUT_SECONDS = 30

DEBIAN_PACKAGES = {
    "h2load": "nghttp2-client",
    "haproxy": "haproxy",
    "nghttp": "nghttp2-client",
    "nginx": "nginx",
    "openssl": "openssl",
    "taskset": "util-linux",
    "varnishd": "varnish",
    "wrk": "wrk",
}


class BenchError(Exception):
    """A figure cannot be had, or cannot be trusted."""


def tool(name: str) -> str:
    # Debian keeps servers in /usr/sbin, which is on root's PATH only.
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if found is None:
        raise BenchError(f"{name} is missing: install the Debian package {DEBIAN_PACKAGES[name]}")
    return found


def run(name: str, *args: str, env: Mapping[str, str] | None = None, timeout: float = 120) -> bytes:
    """Runs a tool to its end and returns its standard output."""
    try:
        done = subprocess.run(
            [tool(name), *args], capture_output=True, env=env, timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired:
        raise BenchError(f"{name} did not finish in {timeout:g} s") from None
    if done.returncode != 0:
        raise BenchError(f"{name} failed: {_tail(done.stderr or done.stdout)}")
    return done.stdout


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


@dataclass(frozen=True)
class Server:
    """A process that accepts on `port`, together with its descendants."""

    pid: int
    port: int
    start_seconds: float

    def cpu_seconds(self) -> float:
        # Linux's clock id for another process: utime + stime, without /proc's 10 ms steps.
        return sum(time.clock_gettime((~pid << 3) | 2) for pid in _tree(self.pid))

    def resident_bytes(self) -> int:
        sizes = (Path(f"/proc/{pid}/statm").read_text().split() for pid in _tree(self.pid))
        return sum(int(size[1]) for size in sizes) * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def serve(
    command: Sequence[str], port: int, cores: Sequence[int], folder: Path, grace: float = 2
) -> Iterator[Server]:
    """Runs a server on `cores` from the moment `port` accepts; `grace` is its time to exit."""
    log = folder / "log"
    pinned = [tool("taskset"), "--cpu-list", ",".join(map(str, cores)), *command]
    began = time.perf_counter()
    with log.open("wb") as output:
        process = subprocess.Popen(
            pinned, cwd=folder, env=_neutral_environment(), stdout=output, stderr=output
        )
    try:
        while not _accepts(port):
            if process.poll() is not None or time.perf_counter() - began > START_TIMEOUT_SECONDS:
                raise BenchError(f"{command[0]} did not start: {_tail(log.read_bytes())}")
            time.sleep(0.0005)
        yield Server(process.pid, port, time.perf_counter() - began)
    finally:
        _stop(process, grace)


def _neutral_environment() -> dict[str, str]:
    """Without the variables that would change armcache's defaults or send it off loopback."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ARMCACHE_") and not name.lower().endswith("_proxy")
    }


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _stop(process: subprocess.Popen[bytes], grace: float) -> None:
    process.terminate()
    try:
        process.wait(grace)
    except subprocess.TimeoutExpired:
        for pid in _tree(process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()


def _tree(root: int) -> list[int]:
    parents = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            # The command name, in parentheses, may itself hold spaces and parentheses.
            fields = (entry / "stat").read_bytes().rpartition(b")")[2].split()
            parents[int(entry.name)] = int(fields[1])
    tree = [root]
    for member in tree:
        tree.extend(pid for pid, parent in parents.items() if parent == member)
    return tree


def _tail(output: bytes) -> str:
    return " ".join(output.decode(errors="replace").split())[-400:]
