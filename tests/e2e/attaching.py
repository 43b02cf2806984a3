"""Jobs that were started with nothing of tracerd's, and what attaching leaves in them."""

import functools
from pathlib import Path

from harness import BUILD, JOBS, PYTHON, ROOT, tracectl
from pythons import outcome

UNPREPARED = JOBS / "unprepared.py"
HABITS = ("compute", "allocate", "import_again", "fork", "call_system", "take_signals", "threads")
# On a loaded machine, a job may not get a core for a while.
PATIENT = ("--patience", "2m")


def start_unprepared(spawn, habit="compute", python=PYTHON, via=(), **options):
    job = spawn(*via, python, "-W", "ignore", UNPREPARED, habit, **options)
    assert job.read() == "ready"
    return job


def attach(pid, *flags, **options):
    """Gives what it said. The trace is t.trd."""
    return tracectl("attach", pid, *flags, "-o", "t.trd", **options).stderr


def in_a_container():
    """It has its own /tmp, and lacks the installation. The source may lie in /tmp too."""
    script = (
        'mount -t tmpfs none "$1/lib" && exec 9<"$0" && mount -t tmpfs none /tmp && '
        'mkdir -p "$0" && mount --no-canonicalize --rbind /proc/self/fd/9 "$0" && '
        'cd / && shift && exec "$@" 9<&-'
    )
    return (
        "unshare",
        "--mount-proc",
        "--pid",
        "--net",
        "--kill-child",
        "sh",
        "-c",
        script,
        ROOT,
        BUILD,
    )


def has_agent(pid):
    return "libtracerd" in Path(f"/proc/{pid}/maps").read_text()


@functools.cache
def _untouched_output():
    return outcome("sh", "-c", f'exec "$0" {UNPREPARED} compute </dev/null', PYTHON, traced=False)[
        1
    ]


def assert_unharmed(job):
    output, errors = job.finish()
    assert (
        "ready\n" + output == _untouched_output() and output.startswith("True True") and not errors
    )
