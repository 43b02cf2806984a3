"""Replays recordings of the score's jobs. `record.py score` makes them again."""

import json
import runpy

import pytest

from harness import FIXTURES, ROOT, report

pytestmark = pytest.mark.native
RECORDED = FIXTURES / "recordings/score"
judge = runpy.run_path(str(ROOT / "tests/score/judge.py"))["judge"]


@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDED.glob("*.trd")))
def test_the_first_finding_is_the_cause_at_its_true_cost_and_a_healthy_job_has_no_alarm(name):
    facts = json.loads((RECORDED / f"{name}.json").read_text())
    explanation = report("explain", RECORDED / f"{name}.trd")
    mark = judge(explanation, facts)

    assert mark.is_right, mark
    assert mark.is_accurate or not facts["is_faulty"], mark
    for process in explanation["processes"]:
        assert min(process["run_us"].values()) >= 0
        assert sum(process["run_us"].values()) >= process["judged_us"] * 0.999


def test_the_judge_fails_a_wrong_line_a_wrong_cost_and_a_false_alarm():
    facts = json.loads((RECORDED / "numpy-Tracker-flight.json").read_text())
    explanation = report("explain", RECORDED / "numpy-Tracker-flight.trd")

    assert not judge(explanation, facts | {"culprits": ["faults.py:1"]}).is_right
    assert not judge(explanation, facts | {"share": facts["share"] * 2}).is_accurate
    assert not judge(explanation, facts | {"is_faulty": False}).is_right
