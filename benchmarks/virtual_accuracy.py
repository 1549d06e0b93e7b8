"""The virtual GPU against traced steps and published GPU runs, each written as a user's loop.

python benchmarks/virtual_accuracy.py [steps] [gpu] [qlora] [boundary]
"""

import statistics
import sys
import warnings
from dataclasses import replace
from unittest.mock import patch

import peft
import torch
import transformers
from transformers.integrations import sdpa_attention

from ai_foundations.measure import virtual_gpu
from ai_foundations.memory import Workload, find_gpu, recordings
from ai_foundations.replay.models import read_config

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
OPTIMIZERS = {
    "adamw": torch.optim.AdamW,
    "adamw-fused": lambda weights: torch.optim.AdamW(weights, fused=True),
    "sgd": torch.optim.SGD,
    "sgd-momentum": lambda weights: torch.optim.SGD(weights, momentum=0.9),
}


def quantised(name, step):
    """As the published runs load it, through bitsandbytes."""
    dtype = DTYPES[step.dtype]
    nf4 = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=dtype, attn_implementation=step.attention, quantization_config=nf4
    )
    return peft.prepare_model_for_kbit_training(model, step.checkpointing)


def build(name, step):
    if step.quantization:
        model = quantised(name, step)
    else:
        config = transformers.AutoConfig.for_model(**read_config(name)[1]).get_text_config()
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=DTYPES[step.dtype], attn_implementation=step.attention
        )
    if step.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if step.lora_rank:
        targets = (
            "all-linear" if step.lora_targets == "all-linear" else step.lora_targets.split(",")
        )
        model = peft.get_peft_model(
            model, peft.LoraConfig(r=step.lora_rank, target_modules=targets)
        )
    return model.cuda().train(step.training)


def train(model, tokens, step):
    optimizer = OPTIMIZERS[step.optimizer]([w for w in model.parameters() if w.requires_grad])
    for _ in range(2):
        for _ in range(min(step.grad_accumulation, 2)):
            with torch.autocast("cuda", torch.bfloat16, enabled=bool(step.autocast)):
                output = model(input_ids=tokens, labels=tokens, use_cache=False)
            loss = output.loss
            if not step.keep_logits:
                output = None
            loss.backward()
            output = None
        optimizer.step()
        optimizer.zero_grad()


def run(row, card, **changes):
    step = Workload.from_options(**{**row.options, **changes})
    with virtual_gpu(card) as gpu:
        model = build(row.model, step)
        tokens = torch.randint(1000, (step.batch_size, step.seq_len), device="cuda")
        gpu.reset()
        if step.training:
            train(model, tokens, step)
        else:
            with torch.no_grad():
                model(input_ids=tokens, logits_to_keep=0 if step.keep_logits else 1)
    return gpu


def published(row):
    if not row.options.get("repeat_kv"):
        return run(row, row.gpu)
    with patch.object(sdpa_attention, "use_gqa_in_sdpa", lambda *args, **kwargs: False):
        return run(row, row.gpu)


def traced(row):
    return run(row, replace(find_gpu("H100"), capacity_bytes=2**42))


SETS = {
    "steps": (recordings.traced_steps, traced, ["peak_bytes"]),
    "gpu": (recordings.gpu_runs, published, ["peak_bytes"]),
    "qlora": (recordings.qlora_runs, published, ["peak_bytes", "reserved_bytes"]),
}


def boundary():
    """Pairs of published runs: a batch that ran, and the next, which ran out of memory."""
    for row in recordings.boundary_runs():
        try:
            outcome = published(row).verdict.message
        except torch.OutOfMemoryError:
            outcome = "It runs out."
        real = "ran" if row.completed else "ran out"
        print(f"{row.model}, batch {row.options['batch_size']}: {outcome} On a T4 it {real}")


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    for name in sys.argv[1:] or [*SETS, "boundary"]:
        if name == "boundary":
            boundary()
            continue
        rows, runner, figures = SETS[name]
        errors = {figure: [] for figure in figures}
        for row in rows():
            gpu = runner(row)
            for figure, found in errors.items():
                found.append(getattr(gpu, figure) / getattr(row, figure) - 1)
            print(*(f"{e[-1]:+.2%}" for e in errors.values()), row.model, *row.options.values())
        for figure, found in errors.items():
            median = statistics.median(map(abs, found))
            spread = f"from {min(found):+.2%} to {max(found):+.2%}"
            print(f"{name}, {figure}: {len(found)} cases, median {median:.2%}, {spread}")


if __name__ == "__main__":
    main()
