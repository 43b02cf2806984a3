"""A client gets a trace in a version of the format that it reads."""

import os
import struct
from pathlib import Path

import pytest

from cluster import Caller, shell
from harness import FIXTURES, job, report, tracectl
from json_traces import span, write

MIB = 1 << 20
ID = "0000000c"


def version_of(data):
    return struct.unpack_from("<H", data, 8)[0]


def download(**fields):
    return b"".join(piece.data for piece in Caller().DownloadTrace(id=ID, **fields))


def all_events(path):
    return report("query", path, "--sql", "SELECT * FROM events")["rows"]


@pytest.fixture
def store(tmp_path, start_daemon):
    """Starts a daemon that has that file as a capture, and returns its bytes."""

    def start(path):
        (tmp_path / "state").mkdir()
        (tmp_path / f"state/{ID}.trd").write_bytes(data := Path(path).read_bytes())
        start_daemon()
        return data

    return start


@pytest.mark.parametrize("fields", [{}, {"newest_format": 1}], ids=str)
def test_a_client_of_version_1_gets_the_same_events_in_it(store, fields):
    store(FIXTURES / "v2.trd")
    Path("old.trd").write_bytes(data := download(**fields))

    assert version_of(data) == 1
    assert tracectl("info", "old.trd").stderr == ""
    assert all_events("old.trd") == all_events(FIXTURES / "v2.trd")


def test_todays_clients_get_the_file_as_it_is(store):
    tracectl("export", FIXTURES / "kineto.json", "-o", "new.trd")
    stored = store("new.trd")
    tracectl("get", ID, "-o", "by_tracectl.trd")
    source = f"Client().download('{ID}', 'by_python.trd')"
    shell(*job(source, "from tracerd.client import Client\n"), env={**os.environ, "TRACERD": "0"})

    assert Path("by_tracectl.trd").read_bytes() == Path("by_python.trd").read_bytes() == stored
    assert download(newest_format=99) == stored


def test_a_file_of_version_1_is_sent_as_it_is(store):
    stored = store(FIXTURES / "v1.trd")

    assert download() == download(newest_format=2) == stored


def test_a_converted_download_comes_in_pieces_and_resumes_anywhere(store):
    events = [span("op", 10 * i, 5, noise=os.urandom(256).hex()) for i in range(10_000)]
    tracectl("export", write("big.json", events), "-o", "big.trd")
    store("big.trd")
    pieces = list(Caller().DownloadTrace(id=ID))
    whole = b"".join(piece.data for piece in pieces)

    assert len(pieces) > 2 and max(len(piece.data) for piece in pieces) <= MIB
    assert {piece.total_bytes for piece in pieces} == {len(whole)}
    for offset in (1, 16, MIB, MIB + 1, len(whole) - 1, len(whole)):
        assert download(offset=offset) == whole[offset:]
    assert Caller().code_of("DownloadTrace", id=ID, offset=len(whole) + 1) == "OUT_OF_RANGE"
