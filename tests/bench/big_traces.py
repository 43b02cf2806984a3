"""Writes a trace of any size with the layout and the arguments of torch.profiler's GPU files."""

import random

_OPS = ("addmm", "relu", "add_", "mul", "layer_norm", "bmm", "softmax", "copy_", "sum", "gelu")
_KERNEL = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::{0}_kernel_cuda("
    "at::TensorIteratorBase&)::Functor<float>, at::detail::Array<char*, 3> >(int, "
    "at::native::{0}_functor<float>, at::detail::Array<char*, 3>)"
)
_HOST = '"pid": 4121, "tid": 4121'
_DEVICE = '"pid": 0, "tid": 7'
_LAUNCHES_PER_STEP = 500
# Three ops, two calls and a kernel.
EVENTS_PER_LAUNCH = 6


def _interval(category, name, place, start, length, args):
    return (
        f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", {place},\n'
        f'    "ts": {start / 1000:.3f}, "dur": {length / 1000:.3f},\n'
        f'    "args": {{\n      {args}\n    }}\n  }},\n'
    )


def _arrow_end(phase, correlation, place, time):
    binding = ', "bp": "e"' if phase == "f" else ""
    return (
        f'  {{\n    "ph": "{phase}", "id": {correlation}, {place}, "ts": {time / 1000:.3f},\n'
        f'    "cat": "ac2g", "name": "ac2g"{binding}\n  }},\n'
    )


def _launches(count):
    """Each one's number, start, length and op. Both passes over the file see the same."""
    jitter, time = random.Random(0), 4_458_676_388_068_751
    for number in range(count):
        length = 40_000 + jitter.randrange(20_000)
        yield number, time, length, _OPS[number % len(_OPS)]
        time += length + 3000 + jitter.randrange(4000)


def _ops(count, jitter):
    for number, time, length, op in _launches(count):
        if number % _LAUNCHES_PER_STEP == 0:
            step, step_start = number // _LAUNCHES_PER_STEP, time - 1000
        nested = (
            (op, time, length),
            ("empty", time + 1000 + jitter(900), 2000 + jitter(900)),
            ("view", time + 6000 + jitter(900), 1000 + jitter(900)),
        )
        for index, (name, start, duration) in enumerate(nested, 3 * number + 1):
            args = f'"External id": {index},"Record function id": 0, "Ev Idx": {index - 1}'
            yield _interval("cpu_op", f"aten::{name}", _HOST, start, duration, args)
        if (number + 1) % _LAUNCHES_PER_STEP == 0:
            whole = time + length + 1000 - step_start
            yield _interval("user_annotation", f"ProfilerStep#{step}", _HOST, step_start, whole, "")


def _device_events(count, jitter):
    for number, time, _, op in _launches(count):
        op_id, correlation = f'"External id": {3 * number + 1}', 7 * number + 10
        query, call = time + 10_000 + jitter(900), time + 14_000 + jitter(900)
        args = f'{op_id}, "cbid": 317, "correlation": {correlation - 1}'
        yield _interval(
            "cuda_runtime", "cudaStreamIsCapturing", _HOST, query, 900 + jitter(300), args
        )
        yield _arrow_end("f", correlation - 1, _HOST, query)
        start = call + 9000 + jitter(2000)
        args = (
            f'{op_id}, "queued": 0, "device": 0, "context": 1, "stream": 7, '
            f'"correlation": {correlation}, "registers per thread": 18, "shared memory": 0, '
            f'"blocks per SM": 4.740741, "warps per SM": 18.962963, '
            f'"grid": [{len(op) * 128}, 1, 1], '
            '"block": [128, 1, 1], "est. achieved occupancy %": 30'
        )
        yield _interval(
            "kernel", _KERNEL.format(op), _DEVICE, start, 32 * (200 + jitter(600)), args
        )
        yield _arrow_end("f", correlation, _DEVICE, start)
        args = f'{op_id}, "cbid": 211, "correlation": {correlation}'
        yield _interval("cuda_runtime", "cudaLaunchKernel", _HOST, call, 5000 + jitter(3000), args)
        yield _arrow_end("s", correlation, _HOST, call)


def write(file, events):
    launches, jitter = events // EVENTS_PER_LAUNCH, random.Random(1).randrange
    file.write('{\n  "schemaVersion": 1,\n  "distributedInfo": {"rank": 0},\n  "traceEvents": [\n')
    file.writelines(_ops(launches, jitter))
    file.writelines(_device_events(launches, jitter))
    file.write(
        f'  {{"name": "process_name", "ph": "M", {_HOST}, "args": {{"name": "python"}}}}\n]}}\n'
    )
