"""A custom op that launches kernels through the CUDA stand-in, whose folder is the argument."""

import ctypes
import os
import sys
import threading

driver = ctypes.CDLL(f"{sys.argv[1]}/libcuda.so.1")
cupti = ctypes.CDLL(f"{sys.argv[1]}/libcupti-standin.so")
cupti.StandinLaunchKernel.argtypes = [ctypes.c_char_p, ctypes.c_uint64]
driver.cuInit(0)

import torch  # noqa: E402


@torch.library.custom_op("standin::scale", mutates_args=())
def scale(x: torch.Tensor, factor: int) -> torch.Tensor:
    cupti.StandinLaunchKernel(b"_Z5scaleIfEvPT_", factor * 100_000)
    return x * factor


@torch.library.custom_op("standin::scale_backward", mutates_args=())
def scale_backward(gradient: torch.Tensor, factor: int) -> torch.Tensor:
    cupti.StandinLaunchKernel(b"scale_backward", factor * 30_000)
    return gradient * factor


def remember_factor(ctx, inputs, output):
    ctx.factor = inputs[1]


scale.register_autograd(
    lambda ctx, gradient: (scale_backward(gradient, ctx.factor), None),
    setup_context=remember_factor,
)

x = torch.ones(4, requires_grad=True)
y = scale(x, 1)  # first
z = scale(y, 20)  # second
# On a GPU, backward runs on a thread of its own.
backward = threading.Thread(target=z.sum().backward)
backward.start()
backward.join()
assert x.grad.tolist() == [20] * 4

if (child := os.fork()) == 0:
    sys.exit(0)
assert os.waitpid(child, 0)[1] == 0
