"""What the checks share. Each runs in its own folder and process group, with a time limit."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ANYWHERE = ("cuda", "stand-in", "cpu")
WITH_KERNELS = ("cuda", "stand-in")
ON_A_GPU = ("cuda",)


class Check(NamedTuple):
    function: Callable  # returns what it measured, or raises
    devices: tuple
    limit: int  # seconds


CHECKS = {}


def check(devices, limit=90):
    def register(function):
        CHECKS[function.__name__] = Check(function, devices, limit)
        return function

    return register


class SkippedError(Exception):
    pass


def spawn(*command, **options):
    print("$", *command, flush=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(list(map(str, command)), **pipes, **options)


def execute(*command, status=0, **options):
    process = spawn(*command, **options)
    output, _ = process.communicate()
    assert process.returncode == status, (
        f"{command[0]} gave {process.returncode}: {Path('log.txt').read_text()[-300:]!r}"
    )
    return output


def job_command(machine, name, *arguments):
    return sys.executable, HERE / "jobs.py", machine.device, name, *arguments


def job(machine, name, *arguments, **options):
    lines = execute(*job_command(machine, name, *arguments), **options).splitlines()
    return json.loads(lines[-1]) if lines else None


def start_daemon(*flags):
    daemon = spawn("tracerd", "--private", "--log-level=warning", "--state-dir=state", *flags)
    assert daemon.stdout.readline(), "the daemon did not start"
    return daemon


def start_job(machine, name):
    """Returns once it has said that it is ready, and the daemon has it."""
    worker = spawn(*job_command(machine, name))
    assert worker.stdout.readline(), f"the job ended with {worker.wait()}"
    wait_until(lambda: worker.pid in {each["pid"] for each in report("ps")["processes"]})
    return worker


def wait_until(condition):
    while not (result := condition()):
        time.sleep(0.5)
    return result


def report(*arguments):
    return json.loads(execute("tracectl", *arguments, "--json"))


def ask(trace, sql):
    return [tuple(row.values()) for row in report("query", trace, "--sql", sql)["rows"]]


def summary(trace, by="op"):
    return report("summary", trace, "--by", by)


def counts(trace, by):
    return {row["name"]: row["count"] for row in summary(trace, by)["rows"]}


def events(trace, *categories):
    if trace.endswith(".trd"):
        execute("tracectl", "export", trace, "-o", trace := "exported.json")
    found = json.loads(Path(trace).read_text(), parse_float=Decimal)["traceEvents"]
    return [event for event in found if event.get("cat") in categories]


def note_of(trace):
    notes = summary(trace)["processes"][0]["notes"]
    return notes.get("gpu") or notes.get("kernels") or ""


def expect_equal(ours, theirs, what):
    differences = {
        key: (ours.get(key), theirs.get(key))
        for key in {*ours, *theirs}
        if ours.get(key) != theirs.get(key)
    }
    assert not differences, f"{what} differ, as (ours, theirs): {str(differences)[:300]}"


def expect_whole(trace, launched_earlier=False):
    """There is no note and no loss, and every kernel has its launch, and comes after it."""
    found = summary(trace)
    device = found["device"]
    assert not note_of(trace), note_of(trace)
    assert found["lost"] == 0, found["processes"][0]["losses"]
    assert device["with_launch"] > 0, device
    assert launched_earlier or device["events"] == device["with_launch"], device
    assert device["before_launch"] == 0, (
        f"kernels lead their launches by {device['worst_lead_us']} us"
    )
    return device
