"""Prints tracerd's costs beside its peers and floors, as docs/internals/performance.md says."""

import argparse
import os
import platform
import re
import runpy
from pathlib import Path

import attach
import counts
import exits
import explaining
import fleet
import fleet_day
import flight
import flight_kernels
import many_ranks
import memory
import native
import probes
import reading
import rig
import sampling
import serving
import startup

# Inference first: once an optimizer exists, module calls are no longer steps.
WORKLOADS = ("decode", "tiny_ops", "gpt_train")
PARTS = (*WORKLOADS, "pauses", "memory", *counts.PARTS, *native.PARTS, *reading.PARTS)
PARTS += flight.PARTS + flight_kernels.PARTS + explaining.PARTS + fleet.PARTS + exits.PARTS
PARTS += probes.PARTS + many_ranks.PARTS + serving.PARTS + attach.PARTS + fleet_day.PARTS
PARTS += sampling.PARTS + startup.PARTS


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
    with rig.daemon() as daemon:
        import torch

        import pauses  # These two attach the agent, so the daemon must be there first.
        import torch_overhead

        print(f"torch {torch.__version__}, Python {platform.python_version()}")
        workloads = runpy.run_path(arguments.workloads)["WORKLOADS"]
        for name in WORKLOADS:
            if name in arguments.only:
                torch_overhead.measure_workload(name, workloads[name], scale, daemon)
            if "pauses" in arguments.only:
                pauses.measure(name, workloads[name], scale)


def main():
    arguments = parse_arguments()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")

    def scale(rounds):
        return max(2, round(rounds * arguments.scale))

    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{processor[1] if processor else platform.machine()}, {os.cpu_count()} cores")
    native.measure(arguments.only, arguments.workloads, scale)
    counts.measure(arguments.only, arguments.workloads)
    if "memory" in arguments.only:
        memory.measure(arguments.workloads, scale)
    exits.measure(arguments.only, scale)
    fleet.measure(arguments.only, scale)
    explaining.measure(arguments.only, arguments.workloads, scale)
    startup.measure(arguments.only, scale)
    sampling.measure(arguments.only, arguments.workloads, scale)
    flight.measure(arguments.only, arguments.workloads, scale)
    flight_kernels.measure(arguments.only, scale)
    probes.measure(arguments.only, scale)
    many_ranks.measure(arguments.only, scale)
    fleet_day.measure(arguments.only, scale)
    serving.measure(arguments.only, scale)
    attach.measure(arguments.only, arguments.workloads, scale)
    reading.measure(arguments.only, arguments.workloads, scale)
    if set(arguments.only) & {*WORKLOADS, "pauses"}:
        measure_in_this_process(arguments, scale)


if __name__ == "__main__":
    main()
