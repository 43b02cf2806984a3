"""Records FX graphs, torch.compile and TorchScript."""

import io
import threading
import warnings

import torch
import torch._dynamo.testing
import torch.fx.experimental._config
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.jit._script import script
from torch.jit.mobile import _load_for_lite_interpreter

warnings.simplefilter("ignore")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):  # forward
        x = self.first(x)  # first
        x = torch.relu(x).cos()  # relu
        return self.second(x)  # second


x = torch.ones(2, 4)
exported = torch.export.export(Net(), (x,)).module()

import tracerd  # noqa: E402  A graph that is older than the agent counts too.

with tracerd.capture("exported.trd"):
    exported(x)
    exported(x)
    thread = threading.Thread(target=torch.zeros, args=[1])
    thread.start()
    thread.join()

tracer = torch.fx.Tracer()
tracer.record_stack_traces = True
traced = torch.fx.GraphModule(net := Net(), tracer.trace(net))
bare = torch.fx.symbolic_trace(lambda x: x.neg())
with tracerd.capture("traced.trd"):
    traced(x)
    for _ in range(3):
        bare(x)

if torch.__version__ >= "2.10":
    with torch.fx.experimental._config.patch(enrich_profiler_metadata=True):
        marked = torch.export.export(Net(), (x,)).module()
        with torch.profiler.profile() as profiler:
            marked(x)
    profiler.export_chrome_trace("marked.json")
    tracerd.save_debug_info("marked.info", marked)


def run_generated_code(graph, _inputs):
    """Older versions of aot_eager interpret the graph instead."""
    return make_boxed_func(lambda *inputs: graph.forward(*inputs))  # noqa: PLW0108  It is lazy.


is_new = torch.__version__ >= "2.10"
backend = "aot_eager" if is_new else aot_autograd(fw_compiler=run_generated_code)
counter = torch._dynamo.testing.CompileCounterWithBackend(backend)
compiled = torch.compile(Net(), backend=counter, fullgraph=True, dynamic=False)
with tracerd.capture("compiling.trd", "stacks,shapes"):
    compiled(x).sum().backward()  # compile
    compiled(torch.ones(3, 4))  # recompile
expected = compiled(x)
for record in ("modules,stacks", "python,stacks,memory,graph,shapes"):
    with tracerd.capture(f"compiled-{record.split(',')[0]}.trd", record):
        result = compiled(x)
        result.sum().backward()
    assert counter.frame_count == 2 and torch.equal(result, expected)
torch._dynamo.reset()
with tracerd.capture("compiling-in-python.trd", "python,ops"):
    assert torch.equal(compiled(x), expected) and counter.frame_count == 3


class Child(nn.Module):
    def forward(self, x):
        return x * 2  # child


class Parent(nn.Module):
    def __init__(self):
        super().__init__()
        self.child = Child()

    def forward(self, x):
        return self.child(x).sin()  # parent


def multiply(x):
    return x * x  # multiply


scripted, scripted_multiply = script(Parent()), script(multiply)
with tracerd.capture("script.trd", "stacks,python"), torch.jit.optimized_execution(False):
    y = scripted_multiply(x)
    y + 1  # eager
    scripted(x)

saved = scripted._save_to_buffer_for_lite_interpreter(_save_mobile_debug_info=True)
lite = _load_for_lite_interpreter(io.BytesIO(saved))
with tracerd.capture("lite.trd"):
    lite(x)  # lite
tracerd.save_debug_info("lite.info", saved)
with tracerd.capture("lite-registered.trd"):
    lite(x)
    tracerd.register_debug_handles(saved)
