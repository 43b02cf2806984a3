"""What a GPU says of itself, and a death for want of its memory, against the stand-ins."""

import os
import signal
from pathlib import Path

import pytest

from harness import (
    BUILD,
    attached_pids,
    fetch,
    job,
    line_of,
    listed,
    report,
    run,
    snapshots,
    so_far,
    start,
    stop,
    tracectl,
    wait_until,
)
from replay_script import LAUNCH, kernel, op, script
from stress_harness import query

STANDINS = BUILD / "tests/standin"
ECC_CORRECTED, ECC_UNCORRECTED, XID = 0x1, 0x2, 0x8
WAITS = """
    import sys, time, tracerd
    while not tracerd._agent.active():
        time.sleep(0.01)
    tracerd.step()
    with tracerd.span("forward"):
        print(flush=True)
        sys.stdin.readline()
"""


@pytest.fixture
def start_with_nvml(start_daemon):
    def start_it(*flags, **env):
        Path("faults").touch()
        env = {name: str(value) for name, value in env.items()}
        faults = os.path.abspath("faults")
        start_daemon(
            *flags, env={"LD_LIBRARY_PATH": str(STANDINS), "STANDIN_FAULTS": faults, **env}
        )

    return start_it


def report_fault(gpu, kind, xid=0):
    with open("faults", "a") as faults:
        print(gpu, kind, xid, file=faults)


def faults_in(trace):
    return query(trace, "SELECT tid, name FROM events WHERE role = 'gpu_fault' ORDER BY start_ns")


def flight_snapshot():
    tracectl("snapshot", "-o", "now.trd")
    return "now.trd"


@pytest.fixture
def user_of_gpu_1(spawn, start_with_nvml):
    """Under a flight recorder that has no CUPTI, so that only NVML says whose the GPU is."""

    def start_it(*flags):
        process = spawn(*job(WAITS, preamble=""), env={"TRACERD": "1"})
        start_with_nvml("--flight-recorder", *flags, STANDIN_GPU_USER=process.pid)
        process.read()
        return process

    return start_it


def capture_on_gpu_2(spawn, counter):
    replay = spawn(*script("T", "P", *op("add"), "P"), env={"CUDA_VISIBLE_DEVICES": "2"})
    replay.read()
    wait_until(lambda: replay.pid in attached_pids())
    capture = start()
    replay.ask("")
    wait_until(lambda: listed(capture)["events"] > 0)
    sql = f"SELECT count(*) FROM counters WHERE name = '{counter}'"
    wait_until(lambda: query(so_far(capture), sql)[0][0] >= 5)
    return capture


@pytest.mark.native
def test_gpms_activity_is_in_the_trace_and_the_report(start_with_nvml, spawn):
    start_with_nvml(STANDIN_HAS_GPM=1)
    trace = stop(capture_on_gpu_2(spawn, "GPU 0 SM activity (%)"))

    sql = "SELECT DISTINCT name, value FROM counters WHERE name GLOB '*[yh] (%)' ORDER BY 2"
    assert query(trace, sql) == [
        ("GPU 0 tensor activity (%)", 32),
        ("GPU 0 memory bandwidth (%)", 52),
        ("GPU 0 SM activity (%)", 72),
    ]
    (process,) = report("explain", trace)["processes"]
    assert process["gpu_activity"] == {"sm_percent": 72, "tensor_percent": 32, "memory_percent": 52}
    sentence = "SMs 72%, tensor cores 32%, memory bandwidth 52%"
    tracectl("report", trace, "-o", "t.html")
    assert sentence in tracectl("explain", trace).stdout
    assert sentence in Path("t.html").read_text()


@pytest.mark.native
def test_gpm_can_be_left_alone(start_with_nvml, spawn):
    start_with_nvml("--no-gpu-activity", STANDIN_HAS_GPM=1)
    trace = stop(capture_on_gpu_2(spawn, "GPU 0 power (W)"))
    assert query(trace, "SELECT name FROM counters WHERE name LIKE '%activity%'") == []


@pytest.mark.native
def test_a_capture_has_the_faults_of_its_own_gpu_under_its_own_index(start_with_nvml, spawn):
    start_with_nvml()
    capture = capture_on_gpu_2(spawn, "GPU 0 power (W)")
    for _ in range(50):
        report_fault(2, ECC_CORRECTED)
    report_fault(3, XID, 79)
    report_fault(2, XID, 31)
    wait_until(lambda: len(faults_in(so_far(capture))) >= 2)
    trace = stop(capture)

    wanted = [
        ("GPU 0", "GPU fault: a corrected single-bit ECC error"),
        ("GPU 0", "GPU fault: Xid 31 (an illegal memory access)"),
    ]
    assert faults_in(trace) == wanted
    tracectl("export", trace, "-o", "t.json")
    for path in (trace, "t.json"):
        first = report("explain", path)["findings"][0]
        assert (first["kind"], first["fatal"], first["count"]) == ("gpu_fault", False, 2)
        assert "reported Xid 31" in first["text"]
        assert "compute-sanitizer" in first["advice"]


def test_an_xid_leads_the_report_of_the_death_that_follows(user_of_gpu_1):
    process = user_of_gpu_1()
    report_fault(1, XID, 79)
    wait_until(lambda: faults_in(flight_snapshot()))
    process.send_signal(signal.SIGABRT)
    process.wait()
    wait_until(lambda: snapshots("death"))
    trace = fetch(snapshots("death")[0])

    fault, death = report("explain", trace)["findings"][:2]
    assert (fault["kind"], fault["fatal"], death["kind"]) == ("gpu_fault", True, "death")
    reported = f"GPU 1 of process {process.pid} reported Xid 79 (it fell off the bus)"
    assert fault["text"] == f"{reported}; then {death['text']}"
    assert "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadae01" in fault["evidence"][0]
    assert tracectl("explain", trace).stdout.startswith(fault["text"])


