"""What the agent and the daemon make of each kind of CUPTI record, against the stand-in."""

import gzip
import json
import random
from collections import Counter

import pytest

from harness import (
    BUILD,
    RECORDINGS,
    attached_pids,
    events,
    info,
    listed,
    report,
    run,
    so_far,
    start,
    stop,
    tracectl,
    wait_until,
)
from replay_script import (
    DRIVER_LAUNCH,
    GRAPH_LAUNCH,
    LAUNCH,
    UNSEEN_LAUNCH,
    device_times,
    from_recording,
    kernel,
    op,
    placed,
    script,
)
from trees import tree

pytestmark = pytest.mark.native
NOT_APPLICABLE = 2**32 - 1


def recording(name):
    if not (path := RECORDINGS / name).exists():
        pytest.skip(f"there are no GPU recordings in {RECORDINGS}; set TRACERD_RECORDINGS")
    return path


def test_kernels_have_the_shape_and_occupancy_that_torch_profiler_gave_them_on_an_a100():
    path = recording("a100-resnet-ddp-nccl.json.gz")
    with gzip.open(path) as file:
        theirs = [e for e in json.load(file)["traceEvents"] if e.get("cat") == "kernel"]

    def describe(kernels):
        exact = (
            "grid",
            "block",
            "registers per thread",
            "shared memory",
            "est. achieved occupancy %",
        )
        return Counter(
            str(
                [e["name"], *(e["args"][key] for key in exact), round(e["args"]["warps per SM"], 2)]
            )
            for e in kernels
            # torch.profiler takes a kernel that opts into more shared memory not to fit at all.
            if e["args"]["shared memory"] <= 48 * 1024
        )

    ours = describe(events(run(*script(*from_recording(path))), "kernel"))
    assert ours == describe(theirs) and ours.total() > 500


def test_a_copy_has_its_direction_bytes_and_bandwidth_and_kernels_hang_under_their_op():
    trace = run(
        *script("T", "B 1 copy", "W 1 7 2048 2 3 1", "C 0 41 cudaMemcpyAsync", *op("add"), "E")
    )
    (copy,) = events(trace, "gpu_memcpy")

    assert copy["name"] == "Memcpy DtoH (Device -> Pageable)"
    assert (copy["args"]["bytes"], copy["args"]["memory bandwidth (GB/s)"]) == (4096, 2)
    assert repr(tree(trace).children) == "[copy{Memcpy DtoH (Device -> Pageable), add{add_kernel}}]"


@pytest.mark.parametrize("version", ["18", "26", "130001"])
def test_a_wait_says_what_it_waited_for_and_overhead_is_named(version):
    lines = ["R 7 5", "R 9 6", "Y 2 20 5", "R 8 5", f"Y 1 {NOT_APPLICABLE} 5", "Y 2 20 404"]
    lines += [
        f"Y 3 7 {NOT_APPLICABLE}",
        f"Y 4 {NOT_APPLICABLE} {NOT_APPLICABLE}",
        f"O {7 << 16}",
        "O 1",
    ]
    trace = run(*script("T", *op("add"), *lines), env={"STANDIN_VERSION": version})
    exported = sorted(events(trace), key=lambda event: event.get("ts", 0))
    recorded = [e["args"]["correlation"] for e in exported if e["name"] == "cudaEventRecord"]
    keys = ("stream", "wait_on_stream", "wait_on_cuda_event_record_corr_id")
    waits = [
        (e["name"], *map(e["args"].get, keys)) for e in exported if e.get("cat") == "cuda_sync"
    ]

    # CUDA 12.8 can report an event's recording only at a cost to the job.
    known = [(-1, -1)] * 2 if version == "26" else [(7, recorded[0]), (8, recorded[2])]
    assert waits == [
        ("Stream Wait Event", 20, *known[0]),
        ("Event Sync", -1, *known[1]),
        ("Stream Wait Event", 20, -1, -1),
        ("Stream Sync", 7, None, None),
        ("Context Sync", -1, None, None),
    ]
    overhead = [event["name"] for event in exported if event.get("cat") == "overhead"]
    assert overhead == ["Activity Buffer Request", "Driver Compiler"]
    assert report("summary", trace)["device"]["events"] == 1


