"""Reading and writing trace files."""

import gzip
import json
from pathlib import Path

import pytest

from harness import (
    FIXTURES,
    assert_matches_reference,
    events,
    expected_values,
    report,
    rows,
    tracectl,
)
from json_traces import exact_events, read

pytestmark = pytest.mark.native
SAMPLE = FIXTURES / "kineto.json"


@pytest.mark.parametrize(("recording", "expected"), expected_values())
def test_a_real_recording_gives_its_reference_values(recording, expected):
    assert_matches_reference(recording, expected)


@pytest.mark.parametrize(("recording", "expected"), expected_values())
def test_a_real_recording_survives_trd_and_json(recording, expected):
    tracectl("export", recording, "-o", "t.trd")
    tracectl("export", "t.trd", "-o", "t.json")

    assert json.loads(Path("t.json").read_bytes())["traceEvents"]
    assert_matches_reference("t.json", expected)


def test_an_external_id_that_equals_an_unrelated_correlation_id_attracts_no_kernel():
    by_op = rows(SAMPLE)
    assert by_op["aten::add"]["device_us"] == 100
    assert by_op["aten::mul"]["device_us"] == 300
    assert by_op["aten::view"]["device_us"] == 0
    device = report("summary", SAMPLE)["device"]
    assert [device[key] for key in ("events", "with_launch", "with_op", "with_span")] == [
        4,
        3,
        2,
        1,
    ]


def test_ranks_that_reuse_pids_and_correlation_ids_stay_apart_when_merged():
    Path("ranks").mkdir()
    Path("ranks/0.json").write_text(SAMPLE.read_text())
    Path("ranks/1.json").write_text(
        SAMPLE.read_text().replace('"rank": 0', '"rank": 1').replace("aten::", "other::")
    )
    Path("ranks/config.json").write_text('{"not": "a trace"}')
    tracectl("export", "ranks", "-o", "merged.json")

    for trace in ("ranks", "merged.json"):
        assert [process["rank"] for process in report("summary", trace)["processes"]] == [0, 1]
        assert (
            rows(trace)["aten::mul"]["device_us"] == rows(trace)["other::mul"]["device_us"] == 300
        )


def numbers_as_strings(text):
    document = json.loads(text, parse_float=str, parse_int=str)
    return json.dumps(document).encode()


VARIANTS = {
    "bom and crlf": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "one line, keys sorted": lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    "pretty": lambda text: json.dumps(json.loads(text), indent="\t").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "numbers as strings": numbers_as_strings,
    "every number a float": lambda text: json.dumps(json.loads(text, parse_int=float)).encode(),
    "infinite bandwidth": lambda text: text.replace("0.25", "inf").encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_ordinary_variant_gives_the_same_summary(variant):
    Path("variant").write_bytes(VARIANTS[variant](SAMPLE.read_text()))
    assert report("summary", "variant") == report("summary", SAMPLE)


def test_json_that_was_cut_short_gives_what_it_holds_with_a_warning():
    text = SAMPLE.read_text()
    Path("cut.json").write_text(text[: text.index("aten::view")])

    assert "cut short" in tracectl("summary", "cut.json").stderr
    assert set(rows("cut.json")) == {"step", "aten::add", "aten::mul"}


def test_odd_names_stay_text():
    raw_name = b'q\\" b\\\\ \t \x1b[2J \xf0\x9f\x94\xa5 \xff'
    Path("odd.json").write_bytes(SAMPLE.read_bytes().replace(b"aten::view", raw_name))
    name = 'q" b\\ \t \x1b[2J \U0001f525 \ufffd'

    assert name in rows("odd.json")
    assert name in {event["name"] for event in events("odd.json")}
    assert "\\x1b[2J" in tracectl("summary", "odd.json").stdout


def test_each_kernel_has_a_flow_arrow_from_its_launch():
    flows = {(event["ph"], event["id"], event["tid"]) for event in events(SAMPLE, "ac2g")}
    assert flows == {
        ("s", 9, 1),
        ("f", 9, 7),
        ("s", 10, 2),
        ("f", 10, 7),
        ("s", 11, 1),
        ("f", 11, 7),
    }


@pytest.mark.parametrize("by", ["op", "kernel", "line"])
def test_the_version_1_fixture_still_gives_its_summary(by):
    stored = json.loads((FIXTURES / "v1.expected.json").read_text())[by]
    found = report("summary", FIXTURES / "v1.trd", "--by", by)

    assert (found["events"], found["lost"]) == (stored["events"], stored["lost"])
    assert found["device"].items() >= stored["device"].items()
    for found_row, stored_row in zip(found["rows"], stored["rows"], strict=True):
        assert found_row.items() >= stored_row.items()


def test_the_version_2_fixture_still_gives_every_key_and_type():
    tracectl("export", FIXTURES / "v2.trd", "-o", "out.json")

    assert exact_events(read("out.json")) == exact_events(read(FIXTURES / "v2.json"))
    assert rows(FIXTURES / "v2.trd")["aten::convolution"]["flops"] == 2 * (4 * 4) * (4 * 3 * 3 * 3)
