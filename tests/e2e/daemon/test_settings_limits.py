"""Configuration files that are too deep, too wide or too large."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, PATIENCE_S, tracectl, wait_until

pytestmark = pytest.mark.native

MANY = 150_000
DEEP_KEY = "x." * MANY + "y"
TOO_MANY = "c.toml:1: there are more than 256 keys"
EXCESSIVE = {
    "dotted key": (f"{DEEP_KEY} = 1", TOO_MANY),
    "quoted parts": ("'x' . " * MANY + "y = 1", TOO_MANY),
    "table": (f"[{DEEP_KEY}]", TOO_MANY),
    "array of tables": (f"[[{DEEP_KEY}]]", TOO_MANY),
    "key in an inline table": (f"shared = {{{DEEP_KEY} = 1}}", TOO_MANY),
    "arrays": ("shared = " + "[" * MANY + "]" * MANY, TOO_MANY),
    "inline tables": ("shared = " + "{x=" * MANY + "1" + "}" * MANY, TOO_MANY),
    "keys over many lines": ("shared = " + ("[\n{" + "x." * 200 + "y=") * 120, "more than 256"),
    "many tables": ("".join(f"[t{n}.x]\n" for n in range(50_000)), "c.toml:129: there are more"),
    "the deepest that is parsed": ("x." * 255 + "y = 1", "there is no setting"),
    "long key": ("x" * MANY + " = 1", "`tracerd --help` lists them"),
    "long value": (f"log-level = '{'x' * MANY}'", "Choose from debug"),
    "long path": (f"snapshot-dir = '{'x/' * MANY}'", "snapshot-dir is too long for a path"),
    "huge": ("#" * (1 << 20) + "\n", "at most 1 MiB"),
}


def check(text):
    Path("c.toml").write_text(text)
    command = [BUILD / "bin/tracerd", "--check-config", "c.toml"]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=PATIENCE_S)


@pytest.mark.parametrize("name", EXCESSIVE)
def test_an_excessive_file_is_refused_in_a_few_lines(name):
    text, reason = EXCESSIVE[name]
    result = check(text)

    assert result.returncode == 2
    assert reason in result.stderr
    assert len(result.stderr) < 1000


@pytest.mark.parametrize(
    "value",
    ['""', r"'\'", r'"\\"', r'"\"#"', '"\'"', "'''a''''", '"""a"""""', r'"""\""""', "1, # '\n2"],
)
def test_no_string_or_comment_hides_the_key_after_it(value):
    assert "there is no setting" in check(f"x = {{a = [{value}], y = 1}}").stderr
    assert "more than 256 keys" in check(f"x = {{a = [{value}], {DEEP_KEY} = 1}}").stderr


def test_marks_in_strings_and_comments_do_not_count():
    names = [f"host{n}.example.org" for n in range(5000)]
    text = f"# {'=.[{' * 500}\ntls-operators = {json.dumps(names)}\n"

    assert check(text + f"snapshot-dir = '''\n{'./' * 500}'''").returncode == 0


def test_a_running_daemon_keeps_its_settings_through_every_excessive_file(start_daemon):
    (config := Path("c.toml")).write_text('max-duration = "2h"')
    daemon = start_daemon("--config", config)
    for count, (text, _) in enumerate(EXCESSIVE.values(), 1):
        config.write_text(text)
        daemon.send_signal(signal.SIGHUP)
        wait_until(lambda n=count: daemon.log.read_text().count("kept the old settings") == n)

    assert "max-duration" in tracectl("start", "--duration", "3h", status=2).stderr
    tracectl("start", "--wait", "--duration", "90m")
