"""The nginx that stands in for ARM."""

import gzip
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import arm
from client import Client, Endpoint
from processes import Server, free_ports, serve, tool
from rig import Rig


class Origin:
    def __init__(self, server: Server, bodies: Path) -> None:
        self.server = server
        self._bodies = bodies
        self._counts_taken = 0

    def calls(self) -> int:
        """How many requests the contenders have sent it so far."""
        with closing(Client(Endpoint(self.server.port, tls=False))) as client:
            status = client.send("/count", {}).body
        self._counts_taken += 1
        _accepted, _handled, requests = status.splitlines()[2].split()
        return int(requests) - self._counts_taken

    def publish_skus(self) -> None:
        """Left to the one row that needs it, because it takes seconds."""
        _write_list(self._bodies / "skus.json", arm.sku_list())


def write_bodies(rig: Rig) -> Path:
    bodies = rig.new_folder()
    for instance in range(arm.VM_COUNT):
        (bodies / f"vm-{instance}.json").write_bytes(arm.vm(instance))
    _write_list(bodies / "virtualMachines.json", arm.vm_list())
    return bodies


def nginx_command(config: Path) -> list[str]:
    return [tool("nginx"), "-e", "stderr", "-p", str(config.parent), "-c", str(config)]


@contextmanager
def start_origin(rig: Rig, bodies: Path) -> Iterator[Origin]:
    [port] = free_ports(1)
    config = rig.render(
        "origin.conf",
        port=port,
        bodies=bodies,
        uncached_prefix=arm.UNCACHED_PREFIX,
        availability_set=arm.availability_set("$uri").decode(),
    )
    with serve(nginx_command(config), port, [rig.load_core], config.parent) as server:
        yield Origin(server, bodies)


def _write_list(path: Path, body: bytes) -> None:
    path.write_bytes(body)
    path.with_suffix(".json.gz").write_bytes(gzip.compress(body, compresslevel=6))
