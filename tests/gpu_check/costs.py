"""What recording costs a job, and what it leaves behind. Each figure is from a fresh process."""

import os

from tools import ANYWHERE, check, job, note_of, summary

# The tool that jobs.overhead runs, and what is added to the job's environment.
TOOLS = {
    "kernels": ("kernels", {}),
    "gpu": ("ops,gpu", {}),
    "gpu, detached": ("ops,gpu", {"TRACERD_CUPTI_DETACH": "1"}),
    "torch.profiler": ("torch.profiler", {}),
}
MOST_FOR_KERNELS = 1.02
# On a launch-bound job. This much is also what two runs of it may differ by.
MOST_LEFT_BEHIND = 1.05


def measure(machine, workload):
    """By tool: the time while recording and the time after it, as multiples of the time before."""
    figures = {}
    for name, (tool, more) in TOOLS.items():
        if machine.device != "cpu" or name in ("gpu", "torch.profiler"):
            figures[name] = job(machine, "overhead", workload, tool, env={**os.environ, **more})
            if tool != "torch.profiler" and machine.device != "cpu":
                # A tool that recorded nothing would look cheap.
                assert not note_of("cost.trd"), note_of("cost.trd")
                assert summary("cost.trd")["counts"]["kernels"] >= 6000
    return figures


def find_excess(workload, figures):
    kernels, gpu, detached, peer = (figures[name] for name in TOOLS)
    if workload == "gpu-bound":
        bounds = {"`kernels` adds 2% or more": kernels["during"] < MOST_FOR_KERNELS}
    else:
        bounds = {
            "`gpu` adds half of what torch.profiler does, or more": (
                gpu["during"] - 1 < (peer["during"] - 1) / 2
            ),
            "`gpu` leaves more behind than torch.profiler": (
                gpu["after"] < max(peer["after"], 1) * MOST_LEFT_BEHIND
            ),
            "a detach leaves a cost behind": detached["after"] < MOST_LEFT_BEHIND,
        }
    return [text for text, holds in bounds.items() if not holds]


def report_cost(machine, workload):
    figures = measure(machine, workload)
    text = "; ".join(
        f"{name} {each['during']:.3f}x, then {each['after']:.3f}x, start {each['start_ms']:.0f} ms"
        for name, each in figures.items()
    )
    excess = find_excess(workload, figures) if machine.device == "cuda" else []
    assert not excess, f"{', and '.join(excess)}: {text}"
    return text


@check(ANYWHERE, 180)
def cost_launch_bound(machine):
    """`gpu` adds under half of torch.profiler's time, and a detach leaves nothing"""
    return report_cost(machine, "launch-bound")


@check(("cuda",), 180)
def cost_gpu_bound(machine):
    """`kernels` adds under 2%"""
    return report_cost(machine, "gpu-bound")
