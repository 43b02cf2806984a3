"""Dumps of torch's flight recorder of collectives."""

import gzip
import json
import pickle
import re
import subprocess
from pathlib import Path

import pytest

from harness import JOBS, PYTHON, line_of, report, tracectl
from json_traces import recording

STANDOFFS = JOBS / "standoffs.py"


def entry(group, number, name="all_reduce", state="scheduled", size=8, **keys):
    return {
        "process_group": (group, f"{group}_parallel"),
        "pg_id": len(group),
        "collective_seq_id": number,
        "profiling_name": f"nccl:{name}",
        "time_created_ns": 10**18 + number,
        "input_sizes": [[size, 2]],
        "input_dtypes": ["Float"],
        "state": state,
        "frames": [
            {"filename": "/lib/site-packages/torch/distributed/c10d.py", "line": 9, "name": name},
            {"filename": "/job/train.py", "line": 40 + len(name), "name": "step"},
        ],
        **keys,
    }


def write_dumps(entries_by_rank, groups, encode=pickle.dumps, name="trace_{}"):
    Path("dumps").mkdir(exist_ok=True)
    for rank, entries in entries_by_rank.items():
        config = {key: {"ranks": str(ranks)} for key, ranks in groups.items() if rank in ranks}
        dump = {"version": "2.10", "pg_config": config, "entries": entries}
        Path("dumps", name.format(rank)).write_bytes(encode(dump))
    return report("explain", "dumps")


GRID = {"tp": [0, 1], "tpp": [2, 3], "data": [0, 2], "datas": [1, 3]}
ENCODINGS = {
    **{f"protocol {n}": lambda dump, n=n: pickle.dumps(dump, n) for n in range(2, 6)},
    "JSON": lambda dump: json.dumps(dump, sort_keys=True, indent=1).encode(),
    "gzip": lambda dump: gzip.compress(pickle.dumps(dump)),
}


@pytest.mark.native
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_wait_is_followed_through_groups_to_the_rank_that_waits_for_no_one(encoding):
    done = {"state": "completed"}
    entries = {
        0: [entry("tp", 5, **done), entry("data", 7)],
        1: [entry("tp", 5, **done), entry("datas", 7)],
        2: [entry("data", 6, **done), entry("tpp", 5)],
        3: [],
    }
    (hang,) = write_dumps(entries, GRID, ENCODINGS[encoding])["findings"]

    assert (hang["kind"], hang["ranks"]) == ("hang", [3])
    assert "rank 3 never entered it" in hang["text"] and hang["file"] == "/job/train.py"


@pytest.mark.native
@pytest.mark.parametrize(
    ("odd", "words", "ranks"),
    [
        ([entry("tp", 5, "broadcast")], "rank 2 in broadcast #5 (train.py:49)", [2]),
        ([entry("tp", 5, size=9)], "rank 2 in all_reduce #5 of 18 Float", [2]),
        ([entry("tp", 5)], "every rank entered it", None),
        ([entry("tp", 4, state="completed"), entry("data", 1)], "wait for each other", None),
        (None, "rank 2 left no dump", [2]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_side_of_a_standoff_is_named(odd, words, ranks):
    entries = {rank: [entry("tp", 5)] for rank in range(2)} | ({2: odd} if odd else {})

    (hang,) = write_dumps(entries, {"tp": [0, 1, 2], "data": [0, 1, 2]})["findings"]

    assert words in hang["text"] and hang["ranks"] == ranks


@pytest.mark.native
def test_sends_that_face_each_other_are_named_with_their_peers():
    entries = {r: [entry("tp", 0, f"send {r}->{1 - r}", is_p2p=True)] for r in range(2)}

    (hang,) = write_dumps(entries, GRID, name="rank{}.pkl")["findings"]

    assert all(words in hang["text"] for words in ("send 0->1", "send 1->0", "face each other"))


@pytest.mark.native
def test_dumps_of_a_job_that_was_not_stuck_show_no_hang():
    entries = {r: [entry("tp", n, retired=True) for n in range(1, 4)] for r in range(2)}

    explanation = write_dumps(entries, GRID)

    assert not explanation["findings"] and "no collective" in explanation["verdict"]["text"]
    assert report("summary", "dumps")["events"] == 6


class Hostile:
    def __reduce__(self):
        return open, ("ran", "w")


def nested(depth, width):
    value = ["x" * 100]
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.native
@pytest.mark.parametrize(
    ("value", "cut", "message"),
    [
        (Hostile(), None, "other than plain data"),
        (nested(20, 10), None, "stands for more than"),
        (nested(100, 1), None, "nests too deep"),
        ([1, 2], -3, "cut short"),
    ],
    ids=["code", "expansion", "depth", "cut"],
)
def test_a_pickle_is_read_as_data_and_within_limits(value, cut, message):
    Path("trace_0").write_bytes(pickle.dumps({"pg_config": {}, "entries": value}, 2)[:cut])

    assert message in tracectl("explain", "trace_0", status=1).stderr
    assert not Path("ran").exists()


@pytest.mark.native
@pytest.mark.parametrize(
    ("case", "guilty"), [("gpu_error_1st", [12, 14]), ("lock_gil_1st", [9, 14])]
)
def test_nvidias_injected_faults_are_found_in_exactly_their_ranks(case, guilty):
    (hang,) = report("explain", recording(f"nccl-dumps/{case}"))["findings"]
    assert hang["ranks"] == guilty


@pytest.mark.slow
@pytest.mark.parametrize(("case", "guilty"), [("absent", 2), ("left", 1)])
def test_real_gloo_dumps_agree_with_torchs_own_analyser(case, guilty):
    subprocess.run([PYTHON, STANDOFFS, case, "2"], capture_output=True, check=False)
    analyser = PYTHON, "-m", "torch.distributed.flight_recorder.fr_trace"
    theirs = subprocess.run(
        [*analyser, "pickles", "--prefix", "trace_"], capture_output=True, text=True, check=True
    )

    for folder in ("pickles", "json"):
        assert report("explain", folder)["findings"][0]["ranks"] == [guilty]
    hang = report("explain", "pickles")["findings"][0]
    assert line_of(STANDOFFS, "usual").split("/")[-1] in hang["text"]
    number = re.search(r"sequence number: (\d+)", theirs.stderr)[1]
    assert f"all_reduce #{number}" in hang["text"]
    assert re.search(rf"(missing ranks: \{{|Culprit rank ){guilty}\b", theirs.stderr), theirs.stderr