def test_an_ecc_error_leads_the_report_of_a_hang(user_of_gpu_1):
    user_of_gpu_1("--hang-after", "2s")
    wait_until(lambda: snapshots("hang"))
    report_fault(1, ECC_UNCORRECTED)
    wait_until(lambda: snapshots("fault"))
    (saved,) = snapshots("fault")
    assert saved["end_reason"].endswith("GPU 1 reported a double-bit ECC error")
    assert report("explain", fetch(saved))["findings"][0]["kind"] == "gpu_fault"

    def first_text():
        return report("explain", flight_snapshot())["findings"][0]["text"]

    wait_until(lambda: "reported a double-bit ECC error; then hang: " in first_text())


def test_only_a_fault_that_can_stop_the_job_saves_a_snapshot(user_of_gpu_1):
    user_of_gpu_1()
    report_fault(0, XID, 79)
    report_fault(1, ECC_CORRECTED)
    report_fault(1, XID, 45)
    wait_until(lambda: len(faults_in(flight_snapshot())) == 2)
    report_fault(1, XID, 999)
    wait_until(lambda: snapshots("fault"))
    assert [each["end_reason"].split(", ")[1] for each in snapshots("fault")] == [
        "GPU 1 reported Xid 999"
    ]


RUNS_OUT = f"""
    import ctypes, tracerd
    allocator = ctypes.CDLL("{STANDINS / "libstandin_allocator.so"}")
    allocate = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 3)(("StandinAllocate", allocator))
    torch.ones(1)
    GIB = 1 << 30
    allocate(1, 0x1000, 8 * GIB)  # weights
    allocate(0, 0x1000, 60 * GIB)  # on another GPU
    try:
        for layer in range(10):
            allocate(1, 0x2000 + layer, 6 * GIB)  # activations
        raise torch.OutOfMemoryError(MESSAGE)  # raises
    finally:
        for layer in range(10):
            allocate(1, 0x2000 + layer, -6 * GIB)
"""


def torchs_message(free, in_process, unallocated, others=0):
    return (
        f"CUDA out of memory. Tried to allocate 2.50 GiB. GPU 1 has a total capacity of 79.00 GiB "
        f"of which {free} is free. {'Process 77 has 512.00 MiB memory in use. ' * others}"
        f"Including non-PyTorch memory, this process has {in_process} memory in use. Of the "
        f"allocated memory 68.00 GiB is allocated by PyTorch, and {unallocated} is reserved by "
        "PyTorch but unallocated."
    )


@pytest.mark.parametrize(
    ("message", "sources", "free", "reserved", "advice"),
    [
        (
            torchs_message("1.50 GiB", "77.50 GiB", "9.00 GiB"),
            "memory",
            "1.5 GiB",
            77,
            "expandable",
        ),
        (torchs_message("0 bytes", "70.00 GiB", "1024.00 MiB", 18), "ops", "0 B", 69, "other proc"),
    ],
    ids=["fragmented", "shared"],
)
def test_a_death_for_want_of_gpu_memory_gives_its_figures_and_lines(
    message, sources, free, reserved, advice
):
    command = job(RUNS_OUT, preamble=f"import torch\nMESSAGE = {message!r}\n")
    trace = run(*command, flags=["--record", sources], status=1)

    death = report("explain", trace)["findings"][0]
    assert f"died out of memory on GPU 1, asking for 2.5 GiB with {free} free" in death["text"]
    assert f"{death['file']}:{death['line']}" == line_of(command[1], "raises")
    assert advice in death["advice"]
    assert (
        death["evidence"][0]
        == f"torch had allocated 68.0 GiB and reserved {reserved}.0 GiB, of 79.0 GiB"
    )

    def place(marker):
        return Path(line_of(command[1], marker)).name

    if sources == "memory":
        assert death["evidence"][1:3] == [
            f"60.0 GiB in 10 blocks from {place('activations')}",
            f"8.0 GiB in 1 block from {place('weights')}",
        ]
    else:
        assert "--record memory" in death["evidence"][1]


@pytest.mark.native
def test_the_flight_recorder_keeps_statistics_of_the_kernels_that_it_no_longer_has(
    start_daemon, spawn
):
    start_daemon(
        "--flight-recorder", "--flight-record", "samples,kernels", "--flight-memory", "256KiB"
    )
    step = [*[kernel("small", 1), kernel("large", 2)] * 500, LAUNCH, "P", "S"]
    replay = spawn(*script("T", "P", *step * 40, "P"))
    replay.read()
    wait_until(lambda: replay.pid in attached_pids())
    covered = "SELECT source FROM coverage WHERE source = 'kernels'"
    wait_until(lambda: query(flight_snapshot(), covered))
    counted = "SELECT sum(count) FROM kernel_statistics"
    replay.ask("")
    for done in range(1, 41):
        wait_until(lambda done=done: query(flight_snapshot(), counted) == [(1000 * done,)])
        replay.ask("")

    trace = flight_snapshot()
    assert 0 < query(trace, "SELECT count(*) FROM kernels")[0][0] < 20_000
    sql = """SELECT name, count, total_us, min_us, max_us, count(DISTINCT step)
             FROM kernel_statistics WHERE step > 0 GROUP BY 1, 2, 3, 4, 5"""
    assert query(trace, sql) == [("large", 500, 1000, 2, 2, 39), ("small", 500, 500, 1, 1, 39)]
