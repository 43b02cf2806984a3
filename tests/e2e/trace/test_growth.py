"""What reading and exporting cost must grow no faster than the trace."""

import subprocess
import sys

import pytest

from harness import BUILD, PATIENCE_S
from json_traces import span, write

# A child's peak begins at that of its parent, so a small parent has to measure it.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_kib(*arguments):
    command = [sys.executable, "-S", "-c", MEASURE, BUILD / "bin/tracectl", *arguments]
    return int(subprocess.check_output(command, timeout=PATIENCE_S))


@pytest.mark.parametrize("op", ["aten::add", "stage_{}::forward"])
def test_the_memory_of_diff_is_linear_in_processes(op):
    def peak(processes):
        write("t.json", [span(op.format(n), n, 1, pid=n + 2) for n in range(processes)])
        return peak_kib("diff", "t.json", "t.json")

    assert peak(3000) < 3 * peak(1000)
