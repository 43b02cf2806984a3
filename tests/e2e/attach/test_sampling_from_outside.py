"""`attach --record samples` and `top --pid`, which load nothing."""

import signal
import subprocess

from attaching import UNPREPARED, assert_unharmed, attach, has_agent, start_unprepared
from harness import BUILD, PYTHON, info, job, line_of, report, tracectl, wait_until

SAMPLES = ("--record", "samples", "--duration", "0.5s")


def test_a_job_is_sampled_and_explained_without_an_agent(spawn):
    source = """
        def wait_for_the_database():
            time.sleep(600)  # waits
        print("ready", flush=True)
        wait_for_the_database()
    """
    process = spawn(*(command := job(source, "import time\n")))
    process.read()
    attach(process.pid, *SAMPLES)
    finding = report("explain", "t.trd")["findings"][0]
    counters = report("query", "t.trd", "--sql", "SELECT DISTINCT name FROM counters")["rows"]

    assert f"{finding['file']}:{finding['line']}" == line_of(command[1], "waits")
    assert counters and not has_agent(process.pid)


def test_children_are_followed_with_their_ranks_until_ctrl_c(spawn):
    script = 'RANK=0 "$0" "$1" compute <&3 & read -r go <&4; RANK=1 "$0" "$1" compute <&3; wait'
    shell = spawn("sh", "-c", f"mkfifo go; exec 3<&0 4<>go; {script}", PYTHON, UNPREPARED)
    assert shell.read() == "ready"
    command = BUILD / "bin/tracectl", "attach", shell.pid, "--record", "samples", "-o", "t.trd"
    client = spawn(*command, stderr=subprocess.PIPE)
    assert "recording 1 process; Ctrl-C" in client.stderr.readline()
    with open("go", "w") as go:
        print(file=go)
    assert shell.read() == "ready"

    def sampled_ranks(trace):
        sql = "SELECT DISTINCT rank FROM samples ORDER BY 1"
        return [row["rank"] for row in report("query", trace, "--sql", sql)["rows"]]

    wait_until(lambda: sampled_ranks(".") == [0, 1])
    client.send_signal(signal.SIGINT)
    client.finish()
    assert sampled_ranks("t.trd") == [0, 1]
    shell.finish()


def test_the_capture_ends_with_its_process(spawn):
    process = start_unprepared(spawn)
    command = BUILD / "bin/tracectl", "attach", process.pid, "--record", "samples", "-o", "t.trd"
    client = spawn(*command, stderr=subprocess.PIPE)
    assert "recording" in client.stderr.readline()
    assert_unharmed(process)
    client.finish()

    assert info("t.trd")["end_reason"] == "its processes exited"


def test_any_program_has_native_samples(spawn):
    process = spawn("sh", "-c", "echo ready; read -r line")
    process.read()
    refusal = attach(process.pid, *SAMPLES, status=1)
    attach(process.pid, "--record", "samples,native", "--duration", "0.5s")

    assert "--record samples,native" in refusal
    assert "read" in tracectl("query", "t.trd", "--sql", "SELECT stack FROM samples").stdout


def test_top_shows_a_process_without_an_agent(spawn):
    process = start_unprepared(spawn)

    def shown():
        (row,) = report("top", "--pid", process.pid)["processes"]
        return row["frame"] and row

    row = wait_until(shown)
    assert (row["pid"], row["frame"]["file"]) == (process.pid, str(UNPREPARED))
    assert row["resident_bytes"] > 0 and not has_agent(process.pid)
    assert_unharmed(process)


def test_steps_need_the_agent():
    assert "--duration" in attach(1, "--record", "samples", "--steps", "5", status=2)
