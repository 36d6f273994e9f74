"""Load generators. Each returns a timing only if every request succeeded."""

import json
import math
import os
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import arm
from client import Client, Endpoint
from processes import BenchError, run
from rig import CIPHER, CONFIGS, Rig
from workload import UNIQUE, Workload

H2_CONNECTIONS = 4


@dataclass(frozen=True)
class Timing:
    requests: int
    seconds: float
    p50_seconds: float
    p99_seconds: float
    received_bytes: int | None
    """Headers and bodies, without TLS framing."""

    @classmethod
    def of(cls, latencies: Sequence[float], seconds: float, received: int | None) -> "Timing":
        if not latencies:
            raise BenchError("no request completed")
        ordered = sorted(latencies)
        p50, p99 = (ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.99))
        return cls(len(ordered), seconds, p50, p99, received)


def saturate(rig: Rig, endpoint: Endpoint, work: Workload, seconds: int) -> Timing:
    """Keeps the workload's requests in flight for `seconds`."""
    if work.reconnect:
        # wrk may resume a TLS session, which Terraform does not, and h2load never stops.
        return one_at_a_time(endpoint, work, seconds)
    if work.h2:
        shape = [f"-c{H2_CONNECTIONS}", f"-m{work.in_flight // H2_CONNECTIONS}", f"-D{seconds}"]
        return _h2load(rig, endpoint, work, shape, seconds)
    return _wrk(rig, endpoint, work, seconds)


def pace(rig: Rig, endpoint: Endpoint, work: Workload, seconds: int, rate: int) -> Timing:
    """Sends `rate` requests a second over HTTP/2, without waiting for the answers."""
    shape = [f"-c{H2_CONNECTIONS}", "-m100", f"--rps={rate / H2_CONNECTIONS}", f"-D{seconds}"]
    return _h2load(rig, endpoint, work, shape, seconds)


def read_each_once(rig: Rig, endpoint: Endpoint, work: Workload) -> None:
    """Asks for every path with every token."""
    if len(work.paths) > 1 and work.principals == 1:
        _h2load(rig, endpoint, work, ["-c1", "-m32", f"-n{len(work.paths)}"], seconds=0)
        return
    with closing(Client(endpoint)) as client:
        for token in work.tokens():
            for path in work.paths:
                client.send(path, {**work.headers(), "authorization": token})


def one_at_a_time(endpoint: Endpoint, work: Workload, seconds: int) -> Timing:
    """Far slower than wrk, but able to CONNECT and to make full handshakes."""
    headers = {**work.headers(), "authorization": arm.token(0)}
    latencies = []
    began = time.perf_counter()
    with closing(Client(endpoint)) as client:
        while (sent := time.perf_counter()) < began + seconds:
            client.send(work.paths[0], headers)
            latencies.append(time.perf_counter() - sent)
            if work.reconnect:
                client.close()
    return Timing.of(latencies, sent - began, None)


def header_flags(headers: Mapping[str, str]) -> list[str]:
    return [f"-H{name}: {value}" for name, value in headers.items()]


def _wrk(rig: Rig, endpoint: Endpoint, work: Workload, seconds: int) -> Timing:
    # wrk counts from 1 in every round, so each round gets a prefix of its own.
    prefix = uuid.uuid4().hex[:8]
    paths = [path.replace(UNIQUE, prefix + UNIQUE) for path in work.paths]
    requests = rig.scratch / "requests"
    requests.write_text("".join(f"{path} {token}\n" for token in work.tokens() for path in paths))
    output = run(
        "wrk",
        *("-t1", f"-c{work.in_flight}", f"-d{seconds}", "--timeout=10"),
        *header_flags(work.headers()),
        *("-s", str(CONFIGS / "wrk.lua"), endpoint.url("/"), "--", str(requests)),
        *(("PUT", work.put.decode()) if work.put else ("GET",)),
        env={**os.environ, "OPENSSL_CONF": str(CONFIGS / "openssl.cnf"), "CIPHER": CIPHER},
        timeout=seconds + 60,
    )
    totals = json.loads(output.splitlines()[-1])
    if totals["failed"] or not totals["requests"]:
        raise BenchError(f"wrk had {totals['failed']} failures in {totals['requests']} requests")
    elapsed, p50, p99 = (totals[name] / 1e6 for name in ("micros", "p50", "p99"))
    return Timing(totals["requests"], elapsed, p50, p99, totals["bytes"])


def _h2load(
    rig: Rig, endpoint: Endpoint, work: Workload, shape: Sequence[str], seconds: int
) -> Timing:
    urls, log = rig.scratch / "urls", rig.scratch / "latencies"
    urls.write_text("".join(f"{endpoint.url(path)}\n" for path in work.paths))
    log.write_text("")  # h2load appends.
    output = run(
        "h2load",
        *shape,
        *header_flags({**work.headers(), "authorization": arm.token(0)}),
        *(f"--tls13-ciphers={CIPHER}", f"--input-file={urls}", f"--log-file={log}"),
        timeout=seconds + 120,
    ).decode()
    if "Application protocol: h2" not in output:
        raise BenchError("h2load did not get HTTP/2")
    requests = [line.split() for line in log.read_text().splitlines()]
    totals = re.search(
        r" 0 failed, 0 errored, 0 timeout.*?traffic: \S+ \((\d+)\)", output, re.DOTALL
    )
    if totals is None or any(status != "200" for _, status, *_ in requests):
        summary = re.findall(r"^(?:requests|status codes): .*", output, re.MULTILINE)
        raise BenchError(f"h2load had failures: {'; '.join(summary)}")
    return Timing.of([int(request[2]) / 1e6 for request in requests], seconds, int(totals[1]))
