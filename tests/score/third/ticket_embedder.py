"""Support ticket embedder: pads each batch to the model's limit, not to its longest ticket."""

import os
import random
import time

import torch
from torch.nn import functional
from transformers import BertConfig, BertModel

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))
MAX_LENGTH = 96


class Embedder:
    def __init__(self):
        config = BertConfig(
            vocab_size=3000,
            hidden_size=128,
            num_hidden_layers=2,
            num_attention_heads=4,
            intermediate_size=512,
        )
        self.model = BertModel(config, add_pooling_layer=False).eval()

    def pad(self, tickets):
        width = max(map(len, tickets)) if FIX else MAX_LENGTH  # culprit
        return torch.tensor([t + [0] * (width - len(t)) for t in tickets])  # culprit

    @torch.inference_mode()
    def encode(self, tickets):
        ids = self.pad(tickets)
        mask = ids != 0
        hidden = self.model(input_ids=ids, attention_mask=mask).last_hidden_state  # culprit
        pooled = (hidden * mask.unsqueeze(-1)).sum(1) / mask.sum(1, keepdim=True)
        return functional.normalize(pooled, dim=1)


def main():
    torch.manual_seed(SEED)
    rng = random.Random(SEED)
    tickets = [rng.choices(range(1, 3000), k=rng.randint(12, 48)) for _ in range(2000)]
    embedder = Embedder()
    vectors = []
    start = time.process_time()
    for i in range(0, len(tickets), 16):
        vectors.append(embedder.encode(tickets[i : i + 16]))
    torch.save(torch.cat(vectors), "tickets.pt")
    print(f"{len(tickets)} tickets, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
