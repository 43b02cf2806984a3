"""Other people's tools read our exports, and find in them what we do."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import json_traces
from harness import PYTHON, UNSAMPLED, report, rows, run, tracectl
from json_traces import ODD_NAMES, SAMPLE, RandomTrace, arrows, odd_trace, read
from readers import hta_reader, perfetto_reader

pytestmark = pytest.mark.readers

PROBLEMS = "SELECT name, value FROM stats WHERE value > 0 AND severity IN ('error', 'data_loss')"


def jobs():
    """The recordings, with the ranks of one job together."""
    found = {}
    for each in json_traces.recordings():
        path = each.values[0]
        if path and path.name.startswith("rank-"):
            found[path.parent] = pytest.param(path.parent, id=path.parent.name)
        else:
            found[path] = each
    return list(found.values())


def count(trace, condition):
    sql = f"SELECT count(*) AS n FROM events WHERE {condition}"
    return report("query", trace, "--sql", sql)["rows"][0]["n"]


@pytest.mark.parametrize("job", jobs())
def test_hta_gives_the_same_breakdowns_for_our_export_as_for_the_original(job):
    original = job
    if job.is_file():
        (original := Path("original")).mkdir()
        shutil.copy(job, original)
    tracectl("export", job, "-o", "t.trd")
    tracectl("export", "t.trd", "-o", "ranks/")

    expected = hta_reader.breakdowns(original)
    assert hta_reader.breakdowns("ranks") == expected
    assert any(isinstance(expected[key], list) for key in ("temporal", "overlap", "kernels"))


def test_hta_loads_a_live_capture_of_two_ranks_with_its_steps():
    Path("job.py").write_text(
        "import torch, torch.distributed as dist, tracerd\n"
        "dist.init_process_group('gloo')\n"
        "for _ in range(3):\n"
        "    dist.all_reduce(torch.ones(4).add(1))\n"
        "    tracerd.step()\n"
        "dist.destroy_process_group()\n"
    )
    torchrun = (PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone")
    trace = run(*torchrun, "--local-addr=127.0.0.1", "job.py", env={"GLOO_SOCKET_IFNAME": "lo"})
    tracectl("export", trace, "-o", "ranks/")

    ranks = hta_reader.load("ranks")
    assert sorted(ranks) == [0, 1]
    for events in ranks.values():
        assert (events["name"] == "gloo:all_reduce").sum() == 3
        assert events[events["name"] == "aten::add"]["iteration"].nunique() == 3
    sql = "SELECT rank, backend, collective, count(*) AS n FROM collectives GROUP BY 1, 2, 3"
    assert [tuple(row.values()) for row in report("query", trace, "--sql", sql)["rows"]] == [
        (0, "gloo", "all_reduce", 3),
        (1, "gloo", "all_reduce", 3),
    ]


def assert_perfetto_agrees(trace):
    tracectl("export", trace, "-o", "t.json")
    tracectl("export", trace, "-o", "t.pftrace")
    slices, flows = count(trace, "kind != 'counter'"), len(arrows(read("t.json")))
    for export in ("t.json", "t.pftrace"):
        assert perfetto_reader.query(
            export, PROBLEMS, "SELECT count(*) AS n FROM slice", "SELECT count(*) AS n FROM flow"
        ) == [[], [(slices,)], [(flows,)]], export
    return flows


@pytest.mark.parametrize("job", jobs())
def test_perfetto_finds_every_slice_and_flow_of_a_recording(job):
    flows = assert_perfetto_agrees(job)
    assert flows >= report("summary", job)["device"]["with_launch"] * 0.99


def test_perfetto_follows_a_live_capture_from_forward_to_backward_and_draws_its_counters():
    Path("job.py").write_text(
        "import torch, tracerd\n"
        "weight = torch.ones(4, requires_grad=True)\n"
        "for step in range(3):\n"
        "    with tracerd.span('train'):\n"
        "        weight.sin().sum().backward()\n"
        "    tracerd.counter('loss', step / 2)\n"
    )
    assert assert_perfetto_agrees(run(PYTHON, "job.py", flags=UNSAMPLED)) == 6

    ends = """SELECT DISTINCT a.name AS forward, b.name AS backward FROM flow
              JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in ORDER BY 1"""
    values = "SELECT name, value FROM counter JOIN counter_track t ON t.id = track_id ORDER BY ts"
    for export in ("t.json", "t.pftrace"):
        pairs, counters = perfetto_reader.query(export, ends, values)
        assert [(a, b.split()[-1]) for a, b in pairs] == [
            ("aten::sin", "SinBackward0"),
            ("aten::sum", "SumBackward0"),
        ]
        assert [value for name, value in counters if name.startswith("loss")] == [0, 0.5, 1]


def test_perfetto_gets_odd_names_and_their_arrows():
    sql = """SELECT op.name AS op, extract_arg(op.arg_set_id, '{}.note') AS note, work.name AS work
             FROM flow JOIN slice call ON call.id = slice_out
             JOIN slice op ON op.id = call.parent_id
             JOIN slice work ON work.id = slice_in ORDER BY op.ts"""
    for export, prefix in (("t.json", "args"), ("t.pftrace", "debug")):
        tracectl("export", odd_trace(), "-o", export)
        # Its JSON reader leaves the escapes of control characters as they are.
        names = [n.replace("\t", "\\t") if export == "t.json" else n for n in ODD_NAMES]
        assert perfetto_reader.query(export, sql.format(prefix)) == [[(n, n, n) for n in names]]


def test_perfetto_takes_events_that_overlap_in_any_way():
    trace = RandomTrace(1).write("random.json", 3000)
    tracectl("export", trace, "-o", "t.pftrace")

    totals = "SELECT count(*) AS n, sum(dur) AS total FROM slice WHERE dur > 0"
    timed = [event["dur"] for event in read(trace)["traceEvents"] if event.get("dur")]
    assert perfetto_reader.query("t.pftrace", PROBLEMS, totals) == [
        [],
        [(len(timed), sum(timed) * 1000)],
    ]


def pprof_flat(path, weight):
    """Each function's own weight, in the unit that it was written in."""
    flags = ["-top", "-unit=ns", "-nodefraction=0", "-nodecount=0", "-symbolize=none"]
    command = ["go", "tool", "pprof", *flags, f"-sample_index={weight}", path]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = re.findall(r"^ *(\d+)ns +\S+% +\S+% +\S+ +\S+%  (.*)$", text, re.MULTILINE)
    return {name: int(flat) for flat, name in found}


def test_pprof_finds_the_times_of_the_summary():
    tracectl("export", SAMPLE, "-o", "t.pprof")

    kernels = rows(SAMPLE, "kernel")
    assert pprof_flat("t.pprof", "gpu") == {
        name: row["total_us"] * 1000 for name, row in kernels.items()
    }
    cpu = pprof_flat("t.pprof", "cpu")
    assert (cpu["aten::add"], cpu["cudaLaunchKernel"], cpu["aten::view"]) == (15_000, 5000, 2000)


def test_pprof_gets_odd_names():
    tracectl("export", odd_trace(), "-o", "t.pb.gz")
    assert pprof_flat("t.pb.gz", "gpu") == dict.fromkeys(ODD_NAMES, 10_000)
