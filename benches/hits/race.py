"""Interleaved rounds: a row's lanes take turns, so that noise falls on all of them alike."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field

from load import Timing
from origin import Origin
from processes import BenchError, Server
from rig import Rig


@dataclass(frozen=True)
class Sample:
    timing: Timing
    cpu_seconds: float
    resident_bytes: int
    origin_calls: int


Round = Callable[[int], Sample]
"""Measures for the given number of seconds."""


@dataclass
class Lane:
    """One line of the table: a server that is started, checked and warmed, then timed."""

    label: str
    setup: AbstractContextManager[Round]
    peer: bool = False
    samples: list[Sample] = field(default_factory=list)
    failure: str | None = None


@dataclass(frozen=True)
class Row:
    name: str
    about: str
    lanes: Callable[[Rig, Origin], Iterable[Lane]]
    seconds: int = 1


def meter(server: Server, origin: Origin, load: Callable[[], Timing]) -> Sample:
    calls, cpu = origin.calls(), server.cpu_seconds()
    timing = load()
    cpu = server.cpu_seconds() - cpu
    return Sample(timing, cpu, server.resident_bytes(), origin.calls() - calls)


def race(lanes: list[Lane], rounds: int, seconds: int) -> None:
    """Gives each lane its samples, or its failure; the others carry on without it."""
    with ExitStack() as servers:
        running = []
        for lane in lanes:
            try:
                running.append((lane, servers.enter_context(lane.setup)))
            except BenchError as error:
                lane.failure = str(error)
        for _ in range(rounds):
            for lane, measure in running:
                try:
                    if lane.failure is None:
                        lane.samples.append(measure(seconds))
                except BenchError as error:
                    lane.failure = str(error)
            running = running[1:] + running[:1]  # No lane always goes first.
