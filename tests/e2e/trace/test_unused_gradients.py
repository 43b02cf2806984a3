"""`explain` finds backward work for gradients that no optimizer uses, and no other."""

from pathlib import Path

import pytest

from harness import line_of, report, run_once

JOB = Path(__file__).with_name("gradient_loops.py")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return run_once(JOB, tmp_path_factory.mktemp("gradients"))


def found_in(trace):
    findings = report("explain", trace)["findings"]
    return [each for each in findings if each["kind"] == "unused_gradients"]


@pytest.mark.parametrize("name", ["unfrozen", "cleared_last", "accumulating_unfrozen"])
def test_a_backbone_that_no_optimizer_has_is_named(recorded, name):
    (finding,) = found_in(recorded / f"{name}.trd")

    assert f"{finding['file']}:{finding['line']}" == line_of(JOB, "features")
    assert "sets 2 gradients anew, and then adds 6 to" in finding["evidence"][0]
    assert "second optimizer" not in (finding["doubt"] or "")


@pytest.mark.parametrize("name", ["unfrozen", "accumulating_unfrozen"])
def test_the_cost_is_the_backward_time_of_that_line(recorded, name):
    trace = recorded / f"{name}.trd"
    rows = report("summary", trace, "--by", "line", "--top", "1")["rows"]

    # The first of the 20 steps may be left out as warm-up.
    assert 0.6 < found_in(trace)[0]["cost_us"] / rows[0]["backward_us"] < 1.05


def test_a_generator_that_was_not_detached_is_named_with_a_doubt(recorded):
    (finding,) = found_in(recorded / "attached_gan.trd")

    assert f"{finding['file']}:{finding['line']}" == line_of(JOB, "fakes")
    assert "second optimizer" in finding["doubt"]


@pytest.mark.parametrize(
    "name", ["frozen", "whole", "accumulating", "zeroed", "two_losses", "reentrant", "gan"]
)
def test_gradients_that_are_used_are_no_finding(recorded, name):
    assert found_in(recorded / f"{name}.trd") == []
