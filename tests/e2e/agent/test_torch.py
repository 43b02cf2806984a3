"""Real torch, through the real daemon."""

import textwrap

import pytest

from harness import (
    JOBS,
    PYTHON,
    TORCH,
    WORKLOADS,
    counts,
    events,
    info,
    job,
    line_of,
    report,
    rows,
    run,
    tracectl,
)

pytestmark = pytest.mark.matrix


def test_a_job_and_its_workers_are_in_one_trace_with_their_lines():
    trace = run(PYTHON, WORKLOADS, "gpt_train", "--steps", 5, "--workers", 2)

    summary = report("summary", trace, "--by", "line")
    main, *workers = summary["processes"]
    assert summary["lost"] == 0 and len(workers) == 2
    assert all(worker["parent_pid"] == main["pid"] and worker["events"] for worker in workers)
    assert (main["steps"], main["step_rule"]) == (5, "optimizer")
    assert summary["rows"][0]["name"].startswith(f"{WORKLOADS}:")

    tracectl("export", trace, "-o", "t.json")
    assert rows("t.json", "line") == rows(trace, "line")


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.slow
def test_workers_that_are_not_forked_are_traced_too(method):
    command = job(f"""
        from torch.utils.data import DataLoader
        if __name__ == "__main__":
            items = [torch.ones(2)] * 4
            list(DataLoader(items, num_workers=1, multiprocessing_context="{method}"))
    """)
    trace = run(*command)

    main = info(trace)["processes"][0]["pid"]
    stacking = [e["pid"] for e in events(trace, "cpu_op") if e["name"] == "aten::stack"]
    assert len(stacking) == 4 and main not in stacking


