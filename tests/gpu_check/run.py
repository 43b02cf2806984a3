"""Checks tracerd on this machine's GPU, with this Python's torch, from the unpacked bundle."""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import checks
import costs  # noqa: F401  It adds its checks as it loads.
import results
import tools

DESCRIBE = """
import ctypes, json, sys, torch
facts = {"text": f"Python {sys.version.split()[0]}, torch {torch.__version__}"}
if torch.cuda.is_available():
    driver, cupti = ctypes.c_int(), ctypes.c_uint32()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver))
    path = next(word for word in open("/proc/self/maps").read().split() if "libcupti" in word)
    ctypes.CDLL(path).cuptiGetVersion(ctypes.byref(cupti))
    facts["text"] += f"; {torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    facts["text"] += f", driver for CUDA {driver.value}, {path}, API {cupti.value}"
    facts.update(cupti=path, version=cupti.value)
print(json.dumps(facts))
"""


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="gpu-check-results", help="for the report and the archive")
    parser.add_argument("--only", metavar="LIST", help="the checks to run, by name")
    parser.add_argument("--list", action="store_true", help="name the checks, and run none")
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="for each, not its own")
    device = parser.add_mutually_exclusive_group()
    device.add_argument("--without-gpu", action="store_true", help="run the checks that need none")
    device.add_argument("--stand-in", metavar="DIR", help="run those that the CUDA stand-in can")
    parser.add_argument("--prefix", default=tools.HERE.parent, help="the build to check")
    arguments = parser.parse_args()
    arguments.only = arguments.only.split(",") if arguments.only else list(tools.CHECKS)
    if unknown := [name for name in arguments.only if name not in tools.CHECKS]:
        parser.error(f"there is no check called {unknown[0]}; --list names them")
    return arguments


def describe_machine(arguments):
    if arguments.stand_in:
        return {"text": "the CUDA stand-in, which shows nothing about a GPU"}
    found = subprocess.run(
        [sys.executable, "-c", DESCRIBE], capture_output=True, text=True, check=False, timeout=300
    )
    if found.returncode != 0:
        sys.exit(
            f"gpu-check: {sys.executable} cannot use torch. Run this with a Python that can.\n"
            + found.stderr[-500:]
        )
    facts = json.loads(found.stdout.splitlines()[-1])
    if "cupti" not in facts and not arguments.without_gpu:
        sys.exit(
            "gpu-check: torch finds no GPU here, so nothing was checked. Run this on a machine "
            "with one, or with --without-gpu for the checks that need none."
        )
    return facts


def judge(check, machine):
    try:
        return "pass", check.function(machine)
    except tools.SkippedError as reason:
        return "skip", str(reason)
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        return "FAIL", f"{type(error).__name__}: {error}"


def become_check(check, machine, folder, runtime_dir):
    """In a forked child. All that it and its programs print goes straight to the log."""
    try:
        os.setpgid(0, 0)
        os.chdir(folder)
        log = os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.environ["TRACERD_RUNTIME_DIR"] = runtime_dir
        Path("verdict.json").write_text(json.dumps(judge(check, machine)))
    finally:
        os._exit(0)


def run_one(check, machine, folder, limit):
    """Nothing that the check started outlives it."""
    if machine.device not in check.devices:
        return "skip", "needs a GPU"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory(
        prefix="tracerd-check-", ignore_cleanup_errors=True
    ) as sockets:
        if (child := os.fork()) == 0:
            become_check(check, machine, folder, f"{sockets}/run")
        os.setpgid(child, child)
        deadline = time.monotonic() + limit
        try:
            # It is not reaped yet, so its number still names only its own group.
            while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if time.monotonic() > deadline:
                    return "FAIL", f"it was stopped after {limit:g} s; see its log.txt"
                time.sleep(0.05)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
            os.waitpid(child, 0)
    verdict = folder / "verdict.json"
    return json.loads(verdict.read_text()) if verdict.exists() else ("FAIL", "it crashed")


def main():
    arguments = parse_arguments()
    if arguments.list:
        for name, check in tools.CHECKS.items():
            print(f"{name:<18}{check.limit:4} s  {check.function.__doc__}")
        return
    facts = describe_machine(arguments)
    device = "stand-in" if arguments.stand_in else "cpu" if arguments.without_gpu else "cuda"
    machine = checks.Machine(device, facts.get("cupti", ""), facts.get("version", 0))
    prefix = Path(arguments.prefix).resolve()
    os.environ["PATH"] = f"{prefix / 'bin'}:{os.environ['PATH']}"
    os.environ["PYTHONPATH"] = str(prefix / "lib/tracerd/python")
    if arguments.stand_in:
        os.environ["STANDIN_DIR"] = os.path.abspath(arguments.stand_in)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("gpu-check: terminated"))

    report = results.Results(Path(arguments.out).resolve(), facts["text"], arguments.only)
    for name in arguments.only:
        check, began = tools.CHECKS[name], time.monotonic()
        outcome, detail = run_one(
            check, machine, report.folder / name, arguments.limit or check.limit
        )
        report.add(name, outcome, time.monotonic() - began, detail)
    print(f"{report.totals()}. The report and the archive are in {report.folder}.")
    sys.exit(0 if report.has_passed() else 1)


if __name__ == "__main__":
    main()
