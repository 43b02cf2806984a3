"""--no-views: what it leaves out, and from whom it never hides an op."""

import json
from pathlib import Path

import pytest

from harness import BUILD, counts, job, line_of, report, rows, run, start, stop, tracectl
from trees import threads, tree

NO_VIEWS = ("--record", "ops,stacks", "--no-views")
PREAMBLE = f"""
import ctypes, json, sys, threading, torch, tracerd
x = torch.ones(4, 4)
def observer():
    return ctypes.CDLL("{BUILD}/tests/libtorch_observer.so")
def hidden():
    ops = (("empty", "memory_format"), ("transpose", "int"))
    observed = observer().IsObserved
    return " ".join(a for a, b in ops if not observed(b"aten::" + a.encode(), b.encode())) or "none"
def infer():
    with torch.inference_mode():
        return x.transpose(0, 1).neg().transpose(0, 1).abs()
def serve():
    for line in sys.stdin:
        exec(line, globals())
        print(hidden(), flush=True)
"""
TRAINING = """
    layer = torch.nn.Linear(4, 4)
    def forward(batch):
        wide = layer(batch)  # linear
        turned = wide.transpose(0, 1)  # transpose
        x.neg()
        first = turned[0]  # select
        return first.sum()  # sum
    def recomputed(batch):
        turned = batch.permute(2, 1, 0)  # recomputed
        return turned.sin()
    def train():
        from torch.utils.checkpoint import checkpoint
        for _ in range(3):
            batch = torch.ones(2, 3, 4, requires_grad=True)
            with torch.no_grad():
                layer(batch)
            forward(batch).backward()
            checkpoint(recomputed, batch, use_reentrant=True).sum().backward()
    train()
    for name in ("all", "fewer"):
        with tracerd.capture(f"{name}.trd", "ops,stacks", no_views=name == "fewer"):
            train()
    with tracerd.capture("wide.trd", "ops,stacks"):
        with tracerd.capture("narrow.trd", "ops,stacks", no_views=True):
            train()
"""


@pytest.fixture
def worker(daemon, spawn):
    """Runs each line, and answers with which of two ops torch then hides."""
    process = spawn(*job("serve()", PREAMBLE))
    assert process.ask("infer()") == "none"
    return process


def backward_lines(trace):
    return {name for name, row in rows(trace, "line").items() if row["backward_us"] > 0}


@pytest.mark.matrix
def test_training_loses_only_views_and_every_backward_op_keeps_its_line(spawn):
    _, script = command = job(TRAINING, PREAMBLE)
    spawn(*command).finish()
    everything, fewer = counts("all.trd"), counts("fewer.trd")
    changed = {name for name in everything if fewer.get(name) != everything[name]}

    assert {"aten::as_strided", "aten::empty", "aten::resolve_conj"} <= changed - {*fewer}
    assert changed <= {
        *("detach", "aten::detach", "aten::as_strided", "aten::resolve_conj", "aten::_unsafe_view"),
        *("aten::empty", "aten::empty_like", "aten::empty_strided", "aten::new_empty_strided"),
        *("aten::t", "aten::transpose", "aten::permute", "aten::select", "aten::expand"),
        *("aten::view", "aten::_reshape_alias", "aten::unsqueeze"),
    }
    assert sum(fewer.values()) < 0.7 * sum(everything.values())
    marked = {line_of(script, each) for each in ("linear", "transpose", "select", "recomputed")}
    assert marked < backward_lines("fewer.trd") == backward_lines("all.trd")

    def lines_of_backward_ops(trace):
        return [(op.name, op["line"]) for op in tree(trace).all(r"^\w+Backward\d$")]

    assert lines_of_backward_ops("fewer.trd") == lines_of_backward_ops("all.trd")
    # Beside a capture that wants the views, the daemon's filter gives the same trace.
    assert counts("wide.trd") == everything
    assert tree("narrow.trd").outline() == tree("fewer.trd").outline()


def test_views_are_hidden_only_while_every_capture_of_ops_skips_them(worker):
    spans, narrow = start("--record", "spans"), start(*NO_VIEWS)
    assert worker.ask("infer()") == "empty transpose"
    wide = start()
    assert worker.ask("infer()") == "none"
    assert counts(stop(wide))["aten::transpose"] == 2
    assert worker.ask("infer()") == "empty transpose"
    assert counts(stop(narrow)) == {"aten::neg": 3, "aten::abs": 6}
    assert worker.ask("infer()") == "none"
    stop(spans)


