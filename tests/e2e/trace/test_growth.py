"""What reading and exporting cost must grow no faster than the trace."""

import gzip
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, PATIENCE_S, counts, events, tracectl
from json_traces import span, write

# A child's peak begins at that of its parent, so a small parent has to measure it.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_kib(*arguments):
    command = [sys.executable, "-S", "-c", MEASURE, BUILD / "bin/tracectl", *arguments]
    return int(subprocess.check_output(command, timeout=PATIENCE_S))


@pytest.mark.parametrize("op", ["aten::add", "stage_{}::forward"])
def test_the_memory_of_diff_is_linear_in_processes(op):
    def peak(processes):
        write("t.json", [span(op.format(n), n, 1, pid=n + 2) for n in range(processes)])
        return peak_kib("diff", "t.json", "t.json")

    assert peak(3000) < 3 * peak(1000)


def requests(count):
    """All are under way at once on one thread, and none lies within another."""
    return [span("request", n, count, "user_annotation") for n in range(count)]


def test_a_deep_stack_is_cut_and_keeps_its_weight_and_innermost_frame():
    depth = 3000
    write("t.json", [span(f"f{n}", n, 2 * (depth - n)) for n in range(depth)])
    warning = tracectl("export", "t.json", "-o", "t.folded").stderr
    stacks = dict(line.rsplit(" ", 1) for line in Path("t.folded").read_text().splitlines())

    assert "stacks deeper than 1,024 frames" in warning
    outer = ";".join(f"f{n}" for n in range(1024))
    assert stacks[outer] == stacks[f"{outer};(frames left out);f{depth - 1}"] == "2000"
    assert sum(map(int, stacks.values())) == 2 * depth * 1000


def test_a_stack_at_the_limit_is_whole():
    write("t.json", requests(1024))

    assert "deeper" not in tracectl("export", "t.json", "-o", "t.folded").stderr
    assert "left out" not in Path("t.folded").read_text()


@pytest.mark.parametrize(
    ("command", "output"), [("export", "t.folded"), ("export", "t.pprof"), ("report", "t.html")]
)
def test_the_size_of_a_profile_is_linear_in_concurrent_requests(command, output):
    def size(count):
        tracectl(command, write("t.json", requests(count)), "-o", output)
        data = Path(output).read_bytes()
        data = gzip.decompress(data) if output == "t.pprof" else data
        assert b"(frames left out)" in data
        return len(data)

    assert size(6000) < 4 * size(1500)


def test_an_overlapping_event_takes_the_first_lane_that_it_fits():
    times = [(0, 10), (1, 20), (2, 30), (3, 40), (4, 50), (5, 25), (15, 60), (21, 70), (26, 29)]
    write("t.json", [span(str(start), start, end - start) for start, end in times])
    tids = [event["tid"] for event in events("t.json", "cpu_op")]

    assert [sorted(set(tids)).index(tid) for tid in tids] == [0, 1, 2, 3, 4, 2, 0, 1, 0]


def test_redaction_replaces_the_longest_name_and_only_whole_words():
    homes = [span(f"/home/{user}/a", 0, 1) for user in ("ana", "ana.lee", "-bo")]
    write("t.json", [*homes, span("ana.lee ana.leek banana ana-ana -bo x-bo", 5, 1)])
    tracectl("export", "t.json", "--redact", "-o", "t.trd")

    assert counts("t.trd") == {"a": 3, "user user.leek banana user-user user x-bo": 1}


LARGE = {
    "users": lambda: [span(f"read /home/user{n}/{n}.png", n, 1) for n in range(150_000)],
    "slashes": lambda: [span("op", 0, 1, blob="Ab/" * 1_000_000)],
    "frames": lambda: [span("op", 0, 1, one="f();" * 2_000_000, other="f(1): " * 1_000_000)],
    "one user often": lambda: [span("/home/al/x", 0, 1, note="al " * 4_000_000)],
    "requests": lambda: requests(300_000),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_a_large_redacted_export_takes_seconds_of_cpu_and_not_minutes(name):
    """Each takes a few seconds at most. Were its work quadratic, the kernel would end it."""
    write("t.json", LARGE[name]())

    def limit():
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    tracectl("export", "t.json", "--redact", "-o", "t.pftrace", preexec_fn=limit)
