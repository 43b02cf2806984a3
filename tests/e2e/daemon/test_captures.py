"""Starting and stopping captures of running jobs, through the daemon."""

import os
import signal

import pytest

from harness import (
    C_JOB,
    attached_pids,
    counts,
    events,
    info,
    listed,
    report,
    start,
    stop,
    tracectl,
    wait_until,
    wait_until_finished,
)

pytestmark = [pytest.mark.native, pytest.mark.usefixtures("daemon")]


def test_only_what_happens_between_start_and_stop_is_recorded(serve):
    job = serve()
    job.ask("spans before 5")
    capture = start()
    job.ask("spans during 7")
    tracectl("stop")
    job.ask("spans after 9")

    tracectl("get", capture, "-o", "t.trd")
    assert counts("t.trd") == {"during": 7}


def test_backlogs_that_are_drained_side_by_side_keep_every_event_and_name(daemon, serve):
    jobs = [serve() for _ in range(4)]
    captures = start(), start("--record", "spans")
    os.kill(daemon.pid, signal.SIGSTOP)
    for index, job in enumerate(jobs):
        for name in range(200):
            job.ask(f"spans shared{name} 200")
            job.ask(f"spans own{index}.{name} 200")
    os.kill(daemon.pid, signal.SIGCONT)

    shared = {f"shared{name}": 800 for name in range(200)}
    own = {f"own{index}.{name}": 200 for index in range(4) for name in range(200)}
    for capture in captures:
        assert counts(stop(capture)) == shared | own


def test_overlapping_captures_each_get_their_own_window_and_sources(serve):
    job = serve()
    spans_only = start("--record", "spans")
    job.ask("spans first 1")
    with_ops = start("--record", "ops")
    job.ask("spans both 1")
    job.ask("op both_op 1")
    stop(spans_only, "a.trd")
    job.ask("op last_op 1")
    stop(with_ops, "b.trd")

    assert counts("a.trd") == {"first": 1, "both": 1}
    assert counts("b.trd") == {"both": 1, "both_op": 1, "last_op": 1}


def test_a_process_that_starts_later_joins_if_it_matches(serve):
    serve(TRACERD_JOB="mine")
    capture = start("--job", "mine")
    mine, other = serve(TRACERD_JOB="mine"), serve(TRACERD_JOB="other")
    tracectl("stop", start("--pid", mine.pid))  # The agent has now applied all that came before.
    mine.ask("spans mine 1")
    other.ask("spans other 1")

    assert counts(stop(capture)) == {"mine": 1}


def test_ranks_pick_processes(serve):
    ranks = [serve(RANK=str(rank), WORLD_SIZE="4") for rank in range(4)]
    trace = stop(start("--ranks", "0,2-3"))

    assert {(p["rank"], p["pid"]) for p in info(trace)["processes"]} == {
        (rank, ranks[rank].pid) for rank in (0, 2, 3)
    }


def test_a_step_window_holds_whole_steps_and_ends_by_itself(serve):
    job = serve()
    job.ask("steps earlier 2")
    capture = start("--skip-steps", "2", "--steps", "3")
    for name, count in [("partial", 1), ("skipped", 2), ("wanted", 3), ("later", 4)]:
        job.ask(f"steps {name} {count}")

    assert "3 steps" in wait_until_finished(capture)["end_reason"]
    trace = stop(capture)
    assert counts(trace) == {"wanted": 3}
    assert [event["args"]["value"] for event in events(trace, "step")] == [5, 6, 7]


def test_step_on_counts_a_named_span(serve):
    job = serve()
    capture = start("--step-on", "batch", "--skip-steps", "2", "--steps", "4")
    job.ask("spans batch 20")

    wait_until_finished(capture)
    trace = stop(capture)
    assert counts(trace) == {"batch": 4}
    assert info(trace)["processes"][0]["step_rule"] == "step-on"


