"""explain on GPU traces: real recordings, and made-up ones whose answers can be worked out."""

import itertools
from collections import defaultdict
from decimal import Decimal

import pytest

import json_traces
from harness import expected_values, report, tracectl
from json_traces import recording, span

pytestmark = pytest.mark.native
WORK = ("kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset")
CALLS = ("cuda_runtime", "cuda_driver", "Runtime")


def kinds_of(explanation):
    return [finding["kind"] for finding in explanation["findings"]]


def as_hta_sees_it(events):
    """Applies each difference that docs/internals/diagnosis.md lists, to the input alone."""
    launched = {e["args"].get("correlation") for e in events if e.get("cat") in CALLS}
    has_steps = len({e["name"] for e in events if e["name"].startswith("ProfilerStep#")}) > 1
    first = next(e for e in events if "dur" in e and "cat" in e)
    for event in events:
        if "ts" in event:
            event["ts"] = round(Decimal(float(event["ts"])), 3)
        correlation = event.get("args", {}).get("correlation")
        if event.get("cat") in WORK and correlation not in launched:
            if has_steps:
                continue
            yield {**first, "cat": "cuda_runtime", "dur": 0, "args": {"correlation": correlation}}
        if event.get("cat") == "kernel" and not event["name"].startswith("nccl"):
            yield {**event, "name": "compute"}
        elif event.get("cat") == "cpu_op" and "stream" in event["args"]:
            yield {**event, "cat": "kernel", "pid": 0, "tid": "not a stream"}
        elif event.get("cat") == "cuda_sync" and event["args"]["stream"] != -1:
            yield {**event, "cat": "gpu_memset", "tid": "not a stream"}
        else:
            yield event


def overlaps_by_stream(events):
    """HTA takes the time for which two events of a stream overlap off its kernel_wait."""
    streams = defaultdict(list)
    for event in sorted((e for e in events if e.get("cat") in WORK), key=lambda e: e["ts"]):
        streams[str(event["tid"])].append(event)
    return {
        stream: float(
            sum(max(a["ts"] + a["dur"] - b["ts"], 0) for a, b in itertools.pairwise(work))
        )
        for stream, work in streams.items()
    }


@pytest.mark.parametrize(("path", "expected"), expected_values())
def test_the_breakdowns_are_htas_apart_from_the_documented_differences(path, expected):
    hta = expected["hta"].get("unrounded_all_steps", expected["hta"])
    events = list(as_hta_sees_it(json_traces.read(path)["traceEvents"]))
    (process,) = report("explain", json_traces.write("t.json", events))["processes"]
    gpu, overlaps = process["gpu"], overlaps_by_stream(events)

    def near(value):
        return pytest.approx(value, rel=0.001, abs=0.01)

    for ours, theirs in [("span", "kernel"), *((k, k) for k in ("idle", "compute", "non_compute"))]:
        assert gpu[f"{ours}_us"] == near(hta["temporal_breakdown"][f"{theirs}_time_us"]), ours
    overlap = 100 * gpu["overlap_us"] / gpu["communication_us"] if gpu["communication_us"] else None
    assert overlap == pytest.approx(hta["comm_comp_overlap_pct"], abs=0.0051)
    streams = {each["stream"]: each for each in gpu["streams"] if each["stream"] != "not a stream"}
    assert streams.keys() == hta["idle_time_breakdown"].keys()
    for name, idle in hta["idle_time_breakdown"].items():
        assert streams[name]["host_wait_us"] == near(idle["host_wait"])
        assert streams[name]["kernel_wait_us"] - overlaps.get(name, 0) == near(idle["kernel_wait"])
        assert streams[name]["other_us"] == near(idle["other"])


def test_dlrm_on_eight_ranks_is_host_bound_and_no_rank_is_convicted():
    explanation = report("explain", recording("v100-dlrm-8rank"))
    ranks, collectives = explanation["processes"], explanation["collectives"]

    assert explanation["verdict"]["bound"] == "host"
    assert kinds_of(explanation)[0] == "launch_bound"
    assert "straggler" not in kinds_of(explanation)
    assert all(finding["rank"] != 7 for finding in explanation["findings"])
    assert all(1000 < rank["gpu"]["compute_us"] < 1270 for rank in ranks)
    assert "of a 12.5 ms to 19.9 ms step" in explanation["verdict"]["details"][0]
    assert collectives["total_us"] == pytest.approx(48_500, abs=50)
    assert collectives["wait_us"] / collectives["total_us"] == pytest.approx(0.96, abs=0.005)
    assert collectives["first_wait_us"] > collectives["wait_us"] / 2
    assert (
        "7.6 ms apart, and their recordings begin 7.5 ms" in explanation["verdict"]["details"][-1]
    )


