"""Compares an explanation with what is known of its job."""

import re
from dataclasses import dataclass
from pathlib import Path

TOLERANCE = 0.25
LARGE_SHARE = 0.1


@dataclass
class Mark:
    is_right: bool  # the first finding is the cause; of a healthy job, there is no false alarm
    is_sure: bool = False
    ratio: "float | None" = None  # of its cost or its rate to the true one
    text: str = ""

    @property
    def is_accurate(self):
        return self.ratio is not None and abs(self.ratio - 1) <= TOLERANCE


def names_cause(finding, facts):
    places = set(re.findall(r"[\w.]+\.py:\d+", finding["text"]))
    if finding["file"]:
        places.add(f"{Path(finding['file']).name}:{finding['line']}")
    if facts.get("leak") and finding["kind"] != "memory_growth":
        return False
    if facts.get("words", "") not in finding["text"]:
        return False
    if "ranks" in facts and finding["ranks"] != facts["ranks"]:
        return False
    return finding["kind"] in facts["kinds"] or bool(places & set(facts["culprits"]))


def ratio_to_truth(finding, explanation, facts):
    """Costs are compared as shares, since a snapshot may hold only a part of the run."""
    if finding["kind"] == "memory_growth":
        return finding["bytes_per_step"] / facts["leak"] if facts.get("leak") else None
    if finding["kind"] in ("start_up", "ending"):
        return finding["cost_us"] / 1e6 / facts["edge_s"]
    if explanation["server"]:
        return finding["share"] / facts["share"] if facts.get("share", 0) > 0 else None
    judged = max(process["judged_us"] for process in explanation["processes"])
    return finding["cost_us"] / judged / facts["share"] if facts.get("share", 0) > 0 else None


def judge(explanation, facts):
    findings = explanation["findings"]
    if not facts["is_faulty"]:
        alarms = [each for each in findings if not each["doubt"] and each["share"] >= LARGE_SHARE]
        alarms += [each for each in findings if not each["doubt"] and each["bytes_per_step"]]
        return Mark(
            not alarms, bool(alarms), text=(alarms or findings or [{"text": ""}])[0]["text"]
        )
    if not findings:
        return Mark(False, text="no finding")
    first = findings[0]
    is_right = names_cause(first, facts)
    ratio = ratio_to_truth(first, explanation, facts) if is_right else None
    return Mark(is_right, not first["doubt"], ratio, first["text"])
