"""Records two steps of each workload with tracerd and with torch's own recorders."""

import runpy
import sys

import profiler_tree
from torch.profiler import ExecutionTraceObserver, ProfilerActivity, profile

import tracerd


def two_steps(step):
    step()
    step()


for name, build in runpy.run_path(sys.argv[1])["WORKLOADS"].items():
    step = build()
    step()
    peer = profile(activities=[ProfilerActivity.CPU], record_shapes=True)
    with peer, tracerd.capture(f"{name}.trd", record="shapes"):
        two_steps(step)
    peer.export_chrome_trace(f"{name}.json")

    observer = ExecutionTraceObserver().register_callback(f"{name}.graph.json")
    with tracerd.capture(f"{name}.graph.trd", record="graph"):
        observer.start()
        two_steps(step)
        observer.stop()
    observer.unregister_callback()

    # In turn, as there is one profile hook before Python 3.12.
    with tracerd.capture(f"{name}.python.trd", record="ops,python"):
        two_steps(step)
    profiler_tree.write(f"{name}.tree", lambda step=step: two_steps(step), with_stack=True)
