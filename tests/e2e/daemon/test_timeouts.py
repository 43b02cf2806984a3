"""Ranks on gloo that wait for each other until their backend gives up."""

import pytest

from harness import JOBS, PYTHON, report, tracectl

SCRIPT = JOBS / "standoffs.py"
pytestmark = pytest.mark.slow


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
