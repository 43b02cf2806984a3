"""The one way in which the package hooks into torch and Python.

The job's own call always goes through, with the arguments that it was given or stand-ins that act
like them. The agent's code only observes it. An observer that fails is switched off, and the trace
names the feature that is then missing. Dynamo compiles no hook, and where it inlines one, it finds
only the job's own call.
"""

from __future__ import annotations

import sys

from tracerd import _agent, _import_hooks, _stdlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType, ModuleType
    from typing import Any

    Observer = Callable[..., Any]


def _nothing(*_args: object, **_kwargs: object) -> None:
    pass


def _never() -> bool:
    return False


# Once torch is loaded, true in code that torch.compile traces. Each span asks twice.
is_compiling: Callable[[], object] = _never
# Once Dynamo is loaded, sets what it does with this thread's frames, and returns the old setting.
_set_compiler: Callable[[Any], object] | None = None

_troubles_by_source: dict[str, dict[str, str]] = {}


class Feature:
    """Something that hooks do for a source. ``name`` completes the words "tracerd is not"."""

    def __init__(self, source: str, name: str) -> None:
        self._source = source
        self._name = name
        self._wrapped: list[tuple[object, str, object]] = []

    def report_missing(self, why: str) -> None:
        troubles = _troubles_by_source.setdefault(self._source, {})
        troubles.setdefault(self._name, f"tracerd is not {self._name}, because {why}")
        _agent.note(self._source, "; ".join(troubles.values()))

    def guard(self, observer: Observer) -> Observer:
        """Make ``observer`` safe to give to torch or Python. Once off, it returns None."""
        is_on = True

        def guarded(*args: object, **kwargs: object) -> object:
            nonlocal is_on
            if is_compiling() or not is_on:
                return None
            set_compiler = _set_compiler
            compiler = set_compiler and set_compiler(None)
            try:
                return observer(*args, **kwargs)
            except Exception as error:  # noqa: BLE001
                is_on = False
                try:  # noqa: SIM105
                    self.report_missing(f"its hook failed with {error!r}")
                except Exception:  # noqa: BLE001, S110
                    pass  # The stack or the memory has run out.
                return None
            finally:
                if set_compiler:
                    set_compiler(compiler)

        return guarded

    def install(self, function: Callable[[], object]) -> None:
        """Run a function that sets hooks up, and that may import."""

        def with_imports() -> None:
            with _stdlib.imports(unasked=True):
                function()

        self.guard(with_imports)()

    def when_imported(self, module: str, function: Callable[[], object]) -> None:
        _import_hooks.when_imported(module, self.guard(lambda: self.install(function)))

    def wrap(
        self,
        owner: object,
        name: str,
        *,
        before: Observer = _nothing,
        after: Observer = _nothing,
        always: Observer = _nothing,
        substitute: Observer | None = None,
    ) -> None:
        """Observe the calls of a module's function or a class's method. Use it under ``install``.

        ``before`` gets the call's arguments. ``after`` gets its result and then its arguments, and
        may return a stand-in for the result. ``always`` gets nothing, and also follows an error.
        ``substitute`` gets the arguments, and may return stand-ins for the positional ones.
        """
        import functools
        import inspect

        member = inspect.getattr_static(owner, name)
        is_decorated = type(member) in (classmethod, staticmethod)
        original = member.__func__ if is_decorated else member
        is_method = isinstance(owner, type) and not is_decorated
        if not (inspect.isfunction if is_method else inspect.isroutine)(original):
            raise TypeError(f"{name} is a {type(original).__name__}, not a function")
        before, after, always = (
            each if each is _nothing else self.guard(each) for each in (before, after, always)
        )
        substitute = substitute and self.guard(substitute)

        @functools.wraps(original)
        def wrapper(*args: object, **kwargs: object) -> object:
            if is_compiling():
                return original(*args, **kwargs)
            before(*args, **kwargs)
            if substitute:
                args = substitute(*args, **kwargs) or args
            try:
                result = original(*args, **kwargs)
            finally:
                always()
            stand_in = after(result, *args, **kwargs)
            return result if stand_in is None else stand_in

        if inspect.ismodule(owner):  # pickle finds a function by these
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
        setattr(owner, name, type(member)(wrapper) if is_decorated else wrapper)
        self._wrapped.append((owner, name, member))

    def unwrap(self) -> None:
        while self._wrapped:
            setattr(*self._wrapped.pop())


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from _with_inner_code(constant)


def _code_in(module: ModuleType) -> Iterator[CodeType]:
    for member in list(vars(module).values()):
        for function in vars(member).values() if isinstance(member, type) else [member]:
            code = getattr(getattr(function, "fget", function), "__code__", None)
            if code is not None and code.co_filename == module.__file__:
                yield from _with_inner_code(code)


def hide_from_dynamo(*modules: ModuleType) -> None:
    """Not as a skipped file: Dynamo breaks the graph where it would have to inline one of those."""
    global _set_compiler
    frames = sys.modules["torch._dynamo.eval_frame"]
    for module in modules:
        for code in _code_in(module):
            frames.skip_code(code)
    set_compiler = sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame
    set_compiler(set_compiler(None))  # If this has changed, it fails here and not in every hook.
    _set_compiler = set_compiler
