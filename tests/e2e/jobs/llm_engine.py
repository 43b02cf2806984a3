"""Short prompts around a long one, through transformers' continuous batching or through vLLM.

It writes the engine's own times to the first token, in the order of the requests.
"""

import json
import sys
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The lengths of the prompts that arrive together. Each wave waits for the one before.
WAVES = [[8]] * 10 + [[400, 8, 8]] + [[8]] * 3
NEW_TOKENS = 3


def prompts():
    first = iter(range(100, 10_000, 7))  # so that no prefix is shared
    for wave in WAVES:
        yield [[next(first), *range(1, length)] for length in wave]


def with_transformers():
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    config = transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=512)
    options = {"max_new_tokens": NEW_TOKENS, "record_timestamps": True, "eos_token_id": -1}
    with model.continuous_batching_context_manager(continuous_batching_config=config) as engine:
        for wave in prompts():
            names = [engine.add_request(prompt, **options) for prompt in wave]
            results = {each.request_id: each for each in (engine.get_result() for _ in names)}
            yield from (results[name].timestamps[0] - results[name].created_time for name in names)


def with_vllm():
    import vllm

    engine = vllm.LLM(
        MODEL,
        enforce_eager=True,
        max_model_len=512,
        max_num_batched_tokens=512,
        disable_log_stats=False,
    )
    options = vllm.SamplingParams(max_tokens=NEW_TOKENS, ignore_eos=True)
    for wave in prompts():
        inputs = [{"prompt_token_ids": prompt} for prompt in wave]
        results = engine.generate(inputs, options, use_tqdm=False)
        yield from (each.metrics.first_token_latency for each in results)


if __name__ == "__main__":
    engine = {"transformers": with_transformers, "vllm": with_vllm}[sys.argv[1]]
    Path("first_tokens.json").write_text(json.dumps(list(engine())))
