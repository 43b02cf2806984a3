"""`unprepared.py HABIT`: a job that knows nothing of tracerd, and checks its own results.

It says "ready", works until its stdin closes, and then prints what an untouched job prints.
"""

import importlib
import math
import os
import select
import signal
import sys
import threading
import time
import zlib

NAMES = {*globals(), "__warningregistry__"}


def compute():
    total = 0.0
    for n in range(1, 2000):  # computes
        total += math.sqrt(n) * math.sin(n)  # computes
    return total


def allocate():
    blocks = [bytearray(600 + 997 * n) for n in range(60)]
    return zlib.crc32(zlib.compress(b"".join(blocks), 1))


def import_again():
    name = ("colorsys", "json.decoder", "email.utils")[time.monotonic_ns() // 1000 % 3]
    sys.modules.pop(name, None)
    return importlib.import_module(name).__name__ == name and compute()


def fork():
    if (child := os.fork()) == 0:
        os._exit(int(compute()) % 100)
    return os.waitpid(child, 0)[1]


def call_system():
    near, far = os.pipe()
    began = time.monotonic()
    time.sleep(0.003)
    is_quiet = select.select([near], [], [], 0.002)[0] == []
    has_slept = time.monotonic() - began >= 0.005
    os.write(far, b"abc")
    os.close(far)
    with open(near, "rb") as pipe:
        return pipe.read(), is_quiet, has_slept


def take_signals():
    """Each that is sent must arrive."""
    arrived = []
    signal.signal(signal.SIGALRM, lambda *_: arrived.append(True))
    signal.setitimer(signal.ITIMER_REAL, 0.0003)
    while not arrived:
        math.sqrt(2)
    return True


def sleep_until_woken():
    """A signal must end the sleep."""

    def wake(*_arguments):
        raise TimeoutError

    signal.signal(signal.SIGALRM, wake)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0006)
        time.sleep(3600)
    except TimeoutError:
        return True


def repeat(work, is_over, results):
    while not is_over():
        results.add(work())


def main(habit):
    results, state = set(), (list(sys.path), dict(os.environ))

    def is_over():
        return select.select([0], [], [], 0)[0]

    if habit == "threads":
        works = (compute, allocate, call_system)
        threads = [threading.Thread(target=repeat, args=(w, is_over, results)) for w in works]
    else:
        works, threads = [globals()[habit]], []
    expected = {work() for work in works}
    for thread in threads:
        thread.start()
    print("ready", flush=True)
    for thread in threads:
        thread.join()
    repeat(works[0], is_over, results)
    print(
        results <= expected, state == (sys.path, dict(os.environ)), sorted(set(globals()) - NAMES)
    )


main(sys.argv[1])
