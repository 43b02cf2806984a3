"""The CUPTI path, against the stand-in in tests/cuda_standin."""

import os
from pathlib import Path

import pytest

from harness import (
    BUILD,
    JOBS,
    PYTHON,
    assert_matches_reference,
    attached_pids,
    events,
    expected_values,
    info,
    line_of,
    report,
    rows,
    run,
    start,
    stop,
    wait_until,
)
from replay_script import LAUNCH, from_recording, kernel

REPLAY = BUILD / "tests/replay"
native = pytest.mark.native


@pytest.fixture(autouse=True)
def _standin_log(monkeypatch):
    monkeypatch.setenv("STANDIN_LOG", os.path.abspath("standin.log"))
    Path("standin.log").touch()


def standin_log():
    """Only the stand-in writes this, so it shows that the real libcupti was not the one used."""
    return Path("standin.log").read_text().split()


def script(*lines):
    Path("script.txt").write_text("\n".join(lines) + "\n")
    return REPLAY, "script.txt"


def op(name, duration_us=1):
    return (f"B 1 {name}", kernel(f"{name}_kernel", duration_us), LAUNCH, "E")


def device_times(trace):
    return {name: row["device_us"] for name, row in rows(trace).items()}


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
    job = spawn(*script("T", "P", *op("host_only"), "P", *op("slow", 200_000), "P", *op("after")))
    job.read()
    wait_until(lambda: job.pid in attached_pids())

    capture = start("--record", "ops")
    job.ask("")
    assert device_times(stop(capture)) == {"host_only": 0} and standin_log() == []

    capture = start()
    assert standin_log() == ["subscribe"]
    job.ask("")
    assert device_times(stop(capture)) == {"slow": 200_000}
    assert standin_log() == ["subscribe", "unsubscribe"]
    job.finish()


@native
def test_a_step_window_has_the_kernels_that_its_steps_launched():
    steps = [line for n in range(6) for line in (*op(f"op{n}", 1000), "S")]
    trace = run(*script("T", *steps), flags=["--skip-steps", "1", "--steps", "2"])

    assert device_times(trace) == {"op1": 1000, "op2": 1000}
    assert not {"op3_kernel", "op4_kernel", "op5_kernel"} & set(rows(trace, "kernel"))


@native
def test_a_kernel_that_outlasts_the_stop_is_counted_as_lost():
    trace = run(*script("T", *op("quick"), *op("endless", 3_600_000_000)))

    assert device_times(trace) == {"quick": 1, "endless": 0}
    (loss,) = info(trace)["processes"][0]["losses"]
    assert loss["events"] == 1 and "no usable times" in loss["cause"]


@native
def test_when_buffers_run_out_every_record_is_stored_or_counted():
    launches = 60_000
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
    job = JOBS / "custom_op.py"
    trace = run(PYTHON, job, BUILD / "tests/standin")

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
    assert by_line == {line_of(job, "first"): 100 + 30, line_of(job, "second"): 2000 + 600}
    assert set(rows(trace, "kernel")) == {"void scale<float>(float*)", "scale_backward"}

    # The forked child made no CUPTI call, or the stand-in would have ended it.
    _, child = summary["processes"]
    assert child["exit"]["code"] in (0, None) and "forked" in child["notes"]["gpu"]
