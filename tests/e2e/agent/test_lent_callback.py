"""The flight recorder keeps a training job's spans without a callback that slows backward."""

import pytest

from harness import BUILD, counts, job, start, stop, tracectl, wait_until

SOURCE = f"""
    import ctypes, sys, tracerd
    observer = ctypes.CDLL("{BUILD}/tests/libtorch_observer.so")
    weight = torch.ones(4, requires_grad=True)
    def mark(name):
        with torch.profiler.record_function(name):
            pass
    def train(inside=lambda: None, steps=100):
        for _ in range(steps):
            loss = weight.sum()
            loss.register_hook(lambda gradient: (inside(), gradient)[1])
            loss.backward()
            tracerd.step()
    for line in sys.stdin:
        exec(line)
        print("standing" if observer.HasStandingCallback() else "lent", flush=True)
"""


@pytest.fixture
def trainer(start_daemon, spawn):
    start_daemon("--flight-recorder", "--slow-factor=0")
    process = spawn(*job(SOURCE))
    wait_until(lambda: process.ask("pass") == "standing")
    wait_until(lambda: process.ask("train()") == "lent")
    return process


def kept():
    tracectl("snapshot", "-o", "kept.trd")
    return counts("kept.trd")


def test_each_span_from_python_is_kept_once_even_in_backward_and_beside_a_profiler(trainer):
    assert trainer.ask("mark('alone')") == "lent"
    trainer.ask("with torch.profiler.profile() as profiler: mark('profiled')")
    trainer.ask("assert [event.name for event in profiler.events()] == ['profiled']")
    rounds = []

    def has_switched_to_detail_and_back():
        rounds.append(trainer.ask("train(lambda: (mark('hook'), weight.neg()))"))
        return "aten::neg" in kept() and rounds[-1] == "lent"

    wait_until(has_switched_to_detail_and_back)
    found = kept()
    assert (found["alone"], found["profiled"], found["hook"]) == (1, 1, 100 * len(rounds))


def test_a_capture_of_spans_gets_those_from_cpp_and_so_does_the_recorder_from_then_on(trainer):
    capture = start("--record", "spans")
    assert trainer.ask("observer.RecordSpan(); mark('python')") == "standing"
    assert counts(stop(capture)) == {"from C++": 1, "python": 1}
    assert trainer.ask("observer.RecordSpan()") == "standing"
    assert kept()["from C++"] == 2


def test_a_first_collective_has_its_backends_span(trainer):
    group = (
        "torch.distributed.init_process_group('gloo', 'file://%s/store' % os.getcwd(), None, 1, 0)"
    )
    trainer.ask(f"import os; {group}; torch.distributed.all_reduce(torch.ones(1))")
    wait_until(lambda: "gloo:all_reduce" in kept())


def test_a_forked_child_keeps_its_spans(trainer):
    trainer.ask("import os; child = os.fork() or (mark('child'), os._exit(0))")
    trainer.ask("os.waitpid(child, 0)")
    wait_until(lambda: kept().get("child") == 1)
