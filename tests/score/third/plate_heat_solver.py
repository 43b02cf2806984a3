"""Heated plate PINN: the LBFGS closure recomputes the constant heat source on every call."""

import os
import time

import torch
from torch import nn

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))


def heat_source(points, heaters):
    offsets = points[:, None, :] - heaters[None, :, :]  # culprit
    return torch.exp(-8 * offsets.pow(2).sum(-1)).mean(1)  # culprit


def laplacian(u, points):
    (grad,) = torch.autograd.grad(u.sum(), points, create_graph=True)
    (dx,) = torch.autograd.grad(grad[:, 0].sum(), points, create_graph=True)
    (dy,) = torch.autograd.grad(grad[:, 1].sum(), points, create_graph=True)
    return dx[:, 0] + dy[:, 1]


def main():
    torch.manual_seed(SEED)
    points = torch.rand(1024, 2, requires_grad=True)
    heaters = torch.rand(400, 2)
    net = nn.Sequential(nn.Linear(2, 48), nn.Tanh(), nn.Linear(48, 48), nn.Tanh(), nn.Linear(48, 1))
    opt = torch.optim.LBFGS(
        net.parameters(),
        max_iter=4,
        history_size=10,
        tolerance_grad=0,
        tolerance_change=0,
        lr=0.2,
    )
    cached = heat_source(points.detach(), heaters) if FIX else None

    def closure():
        opt.zero_grad()
        u = net(points).squeeze(1) * (points * (1 - points)).prod(1)
        source = cached if FIX else heat_source(points.detach(), heaters)  # culprit
        loss = (laplacian(u, points) + 10 * source).pow(2).mean()
        loss.backward()
        return loss

    start = time.process_time()
    for step in range(80):
        loss = opt.step(closure)
        if step % 20 == 0:
            print(f"step {step} residual {loss.item():.5f}")
    print(f"residual {loss.item():.5f}, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
