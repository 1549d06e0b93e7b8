"""One rank on the virtual GPU: FSDP2 beside traces on fake tensors, and DDP beside a real run.

    python benchmarks/virtual_ranks.py

The real run is two processes on the CPU, joined by gloo on the loopback. PyTorch's MemTracker
counts its tensors, and Linux the bytes that it sends. Neither it nor a trace has CUDA's
workspaces, so the virtual GPU's tensors are compared without them.
"""

import json
import os
import tempfile
import warnings
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from ai_foundations.memory import find_gpu, load_model
from ai_foundations.virtual.gpu import VirtualGpu

TRACES = Path(__file__).parents[1] / "tests" / "virtual" / "fsdp_traces.jsonl"
FSDP_CASES = [json.loads(line) for line in TRACES.read_text(encoding="utf-8").splitlines()]
DDP_CASES = [
    {},
    {"gradient_as_bucket_view": True},
    {"find_unused_parameters": True, "bucket_cap_mb": 2},
]


@contextmanager
def first_of(gpus):
    card = replace(find_gpu("A100"), capacity_bytes=2**40)
    with VirtualGpu(card, values=False, gpus=gpus) as gpu:
        dist.init_process_group("nccl")
        yield gpu


def sharded_model(case):
    """Wrapped as accelerate wraps it."""
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(**load_model(case["model"]).config)
    dtype = torch.float32 if case.get("fp32_shards") else torch.bfloat16
    model = AutoModelForCausalLM.from_config(config, dtype=dtype).train()
    if case["checkpointing"]:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.bfloat16)
    for layer in model.model.layers:
        fully_shard(layer, mp_policy=policy, reshard_after_forward=True)
    if not config.tie_word_embeddings:
        fully_shard(model.model.embed_tokens, mp_policy=policy, reshard_after_forward=True)
        fully_shard(model.lm_head, mp_policy=policy, reshard_after_forward=False)
    return fully_shard(model, mp_policy=policy, reshard_after_forward=False)


def fsdp_error(case):
    with first_of(case["gpus"]) as gpu:
        model = sharded_model(case)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        tokens = torch.ones(case["batch_size"], case["seq_len"], dtype=torch.long, device="cuda")
        batches = case.get("grad_accumulation", 1)
        for _ in range(2):  # the second step has the optimizer's state
            for number in range(1, batches + 1):
                model.set_requires_gradient_sync(not case.get("no_sync") or number == batches)
                model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return max(gpu.tensor_timeline) / case["peak_bytes"] - 1


def train_with_ddp(device, options):
    layers = [(nn.Linear(512, 1024), nn.BatchNorm1d(1024), nn.Linear(1024, 512)) for _ in range(3)]
    model = nn.Sequential(*(nn.Sequential(*layer) for layer in layers)).to(device)
    model = nn.parallel.DistributedDataParallel(model, **options)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(3):
        with model.no_sync():
            model(torch.randn(64, 512, device=device)).sum().backward()
        model(torch.randn(64, 512, device=device)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def written_bytes():
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def real_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    figures = []
    for options in DDP_CASES:
        tracker, before = MemTracker(), written_bytes()
        tracker._mod_tracker = MagicMock(is_bw=False)  # its hooks allow only one pass
        with tracker:
            train_with_ddp("cpu", options)
        peak = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]
        figures.append((peak, written_bytes() - before))
    Path(folder, str(rank)).write_text(json.dumps(figures))
    dist.destroy_process_group()
    os._exit(0)  # gloo's threads sometimes abort a Python that is shutting down


def ddp_errors():
    """For each case, the errors of the fullest rank's peak and of the bytes that rank 0 sent."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(real_rank, (folder,), nprocs=2)
        ranks = [json.loads(Path(folder, rank).read_text()) for rank in "01"]
    for options, (peak, sent), (other_peak, _) in zip(DDP_CASES, *ranks, strict=True):
        with first_of(2) as gpu:
            train_with_ddp("cuda", options)
        yield max(gpu.tensor_timeline) / max(peak, other_peak) - 1, gpu.sent_bytes / sent - 1


def main():
    warnings.simplefilter("ignore")
    for options, (peak, sent) in zip(DDP_CASES, ddp_errors(), strict=True):
        print(f"DDP, peak {peak:+.2%}, bytes sent {sent:+.2%}: {options}", flush=True)
    for case in FSDP_CASES:
        print(f"FSDP2, peak {fsdp_error(case):+.2%}: {case}", flush=True)


if __name__ == "__main__":
    main()
