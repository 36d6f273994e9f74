"""The two sides of each row, as a Markdown table."""

from dataclasses import dataclass

from row import Row, worse


@dataclass(frozen=True)
class Pair:
    job: str
    page_size: int
    direct: Row
    proxied: Row

    def passed(self, *, is_timed: bool) -> bool:
        ways = [way for way in worse(self.direct, self.proxied) if is_timed or way != "time"]
        return not (self.proxied.wrong or ways)


def table(pairs: list[Pair]) -> str:
    cells = [["Job", "Work", "Page", "Direct", "armcache", "Worse in"]]
    notes = []
    for pair in pairs:
        sides = {"direct": pair.direct, "armcache": pair.proxied}
        work = [pair.job, pair.direct.title, str(pair.page_size)]
        ways = ", ".join(worse(pair.direct, pair.proxied)).upper()
        cells.append([*work, *map(_cell, sides.values()), ways])
        notes += [f"{', '.join(work)}, {side}: {r.wrong}" for side, r in sides.items() if r.wrong]
    legend = "Cells are ARM calls / 429s from ARM / seconds."
    return "\n".join([legend, "", markdown(cells), "", *notes])


def markdown(cells: list[list[str]]) -> str:
    """The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rows = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _cell(row: Row) -> str:
    result = "WRONG" if row.wrong else "right"
    return f"{row.calls:,} / {row.throttled:,} / {row.seconds:.0f}; {result}"
