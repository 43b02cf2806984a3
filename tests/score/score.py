"""Runs faulty and healthy jobs, and prints how often `explain` names the cause first.

docs/internals/diagnosis.md has the method. It needs a quiet machine, and root for the job with a
CPU quota.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import distributed
import jobs
import servers
from judge import judge

BUILD = Path(os.environ.get("TRACERD_BUILD_DIR", jobs.HERE.parents[1] / "build/release"))
MODES = {"capture": [], "flight": ["--flight-recorder"]}
LONGEST_JOB_S = 300


def parse_arguments():
    parser = argparse.ArgumentParser(prog="./dev score", description=__doc__)
    parser.add_argument(
        "--set",
        default="all",
        help="first, ranks, servers, second, third, or a folder of scripts; "
        "by default first, ranks and servers",
    )
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the jobs' names")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=160, help="of each job in the first set")
    parser.add_argument("--keep", type=Path, help="a folder for the traces; those in it are used")
    return parser.parse_args()


def record(job, mode, folder):
    """Returns the trace, and what the job's own timers saw."""
    trace = folder / f"{job.name}-{mode}.trd"
    saved = trace.with_suffix(".truth")
    if not saved.exists():
        with tempfile.TemporaryDirectory(prefix="tracerd-score-") as scratch:
            environment = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", **job.environment}
            environment |= {"TRACERD_RUNTIME_DIR": f"{scratch}/no-daemon"}
            command = [BUILD / "bin/tracectl", "run", *MODES[mode], "-o", f"{scratch}/t.trd", "--"]
            result = subprocess.run(
                [*command, sys.executable, *map(str, job.arguments)],
                cwd=scratch,
                env=os.environ | environment,
                capture_output=True,
                text=True,
                timeout=LONGEST_JOB_S,
                check=False,
            )
            if result.returncode != 0:
                raise ChildProcessError(result.stderr[-2000:])
            trace.write_bytes(Path(scratch, "t.trd").read_bytes())
            truth = Path(scratch, "truth.json")
            saved.write_text(truth.read_text() if truth.exists() else "{}")
    return trace, json.loads(saved.read_text())


def explain(trace):
    return json.loads(subprocess.check_output([BUILD / "bin/tracectl", "explain", trace, "--json"]))


def time_of_steps(trace, truth):
    """A job that does not time its loop is timed by its steps in the trace."""
    return truth.get("loop_s") or explain(trace)["processes"][0]["judged_us"] / 1e6


def time_of_edges(trace):
    runs = [process["run_us"] for process in explain(trace)["processes"][:1]]
    return sum(run["start_up"] + run["ending"] for run in runs) / 1e6


def facts_of(job, mode, folder):
    if isinstance(job, distributed.Simulated):
        return folder / job.name, job.write(folder / job.name)
    trace, truth = record(job, mode, folder)
    facts = job.facts() | truth
    if job.is_faulty and not truth.get("leak"):
        if truth.get("fault_s") is not None:
            facts["share"] = truth["fault_s"] / truth["loop_s"]
        else:
            faulty, twin = (record(each, "capture", folder) for each in (job, job.twin))
            facts["share"] = 1 - time_of_steps(*twin) / time_of_steps(*faulty)
            facts.setdefault("edge_s", time_of_edges(faulty[0]) - time_of_edges(twin[0]))
    # The lines are those that the job had when it ran.
    if (kept := trace.with_suffix(".json")).exists():
        facts["culprits"] = json.loads(kept.read_text())["culprits"]
    kept.write_text(json.dumps(facts) + "\n")
    return trace, facts


def show(label, marks, counts):
    share = f"{sum(map(counts, marks)) / len(marks):.0%}" if marks else "-"
    print(f"  {label:<52}{sum(map(counts, marks)):>3} of {len(marks):<3} {share:>5}")


def score(chosen, mode, folder):
    faulty, healthy = [], []
    if mode != "capture":
        chosen = [job for job in chosen if not isinstance(job, distributed.Simulated)]
    for job in chosen:
        try:
            trace, facts = facts_of(job, mode, folder)
        except (ChildProcessError, subprocess.TimeoutExpired) as error:
            print(f"{job.name} did not run, and is not counted:\n{error}", file=sys.stderr)
            continue
        mark = judge(explain(trace), facts)
        (faulty if job.is_faulty else healthy).append(mark)
        verdict = "right" if mark.is_right else "WRONG" if mark.is_sure else "missed"
        ratio = f"{mark.ratio:.2f}" if mark.ratio is not None else ""
        print(f"{mode:<8}{job.name:<33}{verdict:<7}{ratio:>5}  {mark.text[:150]}", flush=True)
    right = [mark for mark in faulty if mark.is_right]
    print(mode)
    show("the first finding is the cause", faulty, lambda mark: mark.is_right)
    show("of those, its cost or rate is within 25%", right, lambda mark: mark.is_accurate)
    show(
        "it is wrong, and not marked unsure",
        faulty,
        lambda mark: mark.is_sure and not mark.is_right,
    )
    show("healthy jobs with a false alarm", healthy, lambda mark: not mark.is_right)
    return len(faulty) + len(healthy) == len(chosen)


def main():
    options = parse_arguments()
    sets = {
        "first": jobs.first_set(options.seed, options.steps),
        "ranks": distributed.all_jobs(options.seed),
        "servers": servers.all_jobs(options.seed),
    }
    if options.set in ("all", *sets):
        chosen = [job for name in sets if options.set in ("all", name) for job in sets[name]]
    else:
        chosen = jobs.scripts_in(
            jobs.HERE / options.set if options.set in ("second", "third") else options.set,
            options.seed,
        )
    chosen = [job for job in chosen if any(part in job.name for part in options.only)]
    if not chosen:
        sys.exit("score: no job matches. Check --set and --only.")
    with contextlib.ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        ran = [score(chosen, mode, folder.resolve()) for mode in options.modes]
    sys.exit(0 if all(ran) else 1)


if __name__ == "__main__":
    main()
