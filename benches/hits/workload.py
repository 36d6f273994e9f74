"""The requests of one row, and what must become of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import arm

UNIQUE = "{n}"
"""In a path, stands for something that no earlier request had."""


class Outcome(Enum):
    HIT = auto()
    MISS = auto()
    """Stored, but never asked for again."""
    FORWARDED = auto()


@dataclass(frozen=True)
class Workload:
    paths: Sequence[str] = (arm.vm_path(),)
    answer: Callable[[], bytes] = arm.vm
    """The body of the first path."""
    outcome: Outcome = Outcome.HIT
    principals: int = 1
    tls: bool = True
    h2: bool = False
    gzip: bool = False
    reconnect: bool = False
    in_flight: int = 64
    put: bytes | None = None
    listed_at: str | None = None
    """A list that holds all the paths. armcache is given only that, and the peers each path."""

    @property
    def default_ttls(self) -> bool:
        """Many entries would expire before their turn came round, so they get a long TTL."""
        return len(self.paths) == self.principals == 1

    def tokens(self) -> list[str]:
        return [arm.token(principal) for principal in range(self.principals)]

    def headers(self) -> dict[str, str]:
        """All but Authorization."""
        headers = {"accept-encoding": "gzip" if self.gzip else "identity"}
        if self.outcome is Outcome.FORWARDED and not self.put and UNIQUE not in self.paths[0]:
            headers["cache-control"] = "no-cache"  # Or equal GETs would share a call.
        if self.put:
            headers["content-type"] = "application/json"
        return headers
