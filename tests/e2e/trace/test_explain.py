"""Faults planted in real jobs: the first finding names each, and the healthy twin lacks it."""

import json
import os
import statistics
from pathlib import Path

import pytest

from harness import JOBS, PYTHON, job, line_of, report, run, run_once, tracectl

pytestmark = pytest.mark.timed

# Two in a row plant each fault on both of its lines.
SEEDS = [int(os.environ.get("TRACERD_SEED", "0")) + offset for offset in range(2)]
FAULTS = JOBS / "faults.py"
by_seed = pytest.mark.parametrize("seed", SEEDS)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return run_once(FAULTS.name, tmp_path_factory.mktemp("faults"), *map(str, SEEDS))


def place_of(finding):
    return f"{finding['file']}:{finding['line']}"


def near(seconds):
    return pytest.approx(seconds * 1e6, rel=0.2)


def first_finding(recorded, fault, seed, kind, marker):
    """Returns it with the job's own facts, after checking its kind, its line and its twin."""
    place = line_of(FAULTS, f"{marker} {seed % 2}")
    first = report("explain", recorded / f"{fault}-{seed}.trd")["findings"][0]
    assert (first["kind"], place_of(first)) == (kind, place), first
    assert Path(place).name in first["text"]
    assert first["advice"]
    for finding in report("explain", recorded / f"{fault}-{seed}-healthy.trd")["findings"]:
        assert place_of(finding) != place, finding
        # A busy machine makes slow steps, requests and workers of its own.
        assert finding["kind"] != kind or finding["each_us"] < first["each_us"] / 2, finding
    return first, json.loads((recorded / f"{fault}-{seed}.json").read_text())


@by_seed
def test_a_periodic_input_stall_is_traced_to_the_workers_line(recorded, seed):
    first, facts = first_finding(recorded, "stalling_input", seed, "input", "input")

    assert first["text"].startswith(f"every {facts['period']}th step waits")
    function = ["read_shard", "decode_image"][seed % 2]
    assert f"for DataLoader worker {facts['worker']} in {function}, faults.py:" in first["text"]
    assert first["each_us"] == pytest.approx(statistics.median_low(facts["times"]) * 1e6, rel=0.1)
    assert first["cost_us"] == near(sum(facts["times"]))
    lead = tracectl("explain", recorded / f"stalling_input-{seed}.trd").stdout.splitlines()[0]
    assert lead.endswith(f"-bound; {first['text']}")


@by_seed
def test_a_slow_backward_op_is_traced_to_its_forward_line(recorded, seed):
    first, facts = first_finding(recorded, "slow_backward", seed, "dominant_op", "backward")

    assert first["text"].startswith("backward is ")
    assert f"SelectBackward0, {facts['rows']} calls per step" in first["text"]
    assert first["cost_us"] == near(sum(facts["times"][-first["count"] :]))


@by_seed
def test_a_leak_is_told_from_temporaries_caches_and_optimizer_state(recorded, seed):
    first, facts = first_finding(recorded, "leak", seed, "memory_growth", "leak")

    assert first["bytes_per_step"] == pytest.approx(facts["bytes_per_step"], rel=0.2)
    for twin, leaks in [("", 1), ("-healthy", 0)]:
        findings = report("explain", recorded / f"leak-{seed}{twin}.trd")["findings"]
        assert [each["kind"] for each in findings].count("memory_growth") == leaks


@by_seed
def test_a_slow_request_is_traced_to_the_collection_that_it_started(recorded, seed):
    first, facts = first_finding(recorded, "slow_request", seed, "slow_request", "collect")

    assert int(first["text"].split()[1]) % facts["period"] == facts["period"] // 2
    assert "in garbage collection, started at" in first["text"]
    assert first["cost_us"] == near(sum(facts["times"]))
    assert any("stalled by the same pause" in line for line in first["evidence"])
    findings = report("explain", recorded / f"slow_request-{seed}.trd")["findings"]
    assert "gc" not in [each["kind"] for each in findings]


@by_seed
def test_collections_in_training_are_counted_once(recorded, seed):
    first, facts = first_finding(recorded, "collections", seed, "gc", "collect")

    assert first["text"].startswith(f"every {facts['period']}th step pauses")
    assert first["cost_us"] == near(sum(facts["times"]))
    explanation = report("explain", recorded / f"collections-{seed}.trd")
    assert [place_of(each) for each in explanation["findings"]].count(place_of(first)) == 1
    (process,) = explanation["processes"]
    assert sum(process["causes_us"].values()) == pytest.approx(process["judged_us"])


@by_seed
def test_one_slow_step_is_traced_to_a_line_that_runs_no_op(recorded, seed):
    first, facts = first_finding(recorded, "slow_step", seed, "slow_step", "outlier")

    assert first["cost_us"] == near(sum(facts["times"]))


@by_seed
def test_a_needless_copy_is_a_layout_conversion(recorded, seed):
    first, facts = first_finding(recorded, "layout", seed, "layout", "layout")

    assert first["cost_us"] == near(sum(facts["times"][-first["count"] :]))


@by_seed
def test_recompilation_is_told_from_the_first_compilation(recorded, seed):
    first, facts = first_finding(recorded, "recompilation", seed, "recompilation", "recompile")

    assert first["count"] == 3
    assert first["cost_us"] == near(sum(facts["times"]))


