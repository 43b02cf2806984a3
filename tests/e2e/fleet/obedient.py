"""A job without torch that does what each line says, and answers with how long it took, in us."""

import hashlib
import sys
import threading
import time

import tracerd

DATA = bytes(1 << 20)


def steps(count, pause):
    for _ in range(int(count)):
        hashlib.sha256(DATA).digest()
        time.sleep(float(pause))  # pause
        tracerd.step()


def requests(count, pause):
    for _ in range(int(count)):
        with tracerd.request("predict"):
            time.sleep(float(pause))  # handler


def recorded():
    while not tracerd._agent.active():
        time.sleep(0.01)


def hang():
    threading.Event().wait()  # hang


for line in sys.stdin:
    verb, *arguments = line.split()
    began = time.monotonic()
    globals()[verb](*arguments)
    print(round((time.monotonic() - began) * 1e6), flush=True)
