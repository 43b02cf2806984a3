"""The hooks into torch pass anything through, survive their errors, and cannot be seen."""

import json
import subprocess
from pathlib import Path

import pytest

from harness import PYTHON, counts, info, job, report, run
from pythons import output_of_both

WITHOUT_TORCH = """
import pickle, sys, tracerd
from tracerd._hooks import Feature
feature, seen = Feature("ops", "counting sheep"), []
def see(*args, **kwargs): seen.append((args, kwargs))
def function(*args, **kwargs): return args, kwargs
class Owner:
    def method(self, *args, **kwargs): return args, kwargs
    @classmethod
    def of_class(cls, *args, **kwargs): return args, kwargs
    @staticmethod
    def static(*args, **kwargs): return args, kwargs
    def failing(self): raise KeyError("the job's")
    @property
    def value(self): return 3
"""


def notes(trace):
    found = info(trace)["processes"][0]["notes"]
    return {source: text for source, text in found.items() if "NVIDIA" not in text}


def test_every_kind_of_function_keeps_its_arguments_result_errors_and_pickle():
    source = """
        places = [(sys.modules[__name__], "function")]
        places += [(Owner, name) for name in ("method", "of_class", "static", "failing")]
        def pickles(): return [pickle.dumps(getattr(*place)) for place in places]
        before = pickles()
        for place in places:
            feature.wrap(*place, before=see, after=see, always=see)
        owner, keywords = Owner(), {"self_": 1, "observer": 2, "args": 3}
        for each in (function, owner.method, owner.of_class, owner.static):
            assert each(4, **keywords) == ((4,), keywords)
        assert len(seen) == 12 and pickles() == before
        try:
            owner.failing()
        except KeyError:
            assert seen[12:] == [((owner,), {}), ((), {})]
    """
    assert notes(run(*job(source, WITHOUT_TORCH))) == {}


@pytest.mark.parametrize("moment", ["before", "after", "always"])
def test_an_observer_that_fails_is_called_once_and_the_trace_names_the_feature(moment):
    source = f"""
        feature.wrap(Owner, "method", {moment}=lambda *args: see() or 1 / 0)
        assert [Owner().method(n) for n in range(2)] == [((0,), {{}}), ((1,), {{}})]
        assert len(seen) == 1
    """
    note = notes(run(*job(source, WITHOUT_TORCH)))["ops"]
    assert "not counting sheep" in note and "ZeroDivisionError" in note


def test_what_is_gone_or_is_no_function_is_left_alone_and_each_feature_is_named():
    source = """
        feature.install(lambda: feature.wrap(Owner, "gone", before=see))
        other = Feature("ops", "counting goats")
        other.install(lambda: other.wrap(Owner, "value", before=see))
        assert Owner().value == 3
    """
    note = notes(run(*job(source, WITHOUT_TORCH)))["ops"]
    assert "counting sheep" in note and "counting goats" in note


def test_a_watched_modules_spec_and_loader_are_the_usual_ones():
    Path("torch.py").write_text("__version__ = '1.0'\nLOADER = type(__loader__), __spec__.loader")
    source = """
import importlib.machinery, importlib.util, pickle
spec = importlib.util.find_spec("torch")
assert isinstance(spec.loader, importlib.machinery.SourceFileLoader)
assert b"tracerd._" not in pickle.dumps(spec)
print(pickle.loads(pickle.dumps(spec)).loader.get_source("torch"))
import torch
print(torch.LOADER[0], type(torch.LOADER[1]), vars(torch.__loader__), pickle.dumps(torch.__spec__))
"""
    assert "SourceFileLoader" in output_of_both(PYTHON, "-c", source)


def test_a_debugger_sees_none_of_the_agents_code_in_an_import():
    source = """
import sys
files = set()
sys.settrace(lambda frame, *_: files.add(frame.f_code.co_filename))
import colorsys
sys.settrace(None)
print(sorted(files))
"""
    assert "colorsys" in output_of_both(PYTHON, "-c", source)


