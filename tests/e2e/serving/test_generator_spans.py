"""`span` as a decorator of generators."""

from harness import UNSAMPLED, counts, job, report, run


def test_a_generators_span_holds_its_own_work_and_not_its_consumers():
    source = """
        @tracerd.span("items")
        def items():
            with tracerd.span("produce"):
                pass
            sent = yield 1
            try:
                yield sent
            except KeyError:
                return "caught"
        @tracerd.span("stream")
        async def stream():
            for n in range(2):
                yield n
        async def consume():
            return [n async for n in stream()]
        generator = items()
        assert next(generator) == 1
        with tracerd.span("consume"):
            pass
        assert generator.send("echo") == "echo"
        try:
            generator.throw(KeyError())
        except StopIteration as end:
            assert end.value == "caught"
        assert asyncio.run(consume()) == [0, 1]
    """
    trace = run(*job(source, "import asyncio, tracerd\n"), flags=UNSAMPLED)
    rows = [row for thread in report("tree", trace)["threads"] for row in thread["events"]]
    depths = {row["name"]: row["depth"] for row in rows}

    assert (counts(trace)["items"], counts(trace)["stream"]) == (3, 3)
    assert (depths["items"], depths["produce"], depths["consume"]) == (0, 1, 0)
