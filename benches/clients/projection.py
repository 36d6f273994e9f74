"""What shadow mode projects for a whole job, against the calls that the cache then makes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from programs import run
from report import markdown
from stage import Stage, until

TOTALS = "totals.json"
# Of the calls that the client makes with no cache.
LARGEST_ERROR = 0.2
PATIENCE_SECONDS = 150
PAUSE_SECONDS = 3


def keep_totals(stage: Stage, *, shadow: bool) -> None:
    """Keeps the simulator's counts, and the report once it has judged every call."""
    totals = {"counters": stage.simulator("counters")}
    if shadow:
        command = ["report", "--no-wait", "--output=json", f"--admin={stage.proxy['admin']}"]

        def settled() -> Any:
            last = totals.get("report", {}).get("arm_calls")
            now = totals["report"] = json.loads(run(stage.binaries.armcache, *command, env={}))
            return now["pending_calls"] == 0 and now["arm_calls"] == last

        until("the report", settled, PATIENCE_SECONDS, PAUSE_SECONDS)
    (stage.folder / TOTALS).write_text(json.dumps(totals))


@dataclass(frozen=True)
class Projection:
    job: str
    calls: int
    """What the simulator got in shadow mode."""
    throttled: int
    reported_calls: int
    reported_throttled: int
    projected: int
    cached: int
    """What the simulator got through the cache."""

    @classmethod
    def of(cls, job: str, shadow: Path, proxied: Path) -> Self:
        trial, live = (json.loads((folder / TOTALS).read_text()) for folder in (shadow, proxied))
        arm, report = trial["counters"], trial["report"]
        reported = report["arm_calls"], report["throttled"], report["projected_arm_calls"]
        return cls(job, arm["calls"], arm["throttled"], *reported, live["counters"]["calls"])

    @property
    def error(self) -> float:
        return (self.projected - self.cached) / max(self.calls, 1)

    @property
    def passed(self) -> bool:
        return abs(self.error) <= LARGEST_ERROR and self.reported_throttled == self.throttled


def projections(found: list[Projection]) -> str:
    cells = [["Job", "ARM got", "Reported", "Projected", "Through the cache", "Error", ""]]
    for it in found:
        real = f"{it.calls:,} / {it.throttled:,}"
        reported = f"{it.reported_calls:,} / {it.reported_throttled:,}"
        figures = [real, reported, f"{it.projected:,}", f"{it.cached:,}", f"{it.error:+.1%}"]
        cells.append([it.job, *figures, "" if it.passed else "WRONG"])
    legend = "Cells are ARM calls / 429s from ARM. The error is a share of the calls that ARM got."
    return f"{legend}\n\n{markdown(cells)}"