def test_eager_vllm_on_a_b200_is_launch_bound_and_cuptis_buffer_is_no_finding():
    explanation = report("explain", recording("b200-eager-overhead.json.gz"))
    first = explanation["findings"][0]

    assert (explanation["verdict"]["bound"], first["kind"]) == ("host", "launch_bound")
    assert "768 kernels of median 6.3 us, with no CUDA graphs" in first["text"]
    assert "busy 11.6 ms, 14% of the time" in explanation["verdict"]["details"][0]
    assert "aten::copy_" not in str(explanation["findings"])
    assert explanation["verdict"]["causes_us"]["profiler"] > 1526


def test_resnet_with_ddp_waits_for_launches_but_its_host_times_are_doubted():
    explanation = report("explain", recording("a100-resnet-ddp-nccl.json.gz"))
    first = explanation["findings"][0]

    assert (explanation["verdict"]["bound"], first["kind"]) == ("host", "launch_bound")
    assert explanation["verdict"]["details"][0].endswith("76% idle")
    assert "inflated by instrumentation: aten::as_strided takes 23.5 us" in first["doubt"]
    assert "communication" not in kinds_of(explanation)


def test_a_busy_gpu_is_judged_by_its_kernels_and_its_critical_path_is_its_kernels():
    trace = recording("v100-ns-annotations.json.gz")
    explanation = report("explain", trace, "--path-step", 103)
    path = explanation["critical_path"]

    assert explanation["verdict"]["bound"] == "gpu"
    assert [each["kind"] for each in explanation["findings"]] == ["fp32", "unfused_kernels"]
    # HTA's path for this step has 93,597 us of kernels, with each rounded down by about 1 us.
    assert path["causes_us"]["kernel"] + path["causes_us"]["copy"] == pytest.approx(
        93_597, rel=0.02
    )
    assert sum(row["time_us"] for row in path["rows"]) == pytest.approx(path["length_us"])


class Simulation:
    """A host thread that launches work onto streams, each of which runs it in order."""

    def __init__(self):
        self.events, self.now, self.free_at, self.ids = [], 0, defaultdict(int), itertools.count(1)

    def op(self, name, line, length, tid=1):
        stack = {"Call stack": f"train.py({line}): main"}
        self.events.append(span(name, self.now, length, tid=tid, **stack))
        self.now += length

    def launch(self, op, line, kernel, length, stream=7, after=0, host=10, tid=1):
        correlation, start = next(self.ids), max(self.now + 5, self.free_at[stream], after)
        self.events += [
            span(
                "cudaLaunchKernel", self.now + 1, 2, "cuda_runtime", 1, tid, correlation=correlation
            ),
            span(
                kernel, start, length, "kernel", 0, stream, stream=stream, correlation=correlation
            ),
        ]
        self.free_at[stream] = start + length
        self.op(op, line, host, tid)
        return start + length

    def synchronise(self, line):
        length = max(*self.free_at.values(), self.now) + 2 - self.now
        self.events.append(span("cudaStreamSynchronize", self.now, length, "cuda_runtime"))
        self.op("aten::item", line, length)

    def steps(self, body, count=10):
        for step in range(count):
            start = self.now
            body(self)
            self.events.append(
                span(f"ProfilerStep#{step}", start, self.now - start, "user_annotation")
            )
        return self

    def explain(self, *flags):
        return report("explain", json_traces.write("t.json", self.events), *flags)


def summary_of(finding):
    return finding["kind"], finding["line"], pytest.approx(finding["cost_us"], rel=0.05)


def test_a_sync_costs_the_idle_time_after_it_and_not_the_wait():
    def step(job):
        job.launch("aten::mm", 10, "gemm", 9000)
        job.synchronise(11)
        job.now += 3000

    explanation = Simulation().steps(step).explain()

    # After the last step there is no work for the GPU to have started sooner.
    assert summary_of(explanation["findings"][0]) == ("sync", 11, 9 * 3000)
    assert "aten::item" in explanation["findings"][0]["text"]
    assert explanation["verdict"]["bound"] == "gpu"


def test_a_long_sync_at_start_up_is_not_blamed_for_later_idle_time():
    def step(job):
        job.op("aten::sort", 12, 5000)
        job.launch("aten::mm", 13, "gemm", 100, host=200)

    job = Simulation()
    job.steps(lambda job: (job.launch("aten::mm", 10, "gemm", 10**6), job.synchronise(11)), 1)
    explanation = job.steps(step, 40).explain()

    assert kinds_of(explanation) == ["gpu_idle"]
    assert explanation["verdict"]["causes_us"]["sync"] < 5200