def test_torchruns_ranks_are_in_one_trace():
    launcher = (PYTHON, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    trace = run(
        *launcher, "--nproc-per-node=2", JOBS / "two_ranks.py", env={"GLOO_SOCKET_IFNAME": "lo"}
    )

    ranks = [p for p in info(trace)["processes"] if p["rank"] is not None]
    assert sorted((p["rank"], p["world_size"]) for p in ranks) == [(0, 2), (1, 2)]
    collectives = [e for e in events(trace, "user_annotation") if e["name"] == "gloo:all_reduce"]
    assert sorted(e["pid"] for e in collectives) == sorted([p["pid"] for p in ranks] * 3)
    assert not any({"cut", "unfinished"} & set(e["args"]) for e in collectives)


def test_each_op_is_credited_to_the_users_line_and_backward_to_the_forward_line():
    command = job("""
        import threading
        def other_thread():
            torch.zeros(1)  # thread
        weight = torch.ones(300, 300, requires_grad=True)
        product = torch.nn.functional.linear(weight, weight)  # forward
        product.sum().backward()
        thread = threading.Thread(target=other_thread)
        thread.start()
        thread.join()
        for number in range(50):  # Each of these code objects may get the last one's address.
            exec(compile("torch.empty(1)", f"<cell {number} \\u00e9\\U0001f525>", "exec"))
    """)
    by_line = rows(run(*command), "line")

    assert by_line[line_of(command[1], "thread")]["count"] == 1
    # The op, and the nodes MmBackward0 and TBackward0.
    assert by_line[line_of(command[1], "forward")]["count"] == 3
    assert all(by_line[f"<cell {number} \u00e9\U0001f525>:1"]["count"] == 1 for number in range(50))


def test_an_annotations_name_is_any_text():
    command = job("""
        with torch.profiler.record_function("outer\\t\\U0001f525"):
            pass
    """)
    assert counts(run(*command)) == {"outer\t\U0001f525": 1}


LOOPS = {
    "module": """
        for _ in range(6):
            loss_module(model(x), x)
    """,
    "optimizer": """
        optimizers = [torch.optim.SGD(model.parameters()) for _ in range(2)]
        for _ in range(6):
            model(x).sum().backward()
            model.bias.sum().backward()
            loss_module(x, x)
            for optimizer in optimizers:
                optimizer.step()
    """,
    "step()": """
        import tracerd
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(6):
            model(x).sum().backward()
            optimizer.step()
            tracerd.step()
    """,
}


@pytest.mark.parametrize("rule", LOOPS)
def test_steps_are_found_by_the_best_rule(rule):
    setup = "model, loss_module, x = torch.nn.Linear(2, 2), torch.nn.MSELoss(), torch.ones(2)\n"
    command = job(setup + textwrap.dedent(LOOPS[rule]))
    trace = run(*command, flags=["--skip-steps", "2", "--steps", "3"])

    (process,) = report("summary", trace)["processes"]
    assert (process["step_rule"], process["steps"]) == (rule, 3)
    assert counts(trace)["aten::linear"] == 3


def test_workers_follow_their_parents_step_window():
    command = job("""
        import time, tracerd
        def collate(items):
            # The daemon opens a worker's window, and this batch cannot be had until it has.
            while items == [10] and not tracerd._agent.active():
                time.sleep(0.01)
            return torch.ones(2)
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.AdamW(model.parameters())
        for batch in torch.utils.data.DataLoader(
            range(30), num_workers=1, multiprocessing_context="fork", collate_fn=collate
        ):
            model(batch).sum().backward()
            optimizer.step()
    """)
    trace = run(*command, flags=["--skip-steps", "3", "--steps", "20"])

    main, worker = report("summary", trace)["processes"]
    assert main["steps"] == counts(trace)["Optimizer.step#AdamW.step"] == 20
    assert worker["events"] > 0 and "aten::uniform_" not in counts(trace)


def test_tracing_breaks_no_compiled_graph_and_changes_no_model():
    command = job("""
        import pickle, tracerd
        model = torch.nn.Linear(2, 2)
        @torch.compile(backend="eager", fullgraph=torch.__version__ >= "2.7")
        def forward(x):
            with tracerd.span("inside"):
                tracerd.step()
                return model(x)
        forward(torch.ones(2))
        assert b"tracerd" not in pickle.dumps(model)
    """)
    trace = run(*command)
    assert counts(trace)["aten::linear"] >= 1
    note = info(trace)["processes"][0]["notes"].get("spans", "")
    assert ("breaking the graph" in note) == (TORCH < (2, 7))


@pytest.mark.slow
def test_without_an_adapter_the_rest_works_and_doctor_builds_one(monkeypatch, tmp_path):
    monkeypatch.setenv("TRACERD_CACHE_DIR", str(tmp_path / "cache"))
    command = job("""
        import tracerd
        with tracerd.span("mine"):
            torch.empty(1)
    """)
    result = tracectl("run", "-o", "t.trd", "--", *command, env={"CXX": "no-such-compiler"})
    assert "there is no no-such-compiler" in result.stderr
    assert counts("t.trd") == {"mine": 1}
    assert "doctor --fix" in info("t.trd")["processes"][0]["notes"]["ops"]

    assert "--fix" in tracectl("doctor", "--python", PYTHON, status=1).stdout
    tracectl("doctor", "--fix", "--python", PYTHON)
    assert "aten::empty" in counts(run(*command, env={"CXX": "no-such-compiler"}))


@pytest.mark.parametrize("workers", [0, 1])
def test_modules_that_a_dataset_calls_are_no_steps(workers):
    command = job(f"""
        from torch import nn
        torch.multiprocessing.set_start_method("fork")
        transform = nn.Sequential(nn.Tanh()) if {workers} else nn.Tanh()
        collate = lambda items: torch.stack([transform(item) for item in items])
        items = [torch.ones(2)] * 40
        model = nn.Linear(2, 2)
        loader = torch.utils.data.DataLoader(items, 4, num_workers={workers}, collate_fn=collate)
        for batch in loader:
            model(batch)
    """)
    assert counts(run(*command, flags=["--steps", "3"]))["aten::linear"] == 3


def test_an_optimizer_that_never_steps_gives_way_to_module_calls():
    command = job("""
        model = torch.nn.Linear(2, 2)
        torch.optim.SGD(model.parameters())
        for _ in range(200):
            model(torch.ones(2))
    """)
    trace = run(*command, flags=["--skip-steps", "1", "--steps", "3"])
    assert counts(trace)["aten::linear"] == 3 and "(module)" in info(trace)["end_reason"]
