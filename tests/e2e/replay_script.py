"""Scripts for tests/cuda_standin/replay.cc, by hand or from a torch.profiler recording."""

import gzip
import json
import re
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

from harness import BUILD, rows

SPAN_KINDS = {"user_annotation": 0, "cpu_op": 1, "Operator": 1}
CALL_IS_DRIVER = {"cuda_runtime": 0, "Runtime": 0, "cuda_driver": 1}
WORK_KINDS = {"kernel": 0, "Kernel": 0, "gpu_memcpy": 1, "Memcpy": 1, "gpu_memset": 2, "Memset": 2}
COPY_KINDS = {"HtoD": 1, "DtoH": 2, "DtoD": 8, "HtoH": 9, "PtoP": 10}
MEMORY_KINDS = {"Pageable": 1, "Pinned": 2, "Device": 3}


def kernel(name, duration_us=1):
    return f"W 0 7 {duration_us * 1000} 0 0 0 {name}"


def placed(device=0, delay_us=1, has_times=True, graph_node=0):
    """Follows a piece of work."""
    return f"D {device} {delay_us * 1000} {int(has_times)} {graph_node}"


LAUNCH = "C 0 211 cudaLaunchKernel"
DRIVER_LAUNCH = "C 1 307 cuLaunchKernel"
GRAPH_LAUNCH = "C 0 311 cudaGraphLaunch"
UNSEEN_LAUNCH = "C 0 0"
REPLAY = BUILD / "tests/replay"


def script(*lines, program=REPLAY, path="script.txt"):
    """The command that replays these lines."""
    Path(path).write_text("\n".join(lines) + "\n")
    return program, path


def op(name, duration_us=1):
    return (f"B 1 {name}", kernel(f"{name}_kernel", duration_us), LAUNCH, "E")


def device_times(trace):
    return {name: row["device_us"] for name, row in rows(trace).items()}


def _work_line(event):
    kind = WORK_KINDS[event["cat"]]
    words = [] if kind == 0 else re.findall(r"\w+", event["name"])
    copy = next((COPY_KINDS[word] for word in words if word in COPY_KINDS), 0)
    memories = [MEMORY_KINDS[word] for word in words if word in MEMORY_KINDS] or [0]
    stream, nanoseconds = event["args"]["stream"], int(event["dur"] * 1000)
    line = f"W {kind} {stream} {nanoseconds} {copy} {memories[0]} {memories[-1]} {event['name']}"
    arguments = event["args"]
    if "grid" not in arguments:
        return line
    shape = [arguments[key] for key in ("registers per thread", "shared memory")]
    return f"{line}\nK {' '.join(map(str, shape + arguments['grid'] + arguments['block']))}"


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
    never_launched = [
        line for lines_of_one in work.values() for line in (*lines_of_one, UNSEEN_LAUNCH)
    ]
    return [*lines, "T", *never_launched]
