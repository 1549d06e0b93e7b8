"""Traces one rank of FSDP2 steps on fake tensors, and prints the estimator's error on each.

    python benchmarks/fsdp.py --seed 7 --count 30 --write tests/memory/fsdp_steps.jsonl
    python benchmarks/fsdp.py --lab --write ai_foundations/memory/recordings/fsdp.jsonl

Each random case is a preset cut to a few layers, wrapped by accelerate as in Trainer, or with
`fully_shard` by hand. A chunked loss is the one that `fit` prints. The process group is fake, so no
socket is opened.
"""

import argparse
import copy
import json
import random
import statistics
import warnings
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import peft
import torch
import torch.distributed as dist
import transformers
from accelerate.utils import FullyShardedDataParallelPlugin, fsdp2_prepare_model
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker, _FSDPRefType
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore

from ai_foundations.memory import Workload, estimate, find_gpu, load_model
from ai_foundations.memory.planning.scripts import PlannedStep, render

# The estimator's FSDP code was written against other presets than these.
MODELS = (
    *("llama-2-7b", "llama-2-70b", "smollm-1.7b", "qwen2.5-1.5b"),
    *("qwen3-0.6b", "qwen3-4b", "qwen3-8b", "qwen3-14b"),
)
LAB = {
    "precision": "amp-bf16",
    "seq_len": 2048,
    "checkpointing": True,
    "zero": 3,
    "optimizer": "adamw-fused",
}
KINDS = {
    "Sharded Param": "weights",
    "Buffer": "weights",
    "Sharded Grad": "gradients",
    "OptState": "optimizer",
    "Unsharded Param": "gathered",
    "All Gather": "gathered",
    "Unsharded Grad": "buffers",
    "Reduce Scatter": "buffers",
}


def random_case(rng):
    preset = load_model(rng.choice(MODELS)).config
    options = {
        "gpus": rng.choice([2, 4, 5, 6, 8, 32, 128]),
        "zero": rng.choice([3, 3, 3, 2]),
        "batch_size": rng.choice([1, 2, 4]),
        "seq_len": rng.choice([100, 768, 1500, 4096]),
        "precision": rng.choice(["bf16", "bf16", "amp-bf16"]),
        "checkpointing": rng.random() < 0.6,
        "grad_accumulation": rng.choice([1, 1, 4]),
        "no_sync": rng.random() < 0.3,
        "optimizer": "adamw-fused",
    }
    if rng.random() < 0.3:
        precision = rng.choice(["bf16", "bf16-autocast"])
        options |= {"lora_rank": rng.choice([8, 64]), "precision": precision}
    wrapping = rng.choice(["accelerate", "by hand"])
    options["chunked_loss"] = wrapping == "accelerate" and rng.random() < 0.4
    return preset | {"num_hidden_layers": rng.randint(2, 8)}, options, wrapping


def build(config, workload, fake):
    dtype = torch.float32 if workload.dtype == "fp32" else torch.bfloat16
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**config), dtype=dtype, attn_implementation="sdpa"
        )
        if workload.lora_rank:
            lora = peft.LoraConfig(r=workload.lora_rank, target_modules="all-linear")
            model = peft.get_peft_model(model, lora)
    with fake:
        made = {id(b): torch.empty_like(b, device="cpu") for b in model.buffers()}
        for p in model.parameters():
            made[id(p)] = torch.nn.Parameter(torch.empty_like(p, device="cpu"), p.requires_grad)
        return copy.deepcopy(model, made).train()


def policy(workload):
    return MixedPrecisionPolicy(*[torch.bfloat16] * (2 if workload.autocast else 0))


def shard_by_hand(model, mesh, workload):
    """Each layer, the embeddings and the head unless they are tied, and then the model."""
    options = {"mesh": mesh, "mp_policy": policy(workload)}
    for layer in model.get_decoder().layers:
        fully_shard(layer, reshard_after_forward=workload.zero == 3, **options)
    if not model.config.tie_word_embeddings:
        fully_shard(
            model.get_input_embeddings(), reshard_after_forward=workload.zero == 3, **options
        )
        fully_shard(model.get_output_embeddings(), reshard_after_forward=False, **options)
    fully_shard(model, reshard_after_forward=False, **options)


class TotalTracker(FSDPMemTracker):
    """Leaves FSDP's hooks alone. The tracker's own would split accelerate's groups of modules."""

    def _instrument_fsdp_module(self):
        for module in self._root_mod.modules():
            for weight in module.parameters(recurse=False):
                self._update_and_maybe_create_winfos(weight.to_local(), _FSDPRefType.SHARDED_PARAM)


