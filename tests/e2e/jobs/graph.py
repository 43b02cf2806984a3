"""Records execution graphs: of a small program, of two captures in a row, and of no work."""

import torch
from torch.autograd import _record_function_with_args_enter, _record_function_with_args_exit
from torch.profiler import record_function

import tracerd

with tracerd.capture("program.trd", "graph,shapes"):
    u = torch.randn(3, 4, 5)
    with record_function("outer", "1, 2, 3"):
        inner = _record_function_with_args_enter("inner", 1, False, 2.5, [u, u], (u, u), 'a"\n', u)
        x, y = (torch.randn(10, 10, requires_grad=True) for _ in range(2))
        result = x + y + x * y + x * y
        result.backward(result)
        _record_function_with_args_exit(inner)

many = [torch.ones(2, 2) for _ in range(500)]
with tracerd.capture("long.trd", "graph"):
    torch._foreach_neg(many)
    torch.full((1,), float("inf")).to_sparse()
torch.zeros(1)
with tracerd.capture("next.trd", "graph"):
    torch.empty(1)
with tracerd.capture("idle.trd", "graph"):
    pass
