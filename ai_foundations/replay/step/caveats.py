"""What is approximate in an estimate, what cannot be counted, and what would fail in a real run.

A note or a warning never corrects the figure. What would do so is counted, or ends in no verdict.
"""

from collections.abc import Iterable, Iterator

from ai_foundations.display.numbers import size_text
from ai_foundations.gpu.gpus import Gpu
from ai_foundations.gpu.kernels import COLAB_TORCH, EFFICIENT_TAKES_GROUPS
from ai_foundations.replay.models import Model
from ai_foundations.replay.network.quantization import FORMATS
from ai_foundations.replay.step.formats import (
    attention_dtype,
    emulated,
    flash_implementation,
    has_fused_kernel,
)
from ai_foundations.replay.step.state import quantization_of
from ai_foundations.replay.tape.activations import ACTIVATIONS
from ai_foundations.replay.workload import LOSS_CHUNK_TOKENS, Workload, uses_fsdp

_TOKEN_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def notes(model: Model, workload: Workload, gpu: Gpu) -> tuple[str, ...]:
    """The parts of the estimate that are approximate, or rest on a formula and not on a trace."""
    return (
        *_model_notes(model),
        *_weight_notes(model, workload, gpu),
        *_recipe_notes(workload),
        *_sharding_notes(workload),
    )


def defaults_note(defaulted: Iterable[tuple[str, int]]) -> str:
    sizes = ", ".join(f"`{key}` = {size:,}" for key, size in defaulted)
    return f"The config leaves out some sizes, so this uses transformers' defaults: {sizes}."


def missing_sizes_text(missing: Iterable[str]) -> str:
    return (
        f"The config does not give {', '.join(f'`{key}`' for key in missing)}. "
        "Use the whole config.json that sits beside the model's weights."
    )


def _model_notes(model: Model) -> Iterator[str]:
    if model._defaulted:
        yield defaults_note(model._defaulted)
    kinds = (kind for layer in model.layer_counts for kind in (layer.mlp, layer.attention))
    yield from dict.fromkeys(kind.note for kind in kinds if kind.note)
    if model.details.activation not in ACTIVATIONS:
        yield (
            f"Activations are approximate: {model.details.activation!r} "
            "is counted as one kernel that saves its input, like SiLU."
        )


def other_head(model: Model) -> str | None:
    """The class that the config names, if that does not predict tokens."""
    classes = model.config.get("architectures")
    if not (isinstance(classes, list) and classes and isinstance(classes[0], str)):
        return None
    return None if classes[0].endswith(_TOKEN_HEADS) else classes[0][:80]


def _weight_notes(model: Model, workload: Workload, gpu: Gpu) -> Iterator[str]:
    stored, held = quantization_of(model, workload), quantization_of(model, workload, gpu)
    if stored and not held:
        yield f"On the {gpu}, transformers unpacks {stored.name} weights to {workload.dtype}."
    elif model.quantization and model.quantization.bits and not held:
        needs = "without `lora_rank`" if model.quantization.trains_adapters else "as they are"
        yield f"{model.quantization.name} weights cannot be trained {needs}, so they are unpacked."
    if not held:
        return
    origin = "" if workload.quantization else ", as the config says"
    yield (
        f"Weights are {held.name}{origin}, counted by formula with their scales. "
        "Embeddings and norms stay unquantised, and one matrix at a time is unpacked."
    )
    if model.experts and not held.covers_experts:
        yield "bitsandbytes quantises only linear layers, so the experts stay unquantised."
    if workload.training and held.prepared_in_fp32:
        yield "PEFT's k-bit preparation puts unquantised weights and activations in fp32."
    if workload.training and held.keeps_inputs:
        yield (
            "bitsandbytes keeps the input of every int8 product for as long as the loss lives, "
            "even with checkpointing. nf4 does not."
        )


def _recipe_notes(workload: Workload) -> Iterator[str]:
    if not workload.training and workload.precision.startswith("amp-"):
        yield "Inference runs the fp32 weights as they are: autocast applies to training only."
    if workload.training and workload.optimizer == "adamw-8bit":
        yield "8-bit AdamW is counted by formula, from the block size that bitsandbytes uses."
    if workload.attention == "flash":
        yield "FlashAttention is counted as a fused kernel that needs no mask, not from a trace."
    if workload.chunked_loss:
        yield f"The loss is taken {LOSS_CHUNK_TOKENS} tokens at a time, and recomputed in backward."


def _sharding_notes(workload: Workload) -> Iterator[str]:
    if workload.gpus == 1:
        if workload.zero:
            yield "ZeRO has nothing to split over one GPU. Set `gpus` too."
    elif not workload.training:
        yield "The tensor-parallel split rests on a formula, not on a measured step."
    elif uses_fsdp(workload):
        upcast = (
            " Under autocast, Trainer keeps the trained shards in fp32."
            if workload.autocast
            else ""
        )
        yield (
            f"ZeRO {workload.zero} is counted as PyTorch's FSDP2 runs it.{upcast} "
            "Activations are not split: each GPU runs the whole batch size."
        )
    elif workload.zero:
        yield (
            "ZeRO's shards and communication buffers rest on a formula, not on a measurement. "
            "Activations are not split: each GPU runs the whole batch size."
        )
    else:
        yield (
            "Data parallel copies everything to each GPU. Its gradient buckets rest on a formula, "
            "not on a measurement; `gradient_as_bucket_view=True` saves them."
        )


