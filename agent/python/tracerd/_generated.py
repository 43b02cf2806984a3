"""Ties the code that FX and Inductor generate to the user's own source, and times compilation."""

from __future__ import annotations

import enum
import functools
import gc
import itertools
import re
import sys
import types
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch.fx import GraphModule, Node

from tracerd import _agent, _hooks, _late
from tracerd._stand_in import StandIn

# A node's name, its stack_trace and its modules; see DescribeGeneratedCode.
Origin = tuple[str, str, str]

_CALLS = ("call_function", "call_method", "call_module")
_EXTERNAL_CALL = re.compile(r" {4,}(\w+ = )?(extern_kernels|torch\.ops|aten)\.")
_wrapped_modules: weakref.WeakSet[types.ModuleType] = weakref.WeakSet()

_FX = _hooks.Feature("stacks", "finding the source lines of FX graphs")
_BACKWARD = _hooks.Feature("modules", "naming the modules of a compiled backward graph's ops")
_INDUCTOR = _hooks.Feature("stacks", "recording Inductor's kernels")
_COMPILATIONS = _hooks.Feature("stacks", "timing torch.compile's compilations")


@functools.lru_cache(maxsize=4096)
def _plain_path(path: str) -> str:
    """Dynamo writes ``L['self']._modules['blocks'][0]`` for ``blocks.0``."""
    words = re.findall(r"'([^']*)'|([^.\[\](), ']+)", re.sub(r"getattr\(|\b[LG]\[", "", path))
    parts = [quoted or bare for quoted, bare in words]
    # `fn` is what it calls a module of torch's own, such as a Sequential, that it was given.
    if path.startswith(("L[", "getattr(")) and parts[:1] in (["self"], ["fn"]):
        del parts[0]
    return ".".join(part for part in parts if part not in ("_modules", "_orig_mod"))


def modules_of(node: Node) -> str:
    if node.op == "call_module":
        return ""  # The module really runs, and `modules` sees that.
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    text = outer = ""
    for entry in stack.values():
        if not isinstance(entry, tuple) or not (path := _plain_path(str(entry[0]))):
            continue
        if outer and not path.startswith(outer + "."):
            text = outer = ""
        name = getattr(entry[1], "__name__", None) or str(entry[1]).rpartition(".")[2]
        text += f"{path[len(outer) :].lstrip('.')}({name})."
        outer = path
    return text


def _describe_graph(graph_module: GraphModule) -> None:
    forward = type(graph_module).forward
    if forward.__name__ != "forward":
        return  # It is lazy, and recompiles when it first runs.
    nodes = [
        (node.name, str(node.stack_trace or ""), modules_of(node)) if node.op in _CALLS else None
        for node in graph_module.graph.nodes
    ]
    is_backward = any(node.name == "tangents_1" for node in graph_module.graph.nodes)
    if is_backward and sys.modules["torch"].__version__ < "2.5":
        _BACKWARD.report_missing("torch keeps them only from 2.5")
    first_line = forward.__code__.co_firstlineno
    by_line = {
        first_line + line: nodes[index]
        for line, index in graph_module._lineno_map.items()
        if index is not None and index < len(nodes)
    }
    origins = tuple(map(by_line.get, range(max(by_line, default=0) + 1)))
    _agent.describe_code(forward.__code__, origins)


def _after_recompile(_code: object, module: GraphModule, *_args: object, **_kwargs: object) -> None:
    _describe_graph(module)


def _watch_fx() -> None:
    _FX.wrap(GraphModule, "recompile", after=_after_recompile)
    # Holding every object breaks a tuple that another thread is still building.
    if sys.modules["torch.fx.graph_module"]._loader.eval_cache and not _late.is_late:
        for each in gc.get_objects():
            if issubclass(type(each), GraphModule) and hasattr(each, "_lineno_map"):
                _describe_graph(each)