def shard_as_trainer(model, mesh, workload):
    plugin = FullyShardedDataParallelPlugin(
        fsdp_version=2,
        auto_wrap_policy="transformer_based_wrap",
        reshard_after_forward=workload.zero == 3,
        mixed_precision_policy=policy(workload),
        cpu_ram_efficient_loading=False,
    )
    accelerator = SimpleNamespace(
        state=SimpleNamespace(fsdp_plugin=plugin),
        torch_device_mesh={("dp",): mesh},
        parallelism_config=SimpleNamespace(fsdp_dim_names=["dp"]),
        mixed_precision="bf16" if workload.autocast else "no",
        is_main_process=False,
        device="cpu",
    )
    fsdp2_prepare_model(accelerator, model)


def trace(source, options, wrapping):
    """The bytes of each kind at the peak. Fused AdamW allocates nothing, so it is not run."""
    workload, fake = Workload(**options), FakeTensorMode(allow_non_fake_inputs=True)
    model = build(load_model(source).config, workload, fake)
    if workload.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if workload.chunked_loss:
        step = PlannedStep(source, find_gpu("H100"), load_model(source), workload, 1)
        names = {"torch": torch, "model": model.get_base_model() if workload.lora_rank else model}
        exec(render("chunked_loss", step), names)
    module = type(model.get_decoder()).__module__
    with ExitStack() as stack:
        dist.init_process_group("fake", rank=0, world_size=workload.gpus, store=FakeStore())
        stack.callback(dist.destroy_process_group)
        # A real unpadded batch gets no mask. On fake tensors transformers would build one.
        for name in ("create_causal_mask", "create_sliding_window_causal_mask"):
            stack.enter_context(patch(f"{module}.{name}", lambda **_: None, create=True))
        mesh = init_device_mesh("cpu", (workload.gpus,))
        stack.enter_context(fake)
        (shard_by_hand if wrapping == "by hand" else shard_as_trainer)(model, mesh, workload)
        trained = [p for p in model.parameters() if p.requires_grad]
        optimizer = torch.optim.AdamW(trained, fused=True)
        for p in trained:
            optimizer.state[p] = {"exp_avg": torch.zeros_like(p), "exp_avg_sq": torch.zeros_like(p)}
        ids = torch.ones(workload.batch_size, workload.seq_len, dtype=torch.long)
        tracker = (FSDPMemTracker if wrapping == "by hand" else TotalTracker)(model, optimizer)
        tracker.track_inputs((ids,))
        batches = min(workload.grad_accumulation, 2)  # later ones repeat the second
        with tracker:
            for number in range(1, batches + 1):
                model.set_requires_gradient_sync(not workload.no_sync or number == batches)
                inputs = {"input_ids": ids, "labels": ids, "num_items_in_batch": ids.numel()}
                model(**inputs, use_cache=False)["loss"].backward()
                tracker.reset_mod_stats()
        (peak,) = tracker.get_tracker_snapshot("peak").values()
    parts = dict.fromkeys([*KINDS.values(), "activations"], 0)
    for kind, size in peak.items():
        if kind != "Total":
            parts[KINDS.get(kind.value, "activations")] += size
    return parts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--lab", action="store_true", help="trace the steps that lab 8 shows")
    parser.add_argument("--write", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    rng = random.Random(arguments.seed)
    cases = [random_case(rng) for _ in range(arguments.count)]
    if arguments.lab:
        cases = [("llama-3.1-8b", LAB | {"gpus": gpus}, "by hand") for gpus in (4, 16, 64)]
    rows, errors = [], []
    for model, options, wrapping in cases:
        parts = trace(model, options, wrapping)
        peak = sum(parts.values())
        rows.append({"model": model, "options": options, "peak_bytes": peak})
        rows[-1] |= {"parts": parts} if arguments.lab else {"wrapping": wrapping}
        expected = estimate(model, **options)  # PyTorch's tracker sees no workspace
        errors.append((expected.peak_bytes - expected.workspace_bytes) / peak - 1)
        print(
            f"{errors[-1]:+.2%} {load_model(model).model_type}, {wrapping}: {options}", flush=True
        )
    sizes = list(map(abs, errors))
    print(f"median {statistics.median(sizes):.3%}, worst {max(sizes):.2%}")
    if arguments.write:
        arguments.write.write_text("".join(f"{json.dumps(row)}\n" for row in rows), "utf-8")


if __name__ == "__main__":
    main()