def test_steps_warns_when_no_step_arrives(serve):
    serve().ask("spans work 1")
    assert "no step arrived" in tracectl("stop", start("--steps", "5")).stderr


def test_a_delay_and_a_duration_bound_the_capture(serve):
    job = serve()
    waiting = start("--delay", "1h")
    job.ask("spans early 1")
    assert listed(waiting)["state"] == "waiting"
    assert counts(stop(waiting)) == {}

    timed = wait_until_finished(start("--delay", "20ms", "--duration", "50ms"))
    assert "duration" in timed["end_reason"] and timed["duration_us"] >= 50_000


def test_the_size_limit_ends_the_capture_and_the_job_goes_on(serve):
    job, quiet = serve(), serve()
    capture = start("--max-size", "200kB")
    quiet.ask("spans quiet 3")
    wait_until(lambda: job.ask("spans work 100000") and listed(capture)["state"] == "finished")

    trace = stop(capture)
    assert "size limit" in info(trace)["end_reason"]
    assert info(trace)["complete"] and trace.stat().st_size <= 200_000
    assert counts(trace) == {"quiet": 3, "work": listed(capture)["events"] - 3}


def test_a_capture_of_a_pid_ends_when_the_process_does(serve):
    job = serve()
    capture = start("--pid", job.pid)
    job.finish()

    assert "exited" in wait_until_finished(capture)["end_reason"]
    assert info(stop(capture))["processes"][0]["exit"]["code"] == 0


def test_stopping_twice_gives_a_plain_answer_and_the_same_trace(serve):
    serve()
    capture = start()
    first = stop(capture, "first.trd")

    assert "already ended" in tracectl("stop").stderr
    assert "no capture is running" in tracectl("stop", "-o", "second.trd", status=1).stderr
    assert "already ended" in tracectl("stop", capture, "-o", "second.trd").stderr
    assert first.read_bytes() == first.with_name("second.trd").read_bytes()


def test_ps_status_list_and_rm_agree(serve):
    job = serve(TRACERD_JOB="train-7", RANK="3")
    job.ask("steps work 4")
    capture = start()

    (process,) = report("ps")["processes"]
    assert (process["pid"], process["job"], process["rank"]) == (job.pid, "train-7", 3)
    assert (process["steps"], process["captures"]) == (4, [capture])
    assert [each["id"] for each in report("status")["running"]] == [capture]
    for command in ("ps", "status", "list"):
        assert capture in tracectl(command).stdout
    assert "still running" in tracectl("rm", capture, status=1).stderr
    assert "still running" in tracectl("get", capture, status=1).stderr

    tracectl("stop")
    tracectl("rm", capture)
    assert report("list")["captures"] == [] == os.listdir("state")


def test_a_trace_larger_than_a_grpc_message_downloads_whole(serve):
    job = serve()
    capture = start()
    wait_until(lambda: job.ask("spans work 300000") and listed(capture)["bytes"] > 5 << 20)

    trace = stop(capture)
    assert trace.read_bytes() == (trace.parent / f"state/{capture}.trd").read_bytes()


def test_a_stopped_job_does_not_hold_up_stop(serve):
    job = serve()
    capture = start()
    job.ask("open stuck 1")
    os.kill(job.pid, signal.SIGSTOP)
    os.waitpid(job.pid, os.WUNTRACED)

    assert "did not answer" in tracectl("stop", capture, "-o", "t.trd").stderr
    (span,) = events("t.trd", "user_annotation")
    assert span["args"]["unfinished"]


def test_run_uses_the_daemon_and_sees_only_its_own_command(serve):
    bystander = serve()
    tracectl("run", "-o", "t.trd", "--", C_JOB, "basics")

    assert bystander.pid not in {process["pid"] for process in info("t.trd")["processes"]}
    assert counts("t.trd") == {"outer": 3, "my::op": 3}
    assert report("list")["captures"] == []
    assert attached_pids() == {bystander.pid}
