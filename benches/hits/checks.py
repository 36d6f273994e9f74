"""Proof, before and during timing, that a contender does the work the row names."""

import gzip
import json
import zlib
from contextlib import closing, suppress

import arm
from client import Client, Endpoint, Reply
from load import Timing, header_flags
from origin import Origin
from processes import BenchError, run
from workload import UNIQUE, Outcome, Workload

TRUST_SECONDS = 60
"""How often armcache shows a token to the origin again."""
SHORTEST_TTL_SECONDS = 4.5
"""The default for Compute, less its jitter."""


def check_answers(origin: Origin, endpoint: Endpoint, work: Workload, *, armcache: bool) -> None:
    """On an empty cache: the bytes are right, a repeat is a hit, and another token is a miss."""
    path = work.paths[0].replace(UNIQUE, "checked")
    owner, stranger = arm.token(0), arm.token(work.principals)

    def ask(step: str, token: str, *, calls: int) -> Reply:
        before = origin.calls()
        reply = client.send(path, {**work.headers(), "authorization": token}, work.put)
        if (made := origin.calls() - before) != calls:
            raise BenchError(f"{step} made {made} origin calls, not {calls}")
        _check_body(step, _decoded(reply), work)
        return reply

    cached = work.outcome is not Outcome.FORWARDED
    with closing(Client(endpoint)) as client:
        if armcache and work.listed_at:
            client.send(work.listed_at, {"authorization": owner})
            client.send(work.paths[-1], {"authorization": owner})  # Compared with its own GET.
            ask("a member of a cached list", owner, calls=0)
        else:
            ask("the first request", owner, calls=1)
        repeat = ask("a repeat", owner, calls=0 if cached else 1)
        ask("another token", stranger, calls=1)

    if (repeat.headers["content-encoding"] == "gzip") != work.gzip:
        raise BenchError(f"a repeat has Content-Encoding {repeat.headers['content-encoding']}")
    status = repeat.headers.get("cache-status", "")
    if armcache and cached and not status.startswith("armcache; hit"):
        raise BenchError(f"a repeat has Cache-Status {status!r}")
    if work.h2:
        # nghttp undoes gzip by itself.
        flags = header_flags({**work.headers(), "authorization": owner})
        _check_body("HTTP/2", run("nghttp", *flags, endpoint.url(path)), work)


def check_origin_calls(work: Workload, timing: Timing, calls: int) -> None:
    """A round of hits stayed in the cache, and any other round did not."""
    if work.outcome is Outcome.HIT:
        period = SHORTEST_TTL_SECONDS if work.default_ttls else TRUST_SECONDS
        renewals = 1 + timing.seconds // period
        as_promised = calls <= renewals * (work.principals + work.in_flight)
    else:
        as_promised = calls >= timing.requests
    if not as_promised:
        raise BenchError(f"{timing.requests} timed requests made {calls} origin calls")


def _decoded(reply: Reply) -> bytes:
    if reply.headers["content-encoding"] != "gzip":
        return reply.body
    try:
        return gzip.decompress(reply.body)
    except (OSError, EOFError, zlib.error) as error:
        raise BenchError(f"the body is not gzip: {error}") from error


def _check_body(step: str, body: bytes, work: Workload) -> None:
    expected = work.answer()
    # A list that was split and joined again may differ in white space, and in nothing else.
    with suppress(ValueError):
        if body == expected or json.loads(body) == json.loads(expected):
            return
    raise BenchError(f"{step} got {len(body)} bytes that differ from the origin's {len(expected)}")
