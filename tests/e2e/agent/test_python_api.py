import os
import shutil
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from harness import JOBS, PYTHON, UNSAMPLED, counts, events, line_of, report, run


def python(source):
    return PYTHON, "-c", "import tracerd\n" + textwrap.dedent(source)


def execute(source):
    result = subprocess.run(python(source), capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_spans_steps_and_counters():
    command = python("""
        @tracerd.span
        def plain(): return 1
        @tracerd.span("named")
        def failing(): raise KeyError
        for step in range(2):
            with tracerd.span("block \\U0001f525"):
                assert plain() == 1
                try: failing()
                except KeyError: pass
            tracerd.counter("loss", step / 4)
            tracerd.step()
        assert plain.__name__ == "plain"
    """)
    trace = run(*command, flags=UNSAMPLED)

    assert counts(trace) == {"block \U0001f525": 2, "plain": 2, "named": 2}
    assert [event["args"]["value"] for event in events(trace, "counter")] == [0, 0.25]
    assert report("summary", trace)["processes"][0]["steps"] == 2


def test_spans_of_interleaved_tasks_keep_their_own_ends():
    command = python("""
        import asyncio
        async def main():
            first_done = asyncio.Event()
            @tracerd.span("first")
            async def first(): await asyncio.sleep(0)
            @tracerd.span("second")
            async def second(): await first_done.wait()
            tasks = [asyncio.create_task(first()), asyncio.create_task(second())]
            await tasks[0]
            first_done.set()
            await tasks[1]
        asyncio.run(main())
    """)
    first, second = events(run(*command), "user_annotation")

    assert first["ts"] < second["ts"] < first["ts"] + first["dur"] < second["ts"] + second["dur"]
    assert "cut" not in second["args"]


def test_importing_needs_only_the_standard_library_and_prints_nothing():
    modules = execute("import sys; print(*{name.split('.')[0] for name in sys.modules})").split()
    own = {"tracerd", "__main__", "sitecustomize", "_distutils_hack"}
    assert set(modules) - own <= sys.stdlib_module_names


@pytest.mark.parametrize("with_daemon", [False, True])
def test_capture_records_every_thread_during_the_block_only(with_daemon, start_daemon):
    if with_daemon:
        start_daemon()
    source = """
import threading, torch, tracerd
go = threading.Event()
older = threading.Thread(target=lambda: go.wait() and [torch.empty(1) for _ in range(100)])
older.start()
torch.zeros(1)
with tracerd.capture("first.trd"):
    go.set()
    older.join()
torch.zeros(1)
with tracerd.capture("second.json", record=["spans"]), tracerd.span("mine"):
    torch.zeros(1)
"""
    subprocess.run([PYTHON, "-c", source], check=True)

    assert counts("first.trd") == {"aten::empty": 100}
    assert counts("second.json") == {"mine": 1}
    assert [each["path"] for each in report("info", ".")["traces"]] == [
        "./first.trd",
        "./second.json",
    ]


def test_capture_saves_the_trace_when_the_block_raises_and_restores_the_environment():
    execute("""
        import os
        before = dict(os.environ)
        try:
            with tracerd.capture("t.trd"), tracerd.span("doomed"):
                raise KeyError
        except KeyError:
            assert dict(os.environ) == before
    """)
    assert counts("t.trd") == {"doomed": 1}


def test_capture_may_nest_and_attaches_a_new_python():
    execute("""
        import subprocess, sys
        with tracerd.capture("outer.trd"):
            with tracerd.capture("inner.trd"), tracerd.span("both"): pass
            subprocess.run([sys._base_executable, "-c", "pass"], check=True)
    """)
    assert counts("inner.trd") == counts("outer.trd") == {"both": 1}
    assert len(report("summary", "outer.trd")["processes"]) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("'no/such/t.trd'", "Create its directory"), ("'t.trd', 'nope'", "no source called")],
)
def test_a_capture_that_cannot_work_fails_before_the_block(arguments, message):
    output = execute(f"""
        try:
            with tracerd.capture({arguments}):
                print("ran")
        except tracerd.CaptureError as error:
            print(error)
    """)
    assert message in output and "ran" not in output.split() and os.listdir() == []


def test_run_loads_the_agent_in_a_python_without_the_package_and_keeps_its_sitecustomize():
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("MINE = True")
    source = "import sitecustomize, sys; assert sitecustomize.MINE and 'tracerd' in sys.modules"
    trace = run(sys._base_executable, "-c", source, env={"PYTHONPATH": "site"})

    assert len(report("summary", trace)["processes"]) == 1


@pytest.mark.parametrize("minor", range(10, 15))
def test_stacks_and_step_hooks_work_in_each_cpython(minor):
    interpreter = shutil.which(f"python3.{minor}")
    if (
        not interpreter
        or subprocess.run([interpreter, "-V"], capture_output=True, check=False).returncode
    ):
        pytest.skip(f"there is no python3.{minor} on PATH")
    job = JOBS / "ops_without_torch.py"
    trace = run(interpreter, job)

    def stack(*frames):
        return ";".join(
            f"{job}({line_of(job, mark).split(':')[-1]}): {name}" for mark, name in frames
        )

    inner, module = ("op", "op"), ("module", "<module>")
    assert Counter(event["args"]["Call stack"] for event in events(trace, "cpu_op")) == {
        stack(inner, ("init", "__init__"), ("construct", "outer"), module): 100,
        stack(inner, ("generator", "__call__"), ("iterate", "outer"), module): 100,
    }
    steps = Counter(event["name"] for event in events(trace, "step"))
    assert steps["module"] > 0 and steps["optimizer"] == 1


@pytest.mark.parametrize("child_waits", [True, pytest.param(False, marks=pytest.mark.timed)])
def test_capture_includes_a_child_that_was_forked_before_it(child_waits):
    # `capture` gives children a fixed time to find its daemon, which a busy machine can exceed.
    execute(f"""
        import multiprocessing, time
        ours, theirs = multiprocessing.Pipe()
        def work():
            while theirs.recv():
                while {child_waits} and not tracerd._agent.active():
                    time.sleep(0.01)
                with tracerd.span("child"): pass
                theirs.send(None)
        multiprocessing.get_context("fork").Process(target=work).start()
        for name in ("first.trd", "second.trd"):
            with tracerd.capture(name):
                ours.send(True)
                ours.recv()
        ours.send(False)
    """)
    assert counts("first.trd") == counts("second.trd") == {"child": 1}


def test_a_counter_that_is_no_number_does_not_end_the_job():
    trace = run(*python("tracerd.counter('loss', None)"))
    assert "'loss'" in report("summary", trace)["processes"][0]["notes"]["spans"]


def test_plain_code_under_an_event_loop_still_nests():
    command = python("""
        import asyncio
        def cell():
            with tracerd.span("plain"): pass
        async def kernel(): cell()
        asyncio.run(kernel())
    """)
    (span,) = events(run(*command), "user_annotation")
    assert "async" not in span["args"]
