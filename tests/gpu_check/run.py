"""Checks tracerd on this machine's GPU, with this Python's torch, from the unpacked bundle."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import traceback
from pathlib import Path

import checks

ROOT = Path(__file__).resolve().parents[1]
# With the longest job still to come, that ends within eight minutes.
LAST_START_S = 480 - checks.JOB_LIMIT_S
DESCRIBE = """
import ctypes, sys, torch
print(f"Python {sys.version.split()[0]}, torch {torch.__version__}")
if not torch.cuda.is_available():
    sys.exit(1)
driver, cupti = ctypes.c_int(), ctypes.c_uint32()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver))
path = next(word for word in open("/proc/self/maps").read().split() if "libcupti" in word)
ctypes.CDLL(path).cuptiGetVersion(ctypes.byref(cupti))
print(f"{torch.cuda.get_device_name()}, driver for CUDA {driver.value}, {path}, API {cupti.value}")
"""


def run_one(check, device):
    try:
        return "pass", check(device)
    except checks.SkippedError as reason:
        return "skip", str(reason)
    except Exception as error:  # noqa: BLE001
        with open("log.txt", "a") as log:
            traceback.print_exc(file=log)
        return "FAIL", f"{type(error).__name__}: {error}"


def run_all(device, report):
    began, failures = time.monotonic(), 0
    for check in checks.CHECKS:
        start = time.monotonic()
        is_late = start - began > LAST_START_S
        result, detail = ("FAIL", "there was no time left") if is_late else run_one(check, device)
        failures += result == "FAIL"
        name = check.__name__.replace("_", " ")
        report(f"{result}  {time.monotonic() - start:4.0f} s  {name:<54}{detail}")
    report(f"{failures} failed, in {time.monotonic() - began:.0f} s")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", default="gpu-check-results", help="for the table, the log and the traces"
    )
    parser.add_argument("--without-gpu", action="store_true", help="run the checks that need none")
    arguments = parser.parse_args()
    machine = subprocess.run(
        [sys.executable, "-c", DESCRIBE], capture_output=True, text=True, check=False
    )
    if not machine.stdout:
        sys.exit(f"gpu-check: {sys.executable} has no torch. Run this with a Python that has.")
    if machine.returncode != 0 and not arguments.without_gpu:
        sys.exit(
            "gpu-check: torch finds no GPU here, so nothing was checked. Run this on a machine "
            "with one, or with --without-gpu for the checks that need none."
            + f"\n{machine.stderr[-500:]}".rstrip()
        )

    out = Path(arguments.out).resolve()
    out.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="tracerd-check-") as work,
        open(out / "results.txt", "w") as table,
    ):

        def report(line):
            for file in (sys.stdout, table):
                print(line, file=file, flush=True)

        os.chdir(work)
        os.environ["PATH"] = f"{ROOT / 'bin'}:{os.environ['PATH']}"
        os.environ["PYTHONPATH"] = str(ROOT / "lib/tracerd/python")
        os.environ["TRACERD_RUNTIME_DIR"] = f"{work}/run"
        report(machine.stdout.strip())
        failures = run_all("cpu" if arguments.without_gpu else "cuda", report)
        with tarfile.open(out / "traces.tar.gz", "w:gz") as archive:
            for path in [
                *Path().glob("*.trd"),
                *Path().glob("*-peer.json"),
                *Path().glob("log.txt"),
            ]:
                archive.add(path)
    print(f"The table and the traces are in {out}.")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
