"""Runs the debug binaries and the tools around them, on loopback."""

import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
ARMCACHE = BUILT / "armcache"
SIMULATOR = BUILT / "examples/simulator"

# Reached only by a test that fails, so it can suit the slowest machine.
PATIENCE_SECONDS = 120


def run(*command: str | Path, env: Mapping[str, str] | None = None, cwd: Path = ROOT) -> str:
    """Returns the command's output. Its error output is in the AssertionError if it fails."""
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise AssertionError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def serve(log: Path, *command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server that takes no setting and no proxy from the environment."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env={"PATH": os.environ["PATH"]}, cwd=log.parent, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def await_line(
    process: subprocess.Popen[bytes], log: Path, pattern: re.Pattern[str]
) -> re.Match[str]:
    """The first match of a compiled pattern in a server's log."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := pattern.search(log.read_text())):
        if process.poll() is not None or time.monotonic() > deadline:
            raise AssertionError(f"{log.stem} did not start:\n{log.read_text()}")
        time.sleep(0.05)
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
