"""Running other programs, and failing with what they said."""

import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO


class CheckError(Exception):
    """A client could not be run, or did not get what it should."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise CheckError(f"{what}: expected {wanted!r}, found {found!r}")


def tool(name: str, remedy: str) -> str:
    found = shutil.which(name)
    if found is None:
        raise CheckError(f"{name} is missing: {remedy}")
    return found


def run(
    *command: str | Path,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float = 1800,
) -> str:
    """Returns the standard output of a program that succeeded."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words,
            env=env,
            cwd=cwd,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise CheckError(f"{shlex.join(words)} did not finish in {timeout:g} s") from None
    if done.returncode != 0:
        said = done.stdout[-2000:] + done.stderr[-4000:]
        raise CheckError(f"{shlex.join(words)} exited with {done.returncode}:\n{said}")
    return done.stdout


@contextmanager
def serving(*command: str | Path, env: Mapping[str, str]) -> Iterator[IO[str]]:
    """Yields the standard output of a server, which is killed afterwards."""
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield server.stdout
        finally:
            server.kill()
