"""Files that a released tracerd wrote keep giving the values that it read from them.

Each release has a folder of files, and an expected.json with their values."""

import json

import pytest

from harness import RELEASED, report

pytestmark = [
    pytest.mark.native,
    pytest.mark.skipif(
        not RELEASED.exists(), reason=f"there is no {RELEASED}; set TRACERD_RELEASED"
    ),
]


def released_files():
    """Those that are there and those that have values, so that neither can be missed."""
    files = set(RELEASED.rglob("*.trd"))
    for values in RELEASED.rglob("expected.json"):
        files |= {values.with_name(name) for name in json.loads(values.read_text())}
    return sorted(str(path.relative_to(RELEASED)) for path in files)


def test_there_are_released_files():
    assert released_files(), f"{RELEASED} holds no trace"


@pytest.mark.parametrize("name", released_files())
def test_a_released_file_gives_its_expected_values(name):
    path = RELEASED / name
    expected = json.loads(path.with_name("expected.json").read_text())[path.name]
    summary = report("summary", path)
    kinds = report("query", path, "--sql", "SELECT kind, count(*) AS n FROM events GROUP BY kind")
    assert expected == {
        "events": summary["events"],
        "kinds": {row["kind"]: row["n"] for row in kinds["rows"]},
        "rows": {row["name"]: [row["count"], row["total_us"]] for row in summary["rows"]},
        # A later release may report more about the device.
        "device": {key: summary["device"][key] for key in expected["device"]},
    }
