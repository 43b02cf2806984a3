"""Filters, redaction, directories and the formats that need no other program to read."""

import gzip
import json
import os
import sqlite3
import subprocess
from pathlib import Path

import pytest

from harness import FIXTURES, counts, events, info, report, rows, tracectl
from json_traces import ODD_NAMES, SAMPLE, launch, odd_trace, read, recording, span, write

pytestmark = pytest.mark.native


def three_steps(path="steps.json", rank=0):
    """Step N lasts from 100 N to 100 N + 100, and its kernel runs in the next."""
    found = [span("epoch", 100, 300, "user_annotation")]
    for step in (1, 2, 3):
        start = 100 * step
        found += [
            span(f"ProfilerStep#{step}", start, 100, "user_annotation"),
            span("train.py(7): main", start + 5, 90, "python_function"),
            span(f"op{step}", start + 10, 20, **{"Input Dims": [[2]], "External id": step}),
            *launch(f"kernel{step}", start + 15, step, delay=100),
        ]
    return write(path, found, distributedInfo={"rank": rank})


def cut(trace, *flags):
    tracectl("export", trace, *flags, "-o", "cut.trd")
    return "cut.trd"


def test_a_step_keeps_its_ops_and_the_kernels_that_they_launched_later():
    trace = cut(three_steps(), "--step", "2")

    assert set(rows(trace, "kernel")) == {"kernel2"}
    assert {name: (row["total_us"], row["device_us"]) for name, row in rows(trace).items()} == {
        "epoch": (100, 0),
        "ProfilerStep#2": (100, 0),
        "op2": (20, 10),
    }
    assert [event["name"] for event in events(trace) if event.get("args", {}).get("cut")] == [
        "epoch"
    ]
    assert b"op1" not in Path("exported.json").read_bytes()


def test_tree_takes_the_same_filters():
    (thread,) = report("tree", three_steps(), "--step", "2-3", "--only", "ops,gpu")["threads"]
    assert [event["name"] for event in thread["events"]] == ["op2", "kernel2", "op3", "kernel3"]


def test_a_stretch_of_time_keeps_what_ran_in_it_and_what_it_launched():
    trace = cut(three_steps(), "--from", "100us", "--to", "0.12ms")

    assert set(rows(trace, "kernel")) == {"kernel1", "kernel2"}
    assert rows(trace)["op2"]["total_us"] == 10 and "op1" not in rows(trace)


def test_the_steps_of_a_capture_divide_its_ops_among_them():
    trace = FIXTURES / "v1.trd"
    sql = """SELECT step, count(*) AS n FROM events WHERE kind = 'op' AND step IS NOT NULL
             GROUP BY step"""
    steps = report("query", trace, "--sql", sql)["rows"]

    assert steps
    for step in steps:
        summary = report("summary", trace, "--step", step["step"])
        assert summary["counts"]["ops"] == step["n"]
        assert sum(process["steps"] for process in summary["processes"]) == 1


@pytest.mark.parametrize("ending", [".trd", ".json"])
def test_a_chosen_step_of_a_capture_is_as_long_as_it_was(ending):
    sql = ["--sql", "SELECT step, dur_us FROM steps ORDER BY step"]
    *_, last = report("query", FIXTURES / "v1.trd", *sql)["rows"]
    tracectl("export", FIXTURES / "v1.trd", "--step", last["step"], "-o", f"t{ending}")

    assert report("query", f"t{ending}", *sql)["rows"] == [last]


def test_sources_leave_out_events_and_their_arguments():
    kept = [event for event in events(cut(three_steps(), "--sources", "ops")) if event["ph"] == "X"]

    assert {event["cat"] for event in kept} == {"cpu_op", "user_annotation"}
    assert {key for event in kept for key in event["args"]} == {"External id"}
    assert rows(cut(three_steps(), "--sources", "shapes,gpu"))["op1"]["device_us"] == 10


