"""Every reader has the same steps, phases, collectives and GPU time."""

import re
import statistics
import uuid

import pytest

import json_traces
from harness import PYTHON, ROOT, expected_values, job, report, run, tracectl
from json_traces import launch, span
from stress_harness import query

STEP = 10_000


def explained(*arguments):
    (process,) = report("explain", *arguments)["processes"]
    return process


def summarised(*arguments):
    (process,) = report("summary", *arguments)["processes"]
    return process


def user(name, ts, dur, **args):
    return span(name, ts, dur, "user_annotation", **args)


def forward(ts, dur, sequence, name="aten::linear"):
    return span(name, ts, dur, **{"Sequence number": sequence, "Fwd thread id": 0})


def backward(ts, dur, sequence, tid=1):
    name = "autograd::engine::evaluate_function: AddmmBackward0"
    return span(name, ts, dur, tid=tid, **{"Sequence number": sequence, "Fwd thread id": 1})


def training(at, number, optimizers=("SGD",)):
    """A step of 10 ms, without a span around it."""
    events = [forward(at, 4000, number), backward(at + 4000, 5000, number)]
    each = 1000 // len(optimizers)
    for index, name in enumerate(optimizers):
        events.append(user(f"Optimizer.step#{name}.step", at + 9000 + index * each, each))
    return events


def union_of(intervals):
    length, reached = 0, float("-inf")
    for start, duration in sorted(intervals):
        length += max(start + duration - max(start, reached), 0)
        reached = max(reached, start + duration)
    return length


@pytest.mark.native
@pytest.mark.parametrize(("path", "expected"), expected_values())
def test_summary_explain_and_sql_agree_on_real_recordings(path, expected):
    tracectl("export", path, "-o", "t.trd")
    summary, ranks = report("summary", "t.trd"), report("explain", "t.trd")["processes"]
    (gpu,) = [rank["gpu"] for rank in ranks if rank["gpu"]]

    def near(microseconds):
        return pytest.approx(microseconds, abs=0.01)

    for rows, in_summary, summed, merged in [
        ("kernels", "total_us", "work_sum_us", gpu["span_us"] - gpu["idle_us"]),
        ("kernels WHERE kind = 'kernel'", "kernel_us", "kernel_sum_us", None),
        (
            "collectives WHERE side = 'device'",
            "communication_us",
            "communication_sum_us",
            gpu["communication_us"],
        ),
    ]:
        intervals = query("t.trd", f"SELECT start_us, dur_us FROM {rows}")
        in_sql = sum(duration for _, duration in intervals)
        assert (summary["device"][in_summary], gpu[summed]) == (near(in_sql), near(in_sql))
        assert merged is None or merged == near(union_of(intervals))
    assert summary["device"]["kernel_us"] == near(expected["kernel_time_us"])

    steps = query("t.trd", "SELECT pid, dur_us, partial, warm_up FROM steps")
    for process in summary["processes"]:
        own = [step for step in steps if step[0] == process["pid"]]
        whole = [duration for _, duration, partial, _ in own if not partial]
        assert (process["steps"], process["partial_steps"]) == (len(own), len(own) - len(whole))
        assert process["median_step_us"] == (near(statistics.median_high(whole)) if whole else None)
    assert sum(rank["steps"] for rank in ranks) == len(steps)
    if judged := [duration for _, duration, *left_out in steps if not any(left_out)]:
        assert sum(rank["judged_us"] for rank in ranks) == near(sum(judged))


def test_only_the_table_of_roles_looks_into_names():
    looks_into_text = re.compile(
        r'(starts_with|ends_with|r?find|StrContains)\([^)]*"|"(aten|c10d|nccl|gloo|cuda)\w*:'
    )
    folders = ("analysis", "correlate", "diff", "explain", "job", "query")
    paths = [path for folder in folders for path in (ROOT / "trace" / folder).rglob("*.*")]
    paths += (ROOT / "daemon/flight").iterdir()
    assert len(paths) > 100
    assert looks_into_text.search('name.starts_with("x")')
    found = [
        f"{path.relative_to(ROOT)}: {line.strip()}"
        for path in paths
        if path.name != "database.cc"  # it reads SQLite's errors
        for line in path.read_text().splitlines()
        if looks_into_text.search(line.partition("//")[0])
    ]
    assert found == []


