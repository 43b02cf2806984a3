"""`./dev gpu-check` can fail, and loses nothing. The stand-in plays a sound GPU and faulty ones."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from harness import BUILD, PATIENCE_S, PYTHON, ROOT, wait_until
from standin_job import STANDIN

CHECKS = ROOT / "tests/gpu_check"
COMMAND = [PYTHON, "-B", CHECKS / "run.py", "--prefix", BUILD, "--stand-in", STANDIN, "--out=out"]
NEVER_STARTS = {"STANDIN_START_AFTER": "/nowhere"}


def report_lines():
    return Path("out/report.txt").read_text().splitlines()


def outcome_of(name, *flags, **environment):
    command = [*COMMAND, "--only", name, "--limit", str(PATIENCE_S), *flags]
    status = subprocess.call(command, env={**os.environ, **environment})
    outcome, _, _, _, detail = report_lines()[1].split(maxsplit=4)
    assert status == (outcome != "pass")
    return outcome, detail


@pytest.fixture
def gpu_check_modules(monkeypatch):
    monkeypatch.syspath_prepend(CHECKS)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fault", "complaint"),
    [
        ("profiler_before", {"STANDIN_VERSION": "130000"}, "13.0.0"),
        ("profiler_inside", {"STANDIN_DROP_ONE_IN": "5"}, ""),
        ("busy_attach", {"STANDIN_DROP_ONE_IN": "10"}, "no free buffer"),
        ("attach", {"STANDIN_DROP_ONE_IN": "10"}, "no free buffer"),
        ("kernels_alone", {"STANDIN_SUBSCRIBE_RESULT": "39"}, "another profiler"),
        ("graph_across", {"STANDIN_MISSES_OLD_GRAPHS": "1"}, "no kernels for 5 replays"),
        ("kill_under_load", {"STANDIN_LAG_MS": "10000000"}, "kernels are missing"),
        ("hang_under_load", {"STANDIN_DROP_ONE_IN": "1"}, "'hang'"),
        ("long_kernel", {"STANDIN_DROP_ONE_IN": "2"}, "kernels"),
        ("detach", {"STANDIN_SUBSCRIBE_RESULT": "15"}, "NOT_INITIALIZED"),
    ],
)
def test_a_check_passes_on_a_sound_cupti_and_fails_on_a_faulty_one(name, fault, complaint):
    outcome, detail = outcome_of(name, STANDIN_PER_THREAD="1")
    assert outcome == "pass", detail
    outcome, detail = outcome_of(name, STANDIN_PER_THREAD="1", **fault)
    assert outcome == "FAIL" and detail.startswith("AssertionError") and complaint in detail


def test_a_check_is_stopped_at_its_limit_with_its_job():
    def jobs():
        found = subprocess.run(["pgrep", "-f", "jobs.py"], capture_output=True, check=False)
        folders = [Path(f"/proc/{pid}/cwd") for pid in found.stdout.decode().split()]
        return [each for each in folders if os.path.realpath(each).startswith(os.getcwd())]

    outcome, detail = outcome_of("kernels_alone", "--limit=2", **NEVER_STARTS)

    assert outcome == "FAIL" and "stopped after 2 s" in detail
    assert "jobs.py" in Path("out/kernels_alone/log.txt").read_text()
    wait_until(lambda: not jobs())


def test_a_run_that_is_ended_has_left_its_report_and_archive(spawn):
    run = spawn(*COMMAND, "--only", "nccl,kernels_alone", env=NEVER_STARTS)
    wait_until(Path("out/kernels_alone/log.txt").exists)
    run.terminate()

    assert run.wait() == 1
    assert report_lines()[2:] == ["0 passed, 0 failed, 1 skipped", "not run: kernels_alone"]
    with tarfile.open("out/results.tar.gz") as archive:
        assert archive.extractfile("report.txt").read() == Path("out/report.txt").read_bytes()


@pytest.mark.usefixtures("gpu_check_modules")
def test_the_archive_stays_under_16_mib_and_prefers_the_traces_of_failures():
    from results import Results

    results = Results(Path("out").resolve(), "machine", ["good", "bad"])
    for name, outcome in (("good", "pass"), ("bad", "FAIL")):
        Path("out", name).mkdir()
        Path("out", name, "t.trd").write_bytes(os.urandom(9 << 20))
        results.add(name, outcome, 1, "")

    assert Path("out/results.tar.gz").stat().st_size < 16 << 20
    with tarfile.open("out/results.tar.gz") as archive:
        assert archive.getnames() == ["report.txt", "bad/t.trd"]
    assert report_lines()[-1] == "too large for the archive: good/t.trd"


@pytest.mark.usefixtures("gpu_check_modules")
def test_each_bound_on_cost_can_be_exceeded():
    from costs import TOOLS, find_excess

    def excess(workload, tool=None, **changes):
        figures = {name: {"during": 1.01, "after": 1.0} for name in TOOLS}
        figures["torch.profiler"]["during"] = 1.5
        figures.get(tool, {}).update(changes)
        return len(find_excess(workload, figures))

    assert excess("gpu-bound") == excess("launch-bound") == 0
    assert excess("gpu-bound", "kernels", during=1.03) == 1
    assert excess("launch-bound", "gpu", during=1.3, after=1.1) == 2
    assert excess("launch-bound", "gpu, detached", after=1.1) == 1
