"""`--record python`, in jobs without torch."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from harness import PYTHON, attached_pids, info, listed, run, start, stop, tracectl, wait_until
from stress_harness import freeze, thaw
from trees import threads, tree

pytestmark = pytest.mark.matrix
RECORD = ["--record", "python"]


def script(source):
    Path("job.py").write_text(textwrap.dedent(source))
    return PYTHON, Path("job.py").resolve()


def functions(root):
    """The job's own functions, by their bare names."""
    ours = root.keep(lambda node: node.name.startswith("job.py("))
    for node in ours.walk():
        node.event["name"] = node["name"].partition(": ")[2]
    return ours


def main_of(trace):
    return functions(tree(trace, "--match", "job.py(1): <module>")).one("^main$")


def test_generators_coroutines_and_exceptions_keep_the_tree_right():
    command = script("""
        import asyncio
        def leaf(): pass
        def generator():
            try:
                yield leaf()
                yield leaf()
            except KeyError:
                yield leaf()
        def fails(): {}.pop("missing")
        def passes_on(): fails()
        async def task():
            leaf()
            await asyncio.sleep(0)
            leaf()
        async def both(): await asyncio.gather(task(), task())
        def main():
            values = generator()
            next(values), leaf(), next(values), values.throw(KeyError), list(values)
            try:
                passes_on()
            except KeyError:
                leaf()
            asyncio.run(both())
        main()
    """)
    trace = run(*command, flags=RECORD)

    assert list(map(repr, main_of(trace).children)) == [
        *("generator{leaf}", "leaf", "generator{leaf}", "generator{leaf}", "generator"),
        *("passes_on{fails}", "leaf", "both", *["task{leaf}"] * 4, "both"),
    ]
    module = tree(trace, "--match", "job.py(1): <module>")
    assert module.one(r"\): fails").names() == ["<built-in method pop of dict object at 0x>"]
    assert not [node for node in module.walk() if node["cut"] or node["unfinished"]]


def test_threads_that_start_later_are_traced_from_their_first_call():
    command = script("""
        import _thread, threading
        done = threading.Semaphore(0)
        def leaf(): pass
        def work():
            leaf()
            done.release()
        for _ in range(3):
            threading.Thread(target=work).start()
            _thread.start_new_thread(work, ())
        for _ in range(6):
            done.acquire()
    """)
    workers = [repr(functions(thread).children) for thread in threads(run(*command, flags=RECORD))]
    assert workers.count("[work{leaf}]") == 6


def test_a_capture_of_a_running_job_shows_where_every_thread_already_was(daemon, spawn):
    command = script("""
        import sys, threading, tracerd
        def stuck(): waiting.set(), threading.Event().wait()
        def leaf(): pass
        def serve():
            for line in sys.stdin:
                leaf()
                print(sys.getprofile(), flush=True)
        waiting = threading.Event()
        threading.Thread(target=stuck, daemon=True).start()
        waiting.wait()
        serve()
    """)
    job = spawn(*command)
    job.ask("")
    wait_until(lambda: job.pid in attached_pids())

    first = start(*RECORD)
    job.ask("")
    second = start(*RECORD)
    job.ask("")
    for capture, calls in [(first, "leaf, leaf"), (second, "leaf")]:
        found = {repr(functions(thread).children) for thread in threads(stop(capture))}
        assert found == {f"[<module>{{serve{{{calls}}}}}]", "[stuck]"}
    job.finish()


def test_after_dropped_events_calls_have_their_true_ancestors_again(daemon, spawn):
    command = script("""
        import tracerd
        def leaf(): pass
        def flood():
            for _ in range(900_000): leaf()
        def later(): leaf()
        def main():
            print(flush=True), input()
            flood()
            print(flush=True), input()
            later()
            print(flush=True), input()
        main()
    """)
    job = spawn(*command)
    job.stdout.readline()
    wait_until(lambda: job.pid in attached_pids())
    capture = start(*RECORD)
    freeze(daemon)
    job.ask("")
    thaw(daemon)
    wait_until(lambda: listed(capture)["lost"] > 0)
    job.ask("")
    trace = stop(capture)

    last_root = functions(tree(trace, "--depth", "3")).children[-1]
    assert repr(last_root) == "<module>{main{later}}"


