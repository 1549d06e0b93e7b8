"""An estimate's notes and warnings: what is approximate, and what would fail in a real run."""

from collections.abc import Iterable, Iterator

from ai_foundations.display.numbers import size_text
from ai_foundations.replay.models import Model
from ai_foundations.replay.step.state import quantization_of
from ai_foundations.replay.tensors.activations import ACTIVATIONS
from ai_foundations.replay.workload import LOSS_CHUNK_TOKENS, Workload, uses_fsdp

_TOKEN_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def notes(model: Model, workload: Workload, workspace_bytes: int) -> tuple[str, ...]:
    """The parts of the estimate that are approximate, or rest on a formula and not on a trace."""
    found = [*_model_notes(model), *_recipe_notes(model, workload), *_sharding_notes(workload)]
    if workspace_bytes:
        found.append(
            f"On CUDA, expect {size_text(workspace_bytes)} on top of this peak: eager attention's "
            "softmax needs a workspace in backward, which a trace cannot see."
        )
    return tuple(found)


def defaults_note(defaulted: Iterable[tuple[str, int]]) -> str:
    sizes = ", ".join(f"`{key}` = {size:,}" for key, size in defaulted)
    return (
        f"The config leaves out some sizes, so this uses transformers' defaults: {sizes}. "
        "If the model's sizes are different, add them to the config."
    )


def _model_notes(model: Model) -> Iterator[str]:
    if model._defaulted:
        yield defaults_note(model._defaulted)
    kinds = (kind for layer in model.layer_counts for kind in (layer.mlp, layer.attention))
    yield from dict.fromkeys(kind.note for kind in kinds if kind.note)
    if other := _other_head(model):
        yield f"The config is that of a {other}. This counts it with a language model's head."
    if model.details.activation not in ACTIVATIONS:
        yield (
            f"Activations are approximate: {model.details.activation!r} "
            "is counted as one kernel that saves its input, like SiLU."
        )


def _other_head(model: Model) -> str | None:
    """The class that the config names, if that does not predict tokens."""
    classes = model.config.get("architectures")
    if not (isinstance(classes, list) and classes and isinstance(classes[0], str)):
        return None
    return None if classes[0].endswith(_TOKEN_HEADS) else classes[0][:80]


def _recipe_notes(model: Model, workload: Workload) -> Iterator[str]:
    if quantization := quantization_of(model, workload):
        origin = "" if workload.quantization else ", as the config says"
        yield (
            f"Weights are {quantization.name}{origin}, counted by formula with their scales. "
            "Embeddings and norms stay unquantised, and one matrix at a time is unpacked."
        )
        if model.tied and workload.quantization in (None, "fp8", "int4"):
            table = size_text(2 * model.vocab_size * model.details.embedding_size)
            yield f"Some quantised checkpoints load a tied head as a second matrix, of {table}."
        if workload.training and quantization.prepared_in_fp32:
            yield "PEFT's k-bit preparation puts unquantised weights and activations in fp32."
        if workload.training and quantization.keeps_inputs:
            yield (
                "bitsandbytes keeps the input of every int8 product for as long as the loss lives, "
                "even with checkpointing. nf4 does not."
            )
    if workload.cache_dtype in ("int8", "int4"):
        yield f"The {workload.cache_dtype} cache is counted without scales, which engines add."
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
        upcast = " Under autocast, Trainer keeps the trained shards in fp32." * bool(
            workload.autocast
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
    return (
        *failures(model, asked),
        *_step_warnings(model, asked),
        *_quantization_warnings(model, asked),
    )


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


def unused_format_warning(model: Model, asked: Workload) -> str | None:
    """A sentence if the config is quantised and the estimate counts unquantised weights."""
    own = model.quantization
    if not own or quantization_of(model, asked):
        return None
    if own.bits is None:
        reason = "is not modelled"
    elif own.trains_adapters:
        reason = "cannot be trained without `lora_rank`"
    else:
        reason = "must be unpacked for training"
    return f"The config's format ({own.name}) {reason}, so this counts unquantised weights."


def _quantization_warnings(model: Model, asked: Workload) -> Iterator[str]:
    if warning := unused_format_warning(model, asked):
        yield warning
    used = quantization_of(model, asked)
    if used and used.skipped_in_layers:
        layers = len({layer for _, layer in used.skipped_in_layers})
        yield (
            f"The config leaves some weights unquantised in {layers} of its {model.num_layers} "
            "layers. This counts them as quantised, so the weights are too low."
        )
    if model.experts and used and used.name.startswith(("nf4", "int8")):
        yield (
            "This counts the experts as quantised, but transformers' bitsandbytes loader converts "
            "only linear layers and leaves stacked experts as they are."
        )
