"""Attaches to many fresh, busy processes, and kills `tracectl` at random moments."""

import collections
import itertools
import random
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from attaching import HABITS, assert_unharmed, has_agent, start_unprepared
from harness import BUILD, PATIENCE_S, PYTHON
from pythons import MINORS, cpython
from stress_harness import IS_LONG

# `./dev test --stress attach` runs all of them, and the default tests a few.
ATTACHES, KILLS = (1000, 200) if IS_LONG else (0, 21)


def pythons():
    found = [PYTHON]
    for minor in MINORS:
        try:
            found.append(cpython(minor))
        except pytest.skip.Exception:
            continue
    return found


def attach_to_fresh(spawn, number, python, habit, kill_after):
    process = start_unprepared(spawn, habit, python, stderr=subprocess.PIPE)
    (folder := Path(str(number))).mkdir()
    flags = ["--record", "python,samples", "--duration", "20ms", "-o", folder / "t.trd"]
    command = [BUILD / "bin/tracectl", "attach", str(process.pid), *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client:
        if kill_after is not None:
            time.sleep(kill_after)
            client.kill()
        said = client.communicate(timeout=PATIENCE_S)[1]
    assert kill_after is not None or client.returncode == 0, said
    is_loaded = has_agent(process.pid)
    assert_unharmed(process)
    shutil.rmtree(folder, ignore_errors=True)
    Path(f"/tmp/tracerd-attach-{process.pid}").unlink(missing_ok=True)
    return is_loaded


def attach_to_many(spawn, delays, habits=HABITS):
    cases = itertools.cycle(itertools.product(pythons(), habits))
    with ThreadPoolExecutor(2) as pool:
        started = [
            pool.submit(attach_to_fresh, spawn, number, *next(cases), delay)
            for number, delay in enumerate(delays)
        ]
        loaded = collections.Counter(each.result() for each in started)
    print(f"{loaded[True]} of {len(delays)} got the agent")
    return loaded


@pytest.mark.skipif(not IS_LONG, reason="`./dev test --stress attach` runs it")
def test_no_job_is_harmed(spawn):
    assert attach_to_many(spawn, [None] * ATTACHES)[True] >= 0.99 * ATTACHES


@pytest.mark.skipif(not IS_LONG, reason="`./dev test --stress attach` runs it")
def test_no_job_that_races_its_own_timer_is_left_asleep(spawn):
    """On a loaded machine, such a job can miss its signal without any help."""
    assert attach_to_many(spawn, [None] * 200, ["sleep_until_woken"])[True] >= 198


def test_no_job_is_harmed_when_tracectl_is_killed(spawn):
    choose = random.Random(1)
    loaded = attach_to_many(spawn, [choose.uniform(0, 0.12) for _ in range(KILLS)])

    assert not IS_LONG or (loaded[True] and loaded[False]), (
        "the kills missed one side of the loading"
    )
