"""What it costs the daemon to keep `kernels` on in the flight recorder, with the CUDA stand-in."""

import json
import subprocess
import time

import rig

PARTS = ("flight-kernels",)
RATE = 200_000
NAMES, PER_LAUNCH = 50, 500


def script(seconds):
    """A step a second, of launches that each hold many kernels, as a CUDA graph's do."""
    work = [f"W 0 7 2000 0 0 0 kernel_{index % NAMES}" for index in range(PER_LAUNCH)]
    return "\n".join(["T", "P", *work, *[f"F 1 {RATE}", "S"] * seconds, "P", ""])


def measure(parts, scale):
    if "flight-kernels" not in parts:
        return
    print(f"the daemon, with {RATE:,} kernels a second in the flight recorder")
    seconds = scale(40)
    flags = ("--flight-recorder", "--flight-record=samples,kernels", "--flight-overhead=0")
    with rig.daemon(flags=flags) as daemon:
        (path := daemon.directory / "script.txt").write_text(script(seconds))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([rig.BUILD / "tests/replay", path], **pipes) as replay:
            replay.stdout.readline()
            rig.wait_for_processes(1)
            time.sleep(1)
            began, cpu = time.perf_counter(), rig.cpu_seconds(daemon.pid)
            print(file=replay.stdin, flush=True)
            time.sleep(seconds / 2)
            halfway = rig.usage_of(daemon.pid)[1]
            replay.stdout.readline()
            elapsed, cpu = time.perf_counter() - began, rig.cpu_seconds(daemon.pid) - cpu
            growth = rig.usage_of(daemon.pid)[1] / halfway
            time.sleep(1)
            rig.tracectl("snapshot", "-o", trace := daemon.directory / "snapshot.out")
            print(file=replay.stdin, flush=True)
        sql = """SELECT sum(count) AS counted, (SELECT count(*) FROM kernels) AS whole
                 FROM kernel_statistics"""
        (found,) = json.loads(rig.tracectl("query", trace, "--sql", sql, "--json"))["rows"]
    if found["counted"] != seconds * RATE:
        raise RuntimeError(f"the snapshot counts {found['counted']} kernels of {seconds * RATE}")
    # Scaled to the rate, in case the stand-in could not keep it up.
    share = 100 * cpu / seconds
    detail = f"{seconds * RATE / elapsed:,.0f} a second; {found['whole'] / RATE:.1f} s in full"
    rig.show("CPU", f"{share:.2f}% of a core", rig.at_most(share, 5, "%"), detail)
    rig.show("memory at the end, over halfway", f"{growth:.3f}", rig.at_most(growth, 1.05, "x"))
