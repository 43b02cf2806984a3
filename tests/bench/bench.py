"""Prints tracerd's costs beside its peers and floors. docs/performance.md has the method."""

import argparse
import os
import platform
import re
import runpy
from pathlib import Path

import explaining
import fleet
import flight
import memory
import native
import reading
import rig

PARTS = ("tiny_ops", "gpt_train", "decode", "stop", "memory", "span", "daemon", "device")
PARTS += reading.PARTS + flight.PARTS + explaining.PARTS + fleet.PARTS


def parse_arguments():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS + flight.LONG_PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rounds")
    parser.add_argument(
        "--workloads",
        default=str(Path(__file__).with_name("workloads.py")),
        help="another file that defines the three workloads",
    )
    return parser.parse_args()


def measure_in_this_process(arguments, scale):
    with rig.daemon():
        import torch

        import torch_overhead  # Attaches the agent, so the daemon must be there first.

        print(f"torch {torch.__version__}, Python {platform.python_version()}")
        workloads = runpy.run_path(arguments.workloads)["WORKLOADS"]
        # Inference first: once an optimizer exists, module calls are no longer steps.
        for name in ("decode", "tiny_ops", "gpt_train"):
            if name in arguments.only:
                torch_overhead.measure_workload(name, workloads[name], scale)
        if "stop" in arguments.only:
            torch_overhead.measure_stop(workloads["tiny_ops"], scale)


def main():
    arguments = parse_arguments()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")

    def scale(rounds):
        return max(2, round(rounds * arguments.scale))

    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{processor[1] if processor else platform.machine()}, {os.cpu_count()} cores")
    if "span" in arguments.only:
        native.measure_span()
    if "daemon" in arguments.only:
        native.measure_daemon(scale)
    if "device" in arguments.only:
        native.measure_device_records(scale)
    if "memory" in arguments.only:
        memory.measure(arguments.workloads, scale)
    fleet.measure(arguments.only, scale)
    explaining.measure(arguments.only, arguments.workloads, scale)
    flight.measure(arguments.only, arguments.workloads, scale)
    reading.measure(arguments.only, arguments.workloads, scale)
    if set(arguments.only) & set(PARTS[:4]):
        measure_in_this_process(arguments, scale)


if __name__ == "__main__":
    main()
