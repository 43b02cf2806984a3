"""JSON in every form that users have it, and what is refused."""

import gzip
import json
import os
import subprocess
import zlib
from pathlib import Path

import pytest

import json_traces
from harness import BUILD, events, report, rows, tracectl
from json_traces import SAMPLE, RandomTrace, arrows, exact_events, launch, read, span, write

pytestmark = pytest.mark.native
IS_SANITIZED = BUILD.name != "release"


def zstd(content, *flags):
    return subprocess.run(["zstd", *flags], input=content, capture_output=True, check=True).stdout


def peak_mib(*arguments, status=0):
    """time starts it, since a child of ours would count our own memory as its peak."""

    command = ["time", "-f", "%M", "-o", "peak", BUILD / "bin/tracectl"]
    result = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return int(Path("peak").read_text().split()[-1]) / 1024, result.stderr


def round_trip(path):
    tracectl("export", path, "-o", "t.trd")
    tracectl("export", "t.trd", "-o", "back.json")
    return read(path), read("back.json")


def assert_nothing_lost(original, back):
    before, after = exact_events(original), exact_events(back)
    assert not before - after
    assert all(json.loads(added)["ph"] == "M" for added in after - before)
    for key in original.keys() - {"traceEvents", "baseTimeNanoseconds"}:
        assert back[key] == original[key]


@pytest.mark.parametrize("recording", json_traces.recordings())
def test_a_real_recording_loses_no_event_nanosecond_or_argument(recording):
    original, back = round_trip(recording)

    assert_nothing_lost(original, back)
    assert {(start, end) for start, end in arrows(original) if start <= end} <= set(arrows(back))


@pytest.mark.parametrize(("seed", "count"), [*((seed, 300) for seed in range(25)), (25, 40_000)])
def test_a_random_trace_loses_no_event_nanosecond_or_argument(seed, count):
    assert_nothing_lost(*round_trip(RandomTrace(seed).write("random.json", count)))


