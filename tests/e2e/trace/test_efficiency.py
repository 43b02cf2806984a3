"""Rates against a GPU's peaks, and kernels that could do more."""

import itertools

import pytest

import json_traces
from harness import job, report, rows, run, tracectl
from json_traces import span

H100 = [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}]
ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, Functor>"


def product(dims, dtype="c10::BFloat16", us=1000, kernel="gemm", op="aten::mm"):
    return op, kernel, us, {"Input Dims": dims, "Input type": [dtype] * len(dims)}


def trace_of(*work, devices=H100):
    """Each of five steps runs those ops' kernels back to back, from lines 1, 2 and so on."""
    events, now, ids = [], 1000, itertools.count(1)
    for step in range(5):
        start = now
        for line, (op, kernel, us, args) in enumerate(work, 1):
            host, launch = start + 5 * line - 5, {"correlation": next(ids)}
            events += [
                span(op, host, 4, **args, **{"Call stack": f"net.py({line}): forward"}),
                span("cudaLaunchKernel", host + 1, 1, "cuda_runtime", **launch),
                span(
                    kernel,
                    now + 3,
                    us,
                    "gpu_memcpy" if "Memcpy" in kernel else "kernel",
                    0,
                    7,
                    **launch,
                ),
            ]
            now += us
        now += 3
        events.append(span(f"ProfilerStep#{step}", start, now - start, "user_annotation"))
    return json_traces.write("t.json", events, deviceProperties=devices)


def findings_of(trace):
    return {each["kind"]: each for each in report("explain", trace)["findings"]}


SQUARE = [[8192, 8192], [8192, 8192]]


@pytest.mark.native
def test_an_ops_rates_and_the_steps_utilisation_follow_from_shapes_and_the_gpus_model():
    scale = product([[1 << 28]], us=500, kernel=ELEMENTWISE, op="aten::relu")
    trace = trace_of(product(SQUARE, us=2000), scale)

    efficiency = report("explain", trace)["efficiency"]

    matmul, relu = efficiency["ops"]
    flops = 2 * 8192**3
    assert (matmul["line"], matmul["calls"], matmul["precision"]) == (1, 5, "16-bit")
    assert matmul["share_of_peak_flops"] == pytest.approx(flops / 2e-3 / 989e12)
    assert matmul["bytes_per_s"] == pytest.approx(3 * 2 * 8192**2 / 2e-3)
    assert relu["share_of_peak_bytes"] == pytest.approx(2 * (2 << 28) / 500e-6 / 3350e9)
    assert efficiency["utilisation"] == pytest.approx(flops / 2503e-6 / 989e12)
    assert "44% of its peak" in tracectl("explain", trace).stdout


@pytest.mark.native
def test_an_unknown_gpu_has_rates_and_takes_its_peaks_from_flags():
    trace = trace_of(product(SQUARE, us=2000), devices=[{"name": "Prototype"}])

    unknown = report("explain", trace)
    stated = report("explain", trace, "--peak-tflops", 1100, "--peak-gbps", 2000)["efficiency"]

    assert unknown["efficiency"]["utilisation"] is None
    assert any("--peak-tflops" in note for note in unknown["notes"])
    assert stated["ops"][0]["share_of_peak_flops"] == pytest.approx(0.5, abs=0.001)
    assert "above 0" in tracectl("explain", trace, "--peak-gbps", "fast", status=2).stderr


@pytest.mark.native
@pytest.mark.parametrize(
    ("work", "is_found"),
    [
        (product(SQUARE, "float", 22_000), True),
        (("aten::mm", "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_ffma", 9000, {}), True),
        (product(SQUARE, "float", 3000), False),
        (product(SQUARE, "float", 22_000, "sm90_xmma_gemm_f32f32_tf32f32_f32_nn"), False),
        (product(SQUARE, us=22_000), False),
    ],
    ids=["by its speed", "by its kernel", "too fast for it", "tf32", "bf16"],
)
def test_fp32_without_tensor_cores(work, is_found):
    assert ("fp32" in findings_of(trace_of(work))) == is_found


