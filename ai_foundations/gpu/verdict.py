"""The one rule for whether a run fits on a GPU: one need, held against one capacity."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ai_foundations.display.markup import Tone
from ai_foundations.display.numbers import size_text
from ai_foundations.display.report import Table
from ai_foundations.gpu.gpus import GIB, Gpu

# A run fits if it leaves this share of the GPU free. Two programs that make the same step leave
# different gaps between their tensors, and a driver's context differs from the next one's.
SPARE_PERCENT = 8
# In vLLM's logs, splitting a model over GPUs takes 1.8 to 1.9 GB more on each.
NCCL_BYTES = 2 * GIB

FitStatus = Literal["fits", "tight", "does not fit", "cannot work", "unknown"]
TONES: dict[FitStatus, Tone] = {
    "fits": "good",
    "tight": "warning",
    "does not fit": "bad",
    "cannot work": "bad",
    "unknown": "neutral",
}


@dataclass(frozen=True)
class Overhead:
    """What a GPU must offer beyond the peak: `low_bytes` to be tight, and `high_bytes` to fit."""

    low_bytes: int
    high_bytes: int

    def to_json(self) -> dict[str, int]:
        return {"low_bytes": self.low_bytes, "high_bytes": self.high_bytes}

    def __str__(self) -> str:
        return size_text(self.low_bytes)


@dataclass(frozen=True)
class GpuVerdict:
    """Whether a run fits on a GPU. `need_bytes` is the sum of `parts`.

    `find_room` gives the memory that the allocator needs for the run. It replays every request,
    so it is called only when its answer is wanted.
    """

    gpu: Gpu
    peak_bytes: int
    find_room: Callable[[], int] = field(compare=False, repr=False)
    libraries: Mapping[str, int] = field(default_factory=dict, hash=False)  # NCCL and cuDNN
    failures: tuple[str, ...] = ()  # why the run cannot work, however much memory there is
    unknowns: tuple[str, ...] = ()  # what could not be counted
    warnings: tuple[str, ...] = ()
    fallback_bytes: int = 0  # how much of the peak is there because `sdpa` has no fused kernel

    @cached_property
    def parts(self) -> dict[str, int]:
        """What the GPU must hold, by label. The first part is the peak."""
        parts = {
            "peak": self.peak_bytes,
            "gaps between tensors": self.find_room() - self.peak_bytes,
            "CUDA context": self.gpu.context_bytes,
            **self.libraries,
        }
        return {label: size for label, size in parts.items() if size}

    @property
    def need_bytes(self) -> int:
        return sum(self.parts.values())

    @property
    def capacity_bytes(self) -> int:
        return self.gpu.capacity_bytes

    @property
    def tight_above_bytes(self) -> int:
        """The largest need that fits."""
        return self.capacity_bytes * (100 - SPARE_PERCENT) // 100

    @property
    def overhead(self) -> Overhead:
        roomy = -(-self.need_bytes * 100 // (100 - SPARE_PERCENT))
        return Overhead(self.need_bytes - self.peak_bytes, roomy - self.peak_bytes)

    @property
    def _need_without_gaps(self) -> int:
        return self.peak_bytes + self.gpu.context_bytes + sum(self.libraries.values())

    @property
    def status(self) -> FitStatus:
        if self.unknowns:
            return "unknown"
        if self.failures:
            return "cannot work"
        if self._need_without_gaps > self.capacity_bytes or self.need_bytes > self.capacity_bytes:
            return "does not fit"
        return "tight" if self.need_bytes > self.tight_above_bytes else "fits"

    @property
    def fits(self) -> bool:
        return self._need_without_gaps <= self.tight_above_bytes and self.status == "fits"

    @property
    def headline(self) -> str:
        """The verdict in a few words, such as "Tight on the T4"."""
        words = "No verdict" if self.unknowns else self.status.capitalize()
        return f"{words} on the {self.gpu}"

    @property
    def reason(self) -> str:
        if self.unknowns or self.failures:
            return " ".join(self.unknowns or self.failures)
        figures = (
            f"It needs {size_text(self.need_bytes)}, and the GPU offers "
            f"{size_text(self.capacity_bytes)}."
        )
        if self.status == "tight":
            return f"{figures} With under {SPARE_PERCENT}% to spare, it may run out of memory."
        return figures

    @property
    def message(self) -> str:
        return f"{self.headline}. {self.reason}"

    def table(self) -> Table:
        rows = [(label, size_text(size)) for label, size in self.parts.items()]
        return Table([("it needs", "size"), *rows, ("in all", size_text(self.need_bytes))])

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "fits": self.fits,
            "gpu": self.gpu.name,
            "need_bytes": self.need_bytes,
            "capacity_bytes": self.capacity_bytes,
            "parts": dict(self.parts),
            "fallback_bytes": self.fallback_bytes,
            "warnings": list(self.warnings),
        }

    def __str__(self) -> str:
        return self.status
