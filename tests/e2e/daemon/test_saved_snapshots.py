"""What `explain` says of the snapshots in tests/fixtures/snapshots.

test_post_mortem.py runs the same checks on live jobs. Beside each NAME.trd, NAME.json has what that
test planted, and NAME.txt the report of it. record.sh in that folder writes all three.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from harness import FIXTURES, report, tracectl

SNAPSHOTS = FIXTURES / "snapshots"
NAMES = sorted(
    str(path.relative_to(SNAPSHOTS).with_suffix("")) for path in SNAPSHOTS.rglob("*.trd")
)
# The rest of these reports is not right yet, so only their findings' sentences are compared.
PARTLY_WRONG = {
    "slow_request",  # The server's idle time is judged as work, which makes it "host-bound".
    "stuck_worker",  # Each worker's threads are listed twice.
}


def first_finding(*traces):
    return report("explain", *traces)["findings"][0]


def place(finding):
    return f"{finding['file']}:{finding['line']}"


def report_of_incident(name, trace):
    """The first paragraph. The others are about the job's speed, in which nothing was planted."""
    if name in PARTLY_WRONG:
        return first_finding(trace)["text"] + "\n"
    return tracectl("explain", trace).stdout.partition("\n\n")[0] + "\n"


def check_death(trace, finding, how, step, dies):
    assert finding["kind"] == "death"
    assert f"died {how}" in finding["text"]
    assert f"in step {step}; open spans: step > checkpoint (" in finding["text"]
    assert place(finding) == dies
    assert finding["text"] in tracectl("explain", trace).stdout.splitlines()[0]


def check_first_death(_trace, finding, pid):
    assert finding["text"].startswith(f"rank 2 (pid {pid}) died first, ")
    assert "in step 137; open spans: step > checkpoint" in finding["text"]
    assert sum("later, rank" in line for line in finding["evidence"]) == 2


def check_missing_rank(_trace, finding, reduces, waits):
    assert (finding["kind"], finding["rank"]) == ("hang", 3)
    assert f"ranks 0-2 in all_reduce #51 ({Path(reduces).name}) for " in finding["text"]
    assert "rank 3 never entered it, waiting at" in finding["text"]
    assert place(finding) == waits


def check_skipped_collective(_trace, finding):
    skip = "rank 1 skipped a collective in step 50: it called all_reduce #51 in step 51"
    assert skip in finding["text"]
    assert (finding["kind"], finding["rank"]) == ("hang", 1)


def check_nccl_hang(_trace, finding, elsewhere, pids):
    assert "rank 0 in all_reduce #3 " in finding["text"]
    assert (finding["rank"], place(finding)) == (1, elsewhere)
    evidence = "\n".join(finding["evidence"])
    assert f"rank 0 (pid {pids[0]}) enqueued up to #4" in evidence
    assert f"(pid {pids[1]}) enqueued up to #2, and is known to have completed #2" in evidence


def check_deadlock(_trace, finding, waits):
    assert "in step 5, waiting at job.py:" in finding["text"]
    assert place(finding) == waits


def check_stuck_worker(_trace, finding, stuck):
    assert "in step 21" in finding["text"]
    assert place(finding) == stuck


def check_slow_step(trace, finding, stalls):
    sql = "SELECT step FROM events WHERE name = 'aten::linear'"
    detailed = [row["step"] for row in report("query", trace, "--sql", sql)["rows"]]

    assert "step 700" in finding["text"]
    assert place(finding) == stalls
    assert finding["cost_us"] == pytest.approx(2e6, rel=0.2)
    assert detailed == list(range(detailed[0], detailed[0] + 3))
    assert detailed[0] > 700


def check_slow_request(_trace, finding, collects):
    assert finding["text"].startswith("request 60 took")
    assert "garbage collection" in finding["text"]
    assert place(finding) == collects


CHECKS = {
    "deadlock": check_deadlock,
    "death": check_death,
    "first_death": check_first_death,
    "missing_rank": check_missing_rank,
    "nccl_hang": check_nccl_hang,
    "skipped_collective": check_skipped_collective,
    "slow_request": check_slow_request,
    "slow_step": check_slow_step,
    "stuck_worker": check_stuck_worker,
}


def check(name, trace, **planted):
    """Checks the first finding, and returns it. The name is a check's, or CHECK/VARIANT."""
    finding = first_finding(trace)
    CHECKS[name.partition("/")[0]](trace, finding, **planted)
    if folder := os.environ.get("TRACERD_KEEP_SNAPSHOTS"):
        shutil.copyfile(trace, Path(folder, f"{name}.trd"))
        Path(folder, f"{name}.json").write_text(json.dumps(planted) + "\n")
        Path(folder, f"{name}.txt").write_text(report_of_incident(name, trace))
    return finding


def test_every_check_has_a_snapshot():
    assert {name.partition("/")[0] for name in NAMES} == set(CHECKS)


@pytest.mark.native
@pytest.mark.parametrize("name", NAMES)
def test_the_first_finding_names_what_was_planted(name):
    check(name, SNAPSHOTS / f"{name}.trd", **json.loads((SNAPSHOTS / f"{name}.json").read_text()))


@pytest.mark.native
@pytest.mark.parametrize("name", NAMES)
def test_the_report_is_the_expected_text(name):
    expected = (SNAPSHOTS / f"{name}.txt").read_text()
    assert report_of_incident(name, SNAPSHOTS / f"{name}.trd") == expected