CONTAINERS = {
    "zstd": zstd,
    "zstd in two frames": lambda data: zstd(data[:500]) + zstd(data[500:]),
    "gzip in two members": lambda data: gzip.compress(data[:500]) + gzip.compress(data[500:]),
    "gzip padded with zeros": lambda data: gzip.compress(data) + bytes(512),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("inner", ["t.json", "t.trd"])
def test_compression_is_known_by_content_and_not_by_name(container, inner):
    tracectl("export", SAMPLE, "-o", inner)
    Path("plain.txt").write_bytes(CONTAINERS[container](Path(inner).read_bytes()))

    result = tracectl("summary", "plain.txt", "--json")
    assert json.loads(result.stdout) == report("summary", inner) and result.stderr == ""


def test_a_trace_can_come_through_a_pipe():
    piped = tracectl("summary", "/dev/stdin", "--json", input=SAMPLE.read_text())
    assert json.loads(piped.stdout) == report("summary", SAMPLE)


def test_every_cut_of_a_file_gives_a_warning_or_a_message():
    text = SAMPLE.read_bytes().rstrip()
    first_whole, counts = text.index(b"}}") + 2, []
    for length in range(1, len(text), 23):
        Path("cut.json").write_bytes(text[:length])
        result = tracectl("summary", "cut.json", "--json", status=int(length < first_whole))
        assert ("ends too soon" if length < first_whole else "cut short") in result.stderr
        counts += [json.loads(result.stdout)["events"]] if result.stdout else []
    assert counts == sorted(counts) and (counts[0], counts[-1]) == (1, 11)


@pytest.mark.parametrize("compress", [gzip.compress, zstd])
def test_a_compressed_file_that_was_cut_short_gives_what_it_holds(compress):
    write("t.json", [span(f"op{index}", index, 1) for index in range(20_000)])
    packed = compress(Path("t.json").read_bytes())
    Path("cut").write_bytes(packed[: len(packed) // 2])

    result = tracectl("summary", "cut", "--json")
    assert "cut short" in result.stderr and 5000 < json.loads(result.stdout)["events"] < 15_000


CHROME = [
    {
        "ph": "B",
        "name": "outer",
        "cat": "app",
        "pid": 5,
        "tid": 6,
        "ts": 0,
        "args": {"a": 1, "b": 1},
    },
    {"ph": "B", "name": "inner", "pid": 5, "tid": 6, "ts": 0},
    {"ph": "X", "name": "leaf", "cat": "io", "pid": 5, "tid": 6, "ts": 2, "dur": 3},
    {"ph": "E", "pid": 5, "tid": 6, "ts": 10},
    {"ph": "E", "pid": 5, "tid": 6, "ts": 10, "args": {"b": 2}},
    {"ph": "B", "name": "open", "pid": 5, "tid": 7, "ts": 4},
]


@pytest.mark.parametrize("ending", ["]", "", ",\n", ",]", ", {}]"])
def test_a_plain_chrome_trace_is_read_as_spans_with_or_without_its_bracket(ending):
    Path("chrome.json").write_text(json.dumps(CHROME)[:-1] + ending)

    assert tracectl("summary", "chrome.json").stderr == ""
    assert {
        name: (row["total_us"], row["self_us"]) for name, row in rows("chrome.json").items()
    } == {
        "outer": (10, 0),
        "inner": (10, 7),
        "leaf": (3, 3),
        "open": (6, 6),
    }
    assert {
        e["name"]: (e.get("cat"), e["args"]) for e in events("chrome.json") if e["ph"] == "X"
    } == {
        "outer": ("app", {"a": 1, "b": 2}),
        "inner": (None, {}),
        "leaf": ("io", {}),
        "open": (None, {"unfinished": True}),
    }


@pytest.mark.parametrize(("phase", "category"), [("C", "counter"), ("i", "step")])
def test_a_counter_or_a_mark_does_not_hide_a_plain_chrome_traces_spans(phase, category):
    mark = {"ph": phase, "cat": category, "name": "n", "pid": 5, "ts": 1, "args": {"value": 1}}
    assert rows(write("t.json", [*CHROME, mark])) == rows(write("plain.json", CHROME))


def test_arrows_of_other_categories_are_kept_in_any_layout():
    arrow = '{"ph": "s", "id": 1, "pid": 1, "tid": 1, "ts": 2, "cat": "%s", "name": "ac2g"}'
    Path("t.json").write_text(
        f"[{json.dumps(span('op', 0, 5))}, {arrow % 'ac2g'}, {arrow % 'mine'}]"
    )
    assert [(e["ph"], e["cat"]) for e in events("t.json")] == [("X", "cpu_op"), ("s", "mine")]


def test_an_end_without_a_beginning_is_counted_in_a_warning():
    assert '2 "E" events' in tracectl("info", write("t.json", CHROME[2:])).stderr


def test_a_rocm_kernel_on_stream_zero_finds_its_op():
    call = span("hipLaunchKernel", 1, 2, "cuda_runtime", correlation=3, stream="0x0", bytes="16")
    kernel = span("Cijk_Ailk", 5, 7, "kernel", pid=2, tid=0, device=2, stream=0, correlation=3)
    trace = write("rocm.json", [kernel, call, span("aten::mm", 0, 4)])

    assert rows(trace)["aten::mm"]["device_us"] == 7
    assert_nothing_lost(*round_trip(trace))


def test_half_a_surrogate_pair_and_a_very_long_name_are_mended():
    trace = write("t.json", [span("a\udcffb\U0001f525", 0, 1), span("x" * 100_000, 1, 1)])

    assert set(rows(trace)) == {"a\ufffdb\U0001f525", "x" * 65536}
    assert "cut 1 name to 64.0 KiB" in tracectl("info", trace).stderr


def test_files_that_state_no_rank_have_that_of_their_names():
    Path("logs").mkdir()
    text = Path(write("t.json", [span("op", 0, 1)])).read_bytes()
    Path("logs/job_rank10.json.zst").write_bytes(zstd(text))
    Path("logs/job_rank2.json").write_bytes(text)
    Path("logs/losses.json").write_text("[0.5, 0.25]")
    Path("logs/log.json").write_text('{"loss": 0.5}\n{"loss": 0.25}\n')

    assert [process["rank"] for process in report("summary", "logs")["processes"]] == [2, 10]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"ph": "i", "ts": 1},\n\n{"ph": "X", "name": a, "ts": 1}, "]', "on line 3"),
        (b'[{"ph": "i", "ts": 1},\n{"ph": "i", "name": "a"\n"ts": 1}, {"ph": "i"}]', "on line 2"),
        (b'{"traceEvents": [{"ph": "i", "ts": 1}, {"ph": "i", "ts": 2, {"ph": "i"}', "a key in"),
        (b'[{"ph": "complete", "ts": 1}]', "not one letter"),
        (b'[{"ph": "X", "name": "a"}]', 'no "ts"'),
        (b'[{"ph": "X", "ts": 1, "name": ["a"]}]', '"name" is not text'),
        (b'[{"ph": "X", "ts": 1e300}]', "not a time"),
        (b'[{"ph": "X", "ts": 1, "args": {"n": 007}}]', "expected a value before 007"),
        (b'[{"ph": "X", "ts": 1, "args": {"n": [1,]}}]', "expected a value before ]"),
        (b'{"traceEvents": []} {"traceEvents": []}', "expected the end of the file"),
        (b"[" + b'{"ph": "B", "ts": 1},' * 70_000, "open at once"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 50, "zstd data"),
        (gzip.compress(gzip.compress(b"[]")), "compressed twice"),
        (gzip.compress(b"[]")[:-8] + bytes(8), "gzip data is corrupt"),
        (b"\xfd7zXZ\0", "xz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_the_place_or_the_cause(content, message):
    Path("bad").write_bytes(content)
    assert message in tracectl("summary", "bad", status=1).stderr


def gzip_bomb(start, filler):
    """A gigabyte, from one compressed piece that is repeated."""
    packer = zlib.compressobj(9, wbits=31)
    head = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    piece = packer.compress(filler * (2**22 // len(filler))) + packer.flush(zlib.Z_FULL_FLUSH)
    return head + piece * 256


BOMBS = {
    "spaces": (lambda: gzip_bomb(b'{"traceEvents": [', b" "), "decompression bomb"),
    "one name": (lambda: gzip_bomb(b'[{"ph": "i", "name": "', b"a"), "decompression bomb"),
    "events": (lambda: gzip_bomb(b"[", b'{"ph":"i","ts":1},'), "decompression bomb"),
    "zstd": (lambda: zstd(b"[") + zstd(b" " * 2**24) * 600, "decompression bomb"),
    "brackets": (lambda: b"[" * 1_000_000, "more than 64 deep"),
    "braces": (lambda: b'{"a":' * 1_000_000, "more than 64 deep"),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_bomb_is_refused_in_little_memory(bomb):
    make, message = BOMBS[bomb]
    Path("bomb").write_bytes(make())

    peak, complaint = peak_mib("summary", "bomb", status=1)
    assert message in complaint and (peak < 200 or IS_SANITIZED)


def write_unordered(path, ops):
    """As torch.profiler would: every op, and then every launch."""
    templates = [span("op", "T", 8, **{"External id": "N"}), *launch("k", 0, "N")]
    templates[1]["ts"] = templates[2]["ts"] = "T"
    with open(path, "w") as file:
        file.write("[")
        for template in templates:
            line = json.dumps(template).replace('"T"', "%d0").replace('"N"', "%d") + ",\n"
            file.writelines(line % (number, number) for number in range(ops, 0, -1))
    return path


@pytest.mark.slow
def test_a_file_five_times_as_big_needs_no_more_memory():
    small, big = write_unordered("small.json", 100_000), write_unordered("big.json", 500_000)
    peaks = [peak_mib("export", trace, "-o", "t.trd")[0] for trace in (small, big)]
    os.remove(big)

    assert peaks[1] < peaks[0] + 8 or IS_SANITIZED
    summary = report("summary", "t.trd")
    assert (summary["events"], summary["device"]["with_op"]) == (1_500_000, 500_000)


def test_an_unusable_scratch_directory_is_named():
    assert "TMPDIR" in tracectl("summary", SAMPLE, status=1, env={"TMPDIR": "missing"}).stderr
