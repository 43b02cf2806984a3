"""A subinterpreter, a reload or a second import leaves the job and its trace as they were."""

import pytest

from harness import PYTHON, counts, events, job, report, run
from pythons import MINORS, cpython, output_of_both

IMPORT_AGAIN = {
    "reload": "importlib.reload(tracerd)",
    "reload of each part": "[importlib.reload(each) for each in reversed(ours().values())]",
    "removal": "[sys.modules.pop(name) for name in ours()]; import tracerd",
}
PREAMBLE = """
import atexit, gc, importlib, sys, tracerd
def ours(): return {name: each for name, each in sys.modules.items() if name.startswith("tracerd")}
"""
SUBINTERPRETERS = """
import ctypes, sys
try:
    import _interpreters as interpreters
except ImportError:
    import _xxsubinterpreters as interpreters
pointer = ctypes.POINTER(ctypes.c_int)
for _ in range(2):
    child = interpreters.create()
    assert interpreters.run_string(child, "print(eval('6 * 7'), flush=True)") is None
    interpreters.destroy(child)
assert pointer is ctypes.POINTER(ctypes.c_int)
"""


@pytest.mark.parametrize("minor", MINORS)
def test_subinterpreters_run_as_they_do_untraced(minor):
    assert output_of_both(cpython(minor), "-c", SUBINTERPRETERS) == "42\n42\n"


@pytest.mark.parametrize("minor", range(10, 15))
def test_the_end_of_a_subinterpreter_does_not_end_the_recording_of_calls(minor):
    source = SUBINTERPRETERS + "def afterwards(): pass\nafterwards()"
    trace = run(cpython(minor), "-c", source, flags=["--record", "python"])
    calls = [event["name"] for event in events(trace, "python_function")]
    assert sum(name.endswith(": afterwards") for name in calls) == 1


@pytest.mark.parametrize("way", IMPORT_AGAIN)
def test_importing_again_adds_no_hook_and_the_api_still_works(way):
    source = f"""
        def hooks(): return len(gc.callbacks), atexit._ncallbacks()
        before = hooks()
        for _ in range(3):
            {IMPORT_AGAIN[way]}
            with tracerd.span("again"):
                exec("pass")
        assert hooks() == before
    """
    assert counts(run(*job(source, PREAMBLE))) == {"again": 3}


@pytest.mark.slow
def test_torch_is_hooked_once_although_the_package_was_forgotten_before_and_after():
    source = """
        for name in ours(): del sys.modules[name]
        import torch
        for name in ours(): del sys.modules[name]
        import tracerd
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        for _ in range(3):
            optimizer.step()
    """
    (process,) = report("summary", run(*job(source, PREAMBLE)))["processes"]
    assert (process["step_rule"], process["steps"]) == ("optimizer", 3)


def test_an_import_that_a_test_undoes_can_be_repeated():
    source = """
import sys
from unittest import mock
for _ in range(3):
    with mock.patch.dict(sys.modules):
        import tracerd
        from tracerd import span
print(eval("span is tracerd.span"))
"""
    assert output_of_both(PYTHON, "-c", source) == "True\n"
