"""Makes Chrome trace JSON, and compares it exactly."""

import gzip
import json
import random
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

from harness import FIXTURES, RECORDINGS, expected_values

SAMPLE = FIXTURES / "kineto.json"
ODD_NAMES = [
    'a "quoted" \\ name',
    "tab\tand, comma",
    "fire \U0001f525 \u65e5\u672c",
    "<script>alert('x')</script> &amp;",
    "=SUM(A1:A9)",
    "'); DROP TABLE events; --",
]
ARROWS = ("ac2g", "fwdbwd", "async")
_MODERN = {
    "Operator": "cpu_op",
    "Runtime": "cuda_runtime",
    "Kernel": "kernel",
    "Memcpy": "gpu_memcpy",
    "Memset": "gpu_memset",
}


def recordings():
    """Each real recording's path, as a pytest parameter."""
    return [
        pytest.param(each.values[0], id=each.id, marks=each.marks) for each in expected_values()
    ]


def recording(name):
    if not (RECORDINGS / name).exists():
        pytest.skip(f"there are no GPU recordings in {RECORDINGS}; set TRACERD_RECORDINGS")
    return RECORDINGS / name


def read(path):
    content = Path(path).read_bytes()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    return json.loads(content, parse_float=Decimal)


def write(path, events, **keys):
    """A Decimal is written as a number, with all of its digits."""
    text = json.dumps({**keys, "traceEvents": events}, default=lambda number: f"<<{number}>>")
    Path(path).write_text(text.replace('"<<', "").replace('>>"', ""))
    return path


def span(name, ts, dur, cat="cpu_op", pid=1, tid=1, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def launch(name, ts, correlation, delay=5, dur=10, **args):
    """A call, and the kernel that it launches."""
    return [
        span("cudaLaunchKernel", ts, 1, "cuda_runtime", correlation=correlation),
        span(name, ts + delay, dur, "kernel", 0, 7, stream=7, correlation=correlation, **args),
    ]


def odd_trace(path="odd.json"):
    """Each odd name is that of an op, of its kernel and of one of its arguments' values."""
    events = []
    for index, name in enumerate(ODD_NAMES, 1):
        events += [span(name, 100 * index, 50, note=name), *launch(name, 100 * index + 1, index)]
    return write(path, events)


def _place(event):
    tid = str(event.get("original_tid", event.get("tid")))
    return str(event.get("pid")), tid.removeprefix("stream ")


def exact_events(document):
    """Every event but torch's arrows, in a form that only differs where its meaning does."""
    base = document.get("baseTimeNanoseconds", 0)
    found = Counter()
    for event in document["traceEvents"]:
        if event.get("derived") or (event["ph"] in "sf" and event["cat"] in ARROWS):
            continue
        exact = {"args": {}, **event, "cat": _MODERN.get(event.get("cat"), event.get("cat"))}
        exact["pid"], exact["tid"] = _place(event)
        exact.pop("original_tid", None)
        exact.update({key: int(event[key] * 1000) for key in ("ts", "dur") if key in event})
        if "ts" in event:
            exact["ts"] += base
        found[json.dumps(exact, sort_keys=True, default=str)] += 1
    return found


def arrows(document):
    """torch's arrows that have both ends, as their times."""
    starts, ends = {}, []
    for event in document["traceEvents"]:
        if event["ph"] in "sf" and event["cat"] in ARROWS:
            key = event["cat"] == "fwdbwd", event["id"]
            point = document.get("baseTimeNanoseconds", 0) + event["ts"] * 1000
            if event["ph"] == "s":
                starts[key] = point
            else:
                ends.append((key, point))
    return [(starts[key], end) for key, end in ends if key in starts]


class RandomTrace:
    """Events of every kind, in no order, that nest, overlap and tie."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._origin = self._random.choice([0, -5_000, 1_712_195_495_505_582_000])
        self._next_id = 1

    def _text(self):
        letters = ["a", "b", " ", '"', "\\", "/", "\n", "\0", "\u00e9", "\U0001f525", ", ", '": ']
        if self._random.random() < 0.3:
            return self._random.choice(ODD_NAMES)
        return "".join(self._random.choices(letters, k=self._random.randrange(6)))

    def _value(self, depth=0):
        choices = [
            self._text,
            lambda: self._random.randrange(-(2**70), 2**70) >> self._random.randrange(70),
            lambda: Decimal(self._random.randrange(10**18)) / 10**9 + Decimal("0.5"),
            lambda: self._random.choice([True, False, None]),
            lambda: [self._value(depth + 1) for _ in range(self._random.randrange(3))],
            lambda: self._members(depth + 1),
        ]
        return self._random.choice(choices[: 6 if depth < 3 else 4])()

    def _members(self, depth=0):
        return {self._text(): self._value(depth) for _ in range(self._random.randrange(3))}

    def _microseconds(self, limit, origin=0):
        grain = self._random.choice([1, 1000, 50_000])
        return Decimal(origin + self._random.randrange(limit) // grain * grain) / 1000

    def _event(self):
        choose = self._random.choice
        event = {
            "name": self._text(),
            "pid": choose([10, 11]),
            "tid": choose([1, 2, -549452224, "main"]),
            "ts": self._microseconds(10**7, self._origin),
            "args": self._members(),
        }
        self._next_id += 1
        for key in ("External id", "correlation", "Sequence number", "Bytes", "Debug handle"):
            if self._random.random() < 0.2:
                event["args"][key] = self._random.randrange(self._next_id)
        if self._random.random() < 0.1:
            event["cname"] = self._value() or "good"
        if self._random.random() < 0.2:
            phase = choose("iCbnePNOD")
            scope = {"s": choose("tpg")} if phase == "i" else {"id": self._next_id}
            return {**event, **scope, "ph": phase, "cat": choose(["x", "step", "counter"])}
        on_host = ["cpu_op", "user_annotation", "python_function", "cuda_runtime", "cuda_driver"]
        category = choose([*on_host, "kernel", "gpu_memcpy", "gpu_memset", "cuda_sync", "xpu_op"])
        if category not in on_host:
            event.update(pid=choose([0, 1]), tid=choose([0, 7]))
        return {
            **event,
            "ph": "X",
            "cat": category,
            "dur": self._microseconds(choose([10**3, 10**6])),
        }

    def write(self, path, count):
        events = [self._event() for _ in range(count)]
        events.append({"ph": "M", "name": "process_labels", "pid": 10, "args": self._members()})
        return write(path, events, baseTimeNanoseconds=self._random.choice([0, 10**17]), mine=[{}])