def warnings(model: Model, asked: Workload) -> tuple[str, ...]:
    """What would go wrong, or go otherwise than `asked`, on any GPU."""
    return (*failures(model, asked), *_step_warnings(model, asked))


def _too_long(model: Model, asked: Workload, outcome: str) -> str:
    return (
        f"{model.name} has {model.max_positions:,} positions, "
        f"so a sequence of {asked.seq_len:,} tokens {outcome}."
    )


def failures(model: Model, asked: Workload) -> Iterator[str]:
    """The warnings that mean that the run cannot work, however much memory there is."""
    if model.overflows_fp16 and "fp16" in asked.precision:
        yield f"The activations of {model.name} overflow fp16 and give NaN. Use bf16 or fp32."
    is_full_adam = asked.training and not asked.lora_rank and asked.optimizer.startswith("adamw")
    if is_full_adam and asked.precision == "fp16":
        yield "AdamW's epsilon underflows in fp16, which gives NaN. Use bf16 or amp-fp16."
    elif asked.precision == "fp16-autocast" and asked.training and not asked.lora_rank:
        yield "PyTorch cannot unscale fp16 gradients. Use amp-fp16, which keeps fp32 weights."
    if asked.attention == "flash" and (asked.autocast or asked.dtype) == "fp32":
        yield "FlashAttention has no fp32 kernel. Use bf16, or sdpa."
    if model.length_limit and asked.seq_len > model.length_limit:
        yield _too_long(model, asked, "cannot run")


def _step_warnings(model: Model, asked: Workload) -> Iterator[str]:
    if asked.attention == "sdpa" and not model.has_sdpa:
        yield f"transformers has no sdpa for {model.name}, so this counts eager attention."
    if asked.seq_len > model.max_positions and not model.length_limit:
        yield _too_long(model, asked, "is beyond what it was made for")


def unknowns(model: Model, asked: Workload, gpu: Gpu) -> Iterator[str]:
    """What cannot be counted, so that there is no verdict."""
    if model.missing_sizes:
        yield missing_sizes_text(model.missing_sizes)
    own = model.quantization
    is_stored_so = own and not asked.quantization and not own.is_unpacked_on(gpu)
    if own and is_stored_so and own.bits is None and (asked.lora_rank or not asked.training):
        yield (
            f"The config's format ({own.name}) is not modelled, so the size of its weights is not "
            "known. Set `quantization` to the format that is most like it."
        )
    elif (held := quantization_of(model, asked, gpu)) and not held.in_transformers:
        yield (
            f"transformers cannot load NVIDIA's {held.name} checkpoints. "
            "`ai-foundations serve` says whether they fit in vLLM."
        )


def failures_on(gpu: Gpu, model: Model, asked: Workload) -> Iterator[str]:
    """Why the run cannot work on this GPU, however much memory it has."""
    yield from failures(model, asked)
    if asked.attention == "flash" and not flash_implementation(gpu, model):
        yield f"transformers has no FlashAttention for {model.name} on the {gpu}. Use sdpa."
    stored = FORMATS[asked.quantization] if asked.quantization else model.quantization
    if stored and gpu.capability < stored.loads_from:
        yield f"transformers loads this {stored.name} checkpoint only on an H100 or a later GPU."


def condition(model: Model, workload: Workload, gpu: Gpu) -> str:
    """What must be so for the figure to hold. Without these, transformers unpacks mxfp4."""
    held = quantization_of(model, workload, gpu)
    return "with the packages kernels and triton" if held and held.name == "mxfp4" else ""


def _instead_of_bf16(model: Model, workload: Workload) -> str:
    if model.overflows_fp16:
        return (
            "This model overflows in fp16, so the other way is quantised weights with fp32 compute."
        )
    if workload.training and not workload.lora_rank:
        return "`amp-fp16` is fast on this GPU, and keeps its weights in fp32."
    return "fp16 is fast on this GPU."


def speed_warnings(gpu: Gpu, model: Model, workload: Workload) -> Iterator[str]:
    if emulated(gpu, workload):
        way_out = _instead_of_bf16(model, workload)
        yield f"The {gpu} has no native bfloat16. PyTorch emulates it, which is slow. {way_out}"


def unfused_warning(gpu: Gpu, model: Model, workload: Workload, fallback_bytes: int) -> str:
    """Why `sdpa` stores its scores, and the way out if there is one."""
    lack = f"The {gpu} has no fused attention kernel for {attention_dtype(gpu, model, workload)}"
    effect = f"so `sdpa` stores the scores. That is {size_text(fallback_bytes)} of the peak."
    if not has_fused_kernel(gpu, model, workload, repeat_kv=True):
        return f"{lack}, {effect}"
    old, new = (".".join(map(str, version)) for version in (COLAB_TORCH, EFFICIENT_TAKES_GROUPS))
    return (
        f"{lack} with grouped heads in PyTorch {old}, {effect} "
        f"`repeat_kv` avoids it, and so does PyTorch {new}."
    )
