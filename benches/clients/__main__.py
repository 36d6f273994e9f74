"""Runs real clients' jobs against the simulator, direct and through armcache, on loopback.

It exits with 1 if armcache is worse than direct in any row, or its result is wrong.
ARMCACHE_BINARY and SIMULATOR_BINARY name ready-made programs, in place of a release build.
"""

import argparse
import fnmatch
import os
import signal
import sys
import tempfile
from multiprocessing.pool import ThreadPool
from pathlib import Path

from catalogue import JOBS
from install import ROOT, Binaries
from job import SkippedError, named_program
from programs import CheckError, run, tool
from projection import Projection, projections
from report import Pair, table
from trial import Trial

SIDES = {"direct": [False], "proxied": [True], "both": [False, True]}


def main() -> int:
    options = _options()
    jobs = [name for name in options.jobs if _prepared(name)]
    if not jobs:
        return 0
    binaries = _binaries()
    cases = [(job, size) for job in jobs for size in options.page_size]
    with tempfile.TemporaryDirectory(prefix="armcache-clients-") as scratch:
        results = (options.results or Path(scratch)).absolute()

        def finished(trial: Trial) -> bool:
            try:
                if trial.rows(results) is None:
                    sys.stderr.write(f"running {trial.name}\n")
                    trial.run(binaries, results)
            except CheckError as error:
                print(error, file=sys.stderr)
                return False
            return True

        sides = SIDES[options.side]
        trials = [Trial(*case, side, options.short) for case in cases for side in sides]
        if options.shadow:
            trials = [
                Trial(*case, True, options.short, on) for case in cases for on in (True, False)
            ]
        # Unlike an executor, this pool does not wait for its work after an interrupt.
        with ThreadPool(options.parallel) as pool:
            endings = pool.map(finished, trials, chunksize=1)

        if options.shadow:
            if not all(endings):
                return 1
            runs = zip(trials[::2], trials[1::2], strict=True)
            found = [Projection.of(a.job, results / a.name, results / b.name) for a, b in runs]
            print(projections(found))
            return 0 if all(each.passed for each in found) else 1

        pairs = []
        for case in cases:
            direct, proxied = (
                Trial(*case, on, options.short).rows(results) for on in (False, True)
            )
            if direct and proxied:
                pairs += [Pair(*case, *rows) for rows in zip(direct, proxied, strict=True)]
    print(table(pairs))
    # A short job's time is mostly its client's start, which varies with the machine's load.
    passed = all(pair.passed(is_timed=not options.short) for pair in pairs)
    return 0 if all(endings) and passed else 1


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/clients/run", description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help=f"a name or pattern: {', '.join(JOBS)} [all]")
    add("--short", action="store_true", help="small estates; time is flagged, but fails no row")
    add(
        "--page-size", type=_counts, default=[100], metavar="N,...", help="of scale-set lists [100]"
    )
    add("--parallel", type=_count, default=1, metavar="N", help="runs at a time [1]")
    add("--results", type=Path, metavar="DIR", help="keep logs there, and reuse finished runs")
    add("--side", choices=SIDES, default="both", help="with --results, run one side only")
    add("--shadow", action="store_true", help="compare shadow mode's projection with the cache")
    options = parser.parse_args()
    if options.side != "both" and not options.results:
        parser.error("--side needs --results")
    chosen = []
    for pattern in options.jobs or ["*"]:
        chosen += fnmatch.filter(JOBS, pattern) or parser.error(f"no job matches {pattern!r}")
    options.jobs = list(dict.fromkeys(chosen))
    return options


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


def _counts(text: str) -> list[int]:
    return list(dict.fromkeys(map(_count, text.split(","))))


def _prepared(job: str) -> bool:
    try:
        JOBS[job].prepare()
    except SkippedError as reason:
        print(f"SKIPPED {job}: {reason}")
        return False
    return True


def _binaries() -> Binaries:
    def found(variable: str, kind: str, name: str, place: str) -> Path:
        if os.environ.get(variable):
            return named_program(variable)
        run(tool("cargo", "install Rust"), "build", "--release", "--locked", kind, name, cwd=ROOT)
        return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / place / name

    return Binaries(
        found("ARMCACHE_BINARY", "--bin", "armcache", "."),
        found("SIMULATOR_BINARY", "--example", "simulator", "examples"),
    )


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(main())
    except CheckError as error:
        sys.exit(str(error))
