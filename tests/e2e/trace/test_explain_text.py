"""The exact text of `explain` and `diff` on the committed recordings.

Each file's first line is a command, and the rest is its output. After a deliberate change, run
`python tests/fixtures/recordings/record.py --text`, and read the difference.

Recordings of threaded servers have no such file, as parts of their text are wrong: steps are cut
across threads, and ThreadingHTTPServer.trd is told to record the samples that it has.
"""

import pytest

from harness import FIXTURES, tracectl

pytestmark = pytest.mark.native
RECORDED = FIXTURES / "recordings"
EXPECTED = sorted(str(path.relative_to(RECORDED)) for path in RECORDED.glob("*/*.txt"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_recording_gives_the_expected_text(name):
    path = RECORDED / name
    command, expected = path.read_text(encoding="utf-8").split("\n", 1)
    result = tracectl(*command.removeprefix("$ tracectl ").split(), cwd=path.parent)

    assert (result.stdout, result.stderr) == (expected, "")
