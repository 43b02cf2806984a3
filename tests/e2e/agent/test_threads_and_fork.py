"""The agent's threads change neither how a process ends nor what a fork does."""

import re
import signal
from pathlib import Path

import pytest

from harness import PATIENCE_S, PYTHON, counts, job, run, start, stop, wait_until
from pythons import cpython, output_of_both
from stress_harness import freeze

LIBC = """
import ctypes, os, threading, time
libc = ctypes.CDLL(None)
def first_thread_has_ended(): return open("/proc/self/stat").read().rpartition(") ")[2][0] == "Z"
"""


@pytest.mark.parametrize("flags", [[], ["--record", "python,gpu"]])
def test_a_child_that_a_thread_forked_exits_when_that_thread_returns(flags):
    source = """
        def fork():
            if child := os.fork():
                statuses.append(os.waitpid(child, 0)[1])
            else:
                with tracerd.span("child"): pass
        statuses = []
        (thread := threading.Thread(target=fork)).start()
        thread.join()
        assert statuses == [0]
    """
    assert counts(run(*job(source, LIBC + "import tracerd\n"), flags=flags))["child"] == 1


def test_a_process_lives_as_long_as_its_last_thread_and_then_runs_its_exit_handlers(spawn):
    source = """
        def outlive():
            while not first_thread_has_ended(): time.sleep(0.01)
            print("alone", flush=True)
            print(input(), flush=True)
            libc.fputs(b"flushed at exit", ctypes.c_void_p.in_dll(libc, "stdout"))
        threading.Thread(target=outlive).start()
        libc.pthread_exit(None)
    """
    process = spawn(*job(source, LIBC), env={"TRACERD": "1"})
    assert process.read() == "alone"
    tasks = Path(f"/proc/{process.pid}/task")
    wait_until(lambda: "tracerd-exit\n" in [each.read_text() for each in tasks.glob("*/comm")])

    assert process.ask("still here") == "still here"
    assert process.read() == "flushed at exit"
    process.finish()


def test_the_end_of_the_thread_that_attached_does_not_end_the_process():
    source = """
        (thread := threading.Thread(target=__import__, args=["tracerd"])).start()
        thread.join()
        for _ in range(300):
            (thread := threading.Thread(target=int)).start()
            thread.join()
        print("done", flush=True)
        libc.pthread_exit(None)
    """
    assert output_of_both(*job(source, LIBC)) == "done\n"


def test_a_signal_ends_a_process_whose_exit_handler_hangs(spawn):
    source = """
        libc.strdup.restype = ctypes.c_void_p
        text = ctypes.c_void_p(libc.strdup(b"exiting"))
        for handler, argument in [(libc.pause, None), (libc.fflush, None), (libc.puts, text)]:
            libc.__cxa_atexit(handler, argument, None)
        libc.pthread_exit(None)
    """
    process = spawn(*job(source, LIBC), env={"TRACERD": "1"})
    assert process.read() == "exiting"
    process.terminate()
    assert process.wait(PATIENCE_S) == -signal.SIGTERM


@pytest.mark.parametrize("minor", range(12, 16))
def test_fork_warns_of_the_jobs_threads_and_not_of_the_agents(minor):
    source = """
import os, threading, warnings
def count_warnings():
    with warnings.catch_warnings(record=True) as seen:
        warnings.resetwarnings()
        warnings.simplefilter("always")
        if os.fork() == 0:
            os._exit(len(warnings.filters))
        print(len(seen), len(warnings.filters), os.waitstatus_to_exitcode(os.wait()[1]))
count_warnings()
count_warnings()
threading.Thread(target=threading.Event().wait, daemon=True).start()
count_warnings()
print(warnings.filters)
"""
    assert output_of_both(cpython(minor), "-c", source).startswith("0 1 1\n0 1 1\n1 1 1\n")


@pytest.mark.timed  # The agent waits only so long for the daemon's first answer.
@pytest.mark.usefixtures("daemon")
def test_a_waiting_capture_has_the_first_events_of_a_new_process_and_of_its_children():
    source = """
        with tracerd.span("parent"): pass
        for _ in range(4):
            if os.fork() == 0:
                with tracerd.span("child"): pass
                os._exit(0)
            os.wait()
    """
    capture = start("--wait")
    output_of_both(*job(source, "import os, tracerd\n"))
    assert counts(stop(capture)) == {"parent": 2, "child": 8}


def test_a_process_starts_although_its_daemon_never_answers(daemon):
    freeze(daemon)
    assert output_of_both(PYTHON, "-c", "import tracerd; print('ran')") == "ran\n"


def test_what_a_fork_wipes_is_whole_pages_of_any_size():
    source = "import tracerd; print(open('/proc/self/smaps').read(), file=open('smaps', 'w'))"
    output_of_both(PYTHON, "-c", source)
    mappings = re.findall(r"(?ms)^(\w+)-(\w+) (.*?)^VmFlags:(.*?)$", Path("smaps").read_text())
    ours = [n for n, each in enumerate(mappings) if "libtracerd.so" in each[2]]
    base = int(mappings[ours[0]][0], 16)
    begin, end, *_ = next(each for each in mappings[ours[-1] :] if " wf" in each[3])

    assert (int(begin, 16) - base) % 2**16 == (int(end, 16) - base) % 2**16 == 0