@by_seed
def test_a_straggler_is_named_and_the_ranks_that_wait_are_not(seed):
    def explain(twin):
        Path("store").unlink(missing_ok=True)
        command = PYTHON, JOBS / "straggler.py", seed, twin
        flags = ["--skip-steps", 1, "--record", "ops,stacks," + ["samples", "python"][seed % 2]]
        return report("explain", run(*command, flags=flags, env={"GLOO_SOCKET_IFNAME": "lo"}))

    explanation = explain("planted")
    first, facts = explanation["findings"][0], json.loads(Path("facts.json").read_text())
    place = line_of(JOBS / "straggler.py", f"straggler {seed % 2}")

    assert (first["kind"], first["rank"], place_of(first)) == ("straggler", facts["rank"], place)
    assert first["text"].startswith(f"rank {facts['rank']} reaches all_reduce")
    assert first["each_us"] == near(statistics.median(facts["times"]))
    assert first["cost_us"] == near(sum(facts["times"][2 - seed % 2 :]))
    assert first["evidence"][0].endswith(Path(line_of(JOBS / "straggler.py", "backward")).name)
    assert explanation["verdict"]["bound"] == "host"
    assert explanation["critical_path"]["rank"] == facts["rank"]
    for finding in explain("healthy")["findings"]:
        assert finding["kind"] != "straggler" or finding["cost_us"] < first["cost_us"] / 4


@pytest.mark.parametrize(
    ("trace", "usual", "rare", "steps"),
    [
        ("shapes.trd", "decode", "prefill", (54, 6)),
        ("lines.trd", None, "record_kinds, " + Path(line_of(FAULTS, "prefill")).name, (54, 6)),
        ("evaluation.trd", "training", "training with evaluation", (36, 4)),
    ],
)
def test_steps_of_different_kinds_are_judged_apart(recorded, trace, usual, rare, steps):
    explanation = report("explain", recorded / trace)
    (process,) = explanation["processes"]
    first, second = process["kinds"]

    assert (first["name"], second["name"]) == (usual or first["name"], rare)
    assert (first["steps"] + process["warm_up_steps"] - 1, second["steps"]) == steps
    assert second["median_us"] > 2 * first["median_us"]
    for finding in explanation["findings"]:
        assert finding["kind"] != "slow_step" or finding["count"] < second["steps"] - 1


def test_run_ends_with_the_top_finding_and_says_what_would_tell_more():
    source = """
        import time
        class Slow:
            def __len__(self):
                return 40
            def __getitem__(self, index):
                time.sleep(0.3 if index % 10 == 9 else 0)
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
    assert place_of(first) == line_of(command[1], "loop")
    assert "--record ops,stacks,samples" in first["advice"]


def test_python_that_takes_most_of_every_step_is_traced_to_its_line():
    source = """
        import time
        model = torch.nn.Linear(2, 2)
        for _ in range(20):
            model(torch.ones(2))
            time.sleep(0.05)  # slow
    """
    command = job(source)
    first = report("explain", run(*command, flags=["--record", "stacks,samples"]))["findings"][0]

    assert (first["kind"], place_of(first)) == ("python", line_of(command[1], "slow"))
    assert first["each_us"] == near(0.05)


SERVER = """
    import http.server, threading, time, urllib.request
    model = torch.nn.Linear(2, 2)
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(0.04)
            model(torch.ones(2))
            time.sleep(0.04)
            self.send_response(200)
            self.end_headers()
    server = http.server.{}(("127.0.0.1", 0), Handler)
    def ask():
        for _ in range(9):
            urllib.request.urlopen(f"http://127.0.0.1:{{server.server_port}}").close()
            time.sleep(0.3)
        server.shutdown()
    threading.Thread(target=ask).start()
    server.serve_forever()
"""


@pytest.mark.parametrize("server", ["HTTPServer", "ThreadingHTTPServer"])
def test_a_servers_wait_for_requests_is_left_out_and_its_own_waits_are_not(server):
    trace = run(*job(SERVER.format(server)), flags=["--record", "stacks,samples"])
    explanation = report("explain", trace)
    (kind,) = explanation["processes"][0]["kinds"]

    assert 60_000 < kind["median_us"] < 200_000
    assert any(note.startswith("left out as idle: 2.") for note in explanation["notes"])


def test_a_line_in_an_installed_package_is_followed_to_the_users_own():
    Path("site-packages").mkdir()
    Path("site-packages/tokens.py").write_text("import time\ndef encode(): time.sleep(0.05)\n")
    source = """
        import os, sys
        sys.path.append(os.path.abspath("site-packages"))
        import tokens
        def collate(batch):
            tokens.encode()  # own
            return torch.ones(2)
        model = torch.nn.Linear(2, 2)
        for batch in torch.utils.data.DataLoader(range(12), collate_fn=collate):
            model(batch)
    """
    command = job(source)
    first = report("explain", run(*command, flags=["--record", "stacks,samples"]))["findings"][0]

    assert place_of(first).endswith("site-packages/tokens.py:2")
    own = Path(line_of(command[1], "own")).name
    assert first["evidence"][-1] == f"your code reaches that line from collate, {own}"
