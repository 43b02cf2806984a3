"""Runs tracectl's commands on files."""

from __future__ import annotations

import os

from tracerd import _layout, _stdlib

_WRONG_USAGE = 2


def run(*arguments: str, quiet: bool = False) -> str:
    """Return what it prints. Its warnings become Python's, unless ``quiet``."""
    with _stdlib.imports():
        import subprocess
        import warnings

    result = subprocess.run(
        [os.path.join(_layout.BIN_DIR, "tracectl"), *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    lines = [line.removeprefix("tracectl: ") for line in result.stderr.splitlines()]
    if result.returncode != 0:
        kind = ValueError if result.returncode == _WRONG_USAGE else RuntimeError
        raise kind("\n".join(lines) or "tracectl ended unexpectedly")
    for line in lines:
        if line.startswith("warning: ") and not quiet:
            warnings.warn(line.removeprefix("warning: "), RuntimeWarning, stacklevel=3)
    return result.stdout
