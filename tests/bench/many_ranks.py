"""How explain's time and memory grow with the ranks, when one host of them is slow."""

import json
import runpy
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import reading
import rig

PARTS = ("many-ranks",)
Cluster = runpy.run_path(str(Path(__file__).parents[1] / "score/simulation.py"))["Cluster"]
SIZES = (256, 1024)
SLOW_HOST = 21
# With 4 layers in each pass, that is 5,000 events a step: ops, launches and kernels.
KERNELS_A_LAYER = 185


def write_ranks(folder, count):
    """A slow rank and a usual one are simulated, and the others are copies of those."""
    pair = Cluster(2, steps=10, kernels_a_layer=KERNELS_A_LAYER, pace=lambda rank, *_: 4 + 2 * rank)
    texts = [json.dumps(rank.events) for rank in pair.ranks]

    def convert(number):
        keys = pair.document(pair.ranks[0], number) | {"traceEvents": None}
        events = texts[number // pair.ranks_a_host == SLOW_HOST]
        path = folder / f"rank-{number}.trd"
        text = json.dumps(keys).replace("null", events)
        source = path.with_suffix(".json")
        source.write_text(text)
        rig.tracectl("export", source, "-o", path)
        source.unlink()
        return path

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(convert, range(count)))


def measure(parts, scale):
    if "many-ranks" not in parts:
        return
    print("explain, with one slow host; each rank has 10 steps of 5,000 events")
    with tempfile.TemporaryDirectory(prefix="tracerd-bench-") as name:
        paths, figures = write_ranks(Path(name), max(SIZES)), {size: [] for size in SIZES}
        for _ in range(scale(3)):
            for size in SIZES:
                command = rig.BUILD / "bin/tracectl", "explain", *paths[:size], "--json"
                output, seconds, mib = reading.run_measured(*command)
                first = json.loads(output)["findings"][0]
                assert first["ranks"] == list(range(8 * SLOW_HOST, 8 * SLOW_HOST + 8)), first
                figures[size].append((seconds, mib))
    (few_s, few_mib), (seconds, mib) = (min(figures[size]) for size in SIZES)
    growth = max(SIZES) / min(SIZES)
    rig.show(f"{max(SIZES)} ranks: time", f"{seconds:.1f} s", rig.at_most(seconds, 10, " s"))
    rig.show(f"{max(SIZES)} ranks: memory", f"{mib:.0f} MiB", rig.at_most(mib, 500, " MiB"))
    for what, ratio in [("time", seconds / few_s), ("memory", mib / few_mib)]:
        label = f"{what}, over that of {min(SIZES)} ranks"
        rig.show(label, f"{ratio:.1f}x", rig.at_most(round(ratio, 1), growth, "x"))
