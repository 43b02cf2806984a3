"""A job's modules may have the names of the standard library's."""

import sys
import textwrap
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

from harness import PYTHON, counts, info, job, tracectl
from pythons import MINORS, cpython, outcome, output_of_both

NAMES = ("types", "struct", "ctypes", "warnings", "shlex", "hashlib", "functools", "__future__")


def write_modules(folder, names):
    Path(folder).mkdir(exist_ok=True)
    for name in names:
        Path(folder, f"{name}.py").write_text(f"print('ran {name}')\nMINE = True\n")


@pytest.mark.parametrize("minor", MINORS)
def test_the_agent_leaves_no_module_that_a_job_could_have_its_own_of(minor):
    source = "import sys; print(*sys.modules); print(*sys.builtin_module_names)"
    command = cpython(minor), "-c", source
    untraced, built_in = map(str.split, outcome(*command, traced=False)[1].splitlines())
    traced = outcome(*command, traced=True)[1].splitlines()[0].split()

    added = {name.split(".")[0] for name in set(traced) - {*untraced, *built_in}}
    assert added - {"sitecustomize"} == {"tracerd"}


@pytest.mark.parametrize("folder", [".", "on_path"])
@pytest.mark.parametrize("minor", MINORS)
def test_a_job_gets_its_own_modules_and_only_when_it_asks(minor, folder):
    python = cpython(minor)
    loaded = outcome(python, "-c", "import sys; print(*sys.modules)", traced=False)[1].split()
    names = [name for name in NAMES if name not in loaded]
    write_modules(folder, names)
    Path("main.py").write_text(f"""
import os, sys
print("began", flush=True)
assert ("tracerd" in sys.modules) == ("TRACERD" in os.environ)
os.fork() or os._exit(0)
assert all(__import__(name).MINE for name in {names})
""")
    output = output_of_both(python, "main.py", env={"PYTHONPATH": "on_path"})
    assert output.splitlines() == ["began", *(f"ran {name}" for name in names)]


@pytest.mark.parametrize("minor", MINORS)
def test_the_job_can_still_load_what_the_agent_has_used(minor):
    source = "import ctypes, gc; gc.collect(); print(ctypes.CDLL(None).abs(ctypes.c_int(-3)))"
    assert output_of_both(cpython(minor), "-c", source) == "3\n"


@pytest.mark.parametrize("imports_them", ["before", "after"])
def test_the_api_neither_runs_nor_displaces_them(imports_them):
    names = [*NAMES, "inspect", "json", "dis"]
    write_modules(".", names)
    source = f"""
        names = [name for name in {names} if name not in sys.modules]
        def import_own(): assert all(__import__(name).MINE for name in names)
        if {imports_them == "before"}: import_own()
        print("began")
        import tracerd
        tracerd.span(lambda: None)()
        tracerd.save_debug_info("info", {{1: {{"module": "m"}}}})
        print("ended")
        import_own()
    """
    code, stdout, stderr = outcome(*job(source, "import sys\n"), traced=False)

    assert (code, stderr) == (0, "")
    assert "began\nended\n" in stdout and stdout.count("ran hashlib") == 1


@pytest.mark.slow
def test_torch_is_hooked_without_running_or_displacing_them():
    loaded = outcome(PYTHON, "-c", "import sys, torch; print(*sys.modules)", traced=False)[1]
    unused = sys.stdlib_module_names - {*loaded.split(), *sys.builtin_module_names}
    write_modules("own", [name for name in unused if PathFinder.find_spec(name)])
    # torch gets what it needs of hashlib first. The agent comes later, and must not get this.
    write_modules("late", ["hashlib", "shlex"])
    source = """
        for name in ("hashlib", "shlex"):
            sys.modules.pop(name, None)
        sys.path.insert(0, "late")
        import hashlib, tracerd, shlex
        assert hashlib.MINE and shlex.MINE and sys.modules["hashlib"] is hashlib
        with tracerd.span("mine"):
            torch.empty(1)
    """
    # The script has a folder of its own, so that only the job has these modules on its path.
    Path("own/main.py").write_text("import sys, torch\n" + textwrap.dedent(source))
    command = PYTHON, "own/main.py"
    assert outcome(*command, traced=False) == (0, "ran hashlib\nran shlex\n", "")

    assert tracectl("run", "-o", "t.trd", "--", *command).stdout == "ran hashlib\nran shlex\n"
    assert counts("t.trd") == {"mine": 1, "aten::empty": 1}
    assert info("t.trd")["processes"][0]["notes"].keys() <= {"gpu"}
