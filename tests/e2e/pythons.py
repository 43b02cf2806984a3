"""Finds the other CPythons of this machine, and compares a job's traced and untraced runs."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, PATIENCE_S

MINORS = range(10, 16)
PACKAGE_PATH = BUILD / "lib/tracerd/python"


@functools.cache
def _find(minor):
    name = f"python3.{minor}"
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    on_path = (shutil.which(name, path=folder) for folder in os.get_exec_path())
    candidates = filter(None, [*on_path, *pyenv.glob(f"versions/3.{minor}.*/bin/{name}")])
    # pyenv's shims are slow, and most of them only say that their version is not chosen.
    return [str(each) for each in candidates if "shims" not in Path(each).parts]


def cpython(minor, having="ctypes"):
    """The path of a Python of that version which can import `having`. Skips if there is none."""
    for python in _find(minor):
        check = [python, "-c", f"import {having}"]
        if subprocess.run(check, capture_output=True, check=False).returncode == 0:
            return python
    pytest.skip(f"there is no python3.{minor} with {having} on PATH or in pyenv")


def outcome(*command, traced, env=None):
    """The exit code, stdout and stderr."""
    environment = {**os.environ, **(env or {})}
    if traced:
        path = filter(None, [str(PACKAGE_PATH), environment.get("PYTHONPATH")])
        environment |= {"TRACERD": "1", "PYTHONPATH": os.pathsep.join(path)}
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_S, check=False, env=environment
    )
    return result.returncode, result.stdout, result.stderr


def output_of_both(*command, env=None):
    """The stdout of a job that succeeds, and does just the same with the agent."""
    untraced = outcome(*command, traced=False, env=env)
    assert untraced[0] == 0, untraced
    assert outcome(*command, traced=True, env=env) == untraced
    return untraced[1]
