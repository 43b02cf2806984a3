"""Loads tracerd's agent under TRACERD=1 in any Python that has this folder on its PYTHONPATH."""

import os
import sys


def _load_agent() -> None:
    if os.environ.get("TRACERD") != "1" or sys.version_info < (3, 10):
        return
    try:  # noqa: SIM105
        import tracerd  # noqa: F401
    except Exception:  # noqa: BLE001, S110
        pass  # The job comes first.


def _run_hidden_sitecustomize() -> None:
    """Python imports only the first module of this name, so run the one that we hide."""
    # Importing importlib would displace a job's own modules, such as its warnings.py.
    from _frozen_importlib import module_from_spec
    from _frozen_importlib_external import PathFinder

    here = os.path.dirname(os.path.abspath(__file__))
    path = [os.path.abspath(entry) for entry in sys.path]
    later = path[path.index(here) :] if here in path else []
    others = [entry for entry in later if entry != here]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec is None or spec.loader is None:
        return
    module = sys.modules["sitecustomize"] = module_from_spec(spec)
    spec.loader.exec_module(module)


_load_agent()
_run_hidden_sitecustomize()
