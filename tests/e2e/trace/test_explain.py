"""Faults planted in real jobs: the first finding names each, and the healthy twin lacks it.

Each check reads a committed recording, and as a `timed` test one that it makes on the spot. Both
come from tests/fixtures/recordings/scenes.py.
"""

import functools
import json
import os
import statistics
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import FIXTURES, job, line_of, report, run_once, tracectl

RECORDED = FIXTURES / "recordings"
LIVE_SEED = int(os.environ.get("TRACERD_SEED", "0"))
COMMITTED = pytest.param("recorded", marks=pytest.mark.native)
LIVE = pytest.param("live", marks=pytest.mark.timed)
on_both_lines = pytest.mark.parametrize("variant", [0, 1])


@dataclass
class Scene:
    """The recordings of one job, with what the job knew of itself."""

    name: str
    directory: Path
    seed: int
    # A busy machine makes slow steps, requests and workers of its own, which live checks allow.
    is_live: bool

    def trace(self, twin=""):
        return self.directory / f"{self.name}-{self.seed}{twin}.trd"

    def facts(self):
        return json.loads(self.trace().with_suffix(".json").read_text())

    def place(self, marker):
        return json.loads((self.directory / "places.json").read_text())[marker]


@pytest.fixture(scope="module", params=[COMMITTED, LIVE])
def scenes(request, tmp_path_factory):
    @functools.cache
    def record(name):
        directory = tmp_path_factory.mktemp(name)
        return run_once(RECORDED / "scenes.py", directory, name, str(LIVE_SEED))

    def find(name, variant=0):
        if request.param == "live":
            return Scene(name, record(name), LIVE_SEED + variant, is_live=True)
        return Scene(name, RECORDED / name, variant, is_live=False)

    return find


def place_of(finding):
    return f"{finding['file']}:{finding['line']}"


def near(seconds):
    return pytest.approx(seconds * 1e6, rel=0.2)


def first_finding(scene, kind, marker):
    """Returns it with the job's own facts, after checking its kind, its line and its twin."""
    place = scene.place(f"{marker} {scene.seed % 2}")
    first = report("explain", scene.trace())["findings"][0]
    assert (first["kind"], place_of(first)) == (kind, place), first
    assert Path(place).name in first["text"]
    assert first["advice"]
    for finding in report("explain", scene.trace("-healthy"))["findings"]:
        assert place_of(finding) != place, finding
        if finding["kind"] == kind:
            assert scene.is_live, finding
            assert finding["each_us"] < first["each_us"] / 2, finding
    return first, scene.facts()


@on_both_lines
def test_a_periodic_input_stall_is_traced_to_the_workers_line(scenes, variant):
    scene = scenes("stalling_input", variant)
    first, facts = first_finding(scene, "input", "input")

    assert first["text"].startswith(f"every {facts['period']}th step waits")
    function = ["read_shard", "decode_image"][scene.seed % 2]
    assert f"for DataLoader worker {facts['worker']} in {function}, faults.py:" in first["text"]
    assert first["each_us"] == pytest.approx(statistics.median_low(facts["times"]) * 1e6, rel=0.1)
    assert first["cost_us"] == near(sum(facts["times"]))
    lead = tracectl("explain", scene.trace()).stdout.splitlines()[0]
    assert lead == first["text"]


@on_both_lines
def test_a_slow_backward_op_is_traced_to_its_forward_line(scenes, variant):
    scene = scenes("slow_backward", variant)
    first, facts = first_finding(scene, "dominant_op", "backward")

    assert first["text"].startswith("backward is ")
    assert f"SelectBackward0, {facts['rows']} calls per step" in first["text"]
    assert first["cost_us"] == near(sum(facts["times"][-first["count"] :]))


@on_both_lines
def test_a_leak_is_told_from_temporaries_caches_and_optimizer_state(scenes, variant):
    scene = scenes("leak", variant)
    first, facts = first_finding(scene, "memory_growth", "leak")

    assert first["bytes_per_step"] == pytest.approx(facts["bytes_per_step"], rel=0.2)
    for twin, leaks in [("", 1), ("-healthy", 0)]:
        findings = report("explain", scene.trace(twin))["findings"]
        assert [each["kind"] for each in findings].count("memory_growth") == leaks


@on_both_lines
def test_a_slow_request_is_traced_to_the_collection_that_it_started(scenes, variant):
    scene = scenes("slow_request", variant)
    first, facts = first_finding(scene, "slow_request", "collect")

    assert int(first["text"].split()[1]) % facts["period"] == facts["period"] // 2
    assert "in garbage collection, started at" in first["text"]
    assert first["cost_us"] == near(sum(facts["times"]))
    assert any("stalled by the same pause" in line for line in first["evidence"])
    findings = report("explain", scene.trace())["findings"]
    assert "gc" not in [each["kind"] for each in findings]


@on_both_lines
def test_collections_in_training_are_counted_once(scenes, variant):
    scene = scenes("collections", variant)
    first, facts = first_finding(scene, "gc", "collect")

    assert first["text"].startswith(f"every {facts['period']}th step pauses")
    assert first["cost_us"] == near(sum(facts["times"]))
    explanation = report("explain", scene.trace())
    assert [place_of(each) for each in explanation["findings"]].count(place_of(first)) == 1
    (process,) = explanation["processes"]
    assert sum(process["causes_us"].values()) == pytest.approx(process["judged_us"])


