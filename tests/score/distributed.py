"""The score's jobs of many ranks: real ones on gloo, and simulated ones on GPUs."""

import random
from dataclasses import dataclass
from pathlib import Path

from jobs import Job
from simulation import Cluster

HERE = Path(__file__).resolve().parent

# What the first finding must say of each, besides its ranks.
ON_GLOO = {
    "OneLate": "gloo_ranks.py",
    "TwoLate": "gloo_ranks.py",
    "Sometimes": "gloo_ranks.py",
    "Groups": "gloo_ranks.py",
    "Turns": "a different rank",
    "UnevenInputs": "inputs are uneven",
    "Pipeline": "pipeline is unbalanced",
}


@dataclass
class Simulated:
    name: str
    words: str
    ranks: list  # at fault; none if it is healthy
    shape: dict
    fault: dict
    fix: dict

    @property
    def is_faulty(self):
        return bool(self.ranks)

    def write(self, folder):
        """Returns what is true of the traces."""
        faulty = Cluster(**self.shape, **self.fault)
        faulty.write(folder)
        share = 1 - Cluster(**self.shape, **self.fix).time / faulty.time
        truth = {"ranks": self.ranks, "words": self.words, "share": share}
        return {"is_faulty": self.is_faulty, "culprits": [], "kinds": ["straggler"], **truth}


def simulated(seed):
    choose = random.Random(seed)
    factor, pause = choose.uniform(1.4, 2), choose.uniform(5000, 9000)

    def case(name, words, ranks, shape, fault, fix=None):
        return Simulated(
            f"gpu-{name}", words, sorted(ranks), shape | {"seed": seed}, fault, fix or {}
        )

    def slow(ranks, phases=("forward", "backward", "optimizer"), by=factor):
        return {"pace": lambda rank, _, phase: by if rank in ranks and phase in phases else 1}

    def paused(is_late):
        return {"pause": lambda rank, step: pause * is_late(rank, step)}

    def uneven(ranks, size):
        passes = "forward", "backward"
        mean = 1 + (factor - 1) * len(ranks) / size
        return slow(ranks, passes), slow(range(size), passes, mean)

    one, few = choose.sample(range(16), 1), choose.sample(range(64), 3)
    host = choose.randrange(8)
    hosts = range(8 * host, 8 * host + 8)
    turns, stage = choose.sample(range(32), 12), [choose.randrange(4)]
    wide, grid = {"size": 64}, {"size": 16, "tensor_parallel": 4}
    stages = {"size": 4, "is_pipeline": True, "steps": 6}
    return [
        case("Healthy", "", [], wide, {}),
        case("HealthyGroups", "", [], grid, {}),
        case("SlowGpu", "the same ops take", one, {"size": 16}, slow(one)),
        case("ThreeLate", "train.py:12", few, wide, paused(lambda rank, _: rank in few)),
        case("SlowHost", f"host node-{host}", hosts, wide, slow(hosts)),
        case("PausedHost", f"host node-{host}", hosts, wide, paused(lambda rank, _: rank in hosts)),
        case("Groups", "the same ops take", one, grid, slow(one)),
        case("PausedInGroups", "train.py:12", one, grid, paused(lambda rank, _: rank in one)),
        case("Turns", "a different rank", turns, {"size": 32}, paused(lambda r, s: r == turns[s])),
        case("UnevenInputs", "inputs are uneven", one, {"size": 16}, *uneven(one, 16)),
        case("Pipeline", "pipeline is unbalanced", stage, stages, *uneven(stage, 4)),
        case("ManyRanks", f"host node-{host}", hosts, {"size": 128}, slow(hosts)),
    ]


def on_gloo(seed):
    def job(case, is_fixed):
        name = f"gloo-{case}{'-fixed' * is_fixed}"
        arguments = [HERE / "gloo_ranks.py", case, seed, int(is_fixed)]
        is_faulty = case in ON_GLOO and not is_fixed
        twin = job(case, True) if is_faulty else None
        return Job(
            name, arguments, is_faulty, [], ("straggler",), twin, words=ON_GLOO.get(case, "")
        )

    return [job(case, False) for case in ("Healthy", *ON_GLOO)]


def all_jobs(seed):
    return on_gloo(seed) + simulated(seed)
