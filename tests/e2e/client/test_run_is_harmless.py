"""A job under `tracectl run` starts, behaves and ends as it would alone."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, C_JOB, FIXTURES, PYTHON, counts, info, tracectl, wait_until

TRACECTL = BUILD / "bin/tracectl"
BASICS = {"outer": 3, "my::op": 3}
EACH_MODE = pytest.mark.parametrize("mode", [[], ["--flight-recorder"]], ids=["capture", "flight"])
AS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
ECHO_SIGNALS = """
import signal
wanted = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print(int(number), flush=True)
"""


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def on_a_disk(options, script):
    """Runs a shell script with a small disk at `disk`, which only that script sees."""
    Path("disk").mkdir()
    mounted = f"mount -t tmpfs -o {options} none disk && {script}"
    command = ["unshare", "--mount", "sh", "-c", mounted, TRACECTL, C_JOB]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@EACH_MODE
@pytest.mark.parametrize("act", ['test -z "$(ls -A out)"', "rm -r out; mkdir out", "rm -r out"])
def test_the_output_directory_is_the_jobs_until_the_trace_is_finished(mode, act):
    Path("out").mkdir()
    tracectl("run", *mode, "-o", "out/t.trd", "--", "sh", "-ec", f"{C_JOB} basics; {act}")

    assert counts("out/t.trd")["outer"] == 3
    assert (os.listdir(), os.listdir("out")) == (["out"], ["t.trd"])


def test_a_killed_run_is_found_from_its_own_directory_only_and_moves_with_the_volume(spawn):
    Path("volume/other").mkdir(parents=True)
    wrapper = spawn(TRACECTL, "run", "-o", "volume/out/", "--", C_JOB, "serve")
    wrapper.read()
    wrapper.ask("spans work 4")
    wrapper.kill()
    wait_until(lambda: info("volume/out")["complete"])
    Path("volume").rename("moved")

    assert counts("moved/out") == {"work": 4}
    for elsewhere in ("moved", "moved/other"):
        assert "holds no trace" in tracectl("info", elsewhere, status=1).stderr


def test_a_partial_trace_of_the_first_release_is_still_found():
    Path("out/tracerd-partial-Ab12Cd").mkdir(parents=True)
    shutil.copy(FIXTURES / "v1.trd", "out/tracerd-partial-Ab12Cd")
    assert counts("out") == counts(FIXTURES / "v1.trd")


@pytest.mark.parametrize("code", [0, 7])
def test_the_exit_code_is_the_jobs_when_the_daemon_has_gone(daemon, spawn, code):
    script = f"echo ready; read line; exit {code}"
    wrapper = spawn(TRACECTL, "run", "--", "sh", "-c", script, stderr=subprocess.PIPE)
    wrapper.read()
    daemon.terminate()
    daemon.wait()

    _, stderr = wrapper.communicate("\n")
    assert wrapper.returncode == code
    assert "warning: the trace was not saved" in stderr


@pytest.mark.slow
def test_a_daemon_that_does_not_answer_gives_way_to_a_private_one(daemon):
    daemon.send_signal(signal.SIGSTOP)
    assert "using a private daemon" in tracectl("run", "--", C_JOB, "basics").stderr
    assert counts("trace.trd") == BASICS


def test_the_job_runs_untraced_if_no_daemon_can_start():
    Path("file").touch()
    flags = ("--flight-recorder", "--snapshot-dir", "file/dir")
    result = tracectl("run", *flags, "--", "sh", "-c", "echo $TRACERD.; exit 5", status=5)
    assert result.stdout == ".\n"
    assert "the job runs untraced" in result.stderr


def test_the_job_runs_untraced_under_a_small_limit_on_files():
    result = tracectl("run", "--", "echo", "ran", via=["prlimit", "--fsize=100000"])
    assert result.stdout == "ran\n"
    assert "ulimit -f" in result.stderr


@AS_ROOT
@pytest.mark.parametrize("options", ["ro", "nr_inodes=1"])
def test_the_job_runs_untraced_if_the_disk_takes_no_file(options):
    result = on_a_disk(options, '"$0" run -o disk/t.trd -- sh -c "echo ran; exit 5"')
    assert (result.returncode, result.stdout) == (5, "ran\n")
    assert "the job runs untraced: cannot write disk/t.trd" in result.stderr


@AS_ROOT
@pytest.mark.parametrize("mode", ["", "--flight-recorder"])
def test_a_nearly_full_disk_still_gets_a_small_trace(mode):
    result = on_a_disk(
        "size=2m", f'"$0" run {mode} -o disk/out/ -- "$1" basics && cp -r disk/out .'
    )
    assert result.returncode == 0, result.stderr
    assert counts("out")["outer"] == 3


def test_every_signal_that_can_be_caught_reaches_the_job(spawn):
    wrapper = spawn(TRACECTL, "run", "--", PYTHON, "-I", "-c", ECHO_SIGNALS)
    wrapper.read()
    ours = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, signal.SIGTERM}
    for number in sorted(signal.valid_signals() - ours):
        os.kill(wrapper.pid, number)
        assert wrapper.read() == str(int(number))
    wrapper.terminate()
    assert wrapper.wait() == 0


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_run_stops_and_goes_on_with_its_job(spawn, send):
    script = "echo $$; read line"
    wrapper = spawn(TRACECTL, "run", "--", "sh", "-c", script, preexec_fn=os.setpgrp)
    both = (wrapper.pid, int(wrapper.read()))

    send(wrapper.pid, signal.SIGTSTP)
    wait_until(lambda: {state_of(pid) for pid in both} == {"T"})
    send(wrapper.pid, signal.SIGCONT)
    wrapper.communicate("\n")
    assert wrapper.returncode == 0


@pytest.fixture
def flying(spawn):
    """A job under the flight recorder that ignores SIGTERM."""
    job = ("sh", "-c", f"trap '' TERM; exec {C_JOB} serve")
    wrapper = spawn(
        TRACECTL, "run", "--flight-recorder", "-o", "out/", "--", *job, preexec_fn=os.setpgrp
    )
    wrapper.read()
    wrapper.ask("spans work 4")
    yield wrapper
    subprocess.run(["kill", "-KILL", "--", f"-{wrapper.pid}"], capture_output=True, check=False)


@pytest.mark.slow
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_job_that_outlasts_sigterm_gets_a_snapshot(flying, send):
    send(flying.pid, signal.SIGTERM)
    (snapshot,) = wait_until(lambda: list(Path("out").glob("*.trd")))
    assert "told to end" in info(snapshot)["end_reason"]
    assert counts(snapshot)["work"] == 4


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_flight_recorder_is_saved_when_run_is_killed(flying, send):
    send(flying.pid, signal.SIGKILL)
    wait_until(lambda: list(Path("out").glob("*.trd")))
    wait_until(lambda: not list(Path().glob(".tracerd-partial-*/*/*.trd")))
    assert counts("out")["work"] == 4


@pytest.mark.parametrize(
    "command",
    [
        ["./script", "x"],
        ["PATH=.:/bin", "script", "x"],
        ["A=1", "B=a=b", "./script"],
        ["./plain"],
        ["./missing"],
        ["./"],
        ["./lost"],
    ],
)
def test_a_command_does_as_under_env(command):
    for name, text in {"script": 'echo "$A $B $1"; exit 3', "lost": "#!/no/such\n"}.items():
        Path(name).write_text(text)
        Path(name).chmod(0o755)
    Path("plain").write_text("echo no")

    alone = subprocess.run(["env", *command], capture_output=True, text=True, check=False)
    assert tracectl("run", "--", *command, status=alone.returncode).stdout == alone.stdout


@pytest.mark.parametrize("python_path", ["", ".", ":"])
@pytest.mark.parametrize("command", [["run", "true"], ["doctor"]])
def test_no_file_of_the_current_directory_is_run(command, python_path):
    for name in ("ctypes", "hashlib", "subprocess", "torch", "tracerd", "usercustomize"):
        Path(f"{name}.py").write_text("open('ran', 'w')")
    tracectl(*command, env={"PYTHONPATH": python_path})
    assert not Path("ran").exists()


def test_capture_runs_no_file_of_the_current_directory_in_its_helper():
    Path("shlex.py").write_text("import os\nif os.environ.get('TRACERD') == '0': open('ran', 'w')")
    source = "import tracerd\nwith tracerd.capture('t.trd'), tracerd.span('mine'): pass"
    subprocess.run([PYTHON, "-c", source], check=True)
    assert counts("t.trd") == {"mine": 1}
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "hindrance",
    [
        "env TRACERD_RUNTIME_DIR=/nowhere",
        "prlimit --fsize=100000",
        pytest.param("setpriv --reuid 41002 --regid 41002 --clear-groups", marks=AS_ROOT),
    ],
)
@EACH_MODE
def test_a_process_that_cannot_attach_is_named(public, hindrance, mode):
    job = public / "bin/c_api_job"
    result = tracectl(
        "run", *mode, "--", "sh", "-c", f"{job} basics; echo $$; exec {hindrance} {job} basics"
    )

    assert counts("trace.trd") == ({"outer": 3} if mode else BASICS)  # no ops in a flight record
    (warning,) = (line for line in result.stderr.splitlines() if "could not attach" in line)
    assert f"process {result.stdout.strip()} (c_api_job, uid " in warning
    (kept,) = info("trace.trd")["warnings"]
    assert warning.endswith(kept)
