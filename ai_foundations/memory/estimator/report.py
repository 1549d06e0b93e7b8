"""An estimate as a person reads it, in a terminal or in a notebook."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ai_foundations.display.numbers import counted, size_text
from ai_foundations.display.palette import COMPONENT_COLOURS
from ai_foundations.display.report import Bars, Bullets, Paragraph, Report, Section
from ai_foundations.gpu.kernels import COLAB_TORCH
from ai_foundations.gpu.verdict import TONES
from ai_foundations.replay.workload import Workload

if TYPE_CHECKING:
    from ai_foundations.memory.estimator.result import Estimate

_PHASES = {
    "forward": "the forward pass",
    "backward": "the backward pass",
    "optimizer": "the optimizer step",
    "evaluation": "evaluation",
    "prefill": "the prefill",
}


def _settings(workload: Workload) -> Iterator[str | None]:
    w = workload
    yield f"batch {w.batch_size:,} x {counted(w.seq_len, 'token')}"
    yield "padded" if w.padded else None
    yield f"{w.grad_accumulation:,} batches accumulated" if w.grad_accumulation > 1 else None
    yield w.precision
    yield w.quantization and f"{w.quantization} weights"
    yield w.cache_dtype and f"{w.cache_dtype} cache"
    yield f"{w.attention} attention"
    yield "KV heads repeated" if w.repeat_kv else None
    yield w.optimizer if w.training else None
    yield f"LoRA rank {w.lora_rank} on {w.lora_targets}" if w.lora_rank else None
    yield f"LoRA dropout {w.lora_dropout:g}" if w.lora_dropout else None
    yield "checkpointing" if w.checkpointing else None
    yield "chunked loss" if w.chunked_loss else None
    yield "all logits kept" if w.keep_logits else None
    yield "text only" if w.text_only else None
    yield f"evaluation at batch {w.eval_batch_size:,}" if w.eval_batch_size else None
    yield "no_sync" if w.no_sync else None
    yield "expandable segments" if w.expandable_segments else None
    yield f"max_split_size_mb {w.max_split_size_mb}" if w.max_split_size_mb else None
    if w.gpus > 1 or w.zero:
        data_parallel = f"ZeRO {w.zero}" if w.zero else "data parallel"
        yield f"{data_parallel if w.training else 'tensor parallel'} on {counted(w.gpus, 'GPU')}"


def assumptions(workload: Workload) -> str:
    """The workload in one line."""
    settings = ", ".join(filter(None, _settings(workload)))
    return f"{'Training' if workload.training else 'Inference'}: {settings}."


def _counts(estimate: Estimate) -> str:
    counts = f"{estimate.parameters:,} parameters"
    if not estimate.workload.training:
        return f"{counts}. While decoding, the KV cache holds {size_text(estimate.kv_cache_bytes)}."
    trained = "all" if estimate.trainable == estimate.parameters else f"{estimate.trainable:,}"
    return f"{counts}, {trained} of them trained."


def kernels_text(estimate: Estimate) -> str:
    """Whose kernels are counted."""
    version = ".".join(map(str, estimate.torch_version))
    release = "Colab's release" if estimate.torch_version == COLAB_TORCH else "as installed"
    card = (
        f"the {estimate.counted_on}"
        if estimate.gpu
        else f"the {estimate.counted_on}, since no GPU was named"
    )
    return f"The kernels are those of PyTorch {version} ({release}) on {card}."


def _sections(estimate: Estimate) -> Iterator[Section]:
    verdict = estimate.verdict
    if verdict:
        yield Paragraph(verdict.message, bold=True)
    each = " on each GPU" if estimate.workload.gpus > 1 else ""
    yield Paragraph(
        f"{estimate.subject}: {size_text(estimate.peak_bytes)}{each} at the peak, "
        f"in {_PHASES[estimate.peak_phase]}",
        bold=not verdict,
    )
    yield Paragraph(f"{assumptions(estimate.workload)} {_counts(estimate)}")
    bars = [
        (name.replace("kv_cache", "KV cache"), size, COMPONENT_COLOURS[name])
        for name, size in estimate.components.items()
    ]
    yield Bars.of_sizes(bars, "peak", estimate.peak_bytes)
    if not verdict:
        yield Paragraph(
            "A GPU also holds CUDA's context, and gaps between tensors. Name one for a verdict."
        )
    elif not (verdict.unknowns or verdict.failures):
        yield verdict.table()
    yield Paragraph(f"{kernels_text(estimate)} A GB is 1024^3 bytes.")
    yield Bullets("Warnings", further_warnings(estimate))
    yield Bullets("Notes", estimate.notes)


def all_warnings(estimate: Estimate) -> tuple[str, ...]:
    """The warnings about the model and those about the GPU, each once."""
    return tuple(dict.fromkeys((*estimate.warnings, *estimate._verdict.warnings)))


def further_warnings(estimate: Estimate) -> list[str]:
    """The warnings that the verdict's message does not already give."""
    said = estimate.verdict.message if estimate.verdict else ""
    return [warning for warning in all_warnings(estimate) if warning not in said]


def report_of(estimate: Estimate) -> Report:
    tone = TONES[estimate.verdict.status] if estimate.verdict else "neutral"
    return Report(list(_sections(estimate)), tone)