@pytest.mark.native
@pytest.mark.parametrize(
    ("width", "us", "line"), [(50257, 9000, 2), (50304, 9000, None), (50257, 900, None)]
)
def test_sizes_that_miss_the_tensor_cores_count_only_if_the_op_is_slow(width, us, line):
    trace = trace_of(product(SQUARE, us=2000), product([[8192, 768], [768, width]], us=us))
    assert findings_of(trace).get("unaligned_shapes", {}).get("line") == line


@pytest.mark.native
def test_attention_is_a_softmax_between_batched_products_and_is_no_other_chain():
    bmm, softmax = ("aten::bmm", "gemm", 1000, {}), ("aten::_softmax", "softmax_warp", 1500, {})
    scale = "aten::mul", ELEMENTWISE, 700, {}

    found = findings_of(trace_of(bmm, scale, softmax, bmm))

    assert (found["unfused_attention"]["line"], found["unfused_attention"]["cost_us"]) == (
        3,
        11_000,
    )
    assert "unfused_kernels" not in found
    assert "unfused_attention" not in findings_of(trace_of(product(SQUARE), softmax, bmm))


@pytest.mark.native
def test_a_chain_costs_all_but_its_longest_kernel_and_a_lone_kernel_nothing():
    add, gelu = ("aten::add", ELEMENTWISE, 400, {}), ("aten::gelu", ELEMENTWISE, 600, {})

    chain = findings_of(trace_of(product(SQUARE), add, gelu, add))["unfused_kernels"]

    assert (chain["line"], chain["cost_us"]) == (3, 5 * 800)
    assert "unfused_kernels" not in findings_of(
        trace_of(add, product(SQUARE), gelu, product(SQUARE))
    )


@pytest.mark.native
def test_a_gpu_that_mostly_copies_is_told_so():
    trace = trace_of(product(SQUARE), ("aten::copy_", "Memcpy HtoD (Pinned -> Device)", 3000, {}))

    copies = findings_of(trace)["copies"]

    assert (copies["line"], copies["cost_us"]) == (2, 5 * 3000)


def test_flops_agree_with_torchs_own_counter():
    command = job("""
        import json, tracerd
        from torch import nn
        from torch.nn.attention import SDPBackend, sdpa_kernel
        from torch.nn.functional import scaled_dot_product_attention as attend
        from torch.utils import flop_counter
        def given(*dims): return torch.randn(*dims, requires_grad=True)
        def work():
            layers = [
                (nn.Linear(24, 40), given(3, 7, 24)),
                (nn.Conv1d(4, 6, 3, dilation=2), given(2, 4, 19)),
                (nn.Conv2d(4, 8, (3, 5), stride=2, padding=1), given(2, 4, 17, 21)),
                (nn.ConvTranspose2d(4, 6, 3, stride=2), given(2, 4, 5, 7)),
                (nn.Conv3d(2, 3, 2), torch.randn(1, 2, 4, 5, 6)),
            ]
            for layer, x in layers:
                layer(x).sum().backward()
            (given(5, 6, 7) @ given(5, 7, 3)).sum().backward()
            with sdpa_kernel(SDPBackend.MATH):
                attend(*(given(2, 3, 10, 8) for _ in "qkv")).sum().backward()
        with flop_counter.FlopCounterMode(display=False) as counter:
            work()
        theirs = {str(op): n for op, n in counter.get_flop_counts()["Global"].items()}
        with tracerd.capture("ours.trd", "shapes"):
            work()
        # Its table has only the GPU's fused attention, so its formulas are called here.
        q, k = (2, 3, 16, 8), (2, 3, 24, 8)
        with tracerd.capture("fused.trd", "shapes"), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            attend(given(*q), given(*k), given(*k)).sum().backward()
        fused = [flop_counter.sdpa_flop_count(q, k, k)]
        fused.append(flop_counter.sdpa_backward_flop_count(q, q, k, k))
        json.dump([theirs, fused], open("theirs.json", "w"))
    """)
    run(*command)
    theirs, (forward, backward) = json_traces.read("theirs.json")

    ours = {name: row["flops"] for name, row in rows("ours.trd").items() if row["flops"]}
    assert ours == {name.replace(".", "::"): flops for name, flops in theirs.items()}
    assert sorted(row["flops"] for row in rows("fused.trd").values() if row["flops"]) == [
        forward,
        backward,
    ]
