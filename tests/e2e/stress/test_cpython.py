"""CPython's own tests have equal outcomes untraced, under `run` and under the flight recorder."""

import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import BUILD, PATIENCE_S, ROOT, info
from pythons import MINORS, PACKAGE_PATH, cpython
from stress_harness import IS_LONG

pytestmark = pytest.mark.skipif(not IS_LONG, reason="run `./dev test --stress cpython`")

SUITES = (
    *("threading", "thread", "threading_local", "atexit", "gc", "fork1", "wait4"),
    *("signal", "threadsignals", "importlib", "sys_settrace", "sys_setprofile", "trace"),
    "monitoring",
)
FIRST_MINOR_WITH = {"monitoring": 12}
TRACECTL_RUN = (BUILD / "bin/tracectl", "run")
LAUNCHERS = {
    "run": (*TRACECTL_RUN, "-o", "t.trd", "--"),
    "flight recorder": (*TRACECTL_RUN, "--flight-recorder", "--"),
}


@pytest.fixture(scope="module", params=MINORS, ids="3.{}".format)
def python(request, tmp_path_factory):
    """Has the package installed, as most of the suites' children ignore PYTHONPATH."""
    minor, venv = request.param, tmp_path_factory.mktemp("venv")
    base = cpython(minor, having="test.test_threading")
    subprocess.run([base, "-m", "venv", "--without-pip", venv], check=True)
    loader = (ROOT / "deploy/packaging/tracerd.pth").read_text()
    (venv / f"lib/python3.{minor}/site-packages/tracerd.pth").write_text(
        f"{PACKAGE_PATH}\n{loader}"
    )
    return minor, venv / "bin/python"


def outcomes(launcher, interpreter, suite):
    """Each test's verdict, and the whole suite's exit code; and what was printed."""
    results = Path("results.xml").resolve()
    results.unlink(missing_ok=True)
    command = [*launcher, interpreter, "-m", "test", "--junit-xml", results, f"test_{suite}"]
    process = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=3 * PATIENCE_S,
        check=False,
        env={**os.environ, "TMPDIR": os.getcwd()},
    )
    assert results.exists(), process.stdout
    found = {("exit code", process.returncode)}
    for case in ElementTree.parse(results).iter("testcase"):
        verdicts = [part.tag for part in case if part.tag in ("error", "failure", "skipped")]
        found.add((case.get("name"), verdicts[0] if verdicts else "passed"))
    return found, process.stdout


@pytest.mark.parametrize("suite", SUITES)
def test_tracing_changes_no_outcome(python, suite):
    minor, interpreter = python
    if minor < FIRST_MINOR_WITH.get(suite, 0):
        pytest.skip(f"Python 3.{minor} has no test_{suite}")
    untraced, output = outcomes((), interpreter, suite)
    assert any(verdict == "passed" for _, verdict in untraced), output

    for name, launcher in LAUNCHERS.items():
        traced, output = outcomes(launcher, interpreter, suite)
        assert traced == untraced, f"{name}: {sorted(traced - untraced, key=str)}\n{output}"
    assert info("t.trd")["processes"], "the agent was not loaded"
