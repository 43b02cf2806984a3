"""What the tests of faults share: rough jobs, exact accounts, and caps on resources."""

import contextlib
import os
import resource
import signal
from collections import Counter
from pathlib import Path

from harness import BUILD, PATIENCE_S, Job, attached_pids, report, wait_until

STRESS_JOB = BUILD / "tests/stress_job"
BAD_AGENT = BUILD / "tests/bad_agent"
# Set by tests/stress.sh. Without it the same tests run, fewer times over.
IS_LONG = os.environ.get("TRACERD_STRESS") == "1"
SEED = int(os.environ.get("TRACERD_SEED", "1"))
GIB = 2**30


def times(quick, long):
    return long if IS_LONG else quick


def freeze(process):
    os.kill(process.pid, signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def thaw(process):
    os.kill(process.pid, signal.SIGCONT)


def cap(process, memory=GIB, cpu_s=20):
    """Past either it dies. CPU time, unlike the clock's, does not depend on the machine's load."""
    if BUILD.name == "release":  # Sanitizers need far more of both.
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (memory, memory))
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (cpu_s, cpu_s))
    return process


def limit(process, kind, soft):
    """Returns the old soft limit."""
    old, hard = resource.prlimit(process.pid, kind)
    resource.prlimit(process.pid, kind, (soft, hard))
    return old


def open_files(process):
    paths = []
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            paths.append(os.readlink(link))
    return paths


def status_of(process):
    """The numbers in /proc/PID/status."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    fields = (line.replace(":", " ").split() for line in lines)
    return {each[0]: int(each[1]) for each in fields if each[1:] and each[1].isdigit()}


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_until_asleep(process):
    """Until each of its threads waits in the kernel, as the agent's does between messages."""

    def states():
        threads = Path(f"/proc/{process.pid}/task").glob("*/stat")
        return {thread.read_text().rpartition(")")[2].split()[0] for thread in threads}

    wait_until(lambda: states() == {"S"})


def attached(job):
    assert job.read() == "ready"
    wait_until(lambda: job.pid in attached_pids())
    return job


class Stressor:
    """Drives stress_job, and adds up what it says that each thread wrote."""

    def __init__(self, job: Job):
        self.job = attached(job)
        self.pid = job.pid
        self.written = Counter()

    def send(self, verb, count=0, each=0):
        print(verb, count, each, file=self.job.stdin, flush=True)

    def collect(self):
        for entry in self.job.read().split():
            tid, events = entry.split(":")
            self.written[tid] += int(events)

    def do(self, verb, count=0, each=0):
        self.send(verb, count, each)
        self.collect()

    def exit_code(self):
        return self.job.wait(PATIENCE_S)


def check_accounts(trace, written, pids=None):
    """For each thread, written = stored + lost. Returns the total lost.

    What a thread loses for want of a ring is counted for its process, so those losses must add up
    to what the threads are short of."""
    summary = report("summary", trace)
    stored = Counter({row["name"]: row["count"] for row in summary["rows"]})
    lost = Counter()
    for process in summary["processes"]:
        for loss in process["losses"] if pids is None or process["pid"] in pids else ():
            lost[loss["tid"]] += loss["events"]
    short = {tid: events - stored[tid] - lost[tid] for tid, events in written.items()}
    assert min(short.values()) >= 0 and sum(short.values()) == lost[""], (
        {tid: events for tid, events in short.items() if events},
        lost[""],
    )
    assert set(lost) - {""} <= set(written) and (pids or set(stored) <= set(written))
    return lost.total()


def query(trace, sql):
    return [tuple(row.values()) for row in report("query", trace, "--sql", sql)["rows"]]


def check_threads(trace):
    """stress_job names each span after its thread."""
    sql = "SELECT count(*) > 0, sum(name != tid) FROM events WHERE kind != 'counter'"
    assert query(trace, sql) == [(1, 0)]
