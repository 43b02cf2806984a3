"""The checks of what is recorded. None depends on another, and a note in a trace fails it."""

import json
import os
import shutil
import signal
import sys
from collections import Counter
from typing import NamedTuple

from tools import (
    ANYWHERE,
    HERE,
    ON_A_GPU,
    WITH_KERNELS,
    SkippedError,
    ask,
    check,
    counts,
    events,
    execute,
    expect_equal,
    expect_whole,
    job,
    job_command,
    note_of,
    report,
    spawn,
    start_daemon,
    start_job,
    summary,
    wait_until,
)

# As in jobs.py.
LAUNCHES = 10
KERNELS_A_STEP = 20
# One of CUPTI's buffers.
MOST_LOST_TO_A_KILL = 320


class Machine(NamedTuple):
    device: str  # "cuda", "stand-in" or "cpu"
    cupti: str  # the path of torch's
    cupti_version: int

    @property
    def has_kernels(self):
        return self.device != "cpu"


@check(ANYWHERE, 240)
def adapter(_machine):
    """the adapter for this torch builds"""
    execute("tracectl", "doctor", "--fix", "--python", sys.executable)
    return "doctor passes"


@check(("cuda", "cpu"))
def eager_ops(machine):
    """the ops are torch.profiler's, memory is recorded, and one libcupti is loaded"""
    facts = job(machine, "eager")
    expect_equal(counts("eager.trd", "op"), counts("eager-peer.json", "op"), "op counts")
    assert len(facts["cupti"]) <= 1, facts["cupti"]
    uses = [u for u in summary("eager.trd")["memory"] if u["device"].startswith(machine.device)]
    assert uses, "no memory was recorded; the adapter may have been built without CUDA's headers"
    return f"{uses[0]['peak_bytes']:,} bytes at the peak on {uses[0]['device']}"


@check(ON_A_GPU)
def eager_kernels(machine):
    """each kernel has the op that torch.profiler's pushed ids give it"""

    def pairs(trace):
        ops = {op["args"]["External id"]: op["name"] for op in events(trace, "cpu_op")}
        work = events(trace, "kernel", "gpu_memcpy", "gpu_memset")
        return Counter((ops.get(each["args"].get("External id")), each["name"]) for each in work)

    job(machine, "eager")
    found = expect_whole("eager.trd")
    expect_equal(pairs("eager.trd"), pairs("eager-peer.json"), "kernels by op")
    return f"{found['events']} kernels, forward and backward"


def count_launches(machine, trace):
    if machine.has_kernels:
        return summary(trace)["counts"]["kernels"]
    return counts(trace, "op").get("aten::neg_", 0)


def check_beside_profiler(machine, order):
    for activity in ("cpu", "cuda") if machine.has_kernels else ("cpu",):
        job(machine, "beside_profiler", order, activity)
        ours, theirs = f"{activity}.trd", f"{activity}-last-peer.json"
        least = 2 * LAUNCHES if order == "inside" else LAUNCHES
        # A profile of the CPU alone takes CUPTI only on some versions of torch.
        has_yielded = order == "inside" and "torch.profiler had CUPTI" in note_of(ours)
        expected = least + (LAUNCHES if order == "inside" and not has_yielded else 0)
        if machine.has_kernels and not has_yielded:
            expect_whole(ours)
        found = [count_launches(machine, each) for each in (ours, theirs)]
        assert found == [expected, LAUNCHES], f"{activity}: ours and the last profile have {found}"
        if activity == "cuda":
            assert count_launches(machine, "cuda-peer.json") == LAUNCHES, "its profile is spoilt"
    return "each has all of its launches"


@check(ANYWHERE)
def profiler_before(machine):
    """a capture is whole after torch.profiler, of CUDA or of the CPU alone"""
    return check_beside_profiler(machine, "before")


@check(ANYWHERE)
def profiler_inside(machine):
    """a capture resumes after a profile inside it, and spoils no profile"""
    return check_beside_profiler(machine, "inside")


@check(ANYWHERE)
def profiler_after(machine):
    """torch.profiler is whole after a capture"""
    return check_beside_profiler(machine, "after")


@check(WITH_KERNELS, 120)
def busy_attach(machine):
    """`tracectl start --steps 5` gets five whole steps of a job that keeps its GPU busy"""
    with start_daemon():
        worker = start_job(machine, "busy")
        capture = execute("tracectl", "start", "--pid", worker.pid, "--steps", 5).strip()
        wait_until(lambda: report("list")["captures"][0]["state"] == "finished")
        execute("tracectl", "stop", capture, "-o", "busy.trd")
        assert worker.poll() is None, f"the job ended with {worker.returncode}"
    return expect_five_busy_steps()


