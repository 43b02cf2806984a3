import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("systems")


@pytest.fixture(scope="module")
def scratch() -> Iterator[Path]:
    """Unlike pytest's own folders, this is deleted afterwards: a root is large."""
    with tempfile.TemporaryDirectory(prefix="package-check-") as directory:
        yield Path(directory)
