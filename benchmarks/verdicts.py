"""Whether `estimate` and the virtual GPU agree on seeded steps near a card's limit.

    python benchmarks/verdicts.py [--seed 1] [--count 100]

Each step is a preset, cut to a few layers so that it runs fast, on a card of the table. Its batch
and length are drawn so that the peak is from 70 to 102% of the card. The virtual GPU runs it as
an ordinary loop of three steps, or as one prefill.
"""

import argparse
import random
import warnings
from collections import Counter
from contextlib import suppress

import torch
import transformers
from peft import LoraConfig, get_peft_model

from ai_foundations.measure import virtual_gpu
from ai_foundations.memory import estimate, find_gpu, load_model
from ai_foundations.memory.planning.search import largest

MODELS = (
    "gemma-3-1b",
    "llama-3.2-1b",
    "llama-3.1-8b",
    "mistral-7b",
    "opt-1.3b",
    "phi-3-mini",
    "pythia-6.9b",
    "qwen2.5-0.5b",
    "qwen2.5-7b",
    "qwen3-4b",
    "smollm2-135m",
    "tinyllama",
)
CARDS = ("RTX 4060", "RTX 3060", "T4", "L4", "RTX 4090", "A100 40GB", "H100")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def drawn_step(rng):
    """A config, a card and options, or None if no batch of this step is near the limit."""
    config = load_model(rng.choice(MODELS)).config | {"num_hidden_layers": rng.choice((2, 4, 8))}
    card = find_gpu(rng.choice(CARDS))
    options = {
        "mode": rng.choice(("train", "train", "infer")),
        "seq_len": rng.choice((256, 512, 1000, 1024, 2048)),
        "precision": rng.choice(("bf16", "bf16", "fp32", "amp-bf16")),
        "attention": rng.choice(("sdpa", "sdpa", "eager")),
    }
    if options["mode"] == "train":
        options["optimizer"] = rng.choice(("adamw", "adamw-fused"))
        options["checkpointing"] = rng.random() < 0.5
        options["lora_rank"] = rng.choice((None, 16))
    if not card.native_bf16 and options["precision"] == "amp-bf16":
        return None

    def share(batch_size):
        peak = estimate(config, card, batch_size=batch_size, **options).peak_bytes
        return peak / card.capacity_bytes

    target = rng.uniform(0.75, 1.02)
    batch_size = largest(lambda size: share(size) <= target, 4096)
    is_near = batch_size and share(batch_size) >= 0.7
    return (config, card, options | {"batch_size": batch_size}) if is_near else None


def run(config, workload):
    """The step as a user would write it."""
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config),
        dtype=DTYPES[workload.dtype],
        attn_implementation=workload.attention,
    ).cuda()
    tokens = torch.ones(workload.batch_size, workload.seq_len, dtype=torch.long, device="cuda")
    if not workload.training:
        with torch.no_grad():
            model.eval()(tokens, logits_to_keep=1)
        return
    if workload.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if workload.lora_rank:
        model = get_peft_model(model, LoraConfig(r=workload.lora_rank, target_modules="all-linear"))
    trained = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, fused=workload.optimizer == "adamw-fused" or None)
    for _ in range(3):
        with torch.autocast("cuda", torch.bfloat16, enabled=bool(workload.autocast)):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        del loss
        optimizer.step()
        optimizer.zero_grad()


def seeded_steps(seed, count):
    rng, found = random.Random(seed), []
    while len(found) < count:
        found += filter(None, [drawn_step(rng)])
    return found


def verdicts(config, card, options):
    """The verdicts of the estimate and of the virtual GPU."""
    expected = estimate(config, card, **options)
    with suppress(torch.OutOfMemoryError), virtual_gpu(card) as gpu:
        run(config, expected.workload)
    return expected.verdict, gpu.verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=100)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    pairs = Counter()
    for config, card, options in seeded_steps(args.seed, args.count):
        estimated, ran = verdicts(config, card, options)
        pairs[estimated.status, ran.status] += 1
        print(f"{estimated!s:13}{ran!s:13}{config['model_type']} on the {card}: {options}")
    for (estimated, ran), count in sorted(pairs.items()):
        print(f"{count:4} estimate: {estimated}; virtual GPU: {ran}")


if __name__ == "__main__":
    main()
