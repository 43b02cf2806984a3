"""Waits for input that never comes, unless a signal's handler ends that.

While the agent loads, a signal is marked as pending without interrupting the wait. That is the
state in which CPython is left by one that comes just before a blocking call.
"""

import _thread
import os
import re
import select
import signal
import sys
import time

MAIN = _thread.get_native_id()
missed = []


def is_asleep():
    with open(f"/proc/self/task/{MAIN}/wchan") as file:
        return re.search("poll|select", file.read())


def miss_a_signal(event, _arguments):
    if event == "import" and _thread.get_native_id() != MAIN and not missed:
        missed.append(True)
        while not is_asleep():
            time.sleep(0.001)
        _thread.interrupt_main(signal.SIGALRM)


signal.signal(signal.SIGALRM, lambda *_: sys.exit(print("woken")))
sys.addaudithook(miss_a_signal)
print("ready", flush=True)
select.select([os.pipe()[0]], [], [])