def expect_five_busy_steps():
    expect_whole("busy.trd", launched_earlier=True)
    sql = "SELECT count(*) FROM kernels WHERE step IS NOT NULL GROUP BY step"
    by_step = [count for (count,) in ask("busy.trd", sql)]
    assert by_step == [KERNELS_A_STEP] * 5, f"its steps have {by_step} kernels"
    return f"5 steps of {KERNELS_A_STEP} kernels"


@check(WITH_KERNELS)
def attach(machine):
    """`tracectl attach --steps 5` does the same for a job that never loaded the agent"""
    worker = spawn(sys.executable, HERE / "unprepared.py", machine.device, KERNELS_A_STEP)
    assert worker.stdout.readline(), f"the job ended with {worker.wait()}"
    execute("tracectl", "attach", worker.pid, "--steps", 5, "-o", "busy.trd")
    assert worker.poll() is None, f"the job ended with {worker.returncode}"
    return expect_five_busy_steps()


@check(WITH_KERNELS)
def kernels_alone(machine):
    """the source `kernels` has every kernel and no call"""
    job(machine, "only_kernels")
    found = summary("kernels.trd")
    assert not note_of("kernels.trd"), note_of("kernels.trd")
    figures = [found["counts"]["kernels"], found["counts"]["calls"], found["lost"]]
    assert figures == [5 * KERNELS_A_STEP, 0, 0], f"kernels, calls and losses are {figures}"
    return report("explain", "kernels.trd")["verdict"]["text"]


@check(WITH_KERNELS)
def graph_across(machine):
    """a graph that is captured in one capture has all of its kernels in the next"""
    job(machine, "graph_across")
    first, second = (expect_whole(f"{name}.trd")["events"] for name in ("first", "second"))
    assert first >= second == 5 * LAUNCHES, f"they have {first} and {second} kernels"
    return f"{second} kernels from 5 launches"


@check(ON_A_GPU)
def graph_ops(machine):
    """a replay's kernels go to the ops and modules that were captured"""
    job(machine, "graph_ops")
    found = expect_whole("graph.trd")
    by_module = {row["name"]: row["device_us"] for row in summary("graph.trd", "module")["rows"]}
    assert by_module.get("up") and by_module.get("down"), by_module
    return f"{found['events']} kernels"


@check(ON_A_GPU)
def graph_capture(machine):
    """a first start, flushes and a stop do not spoil a graph that is being captured"""
    assert job(machine, "start_in_graph_capture")["is_right"], "the graph gives a wrong result"
    return f"{expect_whole('older-graph.trd')['events']} kernels from its replays"


@check(ON_A_GPU, 240)
def graph_soak(machine):
    """30 million kernels of graphs under the flight recorder keep their times, in flat memory"""
    flags = ("--flight-recorder", "--record", "kernels", "--slow-factor", 0, "-o", "soak.trd")
    said = execute("tracectl", "run", *flags, "--", *job_command(machine, "graph_soak"))
    host, on_device = json.loads(said.splitlines()[-1])["growth"]
    found = summary("soak.trd")
    assert not note_of("soak.trd"), note_of("soak.trd")
    assert found["counts"]["kernels"] and not found["lost"], found["processes"][0]["losses"]
    assert host < 128 << 20 and on_device < 64 << 20, (host, on_device)
    return f"grew by {host >> 20} MiB on the host, {on_device >> 20} MiB on the device"


@check(ON_A_GPU)
def streams(machine):
    """two streams overlap, a wait names its stream, and a poll is no wait"""
    job(machine, "streams")
    expect_whole("streams.trd")
    first, second = sorted(events("streams.trd", "kernel"), key=lambda event: event["ts"])
    assert first["tid"] != second["tid"] and second["ts"] < first["ts"] + first["dur"]
    waits = events("streams.trd", "cuda_sync")
    assert not [e for e in waits if e["name"] == "Event Sync"], "polls are stored as waits"
    awaited = [e["args"].get("wait_on_stream") for e in waits if "Wait" in e["name"]]
    # CUDA 12.8 and 12.9 report where an event was recorded only at a cost to the job.
    assert awaited == [-1 if 26 <= machine.cupti_version < 130000 else first["tid"]], awaited
    return f"it waited on stream {awaited[0]}"


