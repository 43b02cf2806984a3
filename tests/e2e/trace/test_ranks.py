"""Stragglers among simulated GPU ranks."""

import sys

import pytest

from harness import ROOT, report, tracectl

sys.path.append(str(ROOT / "tests/score"))
from distributed import simulated
from judge import judge
from simulation import Cluster

pytestmark = pytest.mark.native


@pytest.mark.parametrize("job", simulated(seed=7), ids=lambda job: job.name)
def test_the_first_finding_has_the_ranks_at_fault_their_pattern_and_their_cost(job):
    facts = job.write("ranks")
    explanation = report("explain", "ranks")

    if job.is_faulty:
        mark = judge(explanation, facts)
        assert mark.is_right and mark.is_accurate, mark
        assert all(each["ranks"] in (None, job.ranks) for each in explanation["findings"])
    else:
        assert "straggler" not in {each["kind"] for each in explanation["findings"]}


@pytest.mark.parametrize("stage", range(4))
@pytest.mark.parametrize("factor", [1.3, 1.5, 2])
def test_a_pipelines_slow_stage_comes_before_the_bubble_that_any_pipeline_has(stage, factor):
    def pace(rank, _, phase):
        return factor if rank == stage and phase != "optimizer" else 1

    Cluster(4, is_pipeline=True, steps=6, pace=pace).write("ranks")

    first, *others = report("explain", "ranks")["findings"]

    assert (first["kind"], first["ranks"]) == ("straggler", [stage])
    assert not any("other ranks' traces" in (each["doubt"] or "") for each in others)


def test_the_evidence_has_the_step_that_the_job_would_take_without_its_straggler():
    Cluster(8, pause=lambda rank, _: 20_000 * (rank == 5)).write("ranks")
    healthy = Cluster(8)

    first = report("explain", "ranks")["findings"][0]

    would_take = float(first["evidence"][0].removeprefix("a step would take ").split()[0])
    assert would_take * 1000 == pytest.approx(healthy.time / healthy.steps, rel=0.03)
    assert tracectl("explain", "ranks").stdout.startswith("rank 5 reaches all_reduce 20.0 ms late")


def test_of_many_ranks_all_have_a_digest_and_a_few_are_read_in_full():
    Cluster(80, steps=5, pause=lambda rank, _: 9000 * (rank == 71)).write("ranks")

    explanation = report("explain", "ranks")

    waits = {each["rank"]: each["wait_us"] for each in explanation["digests"]}
    assert list(waits) == list(range(80)) and min(waits, key=waits.get) == 71
    assert 71 in {each["rank"] for each in explanation["processes"]}
    assert len(explanation["processes"]) < 20 and explanation["findings"][0]["ranks"] == [71]


def test_bus_bandwidth_leaves_out_the_wait_for_the_last_rank():
    Cluster(4, pause=lambda rank, _: 9000 * (rank == 1)).write("ranks")

    (all_reduce,) = report("explain", "ranks")["efficiency"]["collectives"]
    (alone,) = report("explain", "ranks/rank-0.json")["efficiency"]["collectives"]

    assert all_reduce["bus_bytes_per_s"] == pytest.approx((4 << 20) * 2 * 3 / 4 / 150e-6, rel=0.01)
    assert not all_reduce["may_hold_waits"] and alone["may_hold_waits"]
