"""One job of the score: `shapes.py SHAPE FAULT SEED STEPS`.

It writes what its own timers saw to truth.json.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

import faults

SHAPE, FAULT, SEED, STEPS = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
BATCH, EPOCH = 16, 20
if SHAPE != "numpy":
    import torch
    from torch import nn
    from torch.nn import functional
    from torch.utils import checkpoint, data

    torch.set_num_threads(1)
    torch.manual_seed(SEED)
fault = getattr(faults, FAULT)(SEED)
ends, in_fault = [], []


def after_step(model, loss):
    began = time.monotonic()
    fault.after_step(len(ends), model, loss)
    ends.append(time.monotonic())
    in_fault.append(ends[-1] - began)


class Images:
    def __init__(self, batches):
        self.batches, self.images = batches, torch.rand(64, 3, 32, 32)

    def __len__(self):
        return BATCH * self.batches

    def __getitem__(self, index):
        fault.load(index)
        return {"x": self.images[index % 64], "labels": index % 10}


def make_cnn():
    sizes = [(3, 32), (32, 64), (64, 128), (128, 128)]
    stages = [
        nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in sizes
    ]
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(512, 10))


def make_optimizer(model):
    return torch.optim.AdamW(model.parameters(), 1e-4, **{"fused": True, **fault.optimizer})


def evaluate(model, batch):
    with torch.no_grad():
        return sum(model(batch).mean().item() for _ in range(50))  # culprit Evaluates


def loop(model, batches, loss_of):
    optimizer, forward = make_optimizer(model), fault.wrap(model)
    for step, (inputs, labels) in enumerate(batches):
        optimizer.zero_grad()
        loss = loss_of(forward(inputs), labels)
        loss.backward()
        optimizer.step()
        if fault.evaluate_every and step % fault.evaluate_every == fault.evaluate_every - 2:
            evaluate(model, inputs)  # culprit Evaluates
        after_step(model, loss.detach())


def cnn():
    size = STEPS if fault.persistent else EPOCH
    options = {"num_workers": fault.workers, "worker_init_fn": fault.start_worker}
    loader = data.DataLoader(Images(size), BATCH, **options)  # culprit Refork
    batches = (each.values() for _ in range(STEPS // size) for each in loader)  # culprit Refork
    loop(make_cnn(), batches, functional.cross_entropy)


def language_model(lengths):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(500, 96), nn.Linear(96, 500)
            layers = (nn.TransformerEncoderLayer(96, 4, 256, 0, batch_first=True) for _ in "ab")
            self.layers = nn.ModuleList(layers)

        def forward(self, tokens):
            x = self.embed(tokens)
            for layer in self.layers:
                x = (
                    checkpoint.checkpoint(layer, x, use_reentrant=False)
                    if fault.recomputes
                    else layer(x)
                )
            return self.head(x).flatten(0, 1)

    tokens = (torch.randint(500, (8, length)) for length in lengths)
    loop(Model(), ((each, each.flatten()) for each in tokens), functional.cross_entropy)


def lm():
    language_model([40] * STEPS)


def ragged():
    lengths = np.random.default_rng(SEED).lognormal(3.3, 0.7, STEPS)
    language_model([min(int(length) + 4, 250) for length in lengths])


def adapters():
    model = nn.Sequential(*(nn.Linear(24, 24) for _ in range(120)))
    loop(model, [(torch.rand(16, 24), torch.rand(16, 24))] * STEPS, functional.mse_loss)


def rl():
    policy = nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 512), nn.Linear(512, 4))
    optimizer, states = make_optimizer(policy), np.zeros((32, 64), np.float32)
    for _ in range(STEPS):
        seen, chosen = [], []
        for _ in range(8):
            with torch.no_grad():
                actions = policy(torch.from_numpy(states)).softmax(1).multinomial(1)
            seen.append(states)
            chosen.append(actions)
            states = np.tanh(states + actions.numpy().astype(np.float32) - 1.5)
        logits = policy(torch.from_numpy(np.concatenate(seen)))
        loss = functional.cross_entropy(logits, torch.cat(chosen).flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        after_step(policy, loss.detach())


def ddp():
    import os

    child = os.fork()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = f"file://{Path.cwd()}/rendezvous-{os.getpid() if child else os.getppid()}"
    torch.distributed.init_process_group("gloo", store, rank=int(not child), world_size=2)
    if child:
        fault.start()
    else:
        fault.after_step = lambda *_: None
    batch = torch.rand(2 * BATCH, 3, 32, 32), torch.randint(10, (2 * BATCH,))
    loop(nn.parallel.DistributedDataParallel(make_cnn()), [batch] * STEPS, functional.cross_entropy)
    torch.distributed.destroy_process_group()
    if not child:
        sys.exit()
    os.waitpid(child, 0)


def trainer():
    import transformers

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = make_cnn()

        def forward(self, x, labels):
            return {"loss": functional.cross_entropy(self.net(x), labels)}

    class Callback(transformers.TrainerCallback):
        def on_step_end(self, *_, model, **__):
            after_step(model, 0)

    arguments = transformers.TrainingArguments(
        "out",
        per_device_train_batch_size=2 * BATCH,
        num_train_epochs=1,
        use_cpu=True,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        dataloader_num_workers=fault.workers,
    )
    images = Images(2 * STEPS)
    transformers.Trainer(Model(), arguments, train_dataset=images, callbacks=[Callback()]).train()


def lightning():
    import pytorch_lightning

    class Module(pytorch_lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = make_cnn()

        def training_step(self, batch):
            return functional.cross_entropy(self.net(batch["x"]), batch["labels"])

        def on_train_batch_end(self, outputs, *_):
            after_step(self, outputs["loss"])

        def configure_optimizers(self):
            return make_optimizer(self)

    loader = data.DataLoader(Images(2 * STEPS), 2 * BATCH, num_workers=fault.workers)
    pytorch_lightning.Trainer(
        max_epochs=1,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Module(), loader)


def numpy():
    weights = np.random.default_rng(SEED).random((500, 500))
    for _ in range(STEPS):
        product = weights @ weights @ weights
        after_step(None, product[0, 0])


if __name__ == "__main__":
    began = time.monotonic()
    if SHAPE != "ddp":
        fault.start()
    start_up = time.monotonic() - began
    try:
        globals()[SHAPE]()
    finally:
        fault.finish()
    truth = {
        "loop_s": ends[-1] - ends[1],
        "steps": len(ends) - 2,
        "edge_s": start_up,
        "fault_s": sum(in_fault[2:]) if fault.is_timed else None,
        "leak": fault.leak,
    }
    Path("truth.json").write_text(json.dumps(truth))
