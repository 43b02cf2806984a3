"""NVIDIA's and torch's own code, as far as it runs without a GPU."""

import importlib.util
import re
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, JOBS, PYTHON, events, job, rows, run, tracectl
from replay_script import LAUNCH, device_times, kernel, op, placed, script
from standin_job import STANDIN, ask, notes


def real_cupti(major):
    """Those that `./dev build` fetched for their headers."""
    home = re.search(r"TRACERD_CUDA_HOME:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())
    folder = {13: "lib", 12: "../../../cuda12/nvidia/cuda_cupti/lib"}[major]
    if not home or not (path := Path(home[1], folder, f"libcupti.so.{major}")).exists():
        pytest.skip(f"there is no libcupti.so.{major}; run ./dev build")
    return str(path)


@pytest.mark.parametrize("major", [12, 13])
def test_the_real_libcupti_walks_the_stand_ins_buffers_to_the_same_events(major):
    copies = ("W 1 7 5000 1 2 3", "W 1 7 6000 10 3 3", "W 2 7 7000 0 0 3", "C 0 41 cudaMemcpyAsync")
    round_of_all = (*op("add", 3), "B 1 copy", *copies, "E", "R 7 5", "Y 2 9 5", "O 1")
    command = script("T", *round_of_all * 500)
    sql = "SELECT kind, name, count(*) FROM events WHERE kind != 'counter' GROUP BY 1, 2"
    expected = ask(run(*command), sql)
    trace = run(*command, env={"STANDIN_REAL_CUPTI": real_cupti(major), "STANDIN_PER_THREAD": "1"})

    assert ask(trace, sql) == expected and len(expected) == 12
    assert device_times(trace) == {"add": 1500, "copy": 9000} and notes(trace) == {}


def violations(*traces):
    """Of each, the rules of torch's validator that its export breaks."""
    source = """
        import sys
        from torch.profiler._trace_validator import validate_trace
        for path in sys.argv[1:]:
            print(*sorted({each.rule_name for each in validate_trace(path)[1]}))
    """
    for trace in traces:
        tracectl("export", trace, "-o", f"{trace}.json")
    command = [*job(source, ""), *(f"{trace}.json" for trace in traces)]
    return subprocess.check_output(command, text=True).splitlines()


def test_torchs_validator_accepts_our_exports_and_sees_a_kernel_before_its_launch():
    (package,) = importlib.util.find_spec("torch").submodule_search_locations
    if not Path(package, "profiler/_trace_validator.py").exists():
        pytest.skip("this torch has no validator")
    waits = ("R 7 5", "Q 5 0", "Q 6 1", "Y 2 9 5", f"Y 1 {2**32 - 1} 5")
    early = ("B 1 add", kernel("early", 50), placed(delay_us=-30), LAUNCH, "E")
    run(*script("T", *op("add"), *waits)).rename("waits.trd")
    run(PYTHON, JOBS / "custom_op.py", STANDIN).rename("backward.trd")
    run(*script("T", *early)).rename("early.trd")

    assert violations("waits.trd", "backward.trd", "early.trd") == [
        "",
        "",
        "_check_gpu_kernel_causality",
    ]


@pytest.mark.parametrize("sources", ["spans", "gpu"])
def test_nccls_own_ranges_are_no_spans(sources):
    try:
        (package,) = importlib.util.find_spec("nvidia.nccl").submodule_search_locations
    except (AttributeError, ModuleNotFoundError):
        pytest.skip("this torch came without NCCL")
    source = f"""
        nccl = ctypes.CDLL("{package}/lib/libnccl.so.2")
        with tracerd.span("mine"):
            nccl.ncclGroupStart(), nccl.ncclGroupEnd()
    """
    trace = run(*job(source, "import ctypes, tracerd\n"), flags=["--record", sources])

    assert list(rows(trace)) == ["mine"]
    kept = {event["name"] for event in events(trace, "cuda_library")}
    assert kept == ({"NCCL: ncclGroupStart", "NCCL: ncclGroupEnd"} if sources == "gpu" else set())


@pytest.mark.native
def test_a_kernel_in_a_librarys_range_goes_to_the_users_span():
    lines = ("B 0 mine", "B 0 NCCL: ncclAllReduce", kernel("reduce", 4), LAUNCH, "E", "E")
    assert ask(run(*script("T", *lines)), "SELECT span FROM kernels") == [("mine",)]
