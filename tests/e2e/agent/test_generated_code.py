"""Ops that generated code runs lead back to the user's own source."""

import json
from pathlib import Path

import pytest

from harness import JOBS, TORCH, events, info, job, line_of, report, rows, run, run_once, tracectl
from trees import threads, tree

pytestmark = pytest.mark.matrix
JOB = JOBS / "generated_code.py"
NO_STACK = "No model stack trace available"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")  # or torch 2.4 starts workers at import
        return run_once(JOB.name, tmp_path_factory.mktemp("generated"))


def lines(nodes):
    return [node["line"] for node in nodes]


def marked(*markers):
    return [line_of(JOB, marker) for marker in markers]


@pytest.mark.slow
def test_each_run_of_an_exported_node_is_a_span_that_holds_its_ops_and_its_source(recorded):
    main, other = threads(recorded / "exported.trd")
    nodes = main.all("^## ")

    assert [node.name for node in nodes] == [
        "## linear ##",
        "## relu ##",
        "## cos ##",
        "## linear_1 ##",
    ] * 2
    assert lines(nodes) == marked("first", "relu", "relu", "second") * 2
    assert [node["module"] for node in nodes[:4]] == ["first", None, None, "second"]
    for node in nodes:
        assert {op["stack_trace"] for op in node.walk()} == {node["stack_trace"]}
    assert [op["node"] for op in other.walk()] == [None] * 3

    by_node = rows(recorded / "exported.trd", "node")
    assert by_node["linear_1"]["count"] == 2
    assert "return self.second(x)" in by_node["linear_1"]["stack_trace"]
    inner = [e for e in events(recorded / "exported.trd", "cpu_op") if e["name"] == "aten::addmm"]
    assert inner[1]["args"]["stack_trace"] == by_node["linear_1"]["stack_trace"]


@pytest.mark.slow
def test_module_function_and_method_nodes_are_mapped_and_a_missing_stack_is_no_error(recorded):
    nodes = tree(recorded / "traced.trd").all("^## ")

    assert [(node["node"], node.names()) for node in nodes] == [
        *(("first", ["linear"]), ("relu", ["relu"]), ("cos", ["cos"]), ("second", ["linear"])),
        *[("neg", ["neg"])] * 3,
    ]
    assert lines(nodes[:4]) == marked("first", "relu", "relu", "second")
    assert nodes[-1]["stack_trace"] == NO_STACK


@pytest.mark.slow
@pytest.mark.skipif(TORCH < (2, 10), reason="torch writes these markers from 2.10")
def test_torch_profilers_markers_are_mapped_with_a_saved_table(recorded):
    table = ("--debug-info", recorded / "marked.info")
    linears = tree(recorded / "marked.json", *table).all("^linear$")

    assert lines(linears) == marked("first", "second")
    assert [op["node"] for op in linears] == ["linear", "linear_1"]
    tracectl("export", recorded / "marked.json", "-o", "mapped.json", *table)
    assert lines(tree("mapped.json").all("^linear$")) == marked("first", "second")


def test_a_marker_owns_only_what_it_holds_on_its_thread():
    def op(name, start, duration, tid=1):
        return {
            "ph": "X",
            "cat": "cpu_op",
            "name": name,
            "pid": 1,
            "tid": tid,
            "ts": start,
            "dur": duration,
            "args": {"kept": 1},
        }

    ops = [op("## a ##", 10, 10), op("inside", 11, 8), op("deeper", 12, 1), op("after", 20, 5)]
    ops += [op("elsewhere", 12, 2, tid=2), op("## unknown ##", 30, 5), op("in unknown", 31, 1)]
    ops += [op("## b ##", 40, 5), op("## a ##", 50, 5)]
    Path("t.json").write_text(json.dumps({"traceEvents": ops}))
    Path("empty.json").write_text('{"traceEvents": []}')
    stack = 'File "m.py", line 3, in f'
    Path("info").write_text(json.dumps({"nodes": {"a": {"stack_trace": stack}, "b": {}}}))

    tracectl("export", "t.json", "-o", "mapped.json", "--debug-info", "info")
    found = [
        (e["name"], e["args"]["stack_trace"])
        for e in events("mapped.json", "cpu_op")
        if "stack_trace" in e["args"] and e["args"]["kept"]
    ]
    assert found == [
        *((name, stack) for name in ("## a ##", "inside", "deeper")),
        ("## b ##", NO_STACK),
        ("## a ##", stack),
    ]
    assert report("summary", "empty.json", "--by", "node", "--debug-info", "info")["rows"] == []


