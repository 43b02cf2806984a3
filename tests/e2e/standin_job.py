"""Python jobs on the CUDA stand-in, and what tests ask of their traces."""

from pathlib import Path

from harness import BUILD, info, job, report

STANDIN = BUILD / "tests/standin"
DRIVER = f"""
import ctypes, os, sys, time
driver = ctypes.CDLL("{STANDIN}/libcuda.so.1", ctypes.RTLD_GLOBAL)
"""
LOADED = f"""{DRIVER}
cupti = ctypes.CDLL("{STANDIN}/libcupti-standin.so", ctypes.RTLD_GLOBAL)
def launch(name="kernel", us=1):
    cupti.StandinLaunchKernel(name.encode(), ctypes.c_uint64(us * 1000))
"""
STARTED = f"{LOADED}driver.cuInit(0)\nimport tracerd\n"
# It answers each line with its value.
SERVE = """
print("ready", flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)
"""


def on_standin(source):
    return job(source, STARTED)


def standin_log():
    """Only the stand-in writes this, so it shows that the real libcupti was not the one used."""
    return Path("standin.log").read_text().split()


def ask(trace, sql):
    return [tuple(row.values()) for row in report("query", trace, "--sql", sql)["rows"]]


def kernel_names(trace):
    return [name for (name,) in ask(trace, "SELECT name FROM kernels ORDER BY start_ns")]


def notes(trace):
    """The agent's. The daemon's on NVML is there only if the job outlasts a reading of it."""
    found = info(trace)["processes"][0]["notes"]
    return {source: text for source, text in found.items() if source != "nvml"}


def covered(trace, source, name):
    """Whether that source was recording when the event of that name began."""
    sql = f"""
        SELECT count(*) FROM coverage c, events e WHERE c.source = '{source}' AND e.name = '{name}'
        AND e.start_ns BETWEEN c.start_ns AND c.start_ns + c.dur_us * 1000"""
    return ask(trace, sql) != [(0,)]
