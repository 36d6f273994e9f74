"""The two sides of each row, as a Markdown table."""

from dataclasses import dataclass

from row import Row, worse


@dataclass(frozen=True)
class Pair:
    job: str
    page_size: int
    direct: Row
    proxied: Row

    @property
    def passed(self) -> bool:
        return not (self.proxied.wrong or worse(self.direct, self.proxied))


def table(pairs: list[Pair]) -> str:
    cells = [["Job", "Work", "Page", "Direct", "armcache", "Worse in"]]
    notes = []
    for pair in pairs:
        sides = {"direct": pair.direct, "armcache": pair.proxied}
        work = [pair.job, pair.direct.title, str(pair.page_size)]
        ways = ", ".join(worse(pair.direct, pair.proxied)).upper()
        cells.append([*work, *map(_cell, sides.values()), ways])
        notes += [f"{', '.join(work)}, {side}: {r.wrong}" for side, r in sides.items() if r.wrong]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells]
    return "\n".join(["Cells are ARM calls / 429s from ARM / seconds.", "", *lines, "", *notes])


def _cell(row: Row) -> str:
    result = "WRONG" if row.wrong else "right"
    return f"{row.calls:,} / {row.throttled:,} / {row.seconds:.0f}; {result}"
