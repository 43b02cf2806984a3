"""Turns a torch.profiler recording into a script for tests/cuda_standin/replay.cc."""

import gzip
import json
import re
from collections import defaultdict
from decimal import Decimal

SPAN_KINDS = {"user_annotation": 0, "cpu_op": 1, "Operator": 1}
CALL_IS_DRIVER = {"cuda_runtime": 0, "Runtime": 0, "cuda_driver": 1}
WORK_KINDS = {"kernel": 0, "Kernel": 0, "gpu_memcpy": 1, "Memcpy": 1, "gpu_memset": 2, "Memset": 2}
COPY_KINDS = {"HtoD": 1, "DtoH": 2, "DtoD": 8, "HtoH": 9, "PtoP": 10}
MEMORY_KINDS = {"Pageable": 1, "Pinned": 2, "Device": 3}


def kernel(name, duration_us=1):
    return f"W 0 7 {duration_us * 1000} 0 0 0 {name}"


LAUNCH = "C 0 211 cudaLaunchKernel"


def _work_line(event):
    kind = WORK_KINDS[event["cat"]]
    words = [] if kind == 0 else re.findall(r"\w+", event["name"])
    copy = next((COPY_KINDS[word] for word in words if word in COPY_KINDS), 0)
    memories = [MEMORY_KINDS[word] for word in words if word in MEMORY_KINDS] or [0]
    stream, nanoseconds = event["args"]["stream"], int(event["dur"] * 1000)
    return f"W {kind} {stream} {nanoseconds} {copy} {memories[0]} {memories[-1]} {event['name']}"


def _thread_lines(events, work):
    """Spans and calls in order, each inside the spans that contain it in the recording."""
    open_ends = []
    for event in sorted(events, key=lambda e: (e["ts"], e["cat"] in CALL_IS_DRIVER, -e["dur"])):
        end = event["ts"] + event["dur"]
        while open_ends and open_ends[-1] < end:
            open_ends.pop()
            yield "E"
        if event["cat"] in SPAN_KINDS:
            open_ends.append(end)
            yield f"B {SPAN_KINDS[event['cat']]} {event['name']}"
        else:
            yield from work.pop(event["args"]["correlation"], [])
            is_driver = CALL_IS_DRIVER[event["cat"]]
            yield f"C {is_driver} {event['args'].get('cbid', 211)} {event['name']}"
    yield from ["E"] * len(open_ends)


def from_recording(path):
    with gzip.open(path) as file:
        events = json.load(file, parse_float=Decimal)["traceEvents"]
    threads, work = defaultdict(list), defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        if event["cat"] in WORK_KINDS:
            work[event["args"]["correlation"]].append(_work_line(event))
        elif event["cat"] in SPAN_KINDS or event["cat"] in CALL_IS_DRIVER:
            threads[str(event["tid"])].append(event)
    lines = [line for each in threads.values() for line in ("T", *_thread_lines(each, work))]
    never_launched = [line for lines_of_one in work.values() for line in (*lines_of_one, "C 0 0")]
    return [*lines, "T", *never_launched]
