"""Benchmarks armcache beside nginx, HAProxy and Varnish, on loopback.

A contender is pinned to one core; the load generator and the origin share
another. Each is started afresh for a row and checked for the right bytes, a hit
on a repeat and a miss on another token. Then they take turns. Rows use TLS 1.3
and HTTP/1.1 unless they say otherwise. The figures are medians of the rounds:

  CPU µs        user and system time of the server's processes, per request
  RSS MB        their resident memory; nginx's cache is in tmpfs, and not counted
  Bytes         received per request, headers included
  Origin calls  in one round
  Ratio         the best peer's CPU over armcache's, with the range of the rounds

The load generator often limits the request rate, so judge by CPU, and only
within a row. The exit status is 1 if any check or timed request failed.
"""

import argparse
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import report
from contenders import ARMCACHE, PEER_TOOLS
from origin import start_origin, write_bodies
from peer_rows import GOAL_ROWS, WIDE_ROWS
from processes import DEBIAN_PACKAGES, BenchError, tool
from race import Row, race
from rig import Rig
from solo_rows import SOLO_ROWS

GROUPS = {"goal": GOAL_ROWS, "wide": WIDE_ROWS, "solo": SOLO_ROWS}
ROWS = [row for group in GROUPS.values() for row in group]
CONTENDERS = [ARMCACHE, *PEER_TOOLS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python3 benches/hits",
        description=__doc__,
        epilog="\n\n".join(
            "\n".join([f"{name} rows:", *(f"  {row.name:15}{row.about}" for row in rows)])
            for name, rows in GROUPS.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--binary", type=Path, help="armcache to run (default: build a release)")
    parser.add_argument("--baseline", type=Path, help="another armcache to run beside it")
    parser.add_argument(
        "--rows",
        type=_names_from([*GROUPS, *(row.name for row in ROWS)]),
        default=list(GROUPS),
        help="rows or groups of rows, with commas (default: all)",
    )
    parser.add_argument(
        "--contenders",
        type=_names_from(CONTENDERS),
        default=CONTENDERS,
        help=f"with commas (default: {','.join(CONTENDERS)})",
    )
    parser.add_argument("--rounds", type=_positive, default=5, help="default: 5")
    parser.add_argument(
        "--seconds", type=_positive, help="per round (default: 2 for goal rows and fills, else 1)"
    )
    parser.add_argument(
        "--all-settings",
        action="store_true",
        help="run every setting of each peer, not only the one known to suit the row",
    )
    return parser.parse_args()


def _names_from(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return names

    return parse


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def select_rows(names: Sequence[str]) -> list[Row]:
    grouped = [row for name in names for row in GROUPS.get(name, [])]
    return [row for row in ROWS if row.name in names or row in grouped]


def require_tools(contenders: Sequence[str]) -> None:
    unused = {name for peer, name in PEER_TOOLS.items() if peer not in contenders}
    for name in DEBIAN_PACKAGES:
        if name not in unused or name == "nginx":  # nginx is also the origin.
            tool(name)


def find_binary(given: Path | None) -> Path:
    if given:
        if not (given.is_file() and os.access(given, os.X_OK)):
            raise BenchError(f"{given} is not an executable file")
        return given.resolve()
    if shutil.which("cargo") is None:
        raise BenchError("cargo is missing: install Rust, or pass --binary")
    flags = ["--release", "--bin", ARMCACHE, "--message-format=json-render-diagnostics"]
    build = subprocess.run(
        ["cargo", "build", *flags],
        cwd=Path(__file__).resolve().parents[2],
        stdout=subprocess.PIPE,
        check=False,
    )
    if build.returncode != 0:
        raise BenchError("cargo could not build armcache")
    built = (json.loads(line).get("executable") for line in build.stdout.splitlines())
    return Path(next(filter(None, built)))


def run_rows(rig: Rig, rows: Sequence[Row], rounds: int, seconds: int | None) -> list[str]:
    """Prints each row as it ends, and returns the failures."""
    rig.make_certificate()
    bodies = write_bodies(rig)
    print(report.heading(len(rig.cores), rounds), flush=True)
    failures = []
    for row in rows:
        with start_origin(rig, bodies) as origin:
            lanes = list(row.lanes(rig, origin))
            race(lanes, rounds, seconds or row.seconds)
        for line in report.lines(row.name, lanes):
            print(line, flush=True)
        failures += [f"{row.name}, {lane.label}: {lane.failure}" for lane in lanes if lane.failure]
    return failures


def main() -> None:
    options = parse_arguments()
    require_tools(options.contenders)
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise BenchError("two cores are needed: one for the server and one for the load")
    binary = find_binary(options.binary) if ARMCACHE in options.contenders else None
    baseline = find_binary(options.baseline) if options.baseline else None

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    # Unwind as on Ctrl-C, so that no server is left running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="hits-") as scratch:
        rig = Rig(Path(scratch), cores, binary, baseline, options.contenders, options.all_settings)
        os.sched_setaffinity(0, [rig.load_core])
        failures = run_rows(rig, select_rows(options.rows), options.rounds, options.seconds)
    if failures:
        sys.exit("\n" + "\n".join(failures))


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
