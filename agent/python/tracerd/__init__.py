"""Annotate and trace a Python job with tracerd.

Importing this package attaches the process, so that ``tracectl`` can see it. Nothing is recorded
until a capture asks for it.
"""

from tracerd import _startup
from tracerd._annotations import counter, span, step
from tracerd._capture import CaptureError, capture
from tracerd._debug_info import register_debug_handles, save_debug_info
from tracerd._tables import load

__all__ = [
    "CaptureError",
    "capture",
    "counter",
    "load",
    "register_debug_handles",
    "save_debug_info",
    "span",
    "step",
]

_startup.start()
