"""Rows that set armcache beside itself."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import arm
from checks import check_answers, check_origin_calls
from client import Client, Endpoint
from contenders import ARMCACHE, start_armcache
from load import Timing, one_at_a_time, pace, read_each_once, saturate
from origin import Origin
from peer_rows import GZIP_LIST, VM, saturated
from processes import BenchError, Server, free_ports
from race import Lane, Round, Row, Sample, meter
from rig import Rig
from workload import Outcome, Workload

CACHED_ENTRIES = 100_000
STARTS_PER_ROUND = 5
MODERATE_RATE = 2000
LOWEST_PRIORITY = 19

SKU_LIST = Workload([arm.SKU_LIST_PATH], arm.sku_list, gzip=True)


def _write_lanes(rig: Rig, origin: Origin) -> Iterator[Lane]:
    path = arm.availability_set_path("written")
    body = arm.availability_set(path)
    write = Workload([path], lambda: body, Outcome.FORWARDED, put=body, in_flight=16)
    yield Lane("empty cache", saturated(rig, origin, start_armcache(rig, origin), write))
    yield Lane(f"{CACHED_ENTRIES:,} entries", saturated(rig, origin, _filled(rig, origin), write))


@contextmanager
def _filled(rig: Rig, origin: Origin) -> Iterator[Server]:
    # A group each, so that armcache never fetches a list in place of its members.
    entries = Workload([arm.availability_set_path(f"group-{n}") for n in range(CACHED_ENTRIES)])
    with start_armcache(rig, origin) as server:
        endpoint = Endpoint(server.port)
        read_each_once(rig, endpoint, entries)
        before = origin.calls()
        read_each_once(rig, endpoint, entries)
        if (lost := origin.calls() - before) > CACHED_ENTRIES // 100:
            raise BenchError(f"{lost} of {CACHED_ENTRIES} entries did not stay cached")
        yield server


def _scrape_lanes(rig: Rig, origin: Origin) -> Iterator[Lane]:
    yield Lane(ARMCACHE, _scraped(rig, origin))


@contextmanager
def _scraped(rig: Rig, origin: Origin) -> Iterator[Round]:
    admin = Endpoint(free_ports(1)[0], tls=False)
    scrape = Workload(["/metrics"], in_flight=1)
    with start_armcache(rig, origin, admin_port=admin.port) as server:
        for traffic in (VM, GZIP_LIST):
            read_each_once(rig, Endpoint(server.port), traffic)
            read_each_once(rig, Endpoint(server.port), traffic)
        with closing(Client(admin)) as client:
            if b"# TYPE " not in client.send("/metrics", {}).body:
                raise BenchError("/metrics holds no metric")
        yield lambda seconds: meter(server, origin, partial(saturate, rig, admin, scrape, seconds))


def _start_lanes(rig: Rig, origin: Origin) -> Iterator[Lane]:
    kept = rig.new_folder()
    yield Lane("first start", _restarted(rig, origin, rig.new_folder))
    yield Lane("later starts", _restarted(rig, origin, lambda: kept))


@contextmanager
def _restarted(rig: Rig, origin: Origin, state_dir: Callable[[], Path]) -> Iterator[Round]:
    with start_armcache(rig, origin, own_ca_in=state_dir()) as server:
        check_answers(origin, Endpoint(server.port), VM, armcache=True)

    def measure(_seconds: int) -> Sample:
        waits, cpu, calls = [], 0.0, origin.calls()
        for _ in range(STARTS_PER_ROUND):
            with start_armcache(rig, origin, own_ca_in=state_dir()) as server:
                waits.append(server.start_seconds)
                cpu += server.cpu_seconds()
                resident = server.resident_bytes()
        return Sample(Timing.of(waits, sum(waits), None), cpu, resident, origin.calls() - calls)

    yield measure


def _core_lanes(rig: Rig, origin: Origin) -> Iterator[Lane]:
    shared = ", one shared with the load" if rig.load_core in rig.cores[:2] else ""
    for cores, label in ((1, "one core"), (2, f"two cores{shared}")):
        start = start_armcache(rig, origin, cores=cores)
        yield Lane(label, saturated(rig, origin, start, replace(VM, h2=True)))


def _same_name_lanes(work: Workload, rig: Rig, origin: Origin) -> Iterator[Lane]:
    yield Lane("direct", _reached(rig, origin, work, by_connect=False))
    yield Lane("through CONNECT", _reached(rig, origin, work, by_connect=True))


@contextmanager
def _reached(rig: Rig, origin: Origin, work: Workload, *, by_connect: bool) -> Iterator[Round]:
    connect_port = free_ports(1)[0] if by_connect else None
    # Both lanes use armcache's own CA, which can sign for the upstream's name.
    with start_armcache(
        rig, origin, connect_port=connect_port, own_ca_in=rig.new_folder()
    ) as server:
        port = origin.server.port if by_connect else server.port
        endpoint = Endpoint(port, connect_port=connect_port)
        check_answers(origin, endpoint, work, armcache=True)

        def measure(seconds: int) -> Sample:
            sample = meter(server, origin, partial(one_at_a_time, endpoint, work, seconds))
            check_origin_calls(work, sample.timing, sample.origin_calls)
            return sample

        yield measure


def _fill_lanes(rig: Rig, origin: Origin) -> Iterator[Lane]:
    origin.publish_skus()
    # The origin shares a core with h2load, whose waits for it would count as armcache's.
    os.setpriority(os.PRIO_PROCESS, origin.server.pid, LOWEST_PRIORITY)
    yield Lane("no fills", _filling(rig, origin, None))
    yield Lane("filling 1,000-VM lists", _filling(rig, origin, GZIP_LIST))
    yield Lane("filling 78 MB SKU lists", _filling(rig, origin, SKU_LIST))


@contextmanager
def _filling(rig: Rig, origin: Origin, large: Workload | None) -> Iterator[Round]:
    with start_armcache(rig, origin) as server, ThreadPoolExecutor(1) as background:
        endpoint = Endpoint(server.port)
        check_answers(origin, endpoint, VM, armcache=True)
        if large:
            check_answers(origin, endpoint, large, armcache=True)

        def hits(seconds: int) -> Timing:
            calls, stop = origin.calls(), threading.Event()
            refills = background.submit(_refill, endpoint, large, stop) if large else None
            try:
                timing = pace(rig, endpoint, VM, seconds, MODERATE_RATE)
            finally:
                stop.set()
            fills = refills.result() if refills else 0
            calls = origin.calls() - calls
            if calls < fills:
                raise BenchError(f"{fills} fills made only {calls} origin calls")
            check_origin_calls(VM, timing, calls - fills)
            return timing

        yield lambda seconds: meter(server, origin, partial(hits, seconds))


def _refill(endpoint: Endpoint, large: Workload, stop: threading.Event) -> int:
    """Forces one fill after another until told to stop, and returns how many."""
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), LOWEST_PRIORITY)
    headers = {**large.headers(), "authorization": arm.token(0), "cache-control": "no-cache"}
    fills = 0
    with closing(Client(endpoint)) as client:
        while not stop.is_set():
            client.send(large.paths[0], headers)
            fills += 1
    return fills


def _row(
    name: str, about: str, lanes: Callable[[Rig, Origin], Iterator[Lane]], seconds: int = 1
) -> Row:
    def if_entered(rig: Rig, origin: Origin) -> list[Lane]:
        return list(lanes(rig, origin)) if ARMCACHE in rig.contenders else []

    return Row(name, about, if_entered, seconds)


SOLO_ROWS = [
    _row("write", "a PUT, with an empty cache and a full one", _write_lanes),
    _row("scrape", "GET /metrics on the admin port", _scrape_lanes),
    _row("start-up", "a start until the port accepts; the first makes a CA", _start_lanes),
    _row("cores", "vm-h2 on one core and on two", _core_lanes),
    _row("same-name", "a VM, one request at a time", partial(_same_name_lanes, VM)),
    _row(
        "same-name-new",
        "the same on a new connection each",
        partial(_same_name_lanes, replace(VM, reconnect=True)),
    ),
    _row(
        "fills",
        f"{MODERATE_RATE:,} hits a second during fills, whose CPU is counted too",
        _fill_lanes,
        seconds=2,
    ),
]