@on_both_lines
def test_one_slow_step_is_traced_to_a_line_that_runs_no_op(scenes, variant):
    scene = scenes("slow_step", variant)
    first, facts = first_finding(scene, "slow_step", "outlier")

    assert first["cost_us"] == near(sum(facts["times"]))


@on_both_lines
def test_a_needless_copy_is_a_layout_conversion(scenes, variant):
    scene = scenes("layout", variant)
    first, facts = first_finding(scene, "layout", "layout")

    assert first["cost_us"] == near(sum(facts["times"][-first["count"] :]))


@on_both_lines
def test_recompilation_is_told_from_the_first_compilation(scenes, variant):
    scene = scenes("recompilation", variant)
    first, facts = first_finding(scene, "recompilation", "recompile")

    assert first["count"] == 3
    assert first["cost_us"] == near(sum(facts["times"]))


@on_both_lines
def test_a_straggler_is_named_and_the_ranks_that_wait_are_not(scenes, variant):
    scene = scenes("straggler", variant)
    explanation = report("explain", scene.trace())
    first, facts = explanation["findings"][0], scene.facts()
    place = scene.place(f"straggler {scene.seed % 2}")

    assert (first["kind"], first["rank"], place_of(first)) == ("straggler", facts["rank"], place)
    assert first["text"].startswith(f"rank {facts['rank']} reaches all_reduce")
    assert first["each_us"] == near(statistics.median(facts["times"]))
    assert first["cost_us"] == near(sum(facts["times"][2 - scene.seed % 2 :]))
    assert first["evidence"][1].endswith(Path(scene.place("backward")).name)
    assert explanation["verdict"]["bound"] == "host"
    assert explanation["critical_path"]["rank"] == facts["rank"]
    for finding in report("explain", scene.trace("-healthy"))["findings"]:
        if finding["kind"] == "straggler":
            assert scene.is_live, finding
            assert finding["cost_us"] < first["cost_us"] / 4, finding


@pytest.mark.parametrize(
    ("trace", "usual", "rare", "steps"),
    [
        ("shapes.trd", "decode", "prefill", (54, 6)),
        ("lines.trd", "record_kinds, {decode}", "record_kinds, {prefill}", (54, 6)),
        ("evaluation.trd", "training", "training with evaluation", (36, 4)),
    ],
    ids=["shapes", "lines", "evaluation"],
)
def test_steps_of_different_kinds_are_judged_apart(scenes, trace, usual, rare, steps):
    scene = scenes("kinds")
    lines = {marker: Path(scene.place(marker)).name for marker in ("decode", "prefill")}
    explanation = report("explain", scene.directory / trace)
    (process,) = explanation["processes"]
    first, second = process["kinds"]

    assert (first["name"], second["name"]) == (usual.format(**lines), rare.format(**lines))
    assert (first["steps"] + process["warm_up_steps"] - 1, second["steps"]) == steps
    assert second["median_us"] > 2 * first["median_us"]
    for finding in explanation["findings"]:
        if finding["kind"] == "slow_step":
            assert scene.is_live, finding
            assert finding["count"] < second["steps"] - 1, finding


def test_python_that_takes_most_of_every_step_is_traced_to_its_line(scenes):
    scene = scenes("steady_python")
    first = report("explain", scene.directory / "steady_python.trd")["findings"][0]

    assert (first["kind"], place_of(first)) == ("python", scene.place("slow"))
    assert first["each_us"] == near(0.05)


@pytest.mark.parametrize("server", ["HTTPServer", "ThreadingHTTPServer"])
def test_a_servers_wait_for_requests_is_left_out_and_its_own_waits_are_not(scenes, server):
    explanation = report("explain", scenes("servers").directory / f"{server}.trd")
    (kind,) = explanation["processes"][0]["kinds"]

    assert 60_000 < kind["median_us"] < 200_000
    assert any(note.startswith("left out as idle: 2.") for note in explanation["notes"])


def test_a_line_in_an_installed_package_is_followed_to_the_users_own(scenes):
    scene = scenes("package")
    first = report("explain", scene.directory / "package.trd")["findings"][0]

    assert place_of(first) == scene.place("own")
    assert first["evidence"][-1].endswith("tokens.py:2, of the package tokens")


def test_a_bare_run_ends_with_the_top_finding_and_its_line():
    """The live smoke test. Its stalls are hundreds of times as long as the steps' own work."""
    source = """
        import time
        class Slow:
            def __len__(self):
                return 40
            def __getitem__(self, index):
                time.sleep(0.3 if index % 10 == 9 else 0)  # slow
                return torch.ones(2)
        model = torch.nn.Linear(2, 2)
        for batch in torch.utils.data.DataLoader(Slow(), num_workers=2, prefetch_factor=1):  # loop
            model(batch)
    """
    command = job(source)
    closing = tracectl("run", "-o", "t.trd", "--", *command).stderr
    first = report("explain", "t.trd")["findings"][0]

    assert "\ninput-bound: waiting for the DataLoader" in closing
    assert f"\n1. {first['text']}\n" in closing
    assert "for DataLoader worker 1" in first["text"]
    assert place_of(first) == line_of(command[1], "slow")
    assert first["evidence"][0].endswith(Path(line_of(command[1], "loop")).name)
