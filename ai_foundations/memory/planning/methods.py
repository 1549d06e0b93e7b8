"""Ways to save memory that change the results, such as LoRA and quantisation, mildest first.

Each is offered only in a form that works for the model and the GPU, and that a script can run.
"""

from collections.abc import Iterator

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.replay.models import Model
from ai_foundations.replay.step.formats import (
    compute_dtype,
    emulated,
    flash_implementation,
    has_fused_kernel,
)
from ai_foundations.replay.step.state import quantization_of
from ai_foundations.replay.workload import Workload, uses_deepspeed, uses_fsdp

LORA_RANK = 16


def effective_batch(workload: Workload) -> int:
    """The number of sequences in one optimizer step, over all GPUs and micro-batches."""
    return workload.batch_size * workload.grad_accumulation * workload.gpus


def has_fused_sdpa(gpu: Gpu, model: Model, workload: Workload) -> bool:
    has_kernel = has_fused_kernel(gpu, model, workload, repeat_kv=True) and not emulated(
        gpu, workload
    )
    return model.has_sdpa and has_kernel


def has_flash(gpu: Gpu, model: Model, workload: Workload) -> bool:
    return bool(flash_implementation(gpu, model)) and compute_dtype(workload) != "fp32"


def must_repeat_kv(gpu: Gpu, model: Model, workload: Workload) -> bool:
    """True where `sdpa` has a fused kernel only once grouped heads are repeated."""
    as_it_is = has_fused_kernel(gpu, model, workload, repeat_kv=False)
    return not as_it_is and has_fused_kernel(gpu, model, workload, repeat_kv=True)


def can_shard(model: Model, workload: Workload) -> bool:
    """FSDP shards plain tensors, and NF4 weights that are stored as such. Not 8-bit AdamW."""
    stored = quantization_of(model, workload)
    has_plain_weights = not stored or (workload.quantization or "").startswith("nf4")
    return uses_deepspeed(workload) or (has_plain_weights and workload.optimizer != "adamw-8bit")


def _can_quantize_cache(model: Model) -> bool:
    """transformers can only where every layer keeps keys and values for the whole sequence."""
    has_state = any(layer.cache("fp32").state_bytes for layer in model.layer_counts)
    return not (model.sliding_layers or model.latent or has_state)


def _half(gpu: Gpu, model: Model, asked: Workload) -> str:
    """The 16-bit format to use. A slow bfloat16 is better than an fp16 that overflows."""
    if model.overflows_fp16:
        return "bf16"
    return "fp16" if not gpu.native_bf16 or compute_dtype(asked) == "fp16" else "bf16"


def _full_training(gpu: Gpu, asked: Workload, half: str) -> Iterator[Workload]:
    """Adam's state underflows in fp16, so only bfloat16 may hold the weights themselves."""
    precisions = [f"amp-{half}"] if compute_dtype(asked) != half else [asked.precision]
    if half == "bf16":
        precisions += ["bf16"] if gpu.native_bf16 else ["fp32", "bf16"]
    yield from (asked.changed(precision=precision) for precision in precisions)
    if asked.optimizer.startswith("adamw"):
        for precision in (asked.precision, *precisions):
            yield asked.changed(precision=precision, optimizer="adamw-8bit")


def _quantized(gpu: Gpu, model: Model, base: Workload) -> Iterator[Workload]:
    held = quantization_of(model, base, gpu)
    is_small = base.quantization in (None, "int4", "nf4-double")
    if held and is_small and (held.covers_experts or not model.experts):
        return
    if model.experts:  # bitsandbytes converts only `nn.Linear`, and experts are stacked tensors
        formats = [] if base.training else ["int4"]
    else:
        formats = ["nf4-double"] if base.training or base.quantization else ["int8", "nf4-double"]
    yield from (base.changed(quantization=name) for name in formats)


def _training(gpu: Gpu, model: Model, asked: Workload) -> Iterator[Workload]:
    half = _half(gpu, model, asked)
    if not asked.lora_rank:
        yield from _full_training(gpu, asked, half)
    is_slow = half == "bf16" and not gpu.native_bf16
    rank = asked.lora_rank or LORA_RANK
    adapted = [
        asked.changed(precision=precision, lora_rank=each)
        for each in (rank, min(rank, LORA_RANK))
        for precision in (["fp32", "bf16"] if is_slow else [f"{half}-autocast"])
    ]
    yield from adapted
    for each in adapted:
        if not emulated(gpu, each):  # with the weights small, fp32 compute is affordable
            yield from _quantized(gpu, model, each)


def _inference(gpu: Gpu, model: Model, asked: Workload) -> Iterator[Workload]:
    halved = asked.changed(precision=_half(gpu, model, asked))
    plain = [asked.changed(precision="fp32"), halved] if emulated(gpu, halved) else [halved]
    weights = [*plain, *_quantized(gpu, model, plain[0])]
    yield from weights
    if not asked.cache_dtype and _can_quantize_cache(model):
        yield from (each.changed(cache_dtype="int8") for each in weights)


def _stable_precision(gpu: Gpu, model: Model, asked: Workload) -> str:
    """The precision that was asked for, unless it would train or answer with NaN."""
    if model.overflows_fp16:
        return asked.precision.replace("fp16", "bf16")
    if not asked.training or asked.dtype != "fp16":
        return asked.precision
    if asked.lora_rank:
        return "fp16-autocast"  # only then does Trainer scale the loss
    if asked.optimizer.startswith("adamw") or asked.autocast:
        return "bf16" if gpu.native_bf16 else "amp-fp16"
    return asked.precision


def _runnable(gpu: Gpu, model: Model, workload: Workload) -> Workload:
    """The workload, with each option that transformers cannot run replaced by the closest one."""
    if workload.cache_dtype not in (None, workload.dtype):
        bits = "int4" if workload.cache_dtype == "int4" else "int8"
        is_small = workload.cache_dtype in ("fp8", "int8", "int4")
        cache_dtype = bits if is_small and _can_quantize_cache(model) else None
        workload = workload.changed(cache_dtype=cache_dtype)
    if uses_fsdp(workload) and not can_shard(model, workload):
        workload = workload.changed(zero=0)
    if workload.attention == "flash" and has_flash(gpu, model, workload):
        return workload
    if workload.attention == "eager" or not has_fused_sdpa(gpu, model, workload):
        return workload.changed(attention="eager")
    repeat_kv = workload.repeat_kv or must_repeat_kv(gpu, model, workload)
    return workload.changed(attention="sdpa", repeat_kv=repeat_kv)


def _as_in_trainer(gpu: Gpu, model: Model, asked: Workload) -> Workload:
    """Trainer's AdamW is the fused one, and it never holds the logits through backward."""
    asked = asked.changed(precision=_stable_precision(gpu, model, asked))
    if not asked.training:
        return asked
    optimizer = "adamw-fused" if asked.optimizer == "adamw" else asked.optimizer
    return asked.changed(optimizer=optimizer, keep_logits=False)


def asked_method(gpu: Gpu, model: Model, asked: Workload) -> Workload:
    """The workload as a script would run it on this GPU."""
    return _runnable(gpu, model, _as_in_trainer(gpu, model, asked))


def methods(gpu: Gpu, model: Model, asked: Workload) -> list[Workload]:
    """The asked method and then its alternatives. Those in an emulated format come last."""
    asked = _as_in_trainer(gpu, model, asked)
    others = (_training if asked.training else _inference)(gpu, model, asked)
    found = dict.fromkeys(_runnable(gpu, model, method) for method in (asked, *others))
    return sorted(found, key=lambda method: emulated(gpu, method))