def test_several_gpus_and_streams_driver_launches_and_launches_that_were_not_seen():
    second = ("B 1 triton", "W 0 9 5000 0 0 0 triton_kernel", placed(device=1), DRIVER_LAUNCH, "E")
    early = (kernel("earlier"), UNSEEN_LAUNCH)
    untimed = ("B 1 untimed", kernel("untimed"), placed(has_times=False), LAUNCH, "E")
    trace = run(*script("T", *early, *op("add", 3), *second, *untimed))
    summary = report("summary", trace)

    assert device_times(trace) == {"add": 3, "triton": 5, "untimed": 0}
    assert {
        e["name"]: (e["pid"], e["tid"], e["args"]["context"]) for e in events(trace, "kernel")
    } == {
        "earlier": (0, 7, 1),
        "add_kernel": (0, 7, 1),
        "triton_kernel": (1, 9, 2),
    }
    assert [summary["device"][key] for key in ("events", "with_launch", "before_launch")] == [
        3,
        2,
        0,
    ]
    assert summary["lost"] == 1


def test_a_kernel_that_seems_to_start_before_its_launch_is_counted_and_reported():
    trace = run(
        *script("T", "B 1 add", kernel("early", 50), placed(delay_us=-30), LAUNCH, "E", *op("mul"))
    )
    device = report("summary", trace)["device"]

    assert device["before_launch"] == 1 and device["worst_lead_us"] == pytest.approx(30, abs=1)
    assert "before being launched" in tracectl("summary", trace).stdout
    assert device_times(trace)["add"] == 50


def test_a_replayed_graphs_kernels_go_to_the_ops_that_were_captured():
    capture = ["B 1 linear", "N 1 0", "N 2 0", "E", "B 1 relu", "N 3 0", "E"]
    # The driver reports an instantiated node as created, and then as a clone.
    instantiate = [
        "B 1 instantiate",
        *(f"N {10 + n} {o}" for n in (1, 2, 3, 4) for o in (0, n)),
        "E",
    ]
    work = [
        line for n in (1, 2, 3, 4) for line in (kernel(f"k{n}", 10**n), placed(graph_node=10 + n))
    ]
    trace = run(*script("T", *capture, *instantiate, *["B 1 replay", *work, GRAPH_LAUNCH, "E"] * 2))

    # The fourth node is from before the recording, so it stays with the launch.
    assert device_times(trace) == {"linear": 220, "relu": 2000, "instantiate": 0, "replay": 20_000}
    assert {e["args"]["graph node id"] for e in events(trace, "kernel")} == {11, 12, 13, 14}


def test_hand_written_all_reduces_count_as_communication():
    path = recording("b200-eager-overhead.json.gz")
    by_kernel = report("summary", path, "--by", "kernel")
    communication = [
        r for r in by_kernel["rows"] if "multimem_all_reduce" in r["name"] or "nccl" in r["name"]
    ]

    assert len(communication) == 2
    assert by_kernel["device"]["communication_us"] == pytest.approx(
        sum(row["total_us"] for row in communication)
    )
    assert [(g["group"], g["enqueued"], g["completed"]) for g in by_kernel["collectives"]] == [
        ("3", 1, 1)
    ]


def random_process(generator, name):
    """Its script, and how many records that makes. Each kernel is named after its rightful op."""
    lines, records, nodes = [], 0, 0
    for thread in range(generator.randint(2, 4)):
        lines.append("T")
        open_ops, graph = ["none"], []
        for number in range(300):
            action = generator.random()
            if action < 0.3:
                open_ops.append(f"{name}-{thread}-{number}")
                lines.append(f"B 1 {open_ops[-1]}")
            elif action < 0.6 and len(open_ops) > 1:
                open_ops.pop()
                lines.append("E")
            elif action < 0.65 and len(open_ops) > 1:
                nodes += 2
                graph.append((nodes, open_ops[-1]))
                lines += [f"N {nodes - 1} 0", f"N {nodes} {nodes - 1}"]
            else:
                is_replay = action > 0.95 and graph
                for node, owner in graph if is_replay else [(0, open_ops[-1])]:
                    lines.append(f"W 0 {generator.randint(1, 5)} 1000 0 0 0 {owner}")
                    delay = generator.choice([1, 1, 100, 50_000])
                    lines.append(
                        placed(generator.randint(0, 3), delay, generator.random() > 0.02, node)
                    )
                    records += 1
                lines.append(
                    GRAPH_LAUNCH if is_replay else generator.choice([LAUNCH, DRIVER_LAUNCH])
                )
                records += 1
        lines += ["E"] * (len(open_ops) - 1)
    return lines, records


