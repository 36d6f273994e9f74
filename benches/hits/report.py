"""The Markdown table."""

import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median

from contenders import ARMCACHE
from race import Lane, Sample

FIGURES = ("CPU µs", "Requests/s", "p50 ms", "p99 ms", "RSS MB", "Bytes", "Origin calls", "Ratio")


def heading(cores: int, rounds: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return "\n".join(
        [
            f"{model[1] if model else platform.machine()}, {cores} cores. Rounds: {rounds}.\n",
            _line(["Row", "Contender", *FIGURES]),
            _line(["---", "---", *["---:"] * len(FIGURES)]),
        ]
    )


def lines(row: str, lanes: Sequence[Lane]) -> Iterator[str]:
    for lane in lanes:
        if lane.failure:
            yield _line([row, lane.label, "failed", *[""] * (len(FIGURES) - 1)])
        else:
            ratio = _ratio(lane, lanes) if lane.label == ARMCACHE else ""
            yield _line([row, lane.label, *_medians(lane.samples), ratio])


def _medians(samples: Sequence[Sample]) -> list[str]:
    timings = [sample.timing for sample in samples]
    sizes = [t.received_bytes / t.requests for t in timings if t.received_bytes is not None]
    return [
        f"{median(map(_cpu_per_request, samples)) * 1e6:,.1f}",
        f"{median(timing.requests / timing.seconds for timing in timings):,.0f}",
        f"{median(timing.p50_seconds for timing in timings) * 1e3:,.2f}",
        f"{median(timing.p99_seconds for timing in timings) * 1e3:,.2f}",
        f"{median(sample.resident_bytes for sample in samples) / 1e6:,.0f}",
        f"{median(sizes):,.0f}" if sizes else "",
        f"{median(sample.origin_calls for sample in samples):,.0f}",
    ]


def _ratio(armcache: Lane, lanes: Sequence[Lane]) -> str:
    """Paired round by round, so that a drift in the machine's speed cancels out."""
    peers = [lane for lane in lanes if lane.peer]
    if not peers or any(peer.failure for peer in peers):
        return ""
    best = min(peers, key=lambda peer: median(map(_cpu_per_request, peer.samples)))
    ratios = [
        _cpu_per_request(theirs) / _cpu_per_request(ours)
        for theirs, ours in zip(best.samples, armcache.samples, strict=True)
    ]
    return f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"


def _cpu_per_request(sample: Sample) -> float:
    return sample.cpu_seconds / sample.timing.requests


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