@pytest.mark.slow
@pytest.mark.skipif(TORCH >= (2, 6), reason="this torch reports its compilations")
def test_a_torch_that_does_not_report_compilations_gets_a_note(recorded):
    note = info(recorded / "compiling.trd")["processes"][0]["notes"]["stacks"]
    assert "compilations, because that needs torch 2.6" in note


@pytest.mark.slow
@pytest.mark.skipif(TORCH < (2, 6), reason="torch reports its compilations from 2.6")
def test_compiling_and_recompiling_are_shown_with_the_users_line(recorded):
    compilations = tree(recorded / "compiling.trd", "--match", "torch.compile:", "--depth", "1")

    first, *_, last = compilations.names()
    assert (first.split()[1], last.split()[1]) == ("compiling", "recompiling")
    backward = ["forward"] if TORCH >= (2, 8) else []  # Older ones do not report that compilation.
    assert lines(compilations.children) == marked("compile", *backward, "recompile")
    assert rows(recorded / "compiling.trd")["aten::addmm"]["flops"] == 2 * 2 * (2 + 3) * 4 * 4
    assert info(recorded / "compiling.trd")["processes"][0]["notes"].keys() <= {"gpu"}


@pytest.mark.parametrize("record", ["modules", "python"])
@pytest.mark.slow
def test_a_compiled_graphs_ops_have_their_own_lines_and_modules_in_both_passes(recorded, record):
    root = tree(recorded / f"compiled-{record}.trd")
    forward = root.one("^Torch-Compiled Region").all("^addmm$")
    backward = root.one("^CompiledFunctionBackward").all("^mm$")

    assert lines(forward) == marked("first", "second")
    assert [op["module"] for op in forward] == ["first", "second"]
    assert lines(backward) == marked("second", "second", "first")
    by_module = rows(recorded / f"compiled-{record}.trd", "module")
    assert set(by_module) == {"Net_0", "first", "second"}
    assert (by_module["Net_0"]["count"], by_module["Net_0"]["class"]) == (1, "Net")
    layer = by_module["second"]
    assert layer["model"] == "Net_0"
    if TORCH >= (2, 5):
        assert 0 < layer["backward_us"] < layer["self_us"]
    elif record == "modules":
        (process,) = info(recorded / "compiled-modules.trd")["processes"]
        assert "compiled backward graph" in process["notes"]["modules"]


@pytest.mark.slow
def test_inductors_kernels_are_ops_with_the_users_line_also_from_its_cache():
    command = job("""
        @torch.compile
        def function(x):
            y = x.sin() + 1  # pointwise
            z = y @ y  # product
            return z.cos()  # last
        function(torch.ones(64, 64))
        function(torch.ones(64, 64))
    """)
    own_cache = {"TORCHINDUCTOR_CACHE_DIR": str(Path("inductor").resolve())}
    for _ in range(2):
        regions = tree(run(*command, env=own_cache), "--match", "Torch-Compiled Region").children
        assert lines(regions[-1].all("^cpp_fused")) == [
            line_of(command[1], m) for m in ("pointwise", "last")
        ]
        assert lines(regions[-1].all("^mm$")) == [line_of(command[1], "product")]


