"""Annotate and trace a Python job with tracerd.

Importing this package attaches the process, so that ``tracectl`` can see it. Nothing is recorded
until a capture asks for it.
"""

import sys

__all__ = [
    "CaptureError",
    "batch",
    "capture",
    "counter",
    "current_request",
    "declare",
    "load",
    "register_debug_handles",
    "request",
    "save_debug_info",
    "span",
    "step",
]

# The hooks outlive a reload, and the package's removal from sys.modules. So an interpreter runs the
# package once, and any later import gets that same one back.
if _first := vars(sys).get("_tracerd"):
    sys.modules[__name__] = _first
    for _name, _member in vars(_first).copy().items():
        if getattr(_member, "__name__", None) == f"{__name__}.{_name}":
            sys.modules[_member.__name__] = _member
else:
    from tracerd import _stdlib

    with _stdlib.imports(unasked=True):
        from tracerd import _startup
        from tracerd._annotations import counter, declare, span, step
        from tracerd._capture import CaptureError, capture
        from tracerd._debug_info import register_debug_handles, save_debug_info
        from tracerd._requests import batch, current_request, request
        from tracerd._tables import load

        vars(sys)["_tracerd"] = sys.modules[__name__]
        _startup.start()
