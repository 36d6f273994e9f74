"""Rows that set armcache beside its peers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import arm
from checks import check_answers, check_origin_calls
from client import Endpoint
from contenders import ARMCACHE, SETTINGS, start_armcache, start_peer
from load import read_each_once, saturate
from origin import Origin
from processes import Server
from race import Lane, Round, Row, Sample, meter
from rig import Rig
from workload import UNIQUE, Outcome, Workload


@contextmanager
def saturated(
    rig: Rig,
    origin: Origin,
    start: AbstractContextManager[Server],
    work: Workload,
    *,
    armcache: bool = True,
) -> Iterator[Round]:
    with start as server:
        endpoint = Endpoint(server.port, work.tls)
        check_answers(origin, endpoint, work, armcache=armcache)
        if work.outcome is Outcome.HIT and not (armcache and work.listed_at):
            read_each_once(rig, endpoint, work)

        def measure(seconds: int) -> Sample:
            sample = meter(server, origin, lambda: saturate(rig, endpoint, work, seconds))
            check_origin_calls(work, sample.timing, sample.origin_calls)
            return sample

        yield measure


def _row(name: str, about: str, work: Workload, *, nginx: str = "16k", haproxy: str = "16k") -> Row:
    """`nginx` and `haproxy` name the settings that cost least here under --all-settings."""
    best = {"nginx": nginx, "haproxy": haproxy}
    if not work.tls:  # Varnish has no TLS.
        best["varnish"] = "malloc"

    def lanes(rig: Rig, origin: Origin) -> Iterator[Lane]:
        for label, binary in ((ARMCACHE, rig.binary), ("baseline", rig.baseline)):
            if binary:
                own = replace(rig, binary=binary)
                start = start_armcache(own, origin, tls=work.tls, default_ttls=work.default_ttls)
                yield Lane(label, saturated(rig, origin, start, work))
        for peer in filter(rig.contenders.__contains__, best):
            for setting in SETTINGS[peer] if rig.all_settings else [best[peer]]:
                start = start_peer(rig, origin, peer, setting, tls=work.tls)
                setup = saturated(rig, origin, start, work, armcache=False)
                yield Lane(f"{peer} ({setting})", setup, peer=True)

    return Row(name, about, lanes)


# One VM in each of many scale sets: armcache would fetch the list for many VMs of one.
_SPREAD_PATHS = [arm.vm_path(scale_set=f"pool-{n}") for n in range(10_000)]
_MEMBER_PATHS = [arm.vm_path(instance) for instance in range(arm.VM_COUNT)]

VM = Workload()
LIST = Workload([arm.VM_LIST_PATH], arm.vm_list, in_flight=8)
GZIP_LIST = replace(LIST, gzip=True, in_flight=16)
UNCACHED = Workload([arm.UNCACHED_PATH], outcome=Outcome.FORWARDED)
UNCACHED_UNIQUE = replace(UNCACHED, paths=[arm.UNCACHED_PATH.replace("first", UNIQUE)])
MISS = Workload([arm.vm_path(scale_set=f"pool-{UNIQUE}")], outcome=Outcome.MISS)
MEMBERS = Workload(_MEMBER_PATHS, listed_at=arm.VM_LIST_PATH)

GOAL_ROWS = [
    replace(row, seconds=2)
    for row in (
        _row("vm-tls", "a 4 KB VM", VM),
        _row("vm-h2", "the same over HTTP/2", replace(VM, h2=True), haproxy="64k"),
        _row("gzip-tls", "a gzipped list of 1,000 VMs", GZIP_LIST, nginx="64k"),
        _row("gzip-h2", "the same over HTTP/2", replace(GZIP_LIST, h2=True), nginx="256k"),
    )
]

WIDE_ROWS = [
    _row("pass-tls", "a path that is never cached", UNCACHED),
    _row("pass-h2", "the same over HTTP/2", replace(UNCACHED, h2=True)),
    _row("pass-unique", "a new such path every time", UNCACHED_UNIQUE),
    _row("vm-plain", "a VM without TLS", Workload(tls=False)),
    _row(
        "gzip-plain",
        "the gzipped list without TLS",
        replace(GZIP_LIST, tls=False),
        nginx="sendfile",
        haproxy="64k",
    ),
    _row("list-tls", "the list uncompressed, 4 MB", LIST, nginx="64k", haproxy="64k"),
    _row("many-keys", "10,000 VMs in turn", Workload(_SPREAD_PATHS)),
    _row("many-tokens", "1,000 principals in turn", Workload(principals=1000)),
    _row("member", "the VMs of a cached list; the peers cache each one", MEMBERS),
    _row("miss", "a new VM every time", MISS),
    _row("handshake", "a full TLS handshake per request, one at a time", Workload(reconnect=True)),
]
