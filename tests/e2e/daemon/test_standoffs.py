"""Ranks on gloo that wait for each other until they hang, or until their backend gives up."""

from pathlib import Path

import pytest

from harness import JOBS, PYTHON, fetch, line_of, report, snapshots, tracectl, wait_until

SCRIPT = JOBS / "standoffs.py"
pytestmark = pytest.mark.slow


def at(marker):
    return Path(line_of(SCRIPT, marker)).name


@pytest.mark.parametrize(
    ("case", "ranks", "words"),
    [
        ("left", [1], ["ranks 0, 2 in all_reduce", "rank 1 in barrier", at("usual"), at("left")]),
        ("absent", [2], ["ranks 0-1 in all_reduce", "rank 2 never entered", at("absent")]),
        ("sends", None, ["ranks 0-2 in send", "face each other", at("sends")]),
        ("groups", None, ["rank 0 in all_reduce #1 of group 2", "wait for each other"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_hang_names_each_side_and_its_line(start_daemon, spawn, case, ranks, words):
    start_daemon("--flight-recorder", "--hang-after", "3s")
    spawn(PYTHON, SCRIPT, case, 60, env={"TRACERD_JOB": "j"})
    wait_until(lambda: snapshots("hang"))

    hang = report("explain", fetch(snapshots("hang")[0]["id"]))["findings"][0]

    assert all(each in hang["text"] for each in words), hang["text"]
    assert (hang["kind"], hang["ranks"]) == ("hang", ranks)


@pytest.mark.parametrize(
    ("case", "ranks", "words"),
    [
        ("left", [1], ["rank 1 in barrier", "died of the backend's timeout"]),
        ("absent", [2], ["rank 2 never entered", "died of the backend's timeout"]),
        ("sizes", [0], ["rank 0 in all_reduce #21 of 4,096 Float", "different tensors"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_job_that_died_waiting_leads_with_what_it_waited_for(case, ranks, words):
    tracectl("run", "-o", "t.trd", "--", PYTHON, SCRIPT, case, 2)

    first, death, *_ = report("explain", "t.trd")["findings"]

    assert all(each in first["text"] for each in words), first["text"]
    assert (first["ranks"], death["kind"]) == (ranks, "death")