def test_ranks_are_chosen_merged_into_one_file_and_split_again():
    inputs = [three_steps(f"{rank}.json", rank) for rank in range(4)]
    tracectl("export", *inputs, "--rank", "0,2-3", "-o", "all.trd")
    tracectl("export", "all.trd", "-o", "all.json")
    tracectl("export", "all.json", "-o", "out/ranks/")

    assert rows("all.trd")["op1"]["device_us"] == rows("all.json")["op1"]["device_us"] == 30
    assert sorted(os.listdir("out/ranks")) == [f"rank-{rank}.json.gz" for rank in (0, 2, 3)]
    for rank in (0, 2, 3):
        assert read(f"out/ranks/rank-{rank}.json.gz")["distributedInfo"] == {"rank": rank}
        assert rows(f"out/ranks/rank-{rank}.json.gz") == rows("0.json")
    assert "from before" in tracectl("export", "0.json", "-o", "out/ranks").stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--step", "9"], 1, "There are: 1-3"),
        (["--rank", "5"], 1, "There are: 0"),
        (["--pid", "5"], 1, "There are: 1"),
        (["--from", "1s"], 1, "The trace lasts 325.0 us"),
        (["--step", "3-1"], 2, "like 3 or 3-5"),
        (["--from", "2s", "--to", "1s"], 2, "later than --from"),
        (["--sources", "kernel"], 2, "kernel"),
        (["--weight", "gpu"], 2, "for folded and pprof"),
    ],
)
def test_a_filter_that_is_wrong_or_leaves_nothing_writes_no_file(flags, status, message):
    assert (
        message in tracectl("export", three_steps(), *flags, "-o", "t.json", status=status).stderr
    )
    assert os.listdir() == ["steps.json"]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("logs", "./logs/"),
        ("logs/rank-0.json.gz", "logs/"),
        ("logs/rank-0.json.gz", "./logs/rank-0.json.gz"),
        ("logs", "logs/rank-0.json.gz"),
        ("link", "logs/"),
    ],
)
def test_an_export_never_replaces_its_input(source, target):
    tracectl("export", three_steps(), "-o", "logs/")
    os.symlink("logs/rank-0.json.gz", "link")

    refusal = tracectl("export", source, "--step", 2, "-o", target, status=2).stderr
    assert "also an input" in refusal and rows("logs") == rows("steps.json")


def test_an_export_may_lie_beside_its_input_and_reading_both_is_warned_of():
    tracectl("export", three_steps("rank-0.json"), "-o", "./")

    assert "same recording as ./rank-0.json" in tracectl("summary", ".").stderr
    assert tracectl("summary", "rank-0.json", three_steps(rank=1)).stderr == ""


def test_a_merged_file_leaves_each_rank_the_kernels_whose_launches_were_not_recorded():
    inputs = [
        write(
            f"{rank}.json",
            [span("op", 10, 5), *launch("k", 11, 2), launch("early", 0, 1, dur=rank + 1)[1]],
            distributedInfo={"rank": rank},
        )
        for rank in range(3)
    ]
    tracectl("export", *inputs, "-o", "all.json")

    sql = "SELECT rank, dur_us FROM kernels WHERE name = 'early' ORDER BY rank"
    found = report("query", "all.json", "--sql", sql)["rows"]
    assert found == [{"rank": rank, "dur_us": rank + 1} for rank in range(3)]


def test_ranks_whose_pids_are_the_same_word_stay_apart():
    inputs = [write(f"rank{rank}.json", [span("a", 0, 5, "app", pid="main")]) for rank in (0, 1)]
    tracectl("export", *inputs, "-o", "all.json")

    found = report("query", "all.json", "--sql", "SELECT rank FROM events ORDER BY rank")["rows"]
    assert found == [{"rank": 0}, {"rank": 1}]


@pytest.mark.parametrize("ending", [".json", ".trd"])
def test_an_export_without_a_rank_has_that_of_its_name(ending):
    for rank in (3, 4):
        tracectl("export", write("t.json", [span("op", 0, 1)]), "-o", f"rank{rank}{ending}")

    processes = report("summary", f"rank3{ending}", f"rank4{ending}")["processes"]
    assert [process["rank"] for process in processes] == [3, 4]