CHANGED_TORCH = """
    import contextlib, torch._dynamo, torch._inductor.codecache
    from torch.autograd import profiler
    from torch.utils.data._utils import signal_handling

    def anything(*args, **kwargs): return "theirs"
    def recompile(self, *, new): return new
    handler, cache = torch._dynamo.callback_handler, torch._inductor.codecache.PyCodeCache
    type(handler).install_callbacks = anything
    cache.load_by_key_path = classmethod(anything)
    profiler._prepare_profiler = profiler._disable_profiler = anything
    del signal_handling._set_worker_signal_handlers
    patch_step = torch.optim.Optimizer._patch_step_function
    torch.optim.Optimizer._patch_step_function = lambda self, new=0: new or patch_step(self)
    torch.fx.GraphModule.recompile = recompile

    import tracerd
    for each in (
        handler.install_callbacks, cache.load_by_key_path,
        profiler._prepare_profiler, profiler._disable_profiler,
    ):
        assert each() == each(1, 2, 3, new=4) == "theirs"
    assert torch.fx.GraphModule.recompile(None, new=5) == 5
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    assert optimizer._patch_step_function(new=6) == 6
    with tracerd.capture("t.trd"):
        for _ in range(3):
            optimizer.step()
"""


@pytest.mark.matrix
@pytest.mark.slow
def test_a_torch_whose_functions_have_all_changed_runs_and_keeps_the_other_features():
    subprocess.run(job(CHANGED_TORCH), check=True)

    (process,) = report("summary", "t.trd")["processes"]
    assert (process["step_rule"], process["steps"]) == ("optimizer", 3)
    found = notes("t.trd")
    assert "DataLoader" in found["ops"]
    assert all(word in found["stacks"] for word in ("FX graphs", "Inductor", "compilations"))


@pytest.mark.matrix
@pytest.mark.slow
def test_compilations_are_timed_where_dynamo_passes_no_arguments():
    source = """
        import contextlib, torch._dynamo
        from torch._guards import CompileContext, CompileId, compile_context
        handler = torch._dynamo.callback_handler
        type(handler).install_callbacks = lambda self: contextlib.nullcontext("theirs")
        import tracerd
        context = CompileContext(CompileId(frame_id=3, frame_compile_id=1))
        with tracerd.capture("t.trd"), compile_context(context):
            with contextlib.ExitStack() as stack:
                assert stack.enter_context(handler.install_callbacks()) == "theirs"
    """
    subprocess.run(job(source), check=True)
    assert counts("t.trd") == {"torch.compile: recompiling 3/1": 1}


@pytest.mark.matrix
@pytest.mark.slow
def test_dynamo_and_pickle_find_the_same_as_untraced():
    source = """
        import json, logging, pickle, warnings
        from torch._dynamo.utils import counters
        from torch.utils.data._utils import signal_handling
        logging.disable()  # Its lines have times.
        # On CPython 3.13.0 alone, torch repeats this for each guard on an object's attributes.
        warnings.filterwarnings("ignore", "Guards may run slower")
        model, graphs = torch.nn.Linear(3, 1), []
        def backend(graph, _inputs):
            graphs.append(graph.code)
            return graph

        @torch.compile(backend=backend)
        def tune(x):
            optimizer = torch.optim.Adam(model.parameters())
            model(x).sum().backward()
            optimizer.step()
            return torch.fx.symbolic_trace(torch.nn.ReLU())(x) + 1
        tune(torch.ones(3))
        step = torch.compile(torch.optim.SGD(model.parameters()).step, backend=backend)
        for _ in range(3):
            step()

        hooked = [
            torch.__spec__, torch._dynamo.__spec__, torch.fx.GraphModule.recompile,
            torch.optim.Optimizer._patch_step_function, signal_handling._set_worker_signal_handlers,
        ]
        if torch.__version__ >= "2.9":  # Older ones cannot pickle any function of pybind11's.
            hooked.append(torch.autograd.profiler._prepare_profiler)
        assert b"tracerd._" not in pickle.dumps(hooked)
        found = {"graphs": graphs, "frames": counters["frames"], "breaks": counters["graph_break"]}
        print(json.dumps(found))
    """
    found = json.loads(output_of_both(*job(source)))
    assert found["graphs"] and found["breaks"]
