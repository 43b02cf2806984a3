"""Trains without a pause. Each line on stdin is answered, after a whole step, with the private
and shared KiB in use. At the end, or after the given number of steps, it prints the count
and a digest of the losses."""

import hashlib
import runpy
import select
import sys
from pathlib import Path

step = runpy.run_path(sys.argv[1])["tiny_ops"]()
limit = int(sys.argv[2]) if len(sys.argv) > 2 else None
losses = hashlib.sha256()
steps = 0
print("ready", flush=True)
while steps != limit:
    is_asked = limit is None and select.select([sys.stdin], [], [], 0)[0]
    if is_asked and not sys.stdin.readline():
        break
    losses.update(step().item().hex().encode())
    steps += 1
    if is_asked:
        fields = dict(
            line.split(":") for line in Path("/proc/self/status").read_text().splitlines()
        )
        print(fields["RssAnon"].split()[0], fields["RssShmem"].split()[0], flush=True)
print(steps, losses.hexdigest())
