"""Replays recordings of the score's jobs. `record.py score` makes them again."""

import json
import runpy

import pytest

from harness import FIXTURES, ROOT, report

pytestmark = pytest.mark.native
RECORDED = FIXTURES / "recordings/score"
judge = runpy.run_path(str(ROOT / "tests/score/judge.py"))["judge"]
NAMES = sorted(path.stem for path in RECORDED.glob("*.trd"))
FAULTY = [n for n in NAMES if json.loads((RECORDED / f"{n}.json").read_text())["is_faulty"]]
UNDERSTATED = pytest.mark.xfail(
    strict=True, reason="samples do not see all that a busy thread costs the GIL's other users"
)


def judged(name):
    explanation = report("explain", RECORDED / f"{name}.trd")
    return judge(explanation, json.loads((RECORDED / f"{name}.json").read_text())), explanation


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[UNDERSTATED] * (n == "cnn-Monitor-flight")) for n in FAULTY]
)
def test_the_first_finding_has_its_true_cost(name):
    mark, _ = judged(name)
    assert mark.is_accurate, mark


@pytest.mark.parametrize("name", NAMES)
def test_the_first_finding_is_the_cause_and_a_healthy_job_has_no_alarm(name):
    mark, explanation = judged(name)

    assert mark.is_right, mark
    for process in explanation["processes"]:
        assert min(process["run_us"].values()) >= 0
        assert sum(process["run_us"].values()) >= process["judged_us"] * 0.999


def test_the_judge_fails_a_wrong_line_a_wrong_cost_and_a_false_alarm():
    facts = json.loads((RECORDED / "numpy-Tracker-flight.json").read_text())
    explanation = report("explain", RECORDED / "numpy-Tracker-flight.trd")

    assert not judge(explanation, facts | {"culprits": ["faults.py:1"]}).is_right
    assert not judge(explanation, facts | {"share": facts["share"] * 2}).is_accurate
    assert not judge(explanation, facts | {"is_faulty": False}).is_right
