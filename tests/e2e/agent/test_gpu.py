"""The CUPTI path, against the stand-in in tests/cuda_standin."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import (
    BUILD,
    C_JOB,
    JOBS,
    PYTHON,
    assert_matches_reference,
    attached_pids,
    events,
    expected_values,
    info,
    job,
    line_of,
    report,
    rows,
    run,
    start,
    stop,
    tracectl,
    wait_until,
)
from replay_script import LAUNCH, device_times, from_recording, kernel, op, script
from standin_job import notes, standin_log

native = pytest.mark.native
pytestmark = pytest.mark.usefixtures("logged_standin")


@native
@pytest.mark.parametrize(("recording", "expected"), expected_values())
def test_a_replayed_recording_gives_its_reference_values(recording, expected):
    trace = run(*script(*from_recording(recording)))

    assert standin_log() == ["subscribe", "unsubscribe"]
    assert_matches_reference(trace, expected)


@native
@pytest.mark.parametrize("version", ["18", "26", "130001", "130200"])
def test_each_versions_records_are_read_and_ids_may_wrap(version):
    copy = (
        "B 1 copy",
        "W 1 7 5000 1 2 3",
        "W 1 7 6000 10 3 3",
        "W 2 7 7000 0 0 3",
        "C 0 41 cudaMemcpyAsync",
        "E",
    )
    trace = run(
        *script("T", *op("add", 3), *copy, *op("mul", 4)),
        env={"STANDIN_VERSION": version, "STANDIN_FIRST_CORRELATION": str(2**32 - 3)},
    )

    assert device_times(trace) == {"add": 3, "copy": 18, "mul": 4}
    assert set(rows(trace, "kernel")) == {
        "add_kernel",
        "mul_kernel",
        "Memcpy HtoD (Pinned -> Device)",
        "Memcpy PtoP (Device -> Device)",
        "Memset (Device)",
    }
    assert {e["name"] for e in events(trace, "cuda_runtime")} == {
        "cudaLaunchKernel",
        "cudaMemcpyAsync",
    }


@native
@pytest.mark.usefixtures("daemon")
def test_cupti_is_held_only_during_a_capture_that_wants_it(spawn):
    replay = spawn(
        *script("T", "P", *op("host_only"), "P", *op("slow", 200_000), "P", *op("after"))
    )
    replay.read()
    wait_until(lambda: replay.pid in attached_pids())

    capture = start("--record", "ops")
    replay.ask("")
    assert device_times(stop(capture)) == {"host_only": 0} and standin_log() == []

    capture = start()
    assert standin_log() == ["subscribe"]
    replay.ask("")
    assert device_times(stop(capture)) == {"slow": 200_000}
    assert standin_log() == ["subscribe", "unsubscribe"]
    replay.finish()


@native
def test_a_step_window_has_the_kernels_that_its_steps_launched():
    steps = [line for n in range(6) for line in (*op(f"op{n}", 1000), "S")]
    trace = run(*script("T", *steps), flags=["--skip-steps", "1", "--steps", "2"])

    assert device_times(trace) == {"op1": 1000, "op2": 1000}
    assert not {"op3_kernel", "op4_kernel", "op5_kernel"} & set(rows(trace, "kernel"))


@native
def test_a_kernel_that_outlasts_the_stop_is_kept_as_unfinished():
    trace = run(*script("T", *op("quick"), *op("endless", 3_600_000_000)))

    assert {e["name"]: e["args"].get("unfinished") for e in events(trace, "kernel")} == {
        "quick_kernel": None,
        "endless_kernel": True,
    }
    assert device_times(trace)["quick"] == 1 and info(trace)["processes"][0]["losses"] == []


@native
def test_when_buffers_run_out_every_record_is_stored_or_counted():
    launches = 330_000
    trace = run(*script("T", *[kernel("slow", 700_000)] * launches, LAUNCH))

    summary = report("summary", trace)
    assert summary["lost"] > 0
    assert (
        summary["counts"]["kernels"] + summary["counts"]["calls"] + summary["lost"] == launches + 1
    )


@native
@pytest.mark.parametrize(
    ("result", "reason"), [("39", "another profiler"), ("15", "NOT_INITIALIZED")]
)
def test_if_cupti_refuses_the_host_is_still_traced_and_the_trace_says_why(result, reason):
    trace = run(*script("T", *op("add")), env={"STANDIN_SUBSCRIBE_RESULT": result})

    assert device_times(trace) == {"add": 0}
    assert reason in info(trace)["processes"][0]["notes"]["gpu"]


def test_a_torch_ops_kernels_reach_the_op_and_its_line_forward_and_backward():
    source = JOBS / "custom_op.py"
    trace = run(PYTHON, source, BUILD / "tests/standin")

    assert standin_log() == ["subscribe", "unsubscribe"]
    summary = report("summary", trace)
    assert summary["device"]["events"] == summary["device"]["with_op"] == 4
    by_op = {name: time for name, time in device_times(trace).items() if time}
    assert by_op.pop("standin::scale_backward") == 30 + 600
    # Inside the op, torch runs an autograd.Function that it names after the op.
    ((forward, time),) = by_op.items()
    assert "standin_scale" in forward.replace("::", "_") and time == 100 + 2000
    by_line = {
        name: row["device_us"] for name, row in rows(trace, "line").items() if row["device_us"]
    }
    assert by_line == {line_of(source, "first"): 100 + 30, line_of(source, "second"): 2000 + 600}
    assert set(rows(trace, "kernel")) == {"void scale<float>(float*)", "scale_backward"}

    # The forked child made no CUPTI call, or the stand-in would have ended it.
    _, child = summary["processes"]
    assert child["exit"]["code"] in (0, None) and "forked" in child["notes"]["gpu"]


def test_torch_profiler_gets_cupti_to_itself_and_the_next_capture_has_it_back():
    command = job(
        f"""
        import ctypes, tracerd
        from pathlib import Path
        driver = ctypes.CDLL("{BUILD}/tests/standin/libcuda.so.1")
        cupti = ctypes.CDLL("{BUILD}/tests/standin/libcupti-standin.so")
        driver.cuInit(0)
        import torch
        from torch.autograd import profiler
        def launch(): cupti.StandinLaunchKernel(b"kernel", ctypes.c_uint64(1000))
        with tracerd.capture("during.trd"):
            launch()
            config = profiler.profile().config()
            kinds = {{torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA}}
            profiler._prepare_profiler(config, kinds)
            assert Path("standin.log").read_text().split()[-1] == "unsubscribe"
            profiler._enable_profiler(config, kinds)
            launch()
            profiler._disable_profiler()
        with tracerd.capture("after.trd"):
            launch()
    """,
        preamble="",
    )
    subprocess.run(command, check=True)

    assert "torch.profiler" in info("during.trd")["processes"][0]["notes"]["gpu"]
    assert [rows(each, "kernel")["kernel"]["count"] for each in ("during.trd", "after.trd")] == [
        1,
        1,
    ]
    assert notes("after.trd") == {}


def has_driver():
    """Asks the loader: ctypes.util.find_library would also find the toolkit's stub for linking."""
    load = "import ctypes; ctypes.CDLL('libcuda.so.1')"
    return subprocess.call([PYTHON, "-c", load], stderr=subprocess.DEVNULL) == 0


