"""What an estimate says: the peak, what it is made of, and when it happens."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ai_foundations.display.numbers import counted, size_text
from ai_foundations.display.palette import COMPONENT_COLOURS
from ai_foundations.gpu.gpus import LARGE_CONTEXT, SMALL_CONTEXT, Gpu
from ai_foundations.gpu.kernels import COLAB_TORCH, Version
from ai_foundations.gpu.verdict import TONES, GpuVerdict, Overhead
from ai_foundations.replay.models import Model
from ai_foundations.replay.step import caveats
from ai_foundations.replay.step.state import quantization_of
from ai_foundations.replay.tape.ledger import Ledger, LiveTensor, Point
from ai_foundations.replay.workload import Workload

if TYPE_CHECKING:  # imported for a report only, so that a command that prints JSON starts faster
    from ai_foundations.display.report import Report, Section


@dataclass(frozen=True, repr=False)
class Estimate:
    """The memory of one step, in bytes on each GPU, as `max_memory_allocated` counts them."""

    model: Model
    workload: Workload
    parameters: int  # adapters included
    trainable: int
    peak_bytes: int
    peak_phase: str
    peak_by_phase: dict[str, int]
    held_after: dict[str, int]
    components: dict[str, int]  # what is alive at the peak
    kv_cache_bytes: int  # while decoding, with sliding windows capped
    warnings: tuple[str, ...]  # what would go wrong in a real run
    _verdict: GpuVerdict
    _is_gpu_named: bool
    _ledger: Ledger = field(compare=False)

    @property
    def verdict(self) -> GpuVerdict | None:
        """None unless a GPU was named."""
        return self._verdict if self._is_gpu_named else None

    @property
    def gpu(self) -> Gpu | None:
        return self.verdict.gpu if self.verdict else None

    @property
    def counted_on(self) -> Gpu:
        """The GPU whose kernels are counted: the one that was named, or else an H100."""
        return self._verdict.gpu

    @property
    def torch_version(self) -> Version:
        """The release of PyTorch whose choice of kernels is counted."""
        return COLAB_TORCH

    @property
    def overhead(self) -> Overhead:
        """What comes on top of the peak. The gaps between tensors are known only on a named GPU."""
        if self.verdict:
            return self.verdict.overhead
        allowances = sum(self._verdict.allowances.values())
        return Overhead(SMALL_CONTEXT + allowances, LARGE_CONTEXT + allowances)

    @cached_property
    def workspace_bytes(self) -> int:
        """How much of the peak is the workspaces of cuBLAS and of the kernel that is running."""
        alive = self._ledger.alive_at_peak()
        return sum(tensor.bytes for tensor in alive if tensor.name.endswith(" workspace"))

    @property
    def notes(self) -> tuple[str, ...]:
        """What is approximate, or rests on a formula and not on a trace."""
        return caveats.notes(self.model, self.workload, self.counted_on)

    @property
    def subject(self) -> str:
        """The model's name, and how the model that is counted differs from it."""
        if self.model.missing_sizes:
            return f"{self.model.name}, with default sizes"
        if caveats.other_head(self.model):
            return f"{self.model.name}, as a language model"
        is_quantized = self.model.quantization or self.workload.quantization
        if is_quantized and not quantization_of(self.model, self.workload, self.counted_on):
            return f"{self.model.name}, unpacked to {self.workload.dtype}"
        if self._verdict.condition and not self.verdict:  # a verdict says it in its headline
            return f"{self.model.name}, {self._verdict.condition}"
        return self.model.name

    @cached_property
    def timeline(self) -> tuple[Point, ...]:
        """Memory through the step. Its highest point is the peak."""
        return tuple(self._ledger.timeline())

    @cached_property
    def largest(self) -> tuple[LiveTensor, ...]:
        """The ten largest tensors at the peak, with the like tensors of all layers as one."""
        return tuple(self._ledger.alive_at_peak()[:10])

    def to_json(self) -> dict[str, Any]:
        """Everything but the timeline, as plain data."""
        return {
            "model": self.model.name,
            "workload": self.workload.options(),
            "counted_on": self.counted_on.name,
            "parameters": self.parameters,
            "trainable": self.trainable,
            "peak_bytes": self.peak_bytes,
            "peak_phase": self.peak_phase,
            "peak_by_phase": dict(self.peak_by_phase),
            "held_after": dict(self.held_after),
            "components": dict(self.components),
            "kv_cache_bytes": self.kv_cache_bytes,
            "workspace_bytes": self.workspace_bytes,
            "largest": [{**t._asdict(), "shape": list(t.shape)} for t in self.largest],
            "notes": list(self.notes),
            "warnings": list(self.warnings),
            "overhead": self.overhead.to_json(),
            "verdict": self.verdict.status if self.verdict else None,
            "gpu": self.verdict.to_json() if self.verdict else None,
        }

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()

    def _report(self) -> "Report":
        from ai_foundations.display.report import Report

        tone = TONES[self.verdict.status] if self.verdict else "neutral"
        return Report(list(_sections(self)), tone)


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


def _sections(estimate: Estimate) -> Iterator["Section"]:
    from ai_foundations.display.report import Bars, Bullets, Paragraph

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
