"""Seeded faults, one after another, against one PyTorch job that is being captured."""

import os
import random
import resource
import signal
import subprocess
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from harness import (
    BUILD,
    JOBS,
    PATIENCE_S,
    PYTHON,
    WORKLOADS,
    attached_pids,
    counts,
    report,
    start,
    stop,
    tracectl,
    wait_until,
)
from stress_harness import BAD_AGENT, SEED, attached, freeze, limit, thaw, times

TRAIN = (PYTHON, JOBS / "rough_training.py", WORKLOADS, "0.02")
RECORDS = ["spans", "ops,stacks,gpu", "shapes,memory", "python", "graph,modules", "ops,samples"]
WINDOWS = [[], [], [], ["--steps", 2], ["--duration", "50ms"], ["--max-size", "128KiB"]]
ACTS = "fork spawn threads signals close_all long_name recurse unbalanced profiler".split()  # noqa: SIM905


class Rig:
    def __init__(self, start_daemon, spawn):
        self.chance = random.Random(SEED)
        self.start_daemon, self.spawn = start_daemon, spawn
        self.restart()
        with open("job.log", "w") as log:
            self.job = attached(spawn(*TRAIN, env={"TRACERD": "1"}, stderr=log))
        self.traces = Counter()

    def restart(self):
        flags = ["--flight-recorder"] if self.chance.random() < 0.5 else []
        self.daemon = self.start_daemon(*flags)

    def pause(self):
        """Picks the moment of a fault, or its length. Nothing waits on it."""
        time.sleep(self.chance.uniform(0, 0.04))

    def capture_flags(self):
        return ["--record", self.chance.choice(RECORDS), *self.chance.choice(WINDOWS)]

    def begin_a_call(self):
        calls = [["start", *self.capture_flags()], ["stacks"], ["snapshot", "-o", "snapshot.trd"]]
        calls += [["stop", each["id"], "-o", "call.trd"] for each in report("status")["running"]]
        call = self.chance.choice(calls)
        client = self.spawn(BUILD / "bin/tracectl", *call, stderr=subprocess.DEVNULL)
        self.pause()
        return client

    def end_daemon(self, number):
        client = self.begin_a_call()
        self.daemon.send_signal(number)
        assert self.daemon.wait(PATIENCE_S) == (0 if number == signal.SIGTERM else -number)
        self.job.ask("train")
        self.restart()
        client.communicate(timeout=PATIENCE_S)

    def stop_daemon(self):
        client = self.begin_a_call()
        freeze(self.daemon)
        self.job.ask(self.chance.choice(["train", "fork", "threads"]))
        thaw(self.daemon)
        client.communicate(timeout=PATIENCE_S)

    def stop_job(self):
        freeze(self.job)
        client = self.begin_a_call()
        thaw(self.job)
        client.communicate(timeout=PATIENCE_S)

    def kill_client(self):
        client = self.begin_a_call()
        client.kill()
        client.communicate()

    def fail_disk(self):
        capture = start("--record", "ops", "--wait")  # The job may be between two attachments.
        (path,) = Path("state").rglob(f"{capture}.trd")
        room = max(path.stat().st_size, self.daemon.log.stat().st_size) + self.chance.randrange(999)
        usual = limit(self.daemon, resource.RLIMIT_FSIZE, room)
        self.job.ask("train")
        tracectl("stop", capture)
        limit(self.daemon, resource.RLIMIT_FSIZE, usual)

    def take_descriptors(self):
        usual = limit(self.daemon, resource.RLIMIT_NOFILE, 3)
        self.job.ask("fork")
        self.pause()
        limit(self.daemon, resource.RLIMIT_NOFILE, usual)

    def bad_agent(self):
        attacker = attached(self.spawn(BAD_AGENT))
        attack = self.chance.choice(["garbage", "scribble", "punch", "symbol"])
        attacker.ask(f"{attack} {self.chance.randrange(2**31)}")
        attacker.finish()

    def bad_hello(self):
        fault = self.chance.choice(["version", "short", "size"])
        assert self.spawn(BAD_AGENT, "hello", fault).finish()[0] == "refused\n"

    def faults(self):
        return {
            "kill_daemon": partial(self.end_daemon, signal.SIGKILL),
            "restart_daemon": partial(self.end_daemon, signal.SIGTERM),
            **{act: partial(self.job.ask, act) for act in ACTS},
            **{
                method.__name__: method
                for method in (
                    *(self.stop_daemon, self.stop_job, self.kill_client, self.fail_disk),
                    *(self.take_descriptors, self.bad_agent, self.bad_hello),
                )
            },
        }

    def be_captured(self):
        """Leaves the job attached and in at least one capture."""

        def is_captured():
            mine = [each for each in report("ps")["processes"] if each["pid"] == self.job.pid]
            if mine and not mine[0]["captures"]:
                # This fails if the job has just found that it closed its socket.
                subprocess.run(
                    [BUILD / "bin/tracectl", "start", *map(str, self.capture_flags())],
                    capture_output=True,
                    check=False,
                )
            return mine and mine[0]["captures"]

        wait_until(is_captured)

    def read_traces(self, keep_running):
        """Every trace opens, and says whether it is whole."""
        for capture in report("list")["captures"]:
            is_running = capture["state"] in ("waiting", "recording")
            if is_running and self.chance.random() < keep_running:
                continue
            state = report("stop", capture["id"], "-o", "t.trd")["state"]
            result = tracectl("summary", "t.trd")
            assert ("the trace is incomplete" in result.stderr) == (state == "incomplete"), result
            tracectl("rm", capture["id"])
            self.traces[state] += 1


@pytest.mark.slow
def test_random_faults_never_crash_or_hang_the_job_or_change_a_loss(start_daemon, spawn):
    rig = Rig(start_daemon, spawn)
    faults = rig.faults()
    count = int(os.environ.get("TRACERD_FAULTS", times(len(faults), 1000)))
    # Each kind once, and then any.
    plan = rig.chance.sample(list(faults), len(faults))
    plan = (plan + rig.chance.choices(list(faults), k=count))[:count]
    for number, name in enumerate(plan):
        signal.alarm(2 * PATIENCE_S)
        Path("faults.log").write_text(f"seed {SEED}, fault {number}: {name}\n")
        rig.be_captured()
        faults[name]()
        rig.job.ask("train")
        assert rig.daemon.poll() is None, rig.daemon.log.read_text()
        rig.read_traces(keep_running=0.5)

    tracectl("stop", start("--wait"))  # Wakes an agent whose socket was closed.
    wait_until(lambda: rig.job.pid in attached_pids())
    capture = start()
    rig.job.ask("train")
    assert counts(stop(capture))["aten::mse_loss"] >= 1
    rig.read_traces(keep_running=0)
    result, _ = rig.job.finish()
    steps, _ = result.split()
    assert subprocess.check_output([*TRAIN, steps], text=True) == "ready\n" + result
    assert "tracerd" not in Path("job.log").read_text()
    print(f"\nseed {SEED}: {count} faults in {steps} steps; traces: {dict(rig.traces)}")
