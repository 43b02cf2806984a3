"""Small programs whose whole trees are known. The installed torch.profiler is the judge."""

import ast
import re

import pytest

from harness import JOBS, events, line_of, rows, run_once
from trees import oracle, tree

pytestmark = pytest.mark.matrix
JOB = JOBS / "behaviours.py"
# The function to compare under, where the recorders' own frames lie around it.
PROGRAMS = {
    "ops": None,
    "annotations": None,
    "memory": None,
    "python": r"^behaviours.py\(\d+\): backward",
    "modules-python": r"^behaviours.py\(\d+\): modules",
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return run_once(JOB.name, tmp_path_factory.mktemp("behaviours"))


def part(root, program):
    return root.one(PROGRAMS[program]) if PROGRAMS.get(program) else root


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_tree_equals_torch_profilers(recorded, program):
    ours = part(tree(recorded / f"{program}-0.trd"), program)
    assert ours.outline() == part(oracle(recorded / f"{program}.tree"), program).outline() != []


@pytest.mark.parametrize("program", [*PROGRAMS, "modules"])
def test_five_recordings_in_one_process_give_one_tree(recorded, program):
    def describe(run):
        root = part(tree(recorded / f"{program}-{run}.trd"), program)
        return root.outline(), [
            (e["line"], e["module"], e.event.get("allocated_bytes")) for e in root.walk()
        ]

    assert all(describe(run) == describe(0) for run in range(5))


def test_backward_follows_the_forward_ops_and_has_their_lines(recorded):
    root = tree(recorded / "ops-0.trd")

    assert root.names() == [
        *("add", "ones", "sub", "pow", "ones_like"),
        *("EVAL PowBackward0", "EVAL SubBackward0", "EVAL AddBackward0", "EVAL ACC", "EVAL ACC"),
    ]
    assert repr(root.one("^ones$")) == "ones{empty, fill_}"
    assert {op["line"] for op in root.one("EVAL Pow").walk()} == {line_of(JOB, "pow")}
    assert root.one("EVAL Add")["line"] == line_of(JOB, "add")


def test_an_annotation_that_is_never_left_holds_what_follows_and_ends_with_its_parent(recorded):
    (outer,) = tree(recorded / "annotations-0.trd").children
    first, never_left = outer.children

    assert repr(first) == "first{ones{empty, fill_}}"
    assert never_left.names() == ["add", "third"] and never_left["cut"]
    ends = {
        e["name"]: e["ts"] + e["dur"]
        for e in events(recorded / "annotations-0.trd", "user_annotation")
    }
    assert ends["open"] == ends["outer"]


def test_memory_events_are_leaves_with_addresses_sizes_and_running_totals(recorded):
    root = tree(recorded / "memory-0.trd")
    assert root.only("op").outline() == tree(recorded / "ops-0.trd").outline()
    assert repr(root.children[0]) == "add{+4}" and root.names()[-1] == "-4"

    alive = {}
    for event in root.only("memory").children:
        assert (event["name"], event["device"], event.children) == ("[memory]", "cpu", [])
        if event["bytes"] > 0:
            alive[event["address"]] = event["bytes"]
        else:
            assert alive.pop(event["address"]) == -event["bytes"]
        assert event["allocated_bytes"] == sum(alive.values())


def test_python_calls_hold_their_ops_under_the_frames_that_were_already_running(recorded):
    root = tree(recorded / "python-0.trd")
    (function,) = (
        f for f in ast.parse(JOB.read_text()).body if getattr(f, "name", "") == "backward"
    )
    (outermost,) = root.children
    program = outermost.one(PROGRAMS["python"])

    assert outermost.name == "behaviours.py(1): <module>" and outermost["unfinished"]
    assert program.name == f"behaviours.py({function.lineno}): backward"
    assert repr(program.children[0]) == "<built-in method add of type object at 0x>{add{+4}}"
    assert repr(program.children[2]) == "sub{+4}"
    assert re.fullmatch(r"torch/_tensor.py\(\d+\): backward", program.names()[4])
    assert program.children[4].names()[-1] == "-4"
    assert len(program.one("built-in method run_backward").all("^EVAL")) == 5
    assert program.one(r"\): _make_grads").all("built-in method ones_like")


def test_exported_calls_have_ids_callers_and_module_numbers(recorded):
    calls = sorted(
        events(recorded / "modules-python-0.trd", "python_function"), key=lambda e: e["ts"]
    )
    by_id = {call["args"]["Python id"]: call for call in calls}

    assert list(by_id) == list(range(1, len(calls) + 1))
    assert "Python parent id" not in calls[0]["args"]
    for call in calls[1:]:
        parent = by_id[call["args"]["Python parent id"]]
        assert parent["ts"] < call["ts"] <= call["ts"] + call["dur"] <= parent["ts"] + parent["dur"]
        assert call["args"]["Python thread"] == 0
    numbers = {c["name"]: c["args"]["Python module id"] for c in calls if "nn.Module" in c["name"]}
    assert list(numbers.values()) == [0, 0, 0, 1]
    assert all(name.endswith(f"_{number}") for name, number in numbers.items())


def test_without_stacks_an_ops_call_stack_is_its_python_ancestry(recorded):
    exported = events(recorded / "ancestry-0.trd")
    add = next(event for event in exported if event["name"] == "aten::add")
    builtin, program, module = add["args"]["Call stack"].split(";")
    call = next(event for event in exported if event["name"] == builtin)

    assert re.match(PROGRAMS["python"], program) and module == "behaviours.py(1): <module>"
    assert f"{JOBS}/{call['args']['CallFrom']}" == line_of(JOB, "add")


def test_modules_are_numbered_by_class_without_python_calls(recorded):
    root = tree(recorded / "modules-0.trd")
    first_pass = root.children[1].only("module")

    assert root.outline() == oracle(recorded / "modules.tree").only("op", "module").outline()
    assert root.names() == ["ones", "nn.Module: MyModule_0"] * 2
    assert first_pass.names() == [f"nn.Module: {n}" for n in ("ReLU_0", "Linear_0", "ReLU_1")]
    assert root.children[3].only("module").names() == first_pass.names()


def test_torch_profilers_own_file_gives_the_same_tree_memory_and_modules(recorded):
    for program in ("memory", "python"):
        imported = part(tree(recorded / f"{program}.json"), program).keep(
            lambda n: n["kind"] != "other"
        )
        assert imported.outline() == part(tree(recorded / f"{program}-0.trd"), program).outline()

    by_module = rows(recorded / "modules.json", "module")
    assert {name: row["count"] for name, row in by_module.items()} == dict.fromkeys(
        ("MyModule_0", "ReLU_0", "Linear_0", "ReLU_1"), 2
    )