def _describe_inductor_module(module: types.ModuleType, *_args: object, **_kwargs: object) -> None:
    """Its kernels bypass the dispatcher, so each is made an op."""
    members = vars(module)
    if "call" not in members or module in _wrapped_modules:
        return
    _wrapped_modules.add(module)
    cache = sys.modules["torch._inductor.codecache"].PyCodeCache
    origins = _origins_of_inductor_lines(
        Path(module.__file__ or "").read_text().splitlines(),
        zip(*cache.linemaps.get(module.__file__, ()), strict=True),
    )
    for name, member in list(members.items()):
        if name.startswith("cpp_") and isinstance(member, types.BuiltinFunctionType):
            members[name] = _agent.make_op((member, _agent.intern_text(name)))
        elif any(base.__name__ == "CachingAutotuner" for base in type(member).__mro__):
            # Only the module that launches the kernel sees this.
            run = _agent.make_op((member.run, _agent.intern_text(name)))
            members[name] = StandIn(member, run=run)
        elif isinstance(member, types.FunctionType | types.MethodType):
            code = getattr(member, "__code__", None)
            if code is not None and code.co_filename == module.__file__:
                _agent.describe_code(code, origins)


def _origins_of_inductor_lines(
    source: list[str], linemap: Iterable[tuple[int, str | None]]
) -> tuple[Origin | None, ...]:
    """``linemap`` has the line at which each node's code begins, and that node's stack_trace."""
    origins: list[Origin | None] = [None] * (len(source) + 1)
    before = None
    for (start, stack_trace), (end, _) in itertools.pairwise([*linemap, (len(origins), None)]):
        own = ("", stack_trace, "") if stack_trace else None
        lines = range(start, min(end, len(origins)))
        # A C++ kernel is called only once the next node, which cannot join it, has begun.
        is_external = any(_EXTERNAL_CALL.match(source[line - 1]) for line in lines)
        for line in lines:
            is_late = is_external and source[line - 1].lstrip().startswith("cpp_")
            origins[line] = before if is_late else own
        before = own
    return tuple(origins)


def _watch_inductor() -> None:
    cache = sys.modules["torch._inductor.codecache"].PyCodeCache
    _INDUCTOR.wrap(cache, "load_by_key_path", after=_describe_inductor_module)
    for module in cache.modules if hasattr(cache, "modules") else cache.cache.values():
        _describe_inductor_module(module)


def _name_of_compilation(arguments: list[Any]) -> str:
    """From torch 2.8 the arguments are a trigger and a compile id. Before that there are none."""
    trigger = next((each.name for each in arguments if isinstance(each, enum.Enum)), "DYNAMO")
    frame = next((each for each in arguments if isinstance(each, str)), None)
    frame = frame or str(sys.modules["torch._guards"].CompileContext.current_compile_id())
    if trigger != "DYNAMO":
        return f"torch.compile: {trigger.lower().replace('_', ' ')} {frame}"
    return f"torch.compile: {'compiling' if frame.endswith('/0') else 'recompiling'} {frame}"


_begin_compiling = _COMPILATIONS.guard(_agent.begin_compiling)
_end_compiling = _COMPILATIONS.guard(_agent.end_compiling)


class _TimedCompilation(StandIn):
    """Stands in for the context manager that Dynamo holds while it compiles."""

    def __enter__(self) -> Any:
        result = self._subject.__enter__()
        _begin_compiling(self._tracerd_name, id(self))
        return result

    def __exit__(self, *exception: object) -> Any:
        _end_compiling(id(self))
        return self._subject.__exit__(*exception)


def _time_compilation(context: object, *args: object, **kwargs: object) -> _TimedCompilation:
    if not hasattr(context, "__exit__"):
        raise TypeError(f"install_callbacks gave a {type(context).__name__}")
    name = _name_of_compilation([*args, *kwargs.values()])
    return _TimedCompilation(context, _tracerd_name=_agent.intern_text(name))


def _watch_dynamo() -> None:
    # Not registered callbacks, which torch._dynamo.reset() would drop.
    handler = type(sys.modules["torch._dynamo"].callback_handler)
    if hasattr(handler, "install_callbacks"):
        _COMPILATIONS.wrap(handler, "install_callbacks", after=_time_compilation)
    else:
        _COMPILATIONS.report_missing("that needs torch 2.6 or later")


def watch() -> None:
    _FX.when_imported("torch.fx", _watch_fx)
    _COMPILATIONS.when_imported("torch._dynamo", _watch_dynamo)
    _INDUCTOR.when_imported("torch._inductor.codecache", _watch_inductor)
