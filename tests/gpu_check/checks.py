"""The checks. Each returns what it measured, or raises."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

HERE = Path(__file__).resolve().parent
JOB_LIMIT_S = 120


class SkippedError(Exception):
    pass


def execute(*command, status=0, **options):
    result = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=JOB_LIMIT_S,
        check=False,
        **options,
    )
    with open("log.txt", "a") as log:
        print(f"$ {' '.join(map(str, command))}\n{result.stderr[-4000:]}", file=log)
    assert result.returncode == status, (
        f"{command[0]} gave {result.returncode}: {result.stderr[-300:]}"
    )
    return result.stdout


def job_command(name, device):
    return sys.executable, HERE / "jobs.py", name, device


def job(name, device, **options):
    lines = execute(*job_command(name, device), **options).splitlines()
    return json.loads(lines[-1]) if lines else None


def summary(trace, by="op"):
    return json.loads(execute("tracectl", "summary", trace, "--by", by, "--json"))


def counts(trace, by):
    return {row["name"]: row["count"] for row in summary(trace, by)["rows"]}


def events(trace, *categories):
    if trace.endswith(".trd"):
        execute("tracectl", "export", trace, "-o", trace := "exported.json")
    found = json.loads(Path(trace).read_text(), parse_float=Decimal)["traceEvents"]
    return [event for event in found if event.get("cat") in categories]


def note_of(trace):
    return summary(trace)["processes"][0]["notes"].get("gpu")


def expect_equal(ours, theirs, what):
    differences = {
        key: (ours.get(key), theirs.get(key))
        for key in {*ours, *theirs}
        if ours.get(key) != theirs.get(key)
    }
    assert not differences, f"{what} differ, as (ours, theirs): {str(differences)[:300]}"


def expect_whole(trace):
    """Nothing is lost, and every kernel has its launch, and comes after it."""
    found = summary(trace)
    device = found["device"]
    assert not note_of(trace), note_of(trace)
    assert found["lost"] == 0, found["processes"][0]["losses"]
    assert 0 < device["events"] == device["with_launch"], device
    assert device["before_launch"] == 0, (
        f"kernels lead their launches by {device['worst_lead_us']} us"
    )
    return device


def need_gpu(device):
    if device != "cuda":
        raise SkippedError("needs a GPU")


def adapter_builds(_device):
    execute("tracectl", "doctor", "--fix", "--python", sys.executable)
    return "doctor passes"


def eager_ops_equal_torch_profilers(device):
    facts = job("eager", device)
    expect_equal(counts("eager.trd", "op"), counts("eager-peer.json", "op"), "op counts")
    assert len(facts["cupti"]) <= 1, facts["cupti"]
    (use,) = (u for u in summary("eager.trd")["memory"] if u["device"].startswith(device))
    return f"{use['peak_bytes']:,} bytes at the peak on {use['device']}; CUPTI: {facts['cupti']}"


def eager_kernels_and_their_ops_equal_torch_profilers(device):
    """torch.profiler links by ids that it pushes and pops, and we by containment."""

    def pairs(trace):
        ops = {op["args"]["External id"]: op["name"] for op in events(trace, "cpu_op")}
        work = events(trace, "kernel", "gpu_memcpy", "gpu_memset")
        return Counter((ops.get(each["args"].get("External id")), each["name"]) for each in work)

    need_gpu(device)
    found = expect_whole("eager.trd")
    expect_equal(pairs("eager.trd"), pairs("eager-peer.json"), "kernels by op")
    return f"{found['events']} kernels, forward and backward"


def a_capture_after_torch_profiler_works_or_says_why(device):
    need_gpu(device)
    return (
        note_of("after-profiler.trd") or f"{expect_whole('after-profiler.trd')['events']} kernels"
    )


def torch_profiler_inside_a_capture_works(device):
    job("beside_profiler", device)
    by = "kernel" if device == "cuda" else "op"
    assert counts("beside-profiler.trd", by) and counts("beside-profiler-peer.json", by)
    assert device != "cuda" or "torch.profiler" in note_of("beside-profiler.trd")
    return "both have their events"


def compiled_code_has_its_lines(device):
    job("compiled", device)
    figure = "device_us" if device == "cuda" else "self_us"
    lines = [
        row
        for row in summary("compiled.trd", "line")["rows"]
        if row[figure] and "jobs.py" in row["name"]
    ]
    assert len(lines) >= 3, lines
    if device == "cuda":
        expect_whole("compiled.trd")
        assert any(
            row["device_us"]
            for row in summary("compiled.trd")["rows"]
            if row["name"].startswith("triton_")
        )
    return f"{len(lines)} lines"


def graph_replays_go_to_the_captured_ops(device):
    need_gpu(device)
    job("graphs", device)
    older = expect_whole("older-graph.trd")
    assert older["events"] >= 25, older
    expect_whole("graph.trd")
    by_module = {row["name"]: row["device_us"] for row in summary("graph.trd", "module")["rows"]}
    assert by_module.get("up") and by_module.get("down"), by_module
    return f"{older['events']} kernels from 5 launches"


def two_streams_overlap_and_a_stop_does_not_wait(device):
    need_gpu(device)
    count = len(execute("nvidia-smi", "--list-gpus").splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", str(count - 1)).split(",")[-1]
    facts = job("streams", device, env={**os.environ, "CUDA_VISIBLE_DEVICES": visible})
    Path("uuid.txt").write_text(facts["uuid"])
    first, second = sorted(events("streams.trd", "kernel"), key=lambda event: event["ts"])
    assert first["tid"] != second["tid"] and second["ts"] < first["ts"] + first["dur"]
    assert facts["stop_s"] < 4 and summary("long-kernel.trd")["lost"] > 0, facts
    waits = [
        e["args"].get("wait_on_stream")
        for e in events("streams.trd", "cuda_sync")
        if "Wait" in e["name"]
    ]
    assert waits and set(waits) <= {first["tid"], -1}, waits
    return f"the stop took {facts['stop_s']:.1f} s; waited on streams {waits}"


def nvml_agrees_with_nvidia_smi(device):
    need_gpu(device)
    gpu = "GPU-" + Path("uuid.txt").read_text().removeprefix("GPU-")
    theirs = execute(
        "nvidia-smi",
        f"--id={gpu}",
        "--query-gpu=enforced.power.limit,clocks.mem",
        "--format=csv,noheader,nounits",
    )
    ours = {
        event["name"]: float(event["args"]["value"]) for event in events("streams.trd", "counter")
    }
    assert ours["GPU 0 power limit (W)"] == float(theirs.split(",")[0]), (ours, theirs)
    return f"{len(ours)} counters"


def a_plain_cuda_program_is_traced_exactly(device):
    need_gpu(device)
    execute(
        shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc",
        "-arch=native",
        HERE / "plain.cu",
        "-o",
        "plain",
        "-ldl",
    )
    execute("tracectl", "run", "-o", "plain.trd", "--", "./plain")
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


def under_nsight_systems_the_trace_says_why(device):
    need_gpu(device)
    if not shutil.which("nsys"):
        raise SkippedError("there is no nsys")
    execute("nsys", "profile", "-o", "nsys", "-f", "true", *job_command("compiled", device))
    assert note_of("compiled.trd")
    return note_of("compiled.trd")


def a_hundred_starts_and_stops_leak_nothing(device):
    host, on_device = job("cycles", device)["growth"]
    assert host < 32 << 20 and on_device < 32 << 20, (host, on_device)
    if device == "cuda":
        expect_whole("cycle.trd")
    return f"grew by {host >> 10} KiB on the host, {on_device >> 10} KiB on the device"


def a_flood_is_stored_or_counted(device):
    job("flood", device)
    found = summary("flood.trd")
    stored = found["counts"]["kernels" if device == "cuda" else "ops"]
    assert stored == 200_000 or (stored < 200_000 and found["lost"] > 0), stored
    return f"{stored:,} of 200,000 stored, {found['lost']:,} records lost"


def expect_last_step(trace, device):
    tree = json.loads(execute("tracectl", "tree", trace, "--match", "last", "--json"))
    kinds = Counter(event["kind"] for thread in tree["threads"] for event in thread["events"])
    assert kinds["op"] and (kinds["kernel"] or device != "cuda"), kinds
    return f"its last step has {kinds['op']} ops and {kinds['kernel']} kernels"


def forks_do_not_hang_and_an_exit_keeps_the_last_records(device):
    execute("tracectl", "run", "-o", "forks.trd", "--", *job_command("forks", device))
    assert len(summary("forks.trd")["processes"]) >= 3
    return expect_last_step("forks.trd", device)


def a_killed_job_leaves_its_trace(device):
    execute("tracectl", "run", "-o", "killed.trd", "--", *job_command("killed", device), status=-9)
    return expect_last_step("killed.trd", device)


def a_job_outlives_its_daemon(device):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    daemon_command = [
        "tracerd",
        "--private",
        "--log-level=warning",
        "--state-dir",
        os.environ["TRACERD_RUNTIME_DIR"],
    ]
    with subprocess.Popen(daemon_command, **pipes) as daemon:
        daemon.stdout.readline()
        with subprocess.Popen(job_command("outlives_daemon", device), **pipes) as worker:
            try:
                worker.stdout.readline()
                execute("tracectl", "start", "--pid", worker.pid)
                print(file=worker.stdin, flush=True)
                worker.stdout.readline()
                daemon.kill()
                worker.communicate("\n", timeout=JOB_LIMIT_S)
            finally:
                worker.kill()
    assert worker.returncode == 0
    return "it ran on, and exited"


def cost_of_a_launch(device):
    facts = job("overhead", device)
    figures = facts["per_launch_us"]
    ratios = ", ".join(
        f"{name} {us / figures['idle']:.2f}x" for name, us in list(figures.items())[1:]
    )
    assert summary("overhead.trd")["counts"]["ops"] >= 30_000
    return f"idle {figures['idle']:.2f} us; {ratios}; first start {facts['first_start_ms']:.0f} ms"


# Some read the traces of those before them.
CHECKS = [
    adapter_builds,
    eager_ops_equal_torch_profilers,
    eager_kernels_and_their_ops_equal_torch_profilers,
    a_capture_after_torch_profiler_works_or_says_why,
    a_plain_cuda_program_is_traced_exactly,
    cost_of_a_launch,
    graph_replays_go_to_the_captured_ops,
    two_streams_overlap_and_a_stop_does_not_wait,
    nvml_agrees_with_nvidia_smi,
    a_killed_job_leaves_its_trace,
    forks_do_not_hang_and_an_exit_keeps_the_last_records,
    a_job_outlives_its_daemon,
    torch_profiler_inside_a_capture_works,
    a_flood_is_stored_or_counted,
    a_hundred_starts_and_stops_leak_nothing,
    compiled_code_has_its_lines,
    under_nsight_systems_the_trace_says_why,
]
