"""Records C++ scopes under each filter, handles from Python, and the CUDA allocator's reports."""

import ctypes
import os
import subprocess
from pathlib import Path

import torch

import tracerd
from tracerd import _adapter

compile_flags, link_flags = _adapter.compiler_flags()
source = Path(__file__).with_name("torch_probe.cc")
command = ["c++", *compile_flags, "-shared", "-fPIC", source, "-o", "probe.so", *link_flags]
subprocess.run([*command, *_adapter.cuda_flags()], check=True)
probe = ctypes.CDLL(os.path.abspath("probe.so"))
weight = torch.ones(1, requires_grad=True)

FILTERS = {
    "all": {},
    "lite": {"scopes": "lite-interpreter"},
    "user": {"scopes": ["user"]},
    "backward": {"scopes": "backward"},
    "outermost": {"outermost": True},
}
for name, options in FILTERS.items():
    with tracerd.capture(f"{name}.trd", **options):
        probe.RecordEdgeScope(ctypes.CFUNCTYPE(None)(lambda: torch.ones(1) and None))
        probe.RecordUserScope()
        weight.neg().backward()  # negate
        weight.grad = None

with tracerd.capture("wide.trd"), tracerd.capture("narrow.trd", outermost=True):
    torch.ones(1)

with tracerd.capture("handles.trd"):
    for handle in (7, -(1 << 63), 8):
        with tracerd.span("kernel", debug_handle=handle):
            torch.empty(1)  # unresolved
    origin = {"module": "encoder.0", "stack_trace": 'File "net.py", line 5, in forward'}
    tracerd.register_debug_handles({7: origin, -(1 << 63): {"module": "head"}})

if hasattr(probe, "ReplaceCudaAllocator"):
    probe.ReplaceCudaAllocator()
    report = probe.ReportCudaMemory
    report.argtypes = [ctypes.c_bool, ctypes.c_int8, ctypes.c_size_t, ctypes.c_size_t]
    # As torch does once CUDA is up.
    ctypes.CDLL(_adapter.cached_path(torch.__path__[0])).tracerd_torch_cuda_is_ready()
    with tracerd.capture("cuda.trd", "memory"):
        report(False, 0, 0x7000, 512)  # first gpu
        report(False, 1, 0x9000, 2048)
        report(True, 1, 0x9000, 2048)
        report(True, 0, 0x5000, 64)
    os._exit(0)  # torch's exit handlers would call the allocator.