def test_a_capture_and_imported_json_do_not_merge_into_one_trd():
    assert (
        "cannot hold both"
        in tracectl("export", SAMPLE, FIXTURES / "v1.trd", "-o", "t.trd", status=1).stderr
    )


@pytest.mark.parametrize("ending", [".json", ".pftrace", ".folded", ".sqlite", ".trd"])
def test_gz_and_zst_compress_any_format(ending):
    for name in (f"t{ending}", f"t{ending}.gz", f"t{ending}.zst"):
        tracectl("export", SAMPLE, "-o", name)

    plain = Path(f"t{ending}").read_bytes()
    assert gzip.decompress(Path(f"t{ending}.gz").read_bytes()) == plain
    assert subprocess.check_output(["zstd", "-dc", f"t{ending}.zst"]) == plain


SECRETS = (b"anabel", b"gpu-node-7", b"Secret", b"hunter2", b"envs")


def private_trace():
    home = "/home/anabel/Secret Project (v2)"
    torch = "/home/anabel/envs/ml/lib/python3.11/site-packages/torch/nn/linear.py(9): forward"
    return write(
        "private.json",
        [
            {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "x.py --token hunter2"}},
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": {"name": "anabel's"}},
            span(f"{home}/net.py(3): run", 0, 9, "python_function"),
            span("aten::mm", 1, 2, **{"Call stack": f"{torch};{home}/net.py(4): run"}),
            span("train/load on gpu-node-7", 10, 2, "user_annotation", files=[f"{home}/a.npy"]),
            span("Secret/src/loop.py(1): f", 20, 2, "python_function", cmdline="--token hunter2"),
            *launch("k", 1, 1, **{"memory bandwidth (GB/s)": 2}),
        ],
        host_name="gpu-node-7.example.com",
        traceName=f"{home}/t.json",
        note="hunter2",
    )


@pytest.mark.parametrize("ending", [".json", ".pftrace", ".folded", ".sqlite", ".pprof", ".trd"])
def test_a_redacted_export_names_no_command_user_host_or_directory(ending):
    def content(*flags):
        tracectl("export", private_trace(), *flags, "-o", f"t{ending}")
        if ending == ".trd":
            tracectl("export", "t.trd", "-o", "t.json")
        data = Path("t.json" if ending == ".trd" else f"t{ending}").read_bytes()
        return gzip.decompress(data) if ending == ".pprof" else data

    assert b"anabel" in content()
    redacted = content("--redact")
    assert [secret for secret in SECRETS if secret in redacted] == []


def test_redaction_keeps_times_file_names_and_other_slashes():
    tracectl("export", private_trace(), "--redact", "-o", "t.json")

    assert set(rows("t.json")) == {"aten::mm", "train/load on host"}
    assert rows("t.json", "line")["net.py:4"]["device_us"] == 10
    assert events("t.json", "kernel")[0]["args"]["memory bandwidth (GB/s)"] == 2


@pytest.mark.parametrize(
    ("private", "public"),
    [
        ("open('/data/Secret/a.npy')", "open('a.npy')"),
        ("load#/data/Secret/a.npy", "load#a.npy"),
        ("on 3f2a9c1b, 10 times", "on host, 10 times"),
        ({"/data/Secret/a.npy": 3}, {"a.npy": 3}),
        ({"env": {"A": '}"Secret'}, "b": "user", "CWD": [1, 2]}, {"b": "user"}),
        ([{"user": "Secret"}, {"a": 1, "cmd": 2, "b": 3}], [{}, {"a": 1, "b": 3}]),
    ],
)
def test_redaction_reaches_quoted_paths_keys_and_nested_arguments(private, public):
    trace = write("private.json", [span("op", 0, 1, note=private)], host_name="3f2a9c1b")
    assert events(cut(trace, "--redact"), "cpu_op")[0]["args"] == {"note": public}


