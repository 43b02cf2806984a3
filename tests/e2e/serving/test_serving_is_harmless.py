"""Following tasks and pools changes nothing that a job can see."""

import pytest

from harness import PYTHON, job, report, run, tracectl
from pythons import MINORS, cpython
from served import requests_of

PREAMBLE = """
import asyncio, concurrent.futures, gc, os, sys, threading, time, tracerd
def serve(main):
    async def followed():
        with tracerd.request("first"):
            pass
        await main()
    asyncio.run(followed(), debug=True)
"""
every_python = pytest.mark.parametrize("minor", MINORS)


def outcome_of(source, python=PYTHON):
    return tracectl("run", "-o", "t.trd", "--", python, job(source, PREAMBLE)[1])


@every_python
def test_a_process_exits_while_its_daemon_threads_are_followed(minor):
    source = """
        async def spin():
            while True:
                await asyncio.sleep(0)
                busy.set()
        busy = threading.Event()
        for _ in range(8):
            threading.Thread(target=serve, args=[spin], daemon=True).start()
        busy.wait()
    """
    for _ in range(3):
        assert "Fatal" not in outcome_of(source, cpython(minor)).stderr


@every_python
def test_an_awaitable_with_a_built_in_name_is_left_alone(minor):
    source = """
        class coroutine_wrapper:
            def __init__(self, inner): self.inner = inner.__await__()
            def __await__(self): return self
            def __next__(self): return next(self.inner)
        async def main():
            await asyncio.sleep(0)
            print(await coroutine_wrapper(asyncio.sleep(0.001, "slept")))
        serve(main)
    """
    assert outcome_of(source, cpython(minor)).stdout.startswith("slept\n")


def test_asyncios_warning_names_the_slow_task():
    source = """
        async def slow(): time.sleep(0.11)
        async def main(): await asyncio.create_task(slow(), name="mine")
        serve(main)
    """
    assert "Executing <Task finished name='mine'" in outcome_of(source).stderr


def test_a_task_that_never_yields_queues_nothing_for_each_span():
    source = """
        async def main():
            for _ in range(1000):
                with tracerd.span("each"):
                    pass
            print(len(asyncio.get_running_loop()._ready))
        serve(main)
    """
    assert outcome_of(source).stdout.startswith("1\n")


def test_a_pools_job_may_have_any_keywords():
    source = """
        def work(**keywords): return tracerd.current_request()
        with tracerd.request("r"), concurrent.futures.ThreadPoolExecutor(1) as pool:
            print([pool.submit(work, **each).result() for each in ({"pool": 1, "function": 2}, {})])
    """
    assert outcome_of(source).stdout.startswith("[1, 1]\n")


def test_a_child_forked_in_a_request_has_its_own():
    source = """
        with tracerd.request("parent"):
            if not (child := os.fork()):
                with tracerd.request("child"):
                    pass
                sys.exit()
            os.waitpid(child, 0)
    """
    outcome_of(source)
    assert [each["route"] for each in requests_of("t.trd")] == ["parent", "child"]


def test_a_decorated_stream_is_one_request_and_closes_quietly():
    source = """
        @tracerd.request("stream")
        async def stream():
            try:
                for n in range(5):
                    yield n
            finally:
                await asyncio.sleep(0)
                print("closed")
        async def main():
            global abandoned
            print([n async for n in stream()])
            await (abandoned := stream()).__anext__()
        asyncio.run(main())
    """
    result = outcome_of(source)

    assert result.stdout.startswith("closed\n[0, 1, 2, 3, 4]\nclosed\n")
    assert "Error" not in result.stderr
    assert report("requests", "t.trd")["routes"][0]["count"] == 2


def test_uvicorns_application_keeps_its_attributes_and_can_be_pickled():
    source = """
        async def app(scope, receive, send): pass
        app.title = "shop"
        (config := uvicorn.Config(app, proxy_headers=False)).load()
        assert config.loaded_app.title == "shop"
        assert pickle.loads(pickle.dumps(config.loaded_app)) is app
    """
    run(*job(source, "import pickle, uvicorn\n"))
