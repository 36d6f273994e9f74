"""How armcache and each peer is started, and the settings a peer can choose from."""

import resource
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import arm
from origin import Origin, nginx_command
from processes import LOOPBACK, Server, free_ports, serve, tool
from rig import Rig

ARMCACHE = "armcache"
PEER_TOOLS = {"nginx": "nginx", "haproxy": "haproxy", "varnish": "varnishd"}

# Buffer sizes, and for nginx whether the kernel sends the cached file.
SETTINGS = {
    "nginx": ("sendfile", "16k", "64k", "256k"),
    "haproxy": ("16k", "64k", "256k"),
    "varnish": ("malloc",),
}

VARNISH_PARAMETERS = (
    "thread_pools=1",
    "http_gzip_support=off",  # Store each encoding as the origin sent it.
    "vsl_mask=-ReqHeader,-ReqUnset,-RespHeader,-RespUnset,-VCL_call,-VCL_return,-Timestamp",
)


def start_armcache(
    rig: Rig,
    origin: Origin,
    *,
    tls: bool = True,
    cores: int = 1,
    admin_port: int | None = None,
    connect_port: int | None = None,
    own_ca_in: Path | None = None,
    default_ttls: bool = False,
) -> AbstractContextManager[Server]:
    port, spare_port = free_ports(2)
    folder = rig.new_folder()
    command = [
        *(str(rig.binary), "serve"),
        *("--listen", f"{LOOPBACK}:{port}"),
        *("--admin-listen", f"{LOOPBACK}:{admin_port or spare_port}"),
        *("--upstream", f"http://{LOOPBACK}:{origin.server.port}"),
        *("--state-dir", str(own_ca_in or folder)),
    ]
    if not default_ttls:
        command += ["--ttl", "600s"]
    if not tls:
        command += ["--plain-http"]
    elif own_ca_in is None:
        command += ["--tls-cert", str(rig.cert), "--tls-key", str(rig.key)]
    if connect_port:
        command += ["--connect-listen", f"{LOOPBACK}:{connect_port}"]
    return serve(command, port, rig.cores[:cores], folder, grace=0.1)


@contextmanager
def start_peer(rig: Rig, origin: Origin, peer: str, setting: str, *, tls: bool) -> Iterator[Server]:
    port, restore_port = free_ports(2)
    shared = {
        "port": port,
        "origin_port": origin.server.port,
        "uncached_prefix": arm.UNCACHED_PREFIX,
    }
    command: Sequence[str]
    with tempfile.TemporaryDirectory(prefix="hits-", dir="/dev/shm") as memory_folder:
        if peer == "nginx":
            config = rig.render(
                "nginx.conf",
                **shared,
                tls="ssl http2" if tls else "",
                sendfile="on" if setting == "sendfile" else "off",
                buffer="16k" if setting == "sendfile" else setting,
                memory_folder=memory_folder,
                open_files=min(16384, resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4),
            )
            command = nginx_command(config)
        elif peer == "haproxy":
            config = rig.render(
                "haproxy.cfg",
                **shared,
                tls=f'ssl crt "{rig.cert}" alpn h2,http/1.1' if tls else "",
                buffer=int(setting.removesuffix("k")) * 1024,
                restore_port=restore_port,
            )
            command = [tool("haproxy"), "-db", "-f", str(config)]
        else:
            config = rig.render("varnish.vcl", **shared)
            command = [
                *(tool("varnishd"), "-F", "-j", "none", "-T", "none", "-s", f"{setting},256m"),
                *("-a", f"{LOOPBACK}:{port}", "-f", str(config), "-n", str(config.parent / "work")),
                *(f"-p{parameter}" for parameter in VARNISH_PARAMETERS),
            ]
        with serve(command, port, rig.cores[:1], config.parent, grace=5) as server:
            yield server