def test_a_debugger_and_coverage_keep_working():
    command = script("""
        import bdb, coverage
        def leaf():
            return 1
        class Debugger(bdb.Bdb):
            def user_line(self, frame): lines.append(frame.f_lineno)
        def main():
            Debugger().runcall(leaf)
            measure.start()
            leaf()
            measure.stop()
        lines, measure = [], coverage.Coverage(data_file=None)
        main()
        assert lines[0] == 4 and 4 in measure.get_data().lines(__file__)
    """)
    assert main_of(run(*command, flags=RECORD)).names().count("leaf") == 2


def test_native_threads_may_enter_python_while_calls_are_traced():
    command = script("""
        import ctypes
        libc, entered = ctypes.PyDLL(None), []
        enter = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(entered.append)
        def main():
            thread = ctypes.c_ulong()
            for _ in range(3000):
                assert libc.pthread_create(ctypes.byref(thread), None, enter, None) == 0
                for _ in range(300):
                    len(entered)
                ctypes.CDLL(None).pthread_join(thread, None)
        main()
        print(len(entered))
    """)
    assert tracectl("run", *RECORD, "-o", "t.trd", "--", *command).stdout == "3000\n"


def test_cprofile_keeps_working_and_the_trace_says_if_it_took_the_hook():
    command = script("""
        import cProfile, pstats
        def leaf(): pass
        def main():
            with cProfile.Profile() as profile:
                leaf()
            assert "leaf" in pstats.Stats(profile).get_stats_profile().func_profiles
        main()
    """)
    trace = run(*command, flags=RECORD)

    note = info(trace)["processes"][0]["notes"].get("python", "")
    shares_the_hook = sys.version_info < (3, 12)
    assert ("another profiler" in note) == shares_the_hook
    assert main_of(trace).names() == ([] if shares_the_hook else ["leaf"])


def test_paths_lose_the_longest_whole_directory_on_sys_path():
    for path in ("lib/site-packages/package/inner.py", "lib/outer.py", "library/other.py"):
        Path("root", path).parent.mkdir(parents=True, exist_ok=True)
        Path("root", path).write_text("def function(): pass")
    command = script("""
        import enum, os, runpy, sys
        sys.path[0] = os.path.abspath("root/lib/")
        sys.path += [os.path.abspath("root/lib/site-packages"), "", 7]
        for path in ("lib/site-packages/package/inner.py", "lib/outer.py", "library/other.py"):
            runpy.run_path(os.path.abspath("root/" + path))["function"]()
        sys.path.pop()
        enum.Enum("Colour", "RED")
    """)
    root = tree(run(*command, flags=RECORD))

    assert [node.name for node in root.all(r"\(1\): function")] == [
        f"{path}(1): function"
        for path in ("package/inner.py", "outer.py", Path("root/library/other.py").resolve())
    ]
    assert root.all(r"^enum.py\(")


def test_a_window_of_steps_holds_exactly_their_calls():
    command = script("""
        import tracerd
        def work(): pass
        for _ in range(9):
            work()
            tracerd.step()
    """)
    trace = run(*command, flags=[*RECORD, "--skip-steps", "2", "--steps", "3"])
    assert repr(functions(tree(trace)).children) == "[<module>{work, work, work}]"


def test_a_forked_child_starts_with_the_frames_that_it_inherited():
    command = script("""
        import os
        def child(): os._exit(0)
        def main(): os.wait() if os.fork() else child()
        main()
    """)
    found = [repr(functions(thread).children) for thread in threads(run(*command, flags=RECORD))]
    assert found == ["[<module>{main}]", "[<module>{main{child}}]"]


def test_starting_and_stopping_under_busy_threads_and_at_exit_harms_nothing(daemon, spawn):
    command = script("""
        import threading, tracerd
        def spin(depth): return spin(depth - 1) if depth else sorted([2, 1], key=abs)
        def work():
            while True:
                thread = threading.Thread(target=spin, args=[300])
                thread.start(), thread.join()
        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        print(input(), flush=True), input()
    """)
    job = spawn(*command, stderr=subprocess.PIPE)
    job.ask("ready")
    wait_until(lambda: job.pid in attached_pids())
    for _ in range(15):
        assert json.loads(tracectl("stop", start(*RECORD), "--json").stdout)["events"] > 0
    start(*RECORD)
    print(file=job.stdin, flush=True)
    assert job.finish()[1] == ""
