"""An agent of a version that does not exist yet: future_agent.py MAJOR.MINOR [UID]

It shares no code with the real agent, so it also checks that the headers say enough. Everything
that a minor version may grow is larger than today. It says "served" or "refused", writes its events
for each line on stdin, and stays until stdin ends. Run it with `python -I -S`.
"""

import fcntl
import mmap
import os
import select
import socket
import struct
import sys
import time

MAGIC, MONOTONIC, LIVE = 0x44524354, 2, 2
BEGIN, END, NAME, UNKNOWN = 3, 4, 1, 200
HELLO_BYTES, REGION_BYTES, CHUNK_BYTES = 4000, 300 << 20, 16384
# Each is an offset, a count and an item's size.
CHUNKS = (1 << 20, 4096, CHUNK_BYTES)
DICTIONARY = (70 << 20, 1 << 21, 8)
RINGS = (90 << 20, 2048, 256)
FREE_CHUNKS = (8192, 64, 8)
# Today's agent has no ring and no chunk of these numbers.
RING_AT, CHUNK = RINGS[0] + 2047 * RINGS[2], 4095
# Offsets in the header.
RINGS_USED, DICTIONARY_WORDS, WINDOWS, GEOMETRY = 12, 16, 136, 912


class Region:
    def __init__(self, version):
        self.memfd = os.memfd_create("future", os.MFD_ALLOW_SEALING)
        os.ftruncate(self.memfd, REGION_BYTES)
        seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
        fcntl.fcntl(self.memfd, fcntl.F_ADD_SEALS, seals)
        self.memory = mmap.mmap(self.memfd, REGION_BYTES)
        self.head, self.next_id = 0, 1
        self.put(0, "IHHI", MAGIC, *version, MONOTONIC)
        self.put(GEOMETRY, "QII" * 4 + "8s", *RINGS, *DICTIONARY, *CHUNKS, *FREE_CHUNKS, b"new")
        self.put(RING_AT + 128, "Q", CHUNK)
        self.put(RING_AT, "II", LIVE, os.getpid())
        self.put(RINGS_USED, "I", RINGS[1])

    def put(self, offset, layout, *values):
        # Not pack_into, which zeroes the place first.
        packed = struct.pack(layout, *values)
        self.memory[offset : offset + len(packed)] = packed

    def add_entry(self, kind, text):
        entry = self.next_id
        self.put(DICTIONARY[0] + 8 * entry, f"II{len(text)}s", len(text), kind, text)
        self.next_id += 2 + len(text) // 8
        self.put(DICTIONARY_WORDS, "I", self.next_id)
        return entry

    def add_record(self, kind, name, *rest):
        words = (name << 32 | (2 + len(rest)) << 16 | kind, time.monotonic_ns(), *rest)
        self.put(CHUNKS[0] + CHUNK * CHUNK_BYTES + 8 * self.head, f"{len(words)}Q", *words)
        self.head += len(words)
        self.put(RING_AT + 64, "Q", self.head)

    def write_events(self):
        self.add_entry(UNKNOWN, b"an entry of a new kind")
        self.add_record(BEGIN, self.add_entry(NAME, b"known"), 1)
        for _ in range(3):
            self.add_record(UNKNOWN, 0, 1, 2, 3)
        self.add_record(END, 0, 1, 0xA99E4DED)


def connect(version, region):
    run = int(os.environ.get("TRACERD_RUN", "0").partition(":")[0])
    identity = (os.getpid(), os.getppid(), 3, 4, run, time.time_ns() - time.monotonic_ns())
    texts = (os.environb.get(b"TRACERD_JOB", b""), b"future agent", b"")
    hello = struct.pack("IHH4iQq128s1024s128sI", MAGIC, *version, *identity, *texts, HELLO_BYTES)
    daemon = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    daemon.connect(os.environ["TRACERD_RUNTIME_DIR"] + "/agent.sock")
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", region.memfd))
    daemon.sendmsg([hello.ljust(HELLO_BYTES, b"\xff")], [rights])
    return daemon


def apply_schedule(daemon, region):
    """Return whether the daemon sent one."""
    if not (schedule := daemon.recv(65536)):
        return False
    serial, count, capture = struct.unpack_from("IIQ", schedule)
    if count:
        region.put(WINDOWS + 8, "Q", 1)
        region.put(WINDOWS, "Q", capture)
    daemon.send(struct.pack("I16s", serial, b"new"))
    return True


def main():
    version = tuple(map(int, sys.argv[1].split(".")))
    if len(sys.argv) > 2:
        os.setuid(int(sys.argv[2]))
    region = Region(version)
    daemon = connect(version, region)
    is_served = apply_schedule(daemon, region)
    print("served" if is_served else "refused", flush=True)
    while True:
        ready, _, _ = select.select([0, daemon] if is_served else [0], [], [], 0.5)
        if daemon in ready and not apply_schedule(daemon, region):
            return
        if 0 in ready:
            if not os.read(0, 100):
                return
            region.write_events()
            print("done", flush=True)
        if not ready and not is_served:
            apply_schedule(connect(version, region), region)


main()
