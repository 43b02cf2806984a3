"""Payment fraud scorer: a tracing decorator formats tensors for debug logs that are dropped."""

import functools
import logging
import os
import time

import torch
from torch import nn

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
log = logging.getLogger("scorer")


def traced(fn):
    @functools.wraps(fn)
    def wrapper(self, batch):
        result = fn(self, batch)
        if FIX:
            log.debug("%s(%s) -> %s", fn.__name__, batch, result)
        else:
            log.debug(f"{fn.__name__}({batch}) -> {result}")  # culprit
        return result

    return wrapper


class Scorer:
    def __init__(self):
        self.mean, self.std = torch.zeros(40), torch.ones(40)
        self.model = nn.Sequential(
            nn.Linear(40, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 1)
        ).eval()

    @traced  # culprit
    def prepare(self, batch):
        return ((batch - self.mean) / self.std).clamp(-5, 5)

    @traced  # culprit
    def score(self, batch):
        return self.model(batch).squeeze(1).sigmoid()


def main():
    torch.manual_seed(SEED)
    logging.basicConfig(level=logging.INFO)
    scorer = Scorer()
    flagged = 0
    start = time.process_time()
    with torch.inference_mode():
        for request in range(900):
            payments = torch.randn(256, 40)
            scores = scorer.score(scorer.prepare(payments))
            flagged += int((scores > 0.53).sum())
            if request % 300 == 0:
                log.info("request %d, %d flagged", request, flagged)
    print(f"{flagged} flagged, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