@pytest.mark.parametrize("seed", range(6))
def test_no_kernel_goes_to_the_wrong_op_and_every_unlinked_one_is_counted(seed):
    generator = random.Random(seed)
    processes = [random_process(generator, name) for name in "ab"]
    commands = [
        " ".join(map(str, script(*lines, path=f"{n}.txt")))
        for n, (lines, _) in enumerate(processes)
    ]
    environment = {
        "STANDIN_SEED": str(seed),
        "STANDIN_DROP_ONE_IN": str([0, 10][seed % 2]),
        # Both processes use the same ids, which wrap.
        "STANDIN_FIRST_CORRELATION": str(2**32 - generator.randint(1, 400)),
    }
    trace = run("sh", "-ec", f"{commands[0]} & {commands[1]}; wait $!", env=environment)

    found = []
    for thread in report("tree", trace)["threads"]:
        path = []
        for event in thread["events"]:
            path[event["depth"] :] = [event["name"]]
            if event["kind"] == "kernel":
                found.append(path[-2:])
    assert len(found) > 300 and all(owner == rightful for owner, rightful in found)

    summary = report("summary", trace)
    kernels = events(trace, "kernel")
    calls = [e for e in events(trace) if "Launch" in e["name"]]
    launched = {call["args"]["correlation"] for call in calls}
    with_launch = [e for e in kernels if e["args"]["correlation"] in launched]
    assert len(kernels) + len(calls) + summary["lost"] == sum(records for _, records in processes)
    assert [summary["device"][key] for key in ("events", "with_launch", "with_op")] == [
        len(kernels),
        len(with_launch),
        len(found),
    ]
    # A graph's kernel finds its op by its node, even if its launch was dropped.
    linkable = [
        e for e in kernels if e["args"]["correlation"] in launched or e["args"].get("graph node id")
    ]
    assert len(found) == sum(event["name"] != "none" for event in linkable)


def test_nvmls_counters_follow_the_gpu_whatever_the_job_calls_it(start_daemon, spawn):
    start_daemon(env={"LD_LIBRARY_PATH": str(BUILD / "tests/standin")})
    work = [kernel("first"), LAUNCH, kernel("second"), placed(device=1), LAUNCH]
    replay = spawn(*script("T", "P", *work, "P"), env={"CUDA_VISIBLE_DEVICES": "2,3,0"})
    replay.read()
    wait_until(lambda: replay.pid in attached_pids())
    capture = start()
    replay.ask("")
    expected = {
        "GPU 0 utilization (%)": 92,
        "GPU 0 memory utilization (%)": 42,
        "GPU 0 memory used (bytes)": 2**33 + 2,
        "GPU 0 power (W)": 252.5,
        # The fourth GPU does not report its utilisation, which must not show as 0.
        "GPU 1 memory used (bytes)": 2**33 + 3,
        "GPU 1 power (W)": 253.5,
        **{f"GPU {n} power limit (W)": 400 for n in (0, 1)},
        **{f"GPU {n} SM clock (MHz)": 1410 for n in (0, 1)},
        **{f"GPU {n} memory clock (MHz)": 1215 for n in (0, 1)},
        **{f"GPU {n} throttle reasons (bits)": 4 for n in (0, 1)},
    }

    def counters(trace):
        return {e["name"]: e["args"]["value"] for e in events(trace, "counter")}

    wait_until(lambda: listed(capture)["events"] > 0)
    wait_until(lambda: len(counters(so_far(capture))) >= len(expected))
    assert counters(stop(capture)) == expected


def test_without_nvml_the_trace_says_so(start_daemon, spawn):
    start_daemon(env={"LD_LIBRARY_PATH": str(BUILD / "tests/standin"), "STANDIN_IS_STUB": "1"})
    replay = spawn(*script("T", "P", *op("add"), "P"))
    replay.read()
    wait_until(lambda: replay.pid in attached_pids())
    capture = start()
    replay.ask("")
    wait_until(lambda: "nvml" in listed(capture)["notes"])

    assert "cannot start NVML" in info(stop(capture))["processes"][0]["notes"]["nvml"]
