"""Runs each workload under tracerd and torch.profiler at once, into NAME.trd and NAME.json."""

import runpy
import sys

from torch.profiler import ProfilerActivity, profile

import tracerd

for name, build in runpy.run_path(sys.argv[1])["WORKLOADS"].items():
    step = build()
    step()
    peer = profile(activities=[ProfilerActivity.CPU], record_shapes=True)
    with peer, tracerd.capture(f"{name}.trd", record="shapes"):
        step()
        step()
    peer.export_chrome_trace(f"{name}.json")
