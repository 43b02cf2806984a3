"""tracerd.load, notebooks, and the recipe for users of torch.profiler."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE_S, PYTHON, ROOT, counts, report
from json_traces import ODD_NAMES, SAMPLE, odd_trace


def python(code):
    """In another process, since importing tracerd attaches one."""
    command = [PYTHON, "-c", f"from tracerd import load\n{code}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_tables_are_typed_and_hold_what_a_query_gives():
    types, dtypes, kernels = json.loads(
        python(
            f"import json\nwith load({str(SAMPLE)!r}) as tables:\n"
            "    table, frame = tables.arrow('kernels'), tables.pandas('kernels')\n"
            "    assert tables.arrow('samples').num_rows == 0\n"
            "print(json.dumps([{field.name: str(field.type) for field in table.schema},\n"
            "                  frame.dtypes.astype(str).to_dict(), table.to_pylist()]))"
        )
    )
    assert kernels == report("query", SAMPLE, "--sql", "SELECT * FROM kernels")["rows"]
    assert [types[name] for name in ("start_ns", "dur_us", "name")] == ["int64", "double", "string"]
    assert dtypes["op_id"] == "Int64"


def test_a_filter_takes_numpys_integers():
    tables = f"load({str(SAMPLE)!r}, ranks=numpy.int64(0))"
    assert python(f"import numpy; print({tables}.arrow('processes').num_rows)") == "1\n"


@pytest.mark.readers
def test_duckdb_reads_the_parquet_of_several_jobs_by_rank():
    import duckdb

    Path("second.json").write_text(SAMPLE.read_text().replace('"rank": 0', '"rank": 1'))
    python(
        f"load([{str(SAMPLE)!r}, 'second.json']).to_parquet('fleet')\n"
        f"load({odd_trace()!r}).to_parquet('fleet')\n"
        f"load({odd_trace()!r}).to_parquet('fleet')"
    )

    def ask(sql):
        files = "read_parquet('fleet/{}/*/*.parquet', hive_partitioning = true)"
        return duckdb.sql(re.sub(r"@(\w+)", lambda name: files.format(name[1]), sql)).fetchall()

    assert ask("SELECT rank, sum(dur_us) FROM @kernels GROUP BY rank ORDER BY rank") == [
        (0, 419),
        (1, 419),
        (None, 60),
    ]
    odd = ask("SELECT name FROM @kernels WHERE rank IS NULL ORDER BY start_ns")
    assert [name for (name,) in odd] == ODD_NAMES
    assert ask("SELECT count(DISTINCT trace), (SELECT count(*) FROM @samples) FROM @events") == [
        (2, 0)
    ]


def test_load_filters_warns_and_explains():
    Path("cut.json").write_text(SAMPLE.read_text()[:900])
    output = python(
        "import warnings\nwarnings.simplefilter('error', RuntimeWarning)\n"
        f"sample = {str(SAMPLE)!r}\n"
        "print(len(load(sample, sources=['ops'], ranks=[0]).arrow()))\n"
        "for attempt in (lambda: load('-gone'), lambda: load(sample, steps='x'),\n"
        "                lambda: load(sample).arrow('kernel'), lambda: load('cut.json')):\n"
        "    try: attempt()\n"
        "    except Exception as error: print(repr(error))"
    ).splitlines()

    assert output[0] == "4"
    assert output[1].startswith("RuntimeError") and "No such file" in output[1]
    assert output[2].startswith("ValueError") and "3-5" in output[2]
    assert output[3].startswith("ValueError") and "kernels" in output[3]
    assert output[4].startswith("RuntimeWarning") and "cut short" in output[4]


def test_importing_it_needs_only_the_standard_library():
    loaded = python("import sys; print(*sys.modules)").split()
    assert not {"pandas", "pyarrow", "sqlite3", "numpy"} & set(loaded)


@pytest.mark.slow
def test_a_capture_in_a_notebook_shows_its_summary_with_the_lines_of_cells():
    from jupyter_client.manager import KernelManager

    cells = [
        "import torch, tracerd\ndef work(x):\n    return x @ x  # <b>bold</b>",
        "with tracerd.capture('t.trd'), tracerd.span('<i>mine</i>'):\n    work(torch.ones(8, 8))",
        "with tracerd.capture('t.trd', show=False):\n    work(torch.ones(8, 8))",
    ]
    sockets = os.path.join(os.environ["TRACERD_RUNTIME_DIR"], "kernel")
    kernel, messages = KernelManager(transport="ipc", ip=sockets), []
    kernel.start_kernel(env={**os.environ, "IPYTHONDIR": os.getcwd()})
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE_S)
        for cell in cells:
            reply = client.execute_interactive(
                cell, timeout=PATIENCE_S, output_hook=messages.append
            )
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)

    (shown,) = (each["content"]["data"] for each in messages if each["msg_type"] == "display_data")
    for text in ("aten::mm", "In[1], line 3", "In[2], line 2", "return x @ x"):
        assert text in shown["text/html"] and text in shown["text/plain"]
    assert "&lt;i&gt;mine" in shown["text/html"] and "<b>" not in shown["text/html"]


@pytest.mark.slow
def test_the_manuals_recipe_records_the_steps_that_torchs_schedule_does():
    section = (ROOT / "docs/reference/python.md").read_text().partition("## From torch.profiler")[2]
    before, after = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    setup = (
        "import torch\nloader = range(30)\n"
        "def train(batch):\n"
        "    with torch.profiler.record_function(f'batch {batch}'): torch.ones(1)\n"
    )
    python(setup + before)
    python(setup + after)

    def batches(pattern):
        names = (counts(trace) for trace in Path().glob(pattern))
        return sorted(sorted(name for name in each if "batch " in name) for each in names)

    assert batches("*.trd") == batches("*.json") and list(map(len, batches("*.trd"))) == [3, 3]