def test_a_redacted_export_has_no_user_in_the_names_that_a_job_gave_its_threads():
    tracectl("export", private_trace(), "-o", "t.json")
    document = read("t.json")
    document["tracerd"]["processes"][0][1]["thread_names"] = {"1": "anabel's"}
    write("named.json", document.pop("traceEvents"), **document)
    tracectl("export", "named.json", "--redact", "-o", "t.json")

    assert b"anabel" not in Path("t.json").read_bytes()


def test_a_redacted_capture_has_no_host_or_command_and_the_same_ops():
    trace = cut(FIXTURES / "v1.trd", "--redact")

    assert info(FIXTURES / "v1.trd")["host"] and not info(trace)["host"]
    assert not any(process["command"] for process in info(trace)["processes"])
    assert rows(trace) == rows(FIXTURES / "v1.trd")
    assert rows(trace, "line") and not any("/" in line for line in rows(trace, "line"))


def test_a_redacted_recording_loses_its_user():
    trace = recording("v100-resnet50-2021-spelling.json.gz")
    tracectl("export", trace, "--redact", "-o", "t.json")

    assert b"/home/" in gzip.decompress(trace.read_bytes())
    assert b"/home/" not in Path("t.json").read_bytes()
    assert counts("t.json") == counts(trace)


def folded(trace, *flags):
    tracectl("export", trace, *flags, "-o", "t.folded")
    lines = Path("t.folded").read_text().split("\n")[:-1]
    return {stack: int(weight) for stack, _, weight in (line.rpartition(" ") for line in lines)}


def test_folded_stacks_run_from_the_span_to_the_kernel():
    assert folded(SAMPLE, "--weight", "gpu") == {
        "step;aten::add;cudaLaunchKernel;add_kernel": 100_000,
        "aten::mul;cuLaunchKernel;mul_kernel": 300_000,
        "step;cudaMemcpyAsync;Memcpy DtoH (Device -> Pinned)": 4000,
        "(launch not recorded);launched_earlier": 15_000,
    }
    assert sum(folded(SAMPLE).values()) == 200_500 + 20_000


def test_folded_stacks_have_the_python_frames_of_an_op_once():
    stack = {"Call stack": "net.py(4): run;main.py(9): <module>"}
    trace = write("t.json", [span("outer", 0, 10, **stack), span("inner", 1, 4)])

    frames = "<module> (main.py:9);run (net.py:4)"
    assert folded(trace) == {f"{frames};outer": 6000, f"{frames};outer;inner": 4000}


def test_folded_stacks_of_a_recording_hold_all_of_its_device_time():
    trace = recording("a100-cuda-graphs-nccl.json.gz")
    assert sum(folded(trace, "--weight", "gpu").values()) == round(
        report("summary", trace)["device"]["total_us"] * 1000
    )


def test_odd_names_survive_json_trd_sqlite_and_folded_stacks():
    trace = odd_trace()
    tracectl("export", trace, "-o", "t.trd")
    tracectl("export", "t.trd", "-o", "t.sqlite")

    assert [event["name"] for event in events("t.trd", "cpu_op")] == ODD_NAMES
    ops = sqlite3.connect("t.sqlite").execute("SELECT name, args FROM events WHERE kind = 'op'")
    assert [(name, json.loads(args)["note"]) for name, args in ops] == [(n, n) for n in ODD_NAMES]
    # The format has no escape for its separator.
    assert {stack.split(";")[0] for stack in folded(trace)} == {
        n.replace(";", ":") for n in ODD_NAMES
    }


def test_kernels_that_overlap_on_a_stream_get_a_spare_thread_and_come_back():
    trace = write("t.json", [*launch("a", 0, 1), *launch("b", 2, 2)])
    first, second = events(trace, "kernel")

    assert (first["tid"], second["original_tid"], second["args"]["stream"]) == (7, 7, 7)
    assert second["tid"] != 7
    assert report(
        "query", "exported.json", "--sql", "SELECT DISTINCT tid FROM events WHERE kind = 'kernel'"
    )["rows"] == [{"tid": "7"}]
