"""Records loops that use all of their gradients, and loops that do not."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tracerd

WIDTH = 384
torch.set_num_threads(1)
batch = torch.randn(128, WIDTH)


def make_backbone():
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(3)))


def fine_tuning(*, whole=False, frozen=False, batches=1, losses=1, to_none=True, clear_last=False):
    backbone, head = make_backbone().requires_grad_(not frozen), nn.Linear(WIDTH, 2)
    parameters = [*head.parameters(), *(backbone.parameters() if whole else ())]
    optimizer = torch.optim.SGD(parameters, lr=1e-4)

    def step():
        if not clear_last:
            optimizer.zero_grad(set_to_none=to_none)
        for _ in range(batches):
            features = backbone(batch)  # features
            for loss in [head(features).mean() for _ in range(losses)]:
                loss.backward(retain_graph=True)
        optimizer.step()
        if clear_last:
            optimizer.zero_grad()

    return step


def shared_checkpointed_layer():
    layer = nn.Linear(WIDTH, WIDTH)
    optimizer = torch.optim.SGD(layer.parameters(), lr=1e-4)

    def step():
        optimizer.zero_grad()
        hidden = layer(batch)
        for _ in range(3):
            hidden = checkpoint(layer, hidden, use_reentrant=True)
        hidden.mean().backward()
        optimizer.step()

    return step


def gan(*, detaches):
    generator, critic = make_backbone(), nn.Linear(WIDTH, 1)
    of_generator = torch.optim.SGD(generator.parameters(), lr=1e-4)
    of_critic = torch.optim.SGD(critic.parameters(), lr=1e-4)

    def step():
        fakes = generator(batch)  # fakes
        of_critic.zero_grad()
        (critic(fakes.detach() if detaches else fakes) - critic(batch)).mean().backward()
        of_critic.step()
        of_generator.zero_grad()
        critic(generator(batch)).mean().backward()
        of_generator.step()

    return step


STEPS = {
    "unfrozen": fine_tuning(),
    "cleared_last": fine_tuning(clear_last=True),
    "accumulating_unfrozen": fine_tuning(batches=2),
    "frozen": fine_tuning(frozen=True),
    "whole": fine_tuning(whole=True),
    "accumulating": fine_tuning(whole=True, batches=3),
    "zeroed": fine_tuning(whole=True, to_none=False),
    "two_losses": fine_tuning(whole=True, losses=2),
    "reentrant": shared_checkpointed_layer(),
    "gan": gan(detaches=True),
    "attached_gan": gan(detaches=False),
}

for name, step in STEPS.items():
    step()
    with tracerd.capture(f"{name}.trd", "ops,stacks"):
        for _ in range(20):
            step()
