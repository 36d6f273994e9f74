"""One measured piece of work, and when the proxy counts as worse at it."""

from dataclasses import dataclass

# The margins of "never worse than no proxy".
FACTOR = 1.1
SPARE_CALLS = 5
SPARE_SECONDS = 2


@dataclass
class Row:
    title: str
    calls: int = 0
    """What reached ARM."""
    throttled: int = 0
    """429s from ARM."""
    seconds: float = 0
    wrong: str = ""
    """What was wrong with the result, if anything."""


def worse(direct: Row, proxied: Row) -> list[str]:
    """The ways in which the proxied run is worse."""
    if direct.wrong:
        # Work that was left undone sets no bar.
        return []
    ways = {
        "result": bool(proxied.wrong),
        "calls": proxied.calls > direct.calls * FACTOR + SPARE_CALLS,
        "429s": proxied.throttled > direct.throttled,
        "time": proxied.seconds > direct.seconds * FACTOR + SPARE_SECONDS,
    }
    return [way for way, found in ways.items() if found]
