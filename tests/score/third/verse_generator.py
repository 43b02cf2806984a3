"""Verse generator: decodes without the key/value cache, so each token reruns the whole prefix."""

import os
import time

import torch
from torch.nn import functional
from transformers import GPT2Config, GPT2LMHeadModel

FIX = os.environ.get("FIX") == "1"
SEED = int(os.environ.get("SEED", "0"))


def sample(logits, temperature=0.8, top_k=40):
    values, indices = logits.topk(top_k)
    choice = torch.multinomial(functional.softmax(values / temperature, dim=-1), 1)
    return indices.gather(1, choice)


@torch.no_grad()
def stream(model, tokens, length):
    past = None
    for _ in range(length):
        if FIX:
            fresh = tokens if past is None else tokens[:, -1:]
            out = model(fresh, past_key_values=past, use_cache=True)
            past = out.past_key_values
        else:
            out = model(tokens, use_cache=False)  # culprit
        token = sample(out.logits[:, -1])
        tokens = torch.cat([tokens, token], dim=1)
        yield token.item()


def main():
    torch.manual_seed(SEED)
    config = GPT2Config(
        vocab_size=512, n_embd=192, n_layer=4, n_head=4, bos_token_id=0, eos_token_id=0
    )
    model = GPT2LMHeadModel(config).eval()
    prompts = torch.randint(1, 512, (14, 1, 6))
    start = time.process_time()
    with open("verses.txt", "w") as out:
        for prompt in prompts:
            for token in stream(model, prompt, 48):
                out.write(f"{token} ")
            out.write("\n")
    print(f"{len(prompts)} verses, {time.process_time() - start:.2f} cpu s")


if __name__ == "__main__":
    main()
