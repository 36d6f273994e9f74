"""What a job is."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stage import Stage


class SkippedError(Exception):
    """The job needs a program that the rig cannot install."""


@dataclass(frozen=True)
class Job:
    name: str
    play: Callable[[Stage], None]
    """Does the work, in a namespace with no way out. Each `Stage.row` is a row of the report."""
    estate: Sequence[str]
    """The simulator's flags."""
    short_estate: Sequence[str]
    """The same, for the short form."""
    prepare: Callable[[], object]
    """Installs or finds the client, while the registries are still in reach."""
    proxy_flags: Sequence[str] = ()
    """Only for a job that is about a setting. Its rows must name it."""


def named_program(variable: str) -> Path:
    """The program that an environment variable names."""
    if not (path := os.environ.get(variable)):
        raise SkippedError(f"{variable} is not set")
    if not (os.path.isfile(path) and os.access(path, os.X_OK)):
        raise SystemExit(f"{variable}: {path} is not a program")
    return Path(path).absolute()