@check(WITH_KERNELS)
def long_kernel(machine):
    """a stop does not wait for a long kernel, and keeps it as unfinished"""
    seconds = job(machine, "long_kernel")["stop_s"]
    found = summary("long-kernel.trd")
    assert seconds < 5, f"the stop took {seconds:.1f} s"
    assert found["counts"]["kernels"] == LAUNCHES + 1, found["counts"]
    assert [each["args"].get("unfinished") for each in events("long-kernel.trd", "kernel")].count(
        True
    ) == 1, "no kernel is unfinished"
    return f"the stop took {seconds:.1f} s"


@check(ON_A_GPU)
def nvml(machine):
    """NVML's counters agree with nvidia-smi, and `top` finds the job's GPU"""
    count = len(execute("nvidia-smi", "--list-gpus").splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", str(count - 1)).split(",")[-1]
    os.environ["CUDA_VISIBLE_DEVICES"] = visible
    gpu = "GPU-" + job(machine, "streams")["uuid"].removeprefix("GPU-")
    query = ("--query-gpu=enforced.power.limit", "--format=csv,noheader,nounits")
    theirs = float(execute("nvidia-smi", f"--id={gpu}", *query))
    ours = {e["name"]: float(e["args"]["value"]) for e in events("streams.trd", "counter")}
    assert ours["GPU 0 power limit (W)"] == theirs, (ours, theirs)
    with start_daemon():
        start_job(machine, "busy")
        wait_until(lambda: any(each["gpu_percent"] for each in report("top")["processes"]))
    return f"{len(ours)} counters"


@check(ON_A_GPU, 150)
def plain_cuda(machine):
    """a program without torch is traced exactly, and the two clocks agree"""
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        raise SkippedError("there is no nvcc")
    execute(nvcc, "-arch=native", HERE / "plain.cu", "-o", "plain", "-ldl")
    folders = [os.environ.get("LD_LIBRARY_PATH"), os.path.dirname(machine.cupti)]
    environment = {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
    execute("tracectl", "run", "-o", "plain.trd", "--", "./plain", env=environment)
    assert expect_whole("plain.trd")["with_span"] == 300
    expected = ("increment(char*)", "Memset (Device)", "Memcpy DtoH (Device -> Pageable)")
    expect_equal(counts("plain.trd", "kernel"), dict.fromkeys(expected, 100), "counts")
    assert {e["args"]["bytes"] for e in events("plain.trd", "gpu_memcpy", "gpu_memset")} == {4096}

    kernels = sorted(events("plain.trd", "kernel"), key=lambda event: event["ts"])
    assert {(*k["args"]["grid"], *k["args"]["block"]) for k in kernels} == {(32, 1, 1, 128, 1, 1)}
    waits = sorted(
        e["ts"] + e["dur"]
        for e in events("plain.trd", "cuda_runtime")
        if e["name"] == "cudaStreamSynchronize"
    )
    margin = min(wait - k["ts"] - k["dur"] for k, wait in zip(kernels, waits, strict=True))
    assert margin >= 0, f"a kernel ends {-margin} us after the wait for it"
    return f"kernels end at least {margin} us before their waits"


@check(ON_A_GPU, 150)
def nccl(machine):
    """each collective of two ranks is seen to complete, also when it is launched late"""
    ranks = [spawn(*job_command(machine, "nccl", rank)) for rank in (0, 1)]
    said = [rank.communicate()[0] for rank in ranks]
    if all(rank.returncode == 0 for rank in ranks) and "cannot_share" in "".join(said):
        raise SkippedError("there is one GPU, and NCCL lets two ranks share it only from 2.30.3")
    assert [rank.returncode for rank in ranks] == [0, 0], "a rank failed; see log.txt"
    for rank in (0, 1):
        for kind in ("plain", "coalesced", "batched"):
            expect_whole(trace := f"{kind}-{rank}.trd")
            found = summary(trace)
            progress = [(each["enqueued"], each["completed"]) for each in found["collectives"]]
            assert found["device"]["communication_us"] > 0, f"{trace} has no kernel of NCCL's"
            assert progress and all(a == b for a, b in progress), f"{trace} has {progress}"
    return "all-reduces, coalesced ones and batched sends complete"


@check(WITH_KERNELS)
def kill_under_load(machine):
    """kill -9 on a busy GPU loses only the last few hundred kernels"""
    command = ("tracectl", "run", "-o", "killed.trd", "--", *job_command(machine, "killed"))
    launched = json.loads(execute(*command, status=-signal.SIGKILL))["launched"]
    assert not note_of("killed.trd"), note_of("killed.trd")
    missing = launched - summary("killed.trd")["counts"]["kernels"]
    assert missing <= MOST_LOST_TO_A_KILL, f"{missing} of {launched} kernels are missing"
    return f"{max(missing, 0)} of {launched} kernels are missing"


@check(WITH_KERNELS, 120)
def hang_under_load(machine):
    """the flight recorder's snapshot of a hang has the kernel that hangs, and those before it"""

    def hangs():
        captures = report("list")["captures"]
        return [each["id"] for each in captures if each["trigger"] == "hang"]

    flags = ("--flight-record=samples,kernels", "--hang-after=3s", "--slow-factor=0")
    with start_daemon("--flight-recorder", *flags):
        start_job(machine, "hangs")
        execute("tracectl", "get", wait_until(hangs)[0], "-o", "hang.trd")
    assert not note_of("hang.trd"), note_of("hang.trd")
    (finding, *_) = report("explain", "hang.trd")["findings"]
    seen = [line for line in finding["evidence"] if "had not ended" in line]
    assert finding["kind"] == "hang" and seen, finding
    assert summary("hang.trd")["counts"]["kernels"] > KERNELS_A_STEP
    return seen[0]


@check(ANYWHERE)
def forks(machine):
    """a DataLoader's workers do not hang, and an exit keeps the last records"""
    execute("tracectl", "run", "-o", "forks.trd", "--", *job_command(machine, "forks"))
    assert len(summary("forks.trd")["processes"]) >= 3
    if machine.has_kernels:
        expect_whole("forks.trd")
    found = count_launches(machine, "forks.trd")
    assert found >= 9 * LAUNCHES, f"{found} launches were recorded"
    return f"{found} launches"


@check(ANYWHERE)
def dead_daemon(machine):
    """a job outlives the daemon that records it"""
    daemon = start_daemon()
    worker = start_job(machine, "outlives_daemon")
    capture = report("start", "--pid", worker.pid)["id"]
    wait_until(lambda: report("list")["captures"][0]["state"] == "recording")
    print(file=worker.stdin, flush=True)
    worker.stdout.readline()
    daemon.kill()
    worker.communicate("\n")
    assert worker.returncode == 0, f"the job of {capture} ended with {worker.returncode}"
    return "it ran on, and exited"


@check(ANYWHERE)
def flood(machine):
    """each of 200,000 launches is stored or counted"""
    job(machine, "flood")
    assert not machine.has_kernels or not note_of("flood.trd"), note_of("flood.trd")
    stored, lost = count_launches(machine, "flood.trd"), summary("flood.trd")["lost"]
    assert 0 < stored <= 200_000 <= stored + lost, f"{stored} are stored and {lost} lost"
    return f"{stored:,} stored, {lost:,} records lost"


@check(ANYWHERE, 180)
def cycles(machine):
    """a hundred starts and stops leak nothing"""
    host, on_device = job(machine, "cycles", 100)["growth"]
    assert host < 32 << 20 and on_device < 32 << 20, (host, on_device)
    if machine.has_kernels:
        expect_whole("cycle.trd")
    return f"grew by {host >> 10} KiB on the host, {on_device >> 10} KiB on the device"


@check(WITH_KERNELS)
def detach(machine):
    """after a full detach, captures, graphs and torch.profiler still work"""
    os.environ["TRACERD_CUPTI_DETACH"] = "1"
    graph_across(machine)
    return check_beside_profiler(machine, "after")


@check(("cuda", "cpu"), 240)
def compiled(machine):
    """torch.compile's kernels have their lines"""
    job(machine, "compiled")
    figure = "device_us" if machine.has_kernels else "self_us"
    by_line = summary("compiled.trd", "line")["rows"]
    lines = [row for row in by_line if row[figure] and "jobs.py" in row["name"]]
    assert len(lines) >= 3, lines
    if machine.has_kernels:
        expect_whole("compiled.trd")
        by_op = summary("compiled.trd")["rows"]
        assert any(row["device_us"] for row in by_op if row["name"].startswith("triton_"))
    return f"{len(lines)} lines"


@check(ON_A_GPU, 150)
def nsight(machine):
    """under Nsight Systems the job runs, and tracerd leaves CUPTI to it"""
    if not shutil.which("nsys"):
        raise SkippedError("there is no nsys")
    execute("nsys", "profile", "-o", "nsys", "-f", "true", *job_command(machine, "only_kernels"))
    assert "another profiler" in note_of("kernels.trd"), note_of("kernels.trd")
    assert summary("kernels.trd")["counts"]["kernels"] == 0
    return "the trace names it"
