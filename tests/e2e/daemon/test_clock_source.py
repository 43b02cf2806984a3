"""What a trace says when the kernel gives up on the TSC while a job runs."""

from pathlib import Path

import pytest

from cluster import needs_root
from harness import info, start, stop, wait_until

SOURCE = Path("/sys/devices/system/clocksource/clocksource0/current_clocksource")

pytestmark = [
    needs_root,
    pytest.mark.native,
    pytest.mark.skipif(
        not SOURCE.exists() or SOURCE.read_text() != "tsc\n", reason="the kernel's clock is no TSC"
    ),
]


def test_only_a_process_that_stamps_with_the_tsc_gets_a_note(start_daemon, serve):
    (shown := Path("source")).write_text("tsc\n")
    show = f'mount --bind {shown} {SOURCE} && exec "$@"'
    start_daemon(via=("unshare", "--mount", "sh", "-c", show, "sh"))
    with_tsc = serve()
    serve(TRACERD_CLOCK="monotonic")

    def noted():
        processes = info(stop(start()))["processes"]
        return [process["pid"] for process in processes if "clock" in process["notes"]]

    assert noted() == []
    shown.write_text("kvm-clock\n")
    assert wait_until(noted) == [with_tsc.pid]
