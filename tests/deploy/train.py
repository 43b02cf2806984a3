"""A job that needs no torch, and steps until it is killed."""

import time

import tracerd


def work():
    with tracerd.span("work"):
        time.sleep(0.05)


while True:
    work()
    tracerd.step()
