"""Where the package finds the rest of its installation: PREFIX/lib/tracerd/python/tracerd."""

import os

PACKAGE_DIR = os.path.dirname(os.path.abspath(__file__))
PYTHON_PATH = os.path.dirname(PACKAGE_DIR)
_PRIVATE_DIR = os.path.dirname(PYTHON_PATH)
_LIB_DIR = os.path.dirname(_PRIVATE_DIR)

AGENT_LIBRARY = os.path.join(_LIB_DIR, "libtracerd.so.1")
ADAPTER_SOURCE_DIR = os.path.join(_PRIVATE_DIR, "adapter")
BIN_DIR = os.path.join(os.path.dirname(_LIB_DIR), "bin")
