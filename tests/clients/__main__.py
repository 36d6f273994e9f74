"""Runs real Azure clients through the armcache binary against the simulator, on loopback."""

import argparse
import signal
import sys
import time

import scenarios
from install import build
from programs import CheckError

SCENARIOS = {
    "python": scenarios.python_sdk,
    "go": scenarios.go_sdk,
    "az": scenarios.az,
    "tofu": scenarios.tofu,
}


def main() -> int:
    known = ", ".join(SCENARIOS)
    parser = argparse.ArgumentParser(prog="tests/clients/run", description=__doc__)
    parser.add_argument("clients", nargs="*", metavar="CLIENT", help=f"{known} [default: all]")
    names = parser.parse_args().clients or list(SCENARIOS)
    if unknown := [name for name in names if name not in SCENARIOS]:
        parser.error(f"unknown client {unknown[0]!r}, expected one of {known}")
    # Unwinding stops the servers.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    try:
        binaries = build()
    except CheckError as error:
        sys.exit(str(error))
    failures = 0
    for name in names:
        start = time.monotonic()
        try:
            verdict = f"ok    {name}: {SCENARIOS[name](binaries)}"
        except CheckError as error:
            verdict = f"FAIL  {name}: {error}"
            failures += 1
        print(f"{verdict} ({time.monotonic() - start:.0f} s)", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
