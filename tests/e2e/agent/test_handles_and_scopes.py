"""Debug handles, scope filters, the CUDA allocator's reports, and unsupported versions."""

import json
from pathlib import Path

import pytest

from harness import (
    C_JOB,
    FIXTURES,
    JOBS,
    PYTHON,
    counts,
    info,
    line_of,
    report,
    rows,
    run,
    run_once,
    tracectl,
)
from trees import tree

pytestmark = pytest.mark.matrix
JOB = JOBS / "handles_and_scopes.py"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return run_once(JOB.name, tmp_path_factory.mktemp("handles"))


@pytest.mark.slow
def test_a_scope_carries_its_debug_handle_and_others_carry_minus_one(recorded):
    root = tree(recorded / "all.trd")
    assert [(node.name, node["debug_handle"]) for node in root.all("^(edge|user)$")] == [
        ("edge", 42),
        ("user", -1),
    ]
    assert root.one("^edge$").all("^ones$") and root.one("^EVAL Neg")


@pytest.mark.parametrize(
    ("name", "kept"),
    [("lite", ["edge"]), ("user", ["user"]), ("backward", ["NegBackward0", "ACC"])],
)
@pytest.mark.slow
def test_a_scope_filter_keeps_those_scopes_alone(recorded, name, kept):
    assert tree(recorded / f"{name}.trd").outline() == kept


@pytest.mark.slow
def test_outermost_keeps_the_roots_and_backward_still_finds_its_line(recorded):
    root = tree(recorded / "outermost.trd")
    assert root.outline() == tree(recorded / "all.trd").names()
    assert rows(recorded / "outermost.trd", "line")[line_of(JOB, "negate")]["backward_us"] > 0


@pytest.mark.slow
def test_one_captures_filter_costs_another_nothing(recorded):
    assert repr(tree(recorded / "wide.trd").children) == "[ones{empty, fill_}]"
    assert repr(tree(recorded / "narrow.trd").children) == "[ones]"


@pytest.mark.slow
def test_registered_handles_resolve_and_an_unknown_one_leaves_the_event_as_it_is(recorded):
    spans = tree(recorded / "handles.trd").children
    own_line = line_of(JOB, "unresolved")

    assert [span["debug_handle"] for span in spans] == [7, -(1 << 63), 8]
    assert [(span.children[0]["module"], span.children[0]["line"]) for span in spans] == [
        ("encoder.0", "net.py:5"),
        ("head", own_line),
        (None, own_line),
    ]
    Path("info").write_text(json.dumps({"handles": {"7": {"module": "a"}, "8": {"module": "b"}}}))
    tracectl("export", recorded / "handles.trd", "-o", "t.json")
    for trace in (recorded / "handles.trd", "t.json"):
        assert [span["module"] for span in tree(trace, "--debug-info", "info").children] == [
            "a",
            "head",
            "b",
        ]


def test_the_c_api_gives_and_describes_handles():
    (op,) = tree(run(C_JOB, "handle")).children
    assert (op["debug_handle"], op["module"], op["line"]) == (1 << 40, "head", "net.py:7")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"handles": {"1": {}', "whole JSON object"),
        (b'{"traceEvents": []}', '"handles" or "nodes"'),
        (b'{"handles": {"one": {}}}', "64-bit integer"),
        ('{"nodes": {"a": {}}}'.encode("utf-16"), "UTF-16"),
        (b"[" * 1_000_000, "whole JSON object"),
    ],
    ids=range(5),
)
def test_a_bad_table_is_refused_with_the_cause(content, cause):
    Path("info").write_bytes(content)
    assert cause in tracectl("tree", FIXTURES / "v1.trd", "--debug-info", "info", status=1).stderr


def test_an_unknown_scope_is_wrong_usage():
    assert (
        "Choose from function" in tracectl("run", "--scopes", "ops", "--", "true", status=2).stderr
    )


@pytest.mark.slow
def test_the_cuda_allocators_reports_are_kept_by_device(recorded):
    if not (recorded / "cuda.trd").exists():
        pytest.skip("this torch has no CUDA, or CUDA's headers were not found")
    summary = report("summary", recorded / "cuda.trd", "--by", "line", "--sort", "end")

    assert [(use["device"], use["peak_bytes"], use["end_bytes"]) for use in summary["memory"]] == [
        ("cuda:0", 512, 512),
        ("cuda:1", 2048, 0),
    ]
    assert summary["rows"][0]["name"] == line_of(JOB, "first gpu")


def test_an_old_torch_is_left_alone_with_a_note_in_the_trace_and_in_doctor():
    Path("old/torch").mkdir(parents=True)
    Path("old/torch/version.py").write_text("__version__ = '1.13.1+cu117'")
    Path("old/torch/__init__.py").write_text("from .version import __version__")
    environment = {"PYTHONPATH": str(Path("old").resolve())}
    source = "import torch, tracerd; tracerd.span(print)()"
    trace = run(PYTHON, "-c", source, env=environment)

    note = "torch 1.13.1+cu117 is not supported"
    assert note in info(trace)["processes"][0]["notes"]["ops"] and counts(trace) == {"print": 1}
    assert note in tracectl("doctor", "--python", PYTHON, env=environment, status=1).stdout


@pytest.mark.slow
def test_an_unknown_python_loses_only_its_own_sources_with_a_note_in_the_trace_and_in_doctor():
    # It passes for a free-threaded build, from before the agent loads.
    Path("python3").write_text(
        f"#!{PYTHON} -E\n"
        "import os, sys, sysconfig, torch\n"
        "sysconfig.get_config_vars()\n"
        "sys.abiflags = 't'\n"
        "sys.path[:0] = os.environ['PYTHONPATH'].split(':')\n"
        "del sys.argv[:2]\n"
        "sys.argv.insert(1, '')\n"
        "exec(sys.argv.pop(0))\n"
    )
    Path("python3").chmod(0o755)
    source = (
        "import tracerd; model = torch.nn.Linear(1, 1); model(torch.ones(1));"
        "torch.optim.SGD(model.parameters()).step()"
    )
    trace = run(
        "env", "-u", "TRACERD", "./python3", "-c", source, flags=["--record", "python,stacks"]
    )

    (process,) = info(trace)["processes"]
    assert {
        source for source, note in process["notes"].items() if "t is not supported" in note
    } == {"stacks", "modules", "python"}
    assert counts(trace)["aten::linear"] == 1 and process["step_rule"] == "optimizer"
    assert "t is not supported" in tracectl("doctor", "--python", "./python3", status=1).stdout
