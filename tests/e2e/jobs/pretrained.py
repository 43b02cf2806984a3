"""Loads distilgpt2 and resnet18 as their users do, and records a second run of each task."""

import sys
from pathlib import Path

import timm
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tracerd

(backend,) = sys.argv[1:]
try:
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    language = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    vision = timm.create_model("resnet18.a1_in1k", pretrained=True)
except OSError as error:
    Path("unavailable").write_text(str(error))
    sys.exit()
prompt = tokenizer("A trace should say where the time went", return_tensors="pt")
images, labels = torch.rand(2, 3, 96, 96), torch.tensor([1, 2])


def generation():
    language.eval().generate(**prompt, max_new_tokens=4, pad_token_id=tokenizer.eos_token_id)


def fine_tuning(optimizer=torch.optim.AdamW(language.parameters(), lr=1e-5)):  # noqa: B008
    optimizer.zero_grad()
    language.train()(**prompt, labels=prompt["input_ids"]).loss.backward()
    optimizer.step()


def classification(optimizer=torch.optim.SGD(vision.parameters(), lr=1e-3)):  # noqa: B008
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(vision(images), labels).backward()
    optimizer.step()


for mode in ("eager", "compiled"):
    if mode == "compiled":
        language.compile(backend=backend)
        vision.compile(backend=backend)
    for task in (generation, fine_tuning, classification):
        task()
        with tracerd.capture(f"{task.__name__}-{mode}.trd", "modules,stacks"):
            task()