@pytest.mark.slow
def test_a_triton_kernels_launch_is_an_op_and_the_kernel_stays_usable():
    Path("generated.py").write_text(
        "class CachingAutotuner:\n"
        "    size = 3\n"
        "    def run(self, x, *, stream): return x + stream\n"
        "triton_poi_0 = CachingAutotuner()\n"
        "def call(x):\n"
        "    return triton_poi_0.run(x, stream=triton_poi_0.size)\n"
    )
    command = job("""
        import os
        from torch._inductor.codecache import PyCodeCache
        linemap = [(6, 'File "model.py", line 9, in forward')]
        module = PyCodeCache.load_by_key_path("k", os.path.abspath("generated.py"), linemap)
        assert module.call(1) == 4
    """)
    assert lines(tree(run(*command)).all("^triton_poi_0$")) == ["model.py:9"]


@pytest.mark.slow
def test_torchscripts_own_stack_and_modules_win_over_pythons(recorded):
    root = tree(recorded / "script.trd")
    assert lines(root.all("^(mul|add|sin)$")[:3]) == marked("multiply", "eager", "child")

    sine = next(e for e in events(recorded / "script.trd", "cpu_op") if e["name"] == "aten::sin")
    assert sine["args"]["Call stack"].startswith(
        f"{JOB}({marked('parent')[0].split(':')[1]}): forward;"
    )
    child = [e for e in events(recorded / "script.trd", "cpu_op") if e["name"] == "aten::mul"][1]
    assert child["args"]["Module Hierarchy"] == "TOP(Parent)::forward.child(Child)::forward."


@pytest.mark.slow
def test_the_lite_interpreters_handles_resolve_from_a_supplied_or_a_registered_table(recorded):
    unresolved = tree(recorded / "lite.trd").all("^mul$")[0]
    assert unresolved["debug_handle"] >= 0 and lines([unresolved]) == marked("lite")

    for trace, *flags in [
        ("lite.trd", "--debug-info", recorded / "lite.info"),
        ("lite-registered.trd",),
    ]:
        root = tree(recorded / trace, *flags)
        assert {(op["line"], op["module"]) for op in root.all("^mul$")} == {
            (*marked("child"), "child")
        }
        assert set(lines(root.all("^sin$"))) == set(marked("parent"))
    multiply = next(e for e in events(recorded / "lite-registered.trd") if e["name"] == "aten::mul")
    assert multiply["args"]["Module Hierarchy"] == "TOP(Parent)::forward.child(Child)::forward."


def test_dynamos_names_for_modules_become_paths_and_a_wrong_source_is_named():
    command = job("""
        import pytest, tracerd
        from tracerd._generated import _plain_path
        assert _plain_path("L['self']._modules['heads']._modules['a-b']") == "heads.a-b"
        assert _plain_path("getattr(L['fn'], '1')[0]") == "1.0"
        assert _plain_path("fn.weights") == "fn.weights"
        with pytest.raises(TypeError, match="Linear has no debug information"):
            tracerd.save_debug_info("info", torch.nn.Linear(1, 1))
        with pytest.raises(ValueError, match="_save_mobile_debug_info"):
            tracerd.register_debug_handles(b"not a model")
    """)
    run(*command)


@pytest.mark.slow
def test_a_graph_break_and_a_failed_guard_are_recorded_with_their_reasons():
    source = """
        class Net(torch.nn.Module):
            def forward(self, x, mode):
                x = x.sin()
                if x.sum() > 9:  # breaks
                    return x
                return x * len(mode)
        compiled = torch.compile(Net(), backend="eager")
        for mode in ("warm", "frozen"):
            compiled(torch.ones(2), mode)
    """
    command = job(source)
    trace = run(*command)
    sql = "SELECT role, name, line FROM events WHERE role IN ('graph_break', 'guard_failure')"
    found = {row["role"]: row for row in report("query", trace, "--sql", sql)["rows"]}

    assert found["graph_break"]["line"] == line_of(command[1], "breaks")
    # Older versions of torch look for the reason only if they log it.
    if TORCH >= (2, 7):
        assert "mode" in found["guard_failure"]["name"]
