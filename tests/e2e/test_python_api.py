import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from harness import PYTHON, counts, events, report, run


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
    trace = run(*command)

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
    assert not list(Path().glob("tracerd-partial-*"))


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


def test_capture_includes_children_and_may_nest():
    execute("""
        import subprocess, sys
        with tracerd.capture("outer.trd"):
            with tracerd.capture("inner.trd"), tracerd.span("both"): pass
            child = "import tracerd; tracerd._agent.connect(); print(flush=True); input()"
            with subprocess.Popen([sys.executable, "-c", child], stdin=-1, stdout=-1) as process:
                process.stdout.readline()
                with tracerd.capture("sync.trd"): pass
                process.communicate(b"\\n")
    """)
    assert counts("inner.trd") == counts("outer.trd") == {"both": 1}
    assert len(report("summary", "outer.trd")["processes"]) > 1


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