@pytest.mark.parametrize("thread", ["own", "other"])
def test_torch_profiler_sees_every_view_from_its_first_op(worker, thread):
    capture = start(*NO_VIEWS)
    assert worker.ask("infer()") == "empty transpose"
    assert worker.ask("profiler = torch.profiler.profile(); profiler.start()") == "none"
    if thread == "other":
        assert worker.ask("t = threading.Thread(target=infer); t.start(); t.join()") == "none"
    worker.ask("infer(); profiler.stop()")
    worker.ask("json.dump([e.name for e in profiler.events()], open('theirs.json', 'w'))")

    assert json.loads(Path("theirs.json").read_text()).count("aten::transpose") == 2
    assert worker.ask("infer()") == "empty transpose"
    assert "aten::transpose" not in counts(stop(capture))


def test_nothing_is_hidden_beside_an_observer_that_python_never_saw(worker):
    worker.ask("observer().BeginCounting()")
    capture = start(*NO_VIEWS)
    assert worker.ask("infer(); assert observer().CountTransposes() == 2") == "none"
    assert "aten::transpose" not in counts(stop(capture))


def test_an_unexpected_layout_is_never_written_to_and_the_daemon_filters(worker):
    worker.ask("observer().Observe(b'aten::is_leaf', b'')")
    capture = start(*NO_VIEWS)
    assert worker.ask("infer()") == "none"
    assert counts(stop(capture)).keys() == {"aten::neg", "aten::abs"}


def test_a_view_can_still_end_a_step(worker):
    capture = start(*NO_VIEWS, "--step-on", "aten::transpose")
    assert worker.ask("infer(); infer()") == "none"
    assert report("summary", stop(capture))["processes"][0]["steps"] >= 4


def test_a_thread_that_builds_a_graph_keeps_its_views_while_another_infers():
    source = """
        weight = torch.ones(4, 4, requires_grad=True)
        weight.neg()
        began, done = threading.Event(), threading.Event()
        def keep_inferring():
            big = torch.ones(200, 200)
            with torch.no_grad():
                while not done.is_set():
                    big.mm(big)
                    began.set()
        (thread := threading.Thread(target=keep_inferring)).start()
        began.wait()
        for _ in range(300):
            weight.transpose(0, 1).sum().backward()
        done.set()
        thread.join()
    """
    trace = run(*job(source, PREAMBLE), flags=NO_VIEWS)
    assert counts(trace)["aten::transpose"] == 300
    assert not [op for thread in threads(trace) for op in thread.all("^resolve_conj$")]


def test_an_op_inside_a_view_that_is_left_out_has_its_line():
    """The second capture keeps the view from being hidden, so the view takes the stack."""
    source = """
        with tracerd.capture("wide.trd", "ops"):
            torch.ones(2, dtype=torch.cfloat).conj().resolve_conj()  # here
    """
    _, script = command = job(source, PREAMBLE)
    root = tree(run(*command, flags=NO_VIEWS))
    assert not root.all("resolve_conj")
    assert root.one("^clone$")["line"] == line_of(script, "here")


def test_a_forked_child_starts_with_nothing_hidden(worker):
    capture = start(*NO_VIEWS)
    assert worker.ask("infer(); import os") == "empty transpose"
    worker.ask("child = os.fork() or os._exit(hidden() != 'none')")
    assert worker.ask("assert os.waitpid(child, 0)[1] == 0") == "empty transpose"
    stop(capture)


def test_the_flight_recorders_detailed_steps_have_no_views():
    source = """
        import subprocess
        def has_ops():
            ask = lambda *words: subprocess.run([sys.argv[1], *words], capture_output=True).stdout
            ask("snapshot", "-o", "seen.trd")
            return b"aten::neg" in ask("summary", "seen.trd")
        answers = set()
        while len(answers) < 2 or not has_ops():
            for _ in range(2000):
                infer()
                answers.add(hidden())
                tracerd.step()
        assert answers == {"none", "empty transpose"}, answers
    """
    trace = run(*job(source, PREAMBLE), BUILD / "bin/tracectl", flags=["--flight-recorder"])
    assert counts(trace).keys() & {"aten::neg", "aten::transpose", "aten::empty"} == {"aten::neg"}
    refusal = tracectl("run", "--flight-recorder", "--no-views", "--", "true", status=2)
    assert "--no-views" in refusal.stderr
