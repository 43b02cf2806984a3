"""Annotate and trace a Python job with tracerd.

Importing this package attaches the process, so that ``tracectl`` can see it. Nothing is recorded
until a capture asks for it.
"""

from tracerd import _startup
from tracerd._annotations import counter, span, step
from tracerd._capture import CaptureError, capture

__all__ = ["CaptureError", "capture", "counter", "span", "step"]

_startup.start()
