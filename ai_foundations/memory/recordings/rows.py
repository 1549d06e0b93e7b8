"""The kinds of recorded measurement. Each says where its figures come from."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ai_foundations.display.numbers import size_text
from ai_foundations.display.report import Paragraph, Report, Reported, Table

TRACED = "traced on fake tensors"
EXECUTED = "executed on the CPU"


@dataclass(frozen=True)
class TracedStep:
    """The live bytes of one step on fake tensors. `estimate(model, **options)` predicts it."""

    origin: ClassVar[str] = TRACED

    model: str
    options: dict[str, Any]
    parameters: int
    trainable: int
    peak_bytes: int
    peak_by_phase: dict[str, int]
    held_after: dict[str, int]


@dataclass(frozen=True)
class FsdpStep:
    """One GPU's share of an FSDP2 step. `parts` are the bytes of each kind at the peak."""

    origin: ClassVar[str] = TRACED

    model: str
    options: dict[str, Any]
    peak_bytes: int
    parts: dict[str, int]


@dataclass(frozen=True)
class PublishedRun:
    """A run that somebody else made on a GPU. `source` is where they published it."""

    model: str
    options: dict[str, Any]
    gpu: str
    source: str

    @property
    def origin(self) -> str:
        return f"run on a GPU ({self.gpu})"


@dataclass(frozen=True)
class GpuRun(PublishedRun):
    """`max_memory_allocated`, beside a trace of its tensors alone, with no workspace."""

    peak_bytes: int
    traced_peak_bytes: int


@dataclass(frozen=True)
class QloraRun(PublishedRun):
    """A QLoRA step: allocated after loading, in forward and at the peak, and the peak reserved."""

    loaded_bytes: int
    forward_peak_bytes: int
    peak_bytes: int
    reserved_bytes: int
    trainable: int


@dataclass(frozen=True)
class BoundaryRun(PublishedRun):
    """A run near the GPU's limit. `process_bytes` is None if it ran out of memory."""

    process_bytes: int | None

    @property
    def completed(self) -> bool:
        return self.process_bytes is not None


@dataclass(frozen=True)
class VllmRun(PublishedRun):
    """What vLLM logged as it started. Bytes are per GPU."""

    utilization: float
    weights_bytes: int
    cache_bytes: int
    cache_tokens: int
    sequences: float


@dataclass(frozen=True)
class Profile(Reported):
    """One step under PyTorch's profiler.

    `timeline` holds (seconds, bytes), `phases` the second at which each phase ends, and
    `operators` (name, bytes allocated, calls), with the largest first.
    """

    origin: ClassVar[str] = EXECUTED

    description: str
    model: dict[str, Any]
    options: dict[str, Any]
    peak_bytes: int
    timeline: tuple[tuple[float, int], ...]
    phases: dict[str, float]
    operators: tuple[tuple[str, int, int], ...]

    def _report(self) -> Report:
        rows = [(name, size_text(size), f"{calls:,}") for name, size, calls in self.operators]
        return Report(
            (
                Paragraph(f"Peak {size_text(self.peak_bytes)}, {self.origin}", bold=True),
                Paragraph(self.description),
                Table([("operator", "allocated in all", "calls"), *rows]),
            )
        )
