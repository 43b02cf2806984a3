"""How the agent finds, starts and leaves CUPTI, against the stand-in."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import (
    PATIENCE_S,
    job,
    listed,
    report,
    run,
    start,
    stop,
    tracectl,
    wait_until,
    wait_until_finished,
)
from replay_script import op, script
from standin_job import (
    DRIVER,
    LOADED,
    SERVE,
    STANDIN,
    STARTED,
    ask,
    covered,
    kernel_names,
    notes,
    on_standin,
    standin_log,
)
from stress_harness import attached

pytestmark = pytest.mark.usefixtures("logged_standin")

HELD = {"STANDIN_START_AFTER": "go"}
TRAINS = """
print("ready", flush=True)
while True:
    for _ in range(4):
        launch()
        time.sleep(0.002)
    tracerd.step()
"""


def finish(command, **environment):
    """Returns what it printed to stderr."""
    result = subprocess.run(
        command,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


def kernels_by_step(trace):
    return [n for (n,) in ask(trace, "SELECT count(*) FROM kernels WHERE step >= 0 GROUP BY step")]


@pytest.mark.slow
@pytest.mark.usefixtures("daemon")
def test_with_a_cupti_that_takes_nine_seconds_a_window_gets_five_whole_steps(spawn):
    attached(spawn(*on_standin(TRAINS), env={"STANDIN_START_MS": "9000"}))
    capture = start("--steps", "5")
    assert wait_until_finished(capture)["warnings"] == []
    trace = stop(capture)

    assert kernels_by_step(trace) == [4] * 5
    assert ask(trace, "SELECT count(*), sum(partial) FROM steps") == [(5, 0)]
    assert report("explain", trace)["verdict"]["causes_us"]["unrecorded"] == 0
    assert notes(trace) == {}


@pytest.mark.usefixtures("daemon")
def test_a_duration_counts_from_when_cupti_is_ready_and_start_says_that_it_waits(spawn):
    attached(spawn(*on_standin(TRAINS), env=HELD))
    # Its window opens at once.
    attached(spawn(*job(SERVE, "import sys, tracerd\n")))
    said = tracectl("start", "--duration", "500ms")
    capture = said.stdout.strip()

    assert "has not finished starting" in said.stderr and "stopped" not in said.stderr
    assert listed(capture)["state"] == "recording"
    Path("go").touch()
    wait_until_finished(capture)
    assert kernel_names(stop(capture))


@pytest.mark.usefixtures("daemon")
def test_a_capture_that_is_stopped_while_cupti_starts_ends_and_says_why_it_is_empty(spawn):
    attached(spawn(*on_standin(TRAINS), env=HELD))
    capture = start()
    trace = stop(capture)

    assert "has not finished starting" in notes(trace)["gpu"]
    assert ask(trace, "SELECT * FROM coverage") == [] and listed(capture)["warnings"] == []


@pytest.mark.slow
@pytest.mark.usefixtures("daemon")
def test_after_a_minute_a_window_opens_without_cupti(spawn):
    attached(spawn(*on_standin(TRAINS), env=HELD))
    wait_until_finished(capture := start("--steps", "3"))
    trace = stop(capture)

    assert ask(trace, "SELECT count(*) FROM steps") == [(3,)]
    assert "has not finished starting" in notes(trace)["gpu"]


def test_a_block_begins_only_once_cupti_is_ready():
    source = "with tracerd.capture('t.trd'): launch()"
    assert finish(on_standin(source), STANDIN_START_MS="3500") == ""
    assert kernel_names("t.trd") == ["kernel"]


def test_a_job_that_starts_cuda_in_a_capture_waits_until_cupti_is_ready():
    source = """
        with tracerd.capture("t.trd"):
            driver.cuInit(0)
            tracerd._agent.add_gpu_source()  # as torch does
            launch()
    """
    finish(job(source, f"{LOADED}import tracerd\n"), STANDIN_START_MS="1000")
    assert kernel_names("t.trd") == ["kernel"]


def test_a_block_warns_of_a_refusal_though_a_forked_child_has_a_note_too():
    source = """
        with tracerd.capture("t.trd"):
            if (child := os.fork()) == 0:
                tracerd._agent.add_gpu_source()
                os._exit(0)
            os.waitpid(child, 0)
    """
    assert "another profiler" in finish(on_standin(source), STANDIN_SUBSCRIBE_RESULT="39")
    assert "another profiler" in tracectl("explain", "t.trd").stdout
    assert finish(on_standin(source)) == ""


@pytest.mark.usefixtures("daemon")
def test_python_without_torch_is_recorded_from_when_it_starts_cuda(spawn):
    python = attached(spawn(*job(SERVE, f"{LOADED}import tracerd\n")))
    capture = start()
    python.ask("driver.cuInit(0)")
    wait_until(lambda: python.ask("cupti.StandinRecordsCalls() & 1") == "1")
    python.ask("launch()")

    assert kernel_names(stop(capture)) == ["kernel"]


@pytest.mark.usefixtures("daemon")
def test_a_start_that_another_profiler_refused_is_tried_again(spawn):
    python = attached(spawn(*on_standin(SERVE)))
    python.ask("driver.cuDriverGetVersion(ctypes.byref(ctypes.c_int()))")
    python.ask("cupti.cuptiSubscribe(ctypes.byref(theirs := ctypes.c_void_p()), None, None)")
    capture = start()
    python.ask("tracerd.counter('refused', 1)")
    python.ask("cupti.cuptiUnsubscribe(theirs)")
    wait_until(lambda: python.ask("cupti.StandinRecordsCalls() & 1") == "1")
    python.ask("tracerd._agent.add_gpu_source(), launch()")
    trace = stop(capture)

    assert covered(trace, "gpu", "kernel") and not covered(trace, "gpu", "refused")
    assert "another profiler" in notes(trace)["gpu"]
    assert notes(stop(start())) == {}


def test_a_forked_child_does_not_poll_the_driver():
    source = """
        if (child := os.fork()) == 0:
            polls = driver.StandinDriverPolls()
            for _ in range(5):
                tracerd._agent.add_gpu_source()
            os._exit(driver.StandinDriverPolls() - polls)
        assert os.waitpid(child, 0)[1] == 0
    """
    _, child = report("summary", run(*on_standin(source)))["processes"]
    assert "forked" in child["notes"]["gpu"]


@pytest.mark.slow
def test_a_process_that_never_starts_cuda_polls_the_driver_ever_less():
    source = """
        tracerd._agent.add_gpu_source()
        began = time.monotonic()
        while driver.StandinDriverPolls() < 22:
            time.sleep(0.05)
        assert time.monotonic() - began > 1
    """
    run(*job(source, f"{LOADED}import tracerd\n"))


@pytest.mark.parametrize("knows_driver", [True, False])
def test_the_libcupti_that_suits_the_driver_is_found_among_pips_packages(knows_driver):
    copies = {13: "nvidia/cu13/lib/libcupti.so.13", 12: "nvidia/cuda_cupti/lib/libcupti.so.12"}
    for path in map(Path, copies.values()):
        path.parent.mkdir(parents=True)
        shutil.copy(STANDIN / "libcupti.so.13", path)
    launch = f"ctypes.CDLL('./{copies[12]}').StandinLaunchKernel(b'kernel', ctypes.c_uint64(1))"
    # Only these are on its path, as this Python's own packages hold the real library.
    environment = {"STANDIN_DRIVER_VERSION": "12080", "CUDA_HOME": "/nowhere"}
    preamble = (
        f"{DRIVER}sys.path[:] = [os.getcwd(), *filter(lambda p: 'site-' not in p, sys.path)]\n"
    )
    environment["PYTHONPATH"] = f"{os.getcwd()}:{STANDIN.parents[1]}/lib/tracerd/python"
    if knows_driver:
        source = f"driver.cuInit(0)\nimport tracerd\nwith tracerd.capture('t.trd'): {launch}\n"
        source += "assert 'so.13' not in open('/proc/self/maps').read()"
        python, path = job(source, preamble)
        finish([python, "-S", path], **environment)
    else:
        # The driver cannot be asked from inside cuInit, so the newer copy is tried first.
        python, path = job(f"import tracerd\ndriver.cuInit(0)\n{launch}", preamble)
        run(python, "-S", path, env=environment)

    assert kernel_names("t.trd") == ["kernel"]


def test_an_injection_does_not_deadlock_with_a_start_that_needs_the_driver():
    source = """
        tracerd._agent.add_gpu_source()
        driver.cuInit(0)
        tracerd._agent.add_gpu_source()
        launch()
    """
    trace = run(*job(source, f"{LOADED}import tracerd\n"), env={"STANDIN_LATE_INJECTION": "1"})
    assert kernel_names(trace) == ["kernel"]


def test_the_clock_is_registered_again_only_after_another_client_has_replaced_it():
    source = """
        for _ in range(3):
            with tracerd.capture("t.trd"):
                launch()
        assert cupti.StandinClockRegistrations() == 1
        cupti.StandinReplaceClock()
        with tracerd.capture("t.trd"):
            launch("misdated")
            while cupti.StandinClockRegistrations() == 1:
                time.sleep(0.01)
            tracerd._agent.add_gpu_source()
            launch()
    """
    assert "2 events lost" in finish(on_standin(source))
    assert kernel_names("t.trd") == ["kernel"]


@pytest.mark.native
def test_a_version_of_cupti_that_can_deadlock_is_warned_of():
    trace = run(*script("T", *op("add")), env={"STANDIN_VERSION": "130000"})
    assert "13.0 Update 1" in notes(trace)["gpu"] and kernel_names(trace) == ["add_kernel"]


@pytest.mark.usefixtures("daemon")
def test_a_detach_happens_in_the_next_cuda_call_unless_a_capture_comes_first(spawn):
    python = attached(spawn(*job(SERVE, STARTED), env={"TRACERD_CUPTI_DETACH": "1"}))

    def record():
        capture = start()
        python.ask("launch()")
        assert kernel_names(stop(capture)) == ["kernel"]

    record()
    assert standin_log() == ["subscribe"]
    python.ask("launch()")
    assert standin_log() == ["subscribe", "finalize"]
    record()
    record()
    python.finish()
    assert standin_log()[2:] == ["subscribe", "unsubscribe"] * 2
