"""Ranks come from torch.distributed, whatever the environment says, and workers are labelled."""

from pathlib import Path

import pytest

from harness import JOBS, PYTHON, events, info, job, report, rows, run, start, stop, tracectl

pytestmark = pytest.mark.matrix

SCRIPT = (PYTHON, JOBS / "spawned_ranks.py")
# What sbatch gives the script, and so each of its children.
BATCH_TASK = {"SLURM_PROCID": "0", "SLURM_NTASKS": "1", "TRACERD_JOB": "j"}


def identities(processes):
    return {each["pid"]: (each["rank"], each["world_size"], each["worker"]) for each in processes}


def expected(launcher, first_line, second_line):
    rank0, loader0, rank1, loader1 = map(int, first_line.split())
    pools = {int(pid): (n // 2, 2, "pool") for n, pid in enumerate(second_line.split())}
    ranks = {launcher: (None, None, ""), rank0: (0, 2, ""), rank1: (1, 2, "")}
    return ranks | {loader0: (0, 2, "dataloader"), loader1: (1, 2, "dataloader")} | pools


@pytest.mark.parametrize("env", [{}, BATCH_TASK], ids=["no variables", "batch task"])
def test_ps_selectors_and_snapshots_have_the_groups_ranks(start_daemon, spawn, env):
    start_daemon("--flight-recorder")
    launcher = spawn(*SCRIPT, "fork", env=env)
    wanted = expected(launcher.pid, launcher.read(), launcher.ask(""))

    assert identities(report("ps")["processes"]) == wanted
    second = {pid: who for pid, who in wanted.items() if who[0] == 1}
    assert identities(report("ps", "--ranks", "1")["processes"]) == second
    assert tracectl("ps").stdout.count(" dataloader ") == 2
    tracectl("snapshot", "-o", "all.trd")
    assert identities(info("all.trd")["processes"]) == wanted
    launcher.finish()
    tracectl("snapshot", "--ranks", "1", "-o", "second.trd")
    assert identities(info("second.trd")["processes"]) == second


def test_a_capture_of_one_rank_follows_the_true_ranks(daemon, spawn):
    launcher = spawn(*SCRIPT, "fork", env=BATCH_TASK)
    launcher.read()
    captures = [start("--ranks", rank, "--wait", "--record", "spans") for rank in (0, 1)]
    launcher.ask("")
    report("ps")  # The daemon has now seen the ranks, and has sent them their schedules.
    stop(start("--record", "spans"))  # They have now applied them.
    launcher.finish()
    for rank, capture in enumerate(captures):
        work = {name for name in rows(stop(capture)) if name.startswith("work of")}
        assert work == {f"work of {rank}"}


@pytest.mark.slow
def test_the_trace_of_spawned_ranks_and_spawned_workers_names_each():
    result = tracectl("run", "-o", "t.trd", "--", *SCRIPT, "spawn", input="", env=BATCH_TASK)
    processes = info("t.trd")["processes"]
    (tracker,) = (each for each in processes if "resource_tracker" in each["command"])
    assert tracker["worker"] == "helper"
    processes.remove(tracker)
    assert identities(processes) == expected(tracker["parent_pid"], *result.stdout.splitlines())
    names = {each["args"]["name"] for each in events("t.trd") if each["name"] == "process_name"}
    assert "dataloader worker (rank 1)" in names
    count = "SELECT count(*) FROM processes WHERE worker = 'pool' AND rank = 1"
    assert tracectl("query", "t.trd", "--sql", count).stdout.split()[-1] == "2"


def test_a_group_that_is_older_than_the_agent_gives_its_rank(daemon, spawn):
    source = f"""
        torch.distributed.init_process_group("gloo", "file://{Path("store").resolve()}", rank=0,
                                             world_size=1)
        import tracerd
        print(flush=True)
        input()
        """
    process = spawn(*job(source), env={"SLURM_PROCID": "5", "SLURM_NTASKS": "8"})
    process.read()
    assert identities(report("ps")["processes"]) == {process.pid: (0, 1, "")}


def test_a_child_that_is_given_its_own_rank_keeps_it():
    source = f"""
        torch.distributed.init_process_group("gloo", "file://{Path("store").resolve()}", rank=0,
                                             world_size=1)
        subprocess.run([sys.executable, "-c", "pass"], env={{**os.environ, "RANK": "7"}})
        """
    trace = run(*job(source, "import os, subprocess, sys, torch\n"))
    assert [each["rank"] for each in info(trace)["processes"]] == [0, 7]
