"""The files of a profiler's cycles are read as the one process that wrote them."""

import shutil
from pathlib import Path

import pytest

from harness import report, tracectl
from json_traces import launch, read, span, write

STEP_US = 1000
CYCLE_US = 100 * STEP_US


def cycle(path, index, first_step=None, pid=1, rank=0, gpu=True, **keys):
    """Three steps, each with an op that is named after the cycle. Ids restart in each file."""
    first_step = 10 * index if first_step is None else first_step
    events = []
    for i in range(3):
        at = index * CYCLE_US + i * STEP_US
        events += [
            span(f"ProfilerStep#{first_step + i}", at, STEP_US, "user_annotation", pid),
            span(f"op{index}", at + 10, 100, pid=pid),
        ]
        if gpu:
            call, kernel = launch(f"kernel{index}", at + 20, i + 1)
            events += [{**call, "pid": pid}, kernel]
    Path(path).parent.mkdir(exist_ok=True)
    return write(path, events, distributedInfo={"rank": rank, "world_size": 2}, **keys)


def query(sql, trace="logs"):
    return [tuple(row.values()) for row in report("query", trace, "--sql", sql)["rows"]]


def exported(trace="logs"):
    tracectl("export", trace, "-o", "out.json")
    return read("out.json")


def coverage(trace="logs"):
    ((_, process),) = exported(trace)["tracerd"]["processes"]
    return {
        source: [(each["start"] // 1000, each["end"] // 1000) for each in intervals]
        for source, intervals in process["coverage"].items()
    }


def test_each_rank_is_one_process_with_all_of_its_steps():
    for rank in range(2):
        for name, index in (("a", 2), ("b", 0), ("c", 1)):
            cycle(f"logs/{name}{rank}.json", index, pid=100 + rank, rank=rank)

    assert query("SELECT rank, pid FROM processes ORDER BY rank") == [(0, 100), (1, 101)]
    steps = query("SELECT step FROM steps WHERE rank = 1 ORDER BY start_ns")
    assert [step for (step,) in steps] == [0, 1, 2, 10, 11, 12, 20, 21, 22]
    assert len(report("tree", "logs", "--rank", 0)["threads"]) == 1


def test_ids_stay_apart_and_each_kernel_keeps_its_op():
    for index in range(3):
        cycle(f"logs/{index}.json", index)

    assert query("SELECT count(id), count(DISTINCT id) FROM events") == [(18, 18)]
    assert query("SELECT name, op, count(DISTINCT correlation) FROM kernels GROUP BY 1, 2") == [
        (f"kernel{index}", f"op{index}", 3) for index in range(3)
    ]
    assert query("SELECT count(DISTINCT correlation) FROM kernels") == [(9,)]


@pytest.mark.parametrize("gpu", [False, True])
def test_the_time_between_cycles_is_not_covered(gpu):
    for index in range(2):
        cycle(f"logs/{index}.json", index, gpu=gpu)

    cycles = [(0, 3 * STEP_US), (CYCLE_US, CYCLE_US + 3 * STEP_US)]
    assert coverage() == dict.fromkeys(["spans", "ops", "gpu"][: 2 + gpu], cycles)


def test_a_later_cycle_joins_those_that_were_converted_before():
    for index in range(2):
        cycle(f"first/{index}.json", index)
    cycle("logs/2.json", 2)
    tracectl("export", "first", "-o", "logs/first.trd")

    assert [start for start, _ in coverage()["ops"]] == [0, CYCLE_US, 2 * CYCLE_US]


@pytest.mark.parametrize(
    "other",
    [
        {"pid": 2},
        {"rank": 1},
        {"host_name": "other"},
        {"first_step": 0},
        {"first_step": 2},
        {"index": 0, "first_step": 10},
    ],
    ids=str,
)
def test_files_of_another_process_or_run_stay_apart(other):
    cycle("logs/a.json", 0, host_name="one")
    cycle("logs/b.json", **{"index": 1, "host_name": "one", **other})

    assert len(report("info", "logs")["traces"]) == 2


def test_two_runs_with_one_pid_each_keep_their_own_cycles():
    for index in range(4):
        cycle(f"logs/{index}.json", index, first_step=10 * (index % 2))

    ops = query("SELECT DISTINCT process, op FROM kernels ORDER BY 1, 2")
    assert ops == [(0, "op0"), (0, "op1"), (1, "op2"), (1, "op3")]


def test_diff_compares_two_cycles_of_one_process():
    before, after = cycle("a.json", 0), cycle("b.json", 1)
    shutil.copy(before, "copy.json")

    assert "op1" in tracectl("diff", before, after, "--json").stdout
    assert "op1" not in tracectl("diff", before, "copy.json", "--json").stdout
