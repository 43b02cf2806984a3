"""Collectives, with what they were and whether they completed."""

import json
import os
from pathlib import Path

import pytest

from graphs import exported_graph
from harness import BUILD, JOBS, PYTHON, events, job, report, run

pytestmark = pytest.mark.matrix


@pytest.mark.slow
def test_gloos_collectives_are_described_and_one_that_a_rank_missed_never_completes():
    os.mkfifo("rank-0-lives")
    launcher = (PYTHON, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    command = (*launcher, "--nproc-per-node=2", JOBS / "collectives.py")
    trace = run(*command, flags=["--record", "spans"], env={"GLOO_SOCKET_IFNAME": "lo"})
    summary = report("summary", trace)
    (first,) = (process["pid"] for process in summary["processes"] if process["rank"] == 0)

    keys = (
        "Collective name",
        "Process Group Name",
        "Seq",
        "dtype",
        "In msg nelems",
        "Out msg nelems",
    )
    found = [
        e["args"]
        for e in events(trace)
        if e["pid"] == first and e["name"].startswith("collective: ")
    ]
    assert [tuple(map(each.get, keys)) for each in found[:5]] == [
        ("allreduce", "0", 1, "Float", 6, 6),
        ("broadcast", "0", 2, "Long", 2, 2),
        ("allgather", "1", 1, "Float", 6, 12),
        ("send", "0", None, "Float", 6, 6),
        ("allreduce", "1", 2, "Float", 6, 6),
    ]
    assert {(each["Rank"], each["Group size"], each["Backend"]) for each in found} == {
        (0, 2, "gloo")
    }
    keys = ("enqueued", "completed", "last_enqueued", "last_completed")
    progress = {
        g["pid"] == first: [g[key] for key in keys]
        for g in summary["collectives"]
        if g["group"] == "1"
    }
    assert progress == {True: [2, 1, 2, 1], False: [1, 1, 1, 1]}


def test_a_worker_that_overtakes_another_groups_completes_its_own_call():
    def span(name, tid, ts, **args):
        place = {"pid": 1, "tid": tid, "ts": ts, "dur": 5}
        return {"ph": "X", "cat": "user_annotation", "name": name, "args": args, **place}

    def call(name, ts, group):
        args = {"Collective name": name, "Process Group Name": group, "Backend": "gloo", "Seq": 1}
        return span(f"collective: {name}", 1, ts, **args)

    spans = [
        call("allreduce", 0, "stuck"),
        call("barrier", 10, "quick"),
        call("reduce_scatter", 40, "renamed"),
        span("gloo:barrier", 2, 20, **{"async": True}),
        span("gloo:all_reduce", 3, 30, unfinished=True, **{"async": True}),
        span("gloo:all_reduce", 4, 50, **{"async": True}),
    ]
    Path("t.json").write_text(json.dumps({"traceEvents": spans}))
    completed = {g["group"]: g["completed"] for g in report("summary", "t.json")["collectives"]}
    assert completed == {"stuck": 0, "quick": 1, "renamed": 1}


def test_a_collective_on_the_gpu_completes_with_its_kernel():
    trace = run(PYTHON, JOBS / "nccl_standin.py", BUILD / "tests/standin")
    summary = report("summary", trace)
    (group,) = summary["collectives"]

    assert (group["enqueued"], group["completed"]) == (3, 2)
    assert summary["device"]["communication_us"] == 12


def test_exports_have_a_collectives_group_where_chakras_tools_look_for_it():
    command = (PYTHON, JOBS / "nccl_standin.py", BUILD / "tests/standin")
    trace = run(*command, flags=["--record", "gpu,graph"])

    kernels = [each["args"] for each in events(trace, "kernel")]
    assert [(each["Process Group Name"], each["Group size"]) for each in kernels] == [("0", 2)] * 3
    calls = [node for node in exported_graph(trace) if "pg_name" in node]
    assert [
        (node["name"], node["collective_name"], node["pg_name"], node["pg_size"]) for node in calls
    ] == [("c10d::allreduce_", "allreduce", "0", 2)] * 3


def test_the_backends_own_node_has_the_group_too_and_its_other_ops_have_none():
    command = job("""
        import torch.distributed as dist
        from torch.testing._internal.distributed.fake_pg import FakeStore

        dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
        backend = dist.group.WORLD._get_backend(torch.device("cpu"))

        def enqueue(tensors, *_):
            with torch.profiler.record_function("nccl:all_reduce"):
                torch.zeros(1)
            return tensors, backend.barrier(dist.BarrierOptions()).boxed()

        library = torch.library.Library("c10d", "IMPL")
        library.impl("allreduce_", enqueue, "CPU")
        dist.all_reduce(torch.ones(6))
    """)

    nodes = exported_graph(run(*command, flags=["--record", "graph"]))

    assert {n["name"] for n in nodes if "pg_name" in n} == {"c10d::allreduce_", "nccl:all_reduce"}
