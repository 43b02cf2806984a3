"""Where the package finds the rest of its installation.

The package is in PREFIX/lib/tracerd/python, and a wheel has a copy in that prefix's site-packages.
"""

import os

PACKAGE_DIR = os.path.dirname(os.path.abspath(__file__))


def _find_prefix() -> str:
    for start in (PACKAGE_DIR, os.path.realpath(PACKAGE_DIR)):
        directory = start
        while (directory := os.path.dirname(directory)) != os.path.dirname(directory):
            if os.path.isdir(os.path.join(directory, "lib/tracerd/adapter")):
                return directory
    raise ImportError(
        f"no folder above {PACKAGE_DIR} holds lib/tracerd, the rest of the installation. "
        "Install the wheel with pip, or put PREFIX/lib/tracerd/python on PYTHONPATH."
    )


_PREFIX = _find_prefix()

AGENT_LIBRARY = os.path.join(_PREFIX, "lib/libtracerd.so.1")
ADAPTER_SOURCE_DIR = os.path.join(_PREFIX, "lib/tracerd/adapter")
PREBUILT_ADAPTER_DIR = os.path.join(_PREFIX, "lib/tracerd/prebuilt")
PYTHON_PATH = os.path.join(_PREFIX, "lib/tracerd/python")
BIN_DIR = os.path.join(_PREFIX, "bin")