@pytest.mark.native
class TestStepsOfImportedTraces:
    @pytest.mark.parametrize("optimizers", [("SGD",), ("Adam", "RMSprop")])
    def test_an_optimizer_ends_them(self, optimizers):
        events = [event for n in range(6) for event in training(n * STEP, n, optimizers)]
        trace = json_traces.write("t.json", events)
        process = summarised(trace)
        assert (process["steps"], process["step_rule"]) == (6, "optimizer")
        assert process["median_step_us"] == STEP
        assert [(k["name"], k["steps"]) for k in explained(trace)["kinds"]] == [("training", 5)]

    def test_a_filter_keeps_their_numbers(self):
        trace = json_traces.write("t.json", [e for n in range(8) for e in training(n * STEP, n)])
        sql = "SELECT step, dur_us, partial FROM steps"
        for flags, wanted in [
            (("--step", "3-4"), [(3, STEP, 0), (4, STEP, 0)]),
            (("--from", "25ms", "--to", "45ms"), [(2, STEP / 2, 1), (3, STEP, 0)]),
        ]:
            rows = report("query", trace, *flags, "--sql", sql)["rows"]
            assert [tuple(row.values()) for row in rows] == wanted

    def test_without_an_optimizer_the_outermost_module_ends_them(self):
        events = []
        for at in range(0, 5 * STEP, STEP):
            events += [
                span("nn.Module: Net_0", at, 8000, "python_function"),
                span("nn.Module: Linear_0", at + 10, 3000, "python_function"),
                span("aten::linear", at + 20, 2000),
                span("nn.Module: Softmax_0", at + 8500, 100, "python_function"),
            ]
        process = summarised(json_traces.write("t.json", events))
        assert (process["steps"], process["step_rule"]) == (5, "module")

    def test_step_on_comes_before_any_other_rule(self):
        events = [user("ProfilerStep#1", 0, 4 * STEP)]
        events += [span("aten::argmax", at, 100) for at in range(0, 4 * STEP, STEP // 2)]
        trace, flags = json_traces.write("t.json", events), ("--step-on", "aten::argmax")
        assert summarised(trace)["steps"] == 1
        assert summarised(trace, *flags)["median_step_us"] == STEP / 2
        assert explained(trace, *flags)["steps"] == 8
        assert summarised(trace, *flags, "--step", "2-4")["steps"] == 3
        rows = report("query", trace, *flags, "--sql", "SELECT DISTINCT rule FROM steps")["rows"]
        assert rows == [{"rule": "step-on"}]
        error = tracectl("explain", trace, "--step-on", "aten::argmin", status=1).stderr
        assert 'no op or span named "aten::argmin"' in error

    def test_the_span_that_the_profiler_closes_as_it_stops_is_partial(self):
        events = [user("ProfilerStep#4", 4 * STEP, 30)]
        for n in range(4):
            events += [user(f"ProfilerStep#{n}", n * STEP, STEP), *training(n * STEP, n)]
        trace = json_traces.write("t.json", events)
        assert query(trace, "SELECT step FROM steps WHERE partial") == [(4,)]
        process = explained(trace)
        assert (process["steps"], process["partial_steps"], process["judged_us"]) == (5, 1, 40_000)
        assert [kind["name"] for kind in process["kinds"]] == ["training"]
        assert "left out as partial: step 4" in tracectl("explain", trace).stdout

    @pytest.mark.parametrize(
        ("op", "kind"), [("aten::linear", "evaluation"), ("aten::cat", "other")]
    )
    def test_a_step_is_an_evaluation_only_if_the_model_runs_without_gradients(self, op, kind):
        events = [user(f"ProfilerStep#{n}", n * STEP, STEP) for n in range(9)]
        for n in range(9):
            events += training(n * STEP, n) if n % 3 != 1 else [span(op, n * STEP, 900)]
        kinds = query(json_traces.write("t.json", events), "SELECT kind FROM steps")
        assert kinds == [("training",), (kind,), ("training",)] * 3

    def test_sql_has_the_outliers_that_explain_reports(self):
        events, at = [], 0
        for n in range(12):
            length = 90_000 if n == 7 else STEP
            events += [user(f"ProfilerStep#{n}", at, length), span("aten::add", at, 100)]
            at += length
        trace = json_traces.write("t.json", events)
        assert query(trace, "SELECT step FROM steps WHERE outlier") == [(7,)]
        assert "step 7 took 90.0 ms" in tracectl("explain", trace).stdout


@pytest.mark.native
@pytest.mark.parametrize("backward_thread", [1, 2])
def test_an_optimizers_own_work_is_what_lies_between_and_after_its_closures(backward_thread):
    events = []
    for n in range(4):
        at = n * STEP
        events += [user(f"ProfilerStep#{n}", at, STEP), user("Optimizer.step#LBFGS.step", at, STEP)]
        for closure in range(2):
            begins, sequence = at + closure * 5000, 1 + 2 * n + closure
            events += [
                forward(begins, 1500, sequence),
                backward(begins + 1500, 3000, sequence, backward_thread),
                span("aten::dot", begins + 4500, 500),
            ]
    trace = json_traces.write("t.json", events)
    phases = query(trace, "SELECT DISTINCT forward_us, backward_us, optimizer_us FROM steps")
    assert phases == [(3000, 6000, 1000)]


@pytest.mark.native
def test_kernels_of_a_closure_are_forward():
    events = []
    for n in range(3):
        at = n * STEP
        events += [user(f"ProfilerStep#{n}", at, STEP), user("Optimizer.step#SGD.step", at, 400)]
        events += [
            forward(at, 100, n),
            backward(at + 100, 100, n, 2),
            span("aten::add_", at + 300, 50),
        ]
        events += launch("gemm", at + 10, 2 * n + 1, delay=490, dur=7000)
        events += launch("update", at + 310, 2 * n + 2, delay=7190, dur=2000)
    (kind,) = explained(json_traces.write("t.json", events))["kinds"]
    assert kind["phases_us"]["forward"] == pytest.approx(7000, abs=300)
    assert kind["phases_us"]["optimizer"] == pytest.approx(2000, abs=300)


def test_forward_work_in_a_real_closure_is_forward():
    trace = run(
        *job("""
        model = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(3)])
        optimizer = torch.optim.SGD(model.parameters(), 1e-9)
        for _ in range(6):
            optimizer.step(lambda: model(torch.ones(8, 64)).sum().backward())
        """)
    )
    steps = query(trace, "SELECT step, forward_us, backward_us FROM steps")
    assert len(steps) == 6
    for step, forward_us, backward_us in steps:
        sql = f"SELECT sum(dur_us) FROM events WHERE step = {step} AND name = 'aten::linear'"
        assert forward_us >= query(trace, sql)[0][0] - 0.01 > 0 < backward_us


@pytest.mark.native
@pytest.mark.parametrize(
    ("kernel", "backend", "collective"),
    [
        ("void deep_ep::internode_ll::combine<7168>(void*)", "deep_ep", "all_to_all"),
        ("void vllm::cross_device_reduce_1stage<float, 2>(RankData*)", "custom", "all_reduce"),
        ("ncclDevKernel_SendRecv(ncclDevComm*)", "nccl", "send_recv"),
    ],
)
def test_every_reader_counts_a_communication_kernel(kernel, backend, collective):
    events = []
    for n in range(4):
        events += [user(f"ProfilerStep#{n}", n * STEP, STEP), span("my::op", n * STEP, 50)]
        events += launch(kernel, n * STEP + 1, 2 * n + 1, dur=7000)
        events += launch("gemm", n * STEP + 10, 2 * n + 2, delay=7000, dur=2900)
    trace = json_traces.write("t.json", events)
    assert report("summary", trace)["device"]["communication_us"] == 28_000
    assert report("explain", trace)["verdict"]["bound"] == "communication"
    sql = "SELECT backend, collective, sum(dur_us) FROM collectives GROUP BY 1, 2"
    assert query(trace, sql) == [(backend, collective, 28_000)]


@pytest.mark.native
def test_the_wait_for_a_functional_collective_is_communication_even_inside_another_op():
    events = []
    for at in range(0, 4 * STEP, STEP):
        events += [
            user(f"ProfilerStep#{at // STEP}", at, STEP),
            span("_c10d_functional::all_gather_into_tensor", at, 100),
            span("c10d::_allgather_base_", at + 10, 80),
            span("gloo:all_gather", at + 50, 6000, "user_annotation", tid=9),
            span("aten::add", at + 100, 9900),
            span("_c10d_functional::wait_tensor", at + 100, 6000),
        ]
    trace = json_traces.write("t.json", events)
    assert query(trace, "SELECT DISTINCT communication_us, forward_us FROM steps") == [(6100, 3900)]
    (group,) = report("summary", trace)["collectives"]
    assert (group["enqueued"], group["completed"]) == (4, 4)


@pytest.mark.slow
def test_real_functional_collectives_sends_and_receives_are_in_the_index():
    _, script = job("""
        import torch.distributed as dist
        from torch.distributed import _functional_collectives as functional
        dist.init_process_group("gloo")
        for _ in range(3):
            functional.all_reduce(torch.ones(10), "sum", dist.group.WORLD).wait()
            (dist.recv if dist.get_rank() else dist.send)(torch.ones(5), 1 - dist.get_rank())
        dist.destroy_process_group()
    """)
    launcher = (PYTHON, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    trace = run(*launcher, "--nproc-per-node=2", script, env={"GLOO_SOCKET_IFNAME": "lo"})
    sql = "SELECT rank, collective, bytes, count(*) FROM collectives GROUP BY 1, 2, 3"
    assert query(trace, sql) == [
        (0, "all_reduce", 40, 3),
        (0, "send", 20, 3),
        (1, "all_reduce", 40, 3),
        (1, "recv", 20, 3),
    ]
    assert [group["enqueued"] for group in report("summary", trace)["collectives"]] == [6, 6]
    sql = "SELECT DISTINCT rank FROM events WHERE role = 'collective_wait' ORDER BY 1"
    assert query(trace, sql) == [(0,), (1,)]


@pytest.mark.native
@pytest.mark.parametrize("form", ["uuid", "attribute"])
def test_requests_are_one_kind_whatever_their_ids(form):
    events, at = [], 0
    for n in range(20):
        key, length = str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))), 80_000 if n == 13 else 5000
        request = (
            user(f"get {key}", at, length) if form == "uuid" else user("get", at, length, id=key)
        )
        events += [request, span("aten::linear", at, length)]
        at += length
    explanation = report("explain", json_traces.write("t.json", events))
    assert [kind["count"] for kind in explanation["processes"][0]["requests"]] == [20]
    (slow,) = [each for each in explanation["findings"] if each["kind"] == "slow_request"]
    assert slow["text"].startswith(f"get {uuid.uuid5(uuid.NAMESPACE_OID, '13')} took 80.0 ms")
