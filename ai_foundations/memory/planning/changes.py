"""The text for each memory-saving change in a plan: its name and its drawback."""

from collections.abc import Callable
from typing import NamedTuple

from ai_foundations.memory.planning.methods import effective_batch
from ai_foundations.replay.step.formats import compute_dtype
from ai_foundations.replay.workload import Workload, uses_fsdp

FUSED_ADAMW = "fused AdamW"


class Description(NamedTuple):
    """A cost names its cause, so that it can be read apart from its plan."""

    name: str
    cost: str = ""
    same_result: bool = True


def _precision(old: Workload, new: Workload) -> Description:
    dtype, before = compute_dtype(new), compute_dtype(old)
    if dtype == "bf16" and new.training and not (new.lora_rank or new.autocast):
        cost = "Small updates round away in bfloat16 weights."
    elif dtype == "fp32":
        cost = "fp32 arithmetic is slower than 16-bit."
    elif dtype != before:
        cost = f"Values round differently in {dtype} than in {before}."
    else:
        cost = "" if new.lora_rank != old.lora_rank else f"{new.precision} rounds differently."
    return Description(new.precision, cost, same_result=False)


def _lora(old: Workload, new: Workload) -> Description:
    cost = "A lower rank learns less." if old.lora_rank else "With LoRA, only small adapters learn."
    return Description(f"LoRA of rank {new.lora_rank}", cost, same_result=False)


def _quantization(old: Workload, new: Workload) -> Description:
    name = f"{new.quantization} weights{' (QLoRA)' if new.training else ''}"
    cost = "Quantised weights lose some accuracy, and take time to unpack."
    return Description(name, cost, same_result=False)


def _cache(old: Workload, new: Workload) -> Description:
    if not new.cache_dtype:
        cost = f"transformers has no {old.cache_dtype} cache for this model."
        return Description(f"{new.dtype} cache", cost, same_result=False)
    cost = "A quantised cache is slower, and a little less exact."
    return Description(f"{new.cache_dtype} cache", cost, same_result=False)


def _optimizer(old: Workload, new: Workload) -> Description:
    if new.optimizer == "adamw-fused":
        return Description(FUSED_ADAMW)
    return Description("8-bit AdamW", "8-bit AdamW rounds its state.", same_result=False)


def _batch(old: Workload, new: Workload) -> Description:
    size, parts = new.batch_size, new.grad_accumulation
    cost = "Smaller batches keep the GPU less busy." if size < old.batch_size else ""
    if not new.training:
        return Description(f"batches of {size:,}, one after another", cost)
    return Description(f"batch {size:,}" + f" accumulated {parts:,} times" * (parts > 1), cost)


def _sharding(old: Workload, new: Workload) -> Description:
    cost = "The GPUs exchange more data, which is slow on a slow link."
    if not new.training:
        return Description(f"tensor parallel on {new.gpus:,} GPUs", cost)
    same_batch = effective_batch(new) == effective_batch(old)
    method = f"ZeRO {new.zero}{' (FSDP)' * uses_fsdp(new)}" if new.zero else "data parallel"
    return Description(f"{method} on {new.gpus:,} GPUs", cost, same_batch)


def _attention(old: Workload, new: Workload) -> Description:
    costs = {
        "eager": "Eager attention is slow, but no fused kernel runs here.",
        "flash": "FlashAttention is a package of its own.",
    }
    return Description(f"{new.attention} attention", costs.get(new.attention, ""))


def _always(name: str, cost: str = "") -> Callable[[Workload, Workload], Description]:
    return lambda old, new: Description(name, cost)


# In the order in which a summary names them. Other options only follow from one of these.
DESCRIPTIONS: dict[str, Callable[[Workload, Workload], Description]] = {
    "lora_rank": _lora,
    "quantization": _quantization,
    "precision": _precision,
    "cache_dtype": _cache,
    "optimizer": _optimizer,
    "gpus": _sharding,
    "zero": _sharding,
    "no_sync": _always("gradients reduced after every batch"),
    "checkpointing": _always(
        "checkpointing", "Checkpointing runs each layer twice: a quarter to a third slower."
    ),
    "chunked_loss": _always("chunked loss", "A chunked loss runs the output head twice."),
    "batch_size": _batch,
    "grad_accumulation": _batch,
    "eval_batch_size": _always("evaluation at the training batch size"),
    "keep_logits": _always("logits not kept"),
    "padded": _always("no attention mask"),
    "text_only": _always("no vision tower", "Without its tower the model reads only text."),
    "attention": _attention,
    "repeat_kv": _always("KV heads repeated"),
    "expandable_segments": _always("expandable segments"),
}