def test_a_stall_in_every_third_step_is_found():
    steps = itertools.count()
    job = Simulation().steps(
        lambda job: (
            job.op("aten::add", 1, 500),
            job.op("aten::sort", 2, 1 + 10**5 * (next(steps) % 3 == 2)),
        ),
        30,
    )
    assert summary_of(job.explain()["findings"][0]) == ("slow_step", 2, 10 * 10**5)


def test_a_job_that_is_bound_by_short_waits_for_data_has_that_finding():
    def step(job):
        job.events.append(
            span("enumerate(DataLoader)#_Iter.__next__", job.now, 1500, "user_annotation")
        )
        job.now += 1500
        job.op("aten::add", 1, 500)

    assert summary_of(Simulation().steps(step).explain()["findings"][0]) == ("input", None, 15_000)


def test_too_few_steps_to_look_for_a_leak_are_noted():
    args = {"Addr": 1, "Bytes": 8, "Total Allocated": 8}
    for steps, is_noted in [(4, True), (5, False)]:
        job = Simulation().steps(lambda job: job.op("aten::add", 1, 10), steps)
        job.events.append(
            {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": 1, "args": args}
        )
        assert any("needs 5 steps" in note for note in job.explain()["notes"]) == is_noted


def test_the_wait_for_a_rank_with_one_slow_step_is_counted_once():
    for rank in range(2):
        job, delays = Simulation(), iter([0] * 5 + [200_000] + [0] * 4)

        def step(job, rank=rank, delays=delays):
            delay = next(delays)
            job.op("aten::sort", 1, 1 + delay * (rank == 1))
            job.launch("aten::mm", 2, "gemm", 5000)
            job.synchronise(3)
            job.launch("c10d::allreduce_", 4, "ncclDevKernel_AllReduce()", 50 + delay * (rank == 0))
            job.synchronise(5)

        json_traces.write(f"rank-{rank}.json", job.steps(step).events)
    findings = report("explain", ".")["findings"]

    assert summary_of(findings[0]) == ("slow_step", 1, 200_000)
    assert sum(finding["cost_us"] for finding in findings) < 210_000


def test_a_pageable_copy_is_a_sync_and_a_pinned_one_is_not():
    def findings(memory):
        def step(job):
            job.launch("aten::to", 20, f"Memcpy HtoD ({memory} -> Device)", 2000, host=2010)
            call, copy = job.events[-3:-1]
            call.update(name="cudaMemcpyAsync", dur=2005)
            copy["cat"] = "gpu_memcpy"
            job.launch("aten::mm", 21, "gemm", 2000, host=2010)

        return Simulation().steps(step).explain()["findings"]

    assert summary_of(findings("Pageable")[0]) == ("sync", 20, 10 * 2000)
    assert "pin_memory" in findings("Pageable")[0]["advice"]
    assert [summary_of(each) for each in findings("Pinned")] == [("copies", 20, 10 * 2000)]


def test_waiting_for_data_costs_only_what_the_gpu_does_not_hide():
    def step(job):
        job.events.append(
            span("enumerate(DataLoader)#_Iter.__next__", job.now, 8000, "user_annotation")
        )
        job.now += 8000
        job.launch("aten::mm", 30, "gemm", 5000)

    (first,) = Simulation().steps(step).explain()["findings"]

    assert summary_of(first) == ("input", None, 8000 + 9 * 3000)


def test_cudnns_layout_kernels_are_added_up():
    def step(job):
        job.launch("aten::cudnn_convolution", 40, "void nchwToNhwcKernel<float>()", 1000)
        job.launch("aten::cudnn_convolution", 40, "implicit_gemm", 3000)
        job.synchronise(41)

    first = Simulation().steps(step).explain()["findings"][0]

    assert summary_of(first) == ("layout", 40, 10 * 1000)
    assert "channels_last" in first["advice"]


def test_throttling_costs_the_share_of_the_clock_that_it_takes():
    def step(job):
        is_hot = len(job.events) > 35
        for name, value in [
            ("SM clock (MHz)", 1400 - 700 * is_hot),
            ("throttle reasons (bits)", 0x40 * is_hot),
        ]:
            counter = span(f"GPU 0 {name}", job.now, 0, "counter", 1, "GPU 0", value=value)
            del counter["dur"]
            job.events.append({**counter, "ph": "C"})
        job.launch("aten::mm", 50, "gemm", 4000)
        job.synchronise(51)

    first = Simulation().steps(step).explain()["findings"][0]

    assert first["text"] == "GPU 0 is throttled by heat 50% of the time, to 700 MHz"
    assert summary_of(first) == ("throttling", None, 40_000 / 4)


def ranks(delay, transfer):
    """Rank 1 computes for `delay` longer, and has a clock that is a second off."""

    def step(job, rank):
        start = job.now + 5
        job.launch("aten::mm", 60, "gemm", 2000)
        computed = job.launch("aten::sort", 61, "sort", 1 + delay * (rank == 1))
        length = start + 2001 + delay + transfer - computed
        job.launch("c10d::allreduce_", 62, "ncclDevKernel_AllReduce(args)", length, 20, computed)
        job.synchronise(63)

    for rank in range(3):
        job = Simulation()
        job.now = 1_000_000 * (rank == 1)
        job.steps(lambda job, rank=rank: step(job, rank))
        json_traces.write(f"rank-{rank}.json", job.events, distributedInfo={"rank": rank})
    return report("explain", ".")


def test_waiting_for_a_slow_gpu_is_told_from_transfer_whatever_the_clocks_say():
    explanation = ranks(delay=4000, transfer=100)
    (first,) = explanation["findings"]

    assert summary_of(first) == ("straggler", 61, 10 * 4000)
    assert (first["rank"], explanation["verdict"]["bound"]) == (1, "gpu")

    explanation = ranks(delay=0, transfer=4000)
    (first,) = explanation["findings"]

    assert summary_of(first) == ("communication", 62, 10 * 4000)
    assert (first["rank"], explanation["verdict"]["bound"]) == (None, "communication")


@pytest.mark.parametrize("has_wait_records", [False, True])
def test_the_critical_path_crosses_threads_streams_and_waits(has_wait_records):
    def step(job):
        job.op("aten::before", 70, 100)
        produced = job.launch(
            "autograd::engine::evaluate_function: A", 71, "a", 1000, host=50, tid=2
        )
        job.launch("aten::beside", 72, "hidden", 900, stream=9)
        if has_wait_records:
            waits = {"stream": 8, "wait_on_stream": 7}
            job.events.append(span("Stream Wait Event", job.now, 1, "cuda_sync", 0, 8, **waits))
        job.launch("aten::consume", 73, "b", 500, stream=8, after=produced + 3)
        job.op("aten::hidden", 74, 300)
        job.synchronise(75)
        job.op("aten::after", 76, 200)

    path = Simulation().steps(step).explain("--path-step", 4)["critical_path"]

    assert (path["step"], path["length_us"]) == (4, 1810)
    assert [(row["name"], row["cause"], row["time_us"]) for row in path["rows"]] == [
        ("A", "kernel", 1000),
        ("aten::consume", "kernel", 500),
        ("aten::after", "op", 200),
        ("aten::before", "op", 100),
        ("", "launch", 4),
        ("", "queued", 3),
        ("aten::item", "sync", 2),
        ("A", "op", 1),
    ]


def test_another_threads_poll_does_not_hide_what_the_critical_path_waits_for():
    def step(job):
        end = job.launch("aten::mm", 80, "gemm", 1000)
        other = {"stream": -1, "wait_on_stream": 20, "correlation": (poll := next(job.ids))}
        job.events += [
            span("cudaEventQuery", job.now + 100, 2, "cuda_runtime", 1, 2, correlation=poll),
            span("Event Sync", job.now + 100, 1, "cuda_sync", 0, -1, **other),
            span("Stream Sync", job.now, end + 1 - job.now, "cuda_sync", 0, 7, stream=7),
        ]
        job.synchronise(81)

    first, *_ = Simulation().steps(step).explain()["critical_path"]["rows"]

    assert (first["name"], first["cause"], first["time_us"]) == ("aten::mm", "kernel", 1000)


def test_a_step_that_the_trace_lacks_is_refused_with_those_that_it_has():
    job = Simulation().steps(lambda job: job.op("aten::add", 1, 10))
    trace = json_traces.write("t.json", job.events)

    assert "from 0 to 9" in tracectl("explain", trace, "--path-step", 10, status=1).stderr


def test_an_empty_trace_is_not_applicable():
    trace = json_traces.write("empty.json", [])

    assert tracectl("explain", trace).stdout.startswith("not applicable: the trace has no steps")
    assert report("explain", trace)["findings"] == []


def test_names_cannot_drive_the_terminal():
    name = "\x1b[2J\x9b\n</script>"
    job = Simulation().steps(lambda job: job.op(name, 1, 5000))

    assert name in job.explain()["findings"][0]["text"]
    for flags in [], ["--json"]:
        assert not {"\x1b", "\x9b"} & set(tracectl("explain", "t.json", *flags).stdout)


@pytest.mark.parametrize("seed", range(6))
def test_any_trace_is_explained_compared_and_reported_with_its_time_counted_once(seed):
    trace = json_traces.RandomTrace(seed).write("t.json", 400)

    for process in report("explain", trace)["processes"]:
        assert sum(process["causes_us"].values()) == pytest.approx(process["judged_us"])
    assert not report("diff", trace, trace)["changed"]
    tracectl("report", trace)
