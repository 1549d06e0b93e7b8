"""An estimate as a person reads it, in a terminal or in a notebook."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ai_foundations.display.markup import Tone
from ai_foundations.display.numbers import counted, size_text
from ai_foundations.display.palette import COMPONENT_COLOURS
from ai_foundations.display.report import Bars, Bullets, Paragraph, Report, Section
from ai_foundations.gpu.verdict import FitStatus
from ai_foundations.replay.workload import Workload

if TYPE_CHECKING:
    from ai_foundations.memory.estimator.result import Estimate

TONES: dict[FitStatus, Tone] = {
    "fits": "good",
    "tight": "warning",
    "does not fit": "bad",
    "cannot work": "bad",
}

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


def _sections(estimate: Estimate) -> Iterator[Section]:
    each = " on each GPU" if estimate.workload.gpus > 1 else ""
    yield Paragraph(
        f"{estimate.model.name}: {size_text(estimate.peak_bytes)}{each} at the peak, "
        f"in {_PHASES[estimate.peak_phase]}",
        bold=True,
    )
    yield Paragraph(f"{assumptions(estimate.workload)} {_counts(estimate)}")
    bars = [
        (name.replace("kv_cache", "KV cache"), size, COMPONENT_COLOURS[name])
        for name, size in estimate.components.items()
    ]
    yield Bars.of_sizes(bars, "peak", estimate.peak_bytes)
    verdict = estimate.verdict
    yield Paragraph(
        f"Not in the peak: {estimate.overhead} of overhead, for CUDA itself and the allocator's "
        "slack. A GB is 1024^3 bytes."
    )
    if verdict:
        yield Paragraph(verdict.message, bold=True)
    yield Bullets("Warnings", further_warnings(estimate))
    yield Bullets("Notes", estimate.notes)


def all_warnings(estimate: Estimate) -> tuple[str, ...]:
    """The warnings about the model and those about the GPU, each once."""
    of_card = estimate.verdict.warnings if estimate.verdict else ()
    return tuple(dict.fromkeys((*estimate.warnings, *of_card)))


def further_warnings(estimate: Estimate) -> list[str]:
    """The warnings that the verdict's message does not already give."""
    said = estimate.verdict.message if estimate.verdict else ""
    return [warning for warning in all_warnings(estimate) if warning not in said]


def report_of(estimate: Estimate) -> Report:
    tone = TONES[estimate.verdict.status] if estimate.verdict else "neutral"
    return Report(list(_sections(estimate)), tone)