@pytest.mark.parametrize("driver", ["absent", "stub"])
def test_with_the_real_cupti_and_no_driver_the_job_is_unharmed_and_doctor_explains(driver):
    if driver == "absent" and has_driver():
        pytest.skip("this machine has a driver")
    Path("lib").mkdir()
    if driver == "stub":
        Path("lib/libcuda.so.1").symlink_to(BUILD / "tests/standin/libcuda.so.1")
    environment = {"LD_LIBRARY_PATH": os.path.abspath("lib"), "STANDIN_IS_STUB": "1"}
    command = job("""
        assert ("libcupti" in open("/proc/self/maps").read()) == bool(torch.version.cuda)
        torch.ones(1)
    """)
    for each in (command, (C_JOB, "basics")):
        trace = run(*each, env=environment)
        assert "no NVIDIA driver" in info(trace)["processes"][0]["notes"]["gpu"]
        assert rows(trace)
    said = tracectl("doctor", "--python", PYTHON, env=environment).stdout
    assert {"absent": "there is no NVIDIA driver", "stub": "toolkit's stub"}[driver] in said


@native
def test_doctor_names_the_drivers_version():
    environment = {"LD_LIBRARY_PATH": str(BUILD / "tests/standin"), "PATH": "/nowhere"}
    assert "supports CUDA 13.0, and NVML" in tracectl("doctor", env=environment).stdout
