"""Splitting a model over GPUs: ZeRO in training, tensor parallel in inference."""

from dataclasses import replace

from ai_foundations.replay.models import Model
from ai_foundations.replay.network.quantization import ceil_div
from ai_foundations.replay.workload import Workload, uses_fsdp
from ai_foundations.utils.errors import InputError

# The ZeRO stage from which each part of the model state is split. FSDP always splits all three.
_SPLIT_FROM_STAGE = {"optimizer": 1, "gradients": 2, "weights": 3}


def shard(size: int, component: str, workload: Workload) -> int:
    """One GPU's share of `size` bytes of weights, gradients or optimizer state."""
    is_split = workload.zero >= _SPLIT_FROM_STAGE[component] or uses_fsdp(workload)
    return ceil_div(size, workload.gpus) if is_split else size


def tensor_parallel_share(model: Model, gpus: int) -> Model:
    """What one GPU holds: its share of the heads, the MLP width and the vocabulary.

    Norms, routers and a latent cache are whole on every GPU. So is a KV head, which is copied
    when there are more GPUs than KV heads.
    """
    if not _splits(model, gpus):
        counts = ", ".join(str(count) for count in range(1, 129) if _splits(model, count))
        raise InputError(
            f"Tensor parallel cannot split the {model.num_heads} attention heads and "
            f"{model.num_kv_heads} KV heads of {model.name} over {gpus} GPUs. "
            f"Set `gpus` to one of {counts}."
        )
    shares = [layer.shard(gpus) for layer in model.layer_counts]
    return replace(
        model,
        num_heads=model.num_heads // gpus,
        num_kv_heads=ceil_div(model.num_kv_heads, gpus),
        intermediate_size=ceil_div(model.intermediate_size, gpus),
        vocab_size=ceil_div(model.vocab_size, gpus),
        experts=model.experts and model.experts.shard(gpus),
        layers=tuple(shares[place] for place in model.layer_order),
    )


def _splits(model: Model, gpus: int) -> bool:
    kv_heads = model.num_kv_heads
    return model.num_heads % gpus == 0 and (kv_heads % gpus == 0 or gpus % kv_heads == 0)
