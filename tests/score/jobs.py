"""The two sets of jobs, and what a right answer is for each."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import faults

HERE = Path(__file__).resolve().parent

FAULTY = {
    "lm": "RateLimit Tracker Checkpoints Collects Drift Anomaly Threads KeptGraph Evaluates "
    "Recomputes Recompiles Histogram SlowStart",
    "cnn": "ShellsOut Jump Monitor Quota KeptFloats WorkerCache SlowDecode SlowStorage Refork "
    "PerSample Neighbours GraphBreaks",
    "ragged": "RareStall NumpyMetric",
    "adapters": "LoopingOptimizer",
    "rl": "TextMetric Producer KeptTensors",
    "ddp": "RateLimit BigLog",
    "trainer": "Tracker SlowStorage Drift",
    "lightning": "Checkpoints TextMetric KeptFloats",
    "numpy": "Tracker BigLog",
}
HEALTHY = {
    "lm": "Healthy Validates Logs",
    "cnn": "Healthy Workers Compiled Replay",
    "ragged": "Healthy Replay",
    "adapters": "Healthy",
    "rl": "Logs",
    "ddp": "Healthy",
    "trainer": "Workers",
    "lightning": "Healthy",
    "numpy": "Healthy",
}
TWINS = {"GraphBreaks": "Compiled", "Refork": "Workers", "SlowStorage": "Workers"}


@dataclass
class Job:
    name: str
    arguments: list  # of Python
    is_faulty: bool
    culprits: list = field(default_factory=list)  # such as "faults.py:61"
    kinds: tuple = ()
    twin: "Job | None" = None  # the same without its fault
    environment: dict = field(default_factory=dict)
    words: str = ""  # that the finding must have

    def facts(self):
        known = {"culprits": self.culprits, "kinds": list(self.kinds), "words": self.words}
        return {"is_faulty": self.is_faulty, **known}


def marked(paths, marker):
    return [
        f"{path.name}:{number}"
        for path in paths
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if line.endswith(marker)
    ]


def first_set(seed, steps):
    def job(shape, fault, is_faulty):
        arguments = [HERE / "shapes.py", shape, fault, seed, steps]
        culprits = marked([HERE / "faults.py", HERE / "shapes.py"], f"# culprit {fault}")
        twin = job(shape, TWINS.get(fault, "Healthy"), False) if is_faulty else None
        kinds = getattr(faults, fault).kinds
        return Job(f"{shape}-{fault}", arguments, is_faulty, culprits, kinds, twin)

    return [
        job(shape, fault, table is FAULTY)
        for table in (HEALTHY, FAULTY)
        for shape, names in table.items()
        for fault in names.split()
    ]


def scripts_in(folder, seed):
    """Each is faulty if it reads FIX. `Kinds: [...]` in it lists findings that need no line."""
    jobs = []
    for path in sorted(Path(folder).resolve().glob("[!_]*.py")):
        text, environment = path.read_text(), {"SEED": str(seed)}
        kinds = re.search(r"Kinds: (\[.*\])", text)
        twin = Job(f"{path.stem}-fixed", [path], False, environment={**environment, "FIX": "1"})
        is_faulty, culprits = "FIX" in text, marked([path], "# culprit")
        kinds = tuple(json.loads(kinds[1])) if kinds else ()
        jobs.append(Job(path.stem, [path], is_faulty, culprits, kinds, twin, environment))
    return jobs
