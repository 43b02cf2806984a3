"""The HTML report, in headless Chromium. TRACERD_SCREENSHOTS names a directory for pictures."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

import json_traces
from harness import FIXTURES, job, report, run, run_once, tracectl
from json_traces import launch, recording, span

RECORDED = FIXTURES / "recordings"
MARKUP = [
    "</script><script>document.title='broken'</script>",
    "<img src=missing.png onerror=\"document.title='broken'\">",
    "<!--<script>",
    "&lt;b&gt; @DATA@ ${x} \u2028 \\u003c",
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # Only the browser tier installs it.

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, request):
    """Opens a trace's report. At the end, the page must not have complained or fetched anything."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, offline=True)
    page, path, troubles = context.new_page(), Path("report.html").resolve(), []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("request", lambda each: each.url == path.as_uri() or troubles.append(each.url))

    def open_report(trace):
        tracectl("report", trace, "-o", path)
        assert path.stat().st_size < 5_000_000
        page.goto(path.as_uri())
        return page

    yield open_report
    if directory := os.environ.get("TRACERD_SCREENSHOTS"):
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=Path(directory, f"{request.node.name[5:30]}.png"), full_page=True)
    context.close()
    assert troubles == []


def press(page, section, *keys):
    """Returns what the section's chart then says."""
    page.focus(f"#{section} canvas")
    for key in keys:
        page.keyboard.press(key)
    return page.text_content(f"#{section} .readout")


def sections(page):
    return page.locator("nav a").all_text_contents()


def column(page, index):
    return page.locator(f"#tables tbody td:nth-child({index})").all_text_contents()


@pytest.fixture(params=["recorded", pytest.param("live", marks=pytest.mark.timed)])
def cpu_trace(request, tmp_path):
    if request.param == "recorded":
        return RECORDED / "transformer/transformer.trd"
    return run_once(RECORDED / "scenes.py", tmp_path, "transformer", "0") / "transformer.trd"


@pytest.mark.browser
def test_a_cpu_trace_can_be_explored_by_keyboard(show, cpu_trace):
    page = show(cpu_trace)

    assert page.text_content("h1") == report("explain", cpu_trace)["verdict"]["summary"]
    assert sections(page) == [
        "Findings",
        "Breakdown",
        "Steps",
        "Timeline",
        "Flame graph",
        "Memory",
        "Tables",
    ]
    assert press(page, "steps", *["ArrowRight"] * 6).startswith("step 5: ")
    assert "iB at " in press(page, "memory", "ArrowRight", "ArrowRight")
    whole = page.locator("#flames canvas").screenshot()
    assert press(page, "flames", "ArrowDown", "ArrowDown", "Enter").startswith("zoomed to ")
    assert page.locator("#flames canvas").screenshot() != whole
    assert press(page, "flames", "Escape").endswith("100%: all")

    page.get_by_role("button", name="Calls").press("Enter")
    calls = [int(text.replace(",", "")) for text in column(page, 4)]
    assert len(calls) > 20
    assert calls == sorted(calls, reverse=True)
    page.keyboard.press("Enter")
    assert column(page, 4)[0] == str(calls[-1])
    page.get_by_role("button", name="Modules").press("Enter")
    assert "layers.0" in page.locator("#tables td.name").all_text_contents()

    page.focus("nav a")
    reached = set()
    for _ in range(30):
        page.keyboard.press("Tab")
        reached.add(page.evaluate("document.activeElement.closest('section')?.id"))
    assert reached >= {"steps", "timeline", "flames", "memory", "tables"}


@pytest.mark.browser
def test_eight_gpu_ranks_have_a_heat_map_and_links_from_ops_to_kernels(show):
    trace = recording("v100-dlrm-8rank")
    page = show(trace)
    findings = report("explain", trace)["findings"]

    for heading, finding in zip(
        page.locator(".finding h3").all_text_contents(), findings, strict=True
    ):
        assert heading.endswith(finding["text"])
    page.get_by_role("button", name="Step time").click()
    assert press(page, "ranks", "ArrowDown", "ArrowDown") == "rank 1, step 10: step time 19.9 ms"
    assert "launched by " in press(page, "timeline", *["ArrowDown"] * 40)
    assert " on the GPU" in press(page, "timeline", *["ArrowUp"] * 40)
    page.get_by_role("button", name="GPU time").click()
    assert "nccl" in press(page, "flames", *["ArrowDown"] * 30)


@pytest.mark.browser
def test_names_that_are_markup_stay_text_in_light_and_dark(show):
    events = []
    for step in range(8):
        start = 10_000 * step
        events.append(span(f"ProfilerStep#{step}", start, 10_000, "user_annotation"))
        for index, name in enumerate(MARKUP):
            at, stack = start + 100 * index, {"Call stack": f"{name}.py(7): {name}"}
            events.append(span(name, at, 50, **stack))
            length, delay = (9000, 5) if index == 0 else (100, 9000)
            events += launch(name, at + 1, 10 * step + index + 1, delay, length)
    page = show(json_traces.write("<b>.json", events))

    assert page.title() == "<b>.json · tracerd"
    assert MARKUP[0] in page.text_content(".finding h3")
    assert set(MARKUP) < set(page.locator("#tables td.name").all_text_contents())
    assert press(page, "timeline", "ArrowDown", "ArrowDown").endswith(MARKUP[0])
    assert press(page, "flames", "ArrowDown", "ArrowDown").endswith("100%: ProfilerStep#N")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("html[data-theme=dark]")
    assert background() != light
    page.get_by_role("button", name="Light").click()
    assert background() == light


@pytest.mark.browser
def test_many_long_names_still_fit_five_megabytes(show):
    events = []
    for index in range(12_000):
        name = f"{index}" + "<" * 500
        events += [span(name, 100 * index, 50), *launch(name, 100 * index + 1, index + 1)]
    page = show(json_traces.write("t.json", events))

    assert "events are left out" in page.text_content("#timeline")
    assert "of 12,000" in page.text_content("#tables")


@pytest.mark.browser
def test_an_empty_trace_has_a_report_that_says_so(show):
    page = show(json_traces.write("empty.json", []))

    assert page.text_content("h1").startswith("not applicable")
    assert sections(page) == ["Findings"]


@pytest.mark.parametrize("name", ["transformer/transformer.trd", "straggler/straggler-0.trd"])
def test_the_page_holds_what_explain_says(name):
    tracectl("report", RECORDED / name, "-o", "t.html")
    page = Path("t.html").read_text(encoding="utf-8")
    data = json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page, re.DOTALL)[1])

    assert data["explanation"] == report("explain", RECORDED / name)


def test_the_report_does_not_overwrite_its_trace():
    trace = json_traces.write("t.json", [])

    assert "also an input" in tracectl("report", trace, "-o", trace, status=2).stderr


@pytest.mark.browser
def test_a_servers_requests_are_divided_and_their_names_stay_text(show):
    source = f"""
        for _ in range(10):
            with tracerd.request("usual"):
                pass
        with tracerd.request({MARKUP[1]!r}):
            time.sleep(0.2)
    """
    page = show(run(*job(source, "import time, tracerd\n")))

    assert "Requests" in sections(page)
    assert page.text_content("#requests details[open] summary").startswith(MARKUP[1])
    assert "job.py:7" in page.text_content("#requests details[open] .bars")
