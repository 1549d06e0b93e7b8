"""The one rule for whether a run fits on a GPU: one need, held against one capacity."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ai_foundations.display.numbers import size_text
from ai_foundations.gpu.gpus import GIB, Gpu
from ai_foundations.gpu.room import Room

if TYPE_CHECKING:  # a command that prints JSON starts faster without them
    from ai_foundations.display.markup import Tone
    from ai_foundations.display.report import Table

# A run fits if it leaves this share of the GPU free. Two programs that make the same step leave
# different gaps between their tensors, and a driver's context differs from the next one's.
SPARE_PERCENT = 8
# In vLLM's logs, splitting a model over GPUs takes 1.8 to 1.9 GB more on each.
NCCL_BYTES = 2 * GIB

FitStatus = Literal["fits", "tight", "does not fit", "cannot work", "unknown"]
TONES: dict[FitStatus, "Tone"] = {
    "fits": "good",
    "tight": "warning",
    "does not fit": "bad",
    "cannot work": "bad",
    "unknown": "neutral",
}


class Overhead(NamedTuple):
    """What a GPU holds beside the peak: from CUDA's own memory alone, up to the whole need."""

    low_bytes: int
    high_bytes: int

    def to_json(self) -> dict[str, int]:
        return {"low_bytes": self.low_bytes, "high_bytes": self.high_bytes}

    def __str__(self) -> str:
        return f"{size_text(self.low_bytes)} to {size_text(self.high_bytes)}"


@dataclass(frozen=True)
class GpuVerdict:
    """Whether a run fits on a GPU. `need_bytes` is the sum of `parts`.

    The run's requests are replayed only when `status` or `parts` is wanted.
    """

    gpu: Gpu
    peak_bytes: int
    room: Room = field(compare=False, repr=False)
    allowances: Mapping[str, int] = field(default_factory=dict, hash=False)  # such as NCCL's
    failures: tuple[str, ...] = ()  # why the run cannot work, however much memory there is
    unknowns: tuple[str, ...] = ()  # what could not be counted
    warnings: tuple[str, ...] = ()
    ran_out_at: int = 0  # the room that a run had asked for when it ran out of memory
    fallback_bytes: int = 0  # how much of the peak is there because `sdpa` has no fused kernel
    condition: str = ""  # what a verdict of "fits" or "tight" rests on, as in "with the package x"
    is_lower_bound: bool = False  # the need is only as exact as the status, which is quicker

    @cached_property
    def parts(self) -> dict[str, int]:
        """What the GPU must hold, by label. The first part is the peak."""
        parts = {
            "peak": self.peak_bytes,
            "gaps between tensors": max(0, self._least_room() - self.peak_bytes),
            "CUDA context": self.gpu.context_bytes,
            **self.allowances,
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
        return Overhead(self._outside_bytes, self.need_bytes - self.peak_bytes)

    @property
    def _outside_bytes(self) -> int:
        return self.gpu.context_bytes + sum(self.allowances.values())

    def _completes_in(self, gpu_bytes: int) -> bool:
        room = gpu_bytes - self._outside_bytes
        return self.peak_bytes <= room and self.room.reserved_in(room) is not None

    @property
    def _by_memory(self) -> FitStatus:
        """Rarely, a run completes in less memory and not in more. That is tight too."""
        if self.ran_out_at:
            return "does not fit"
        in_less, in_all = map(self._completes_in, (self.tight_above_bytes, self.capacity_bytes))
        if not (in_all or in_less):
            return "does not fit"
        return "fits" if in_all and in_less else "tight"

    def _least_room(self) -> int:
        """The search stays within what the status found, so that the two cannot disagree."""
        whole, roomy = (
            n - self._outside_bytes for n in (self.capacity_bytes, self.tight_above_bytes)
        )
        if self.ran_out_at:
            return self.ran_out_at
        status = self._by_memory
        too_little = max(
            self.peak_bytes - 1, {"does not fit": whole, "tight": roomy}.get(status, 0)
        )
        if self.is_lower_bound:
            return too_little + 1
        if status == "does not fit":
            return self.room.least_between(too_little, self.room.unlimited)
        return self.room.least_between(too_little, whole if status == "tight" else roomy)

    @property
    def status(self) -> FitStatus:
        if self.unknowns:
            return "unknown"
        return "cannot work" if self.failures else self._by_memory

    @property
    def fits(self) -> bool:
        # The same as a status of "fits", with no replay that a search can do without.
        limits = (self.tight_above_bytes, self.capacity_bytes)
        return self.may_fit and all(map(self._completes_in, limits))

    @property
    def may_fit(self) -> bool:
        """Whether it would fit with no gaps between tensors, which takes no replay to say."""
        has_room = self.peak_bytes + self._outside_bytes <= self.tight_above_bytes
        return has_room and not (self.unknowns or self.failures or self.ran_out_at)

    @property
    def headline(self) -> str:
        """The verdict in a few words, such as "Tight on the T4"."""
        words = "No verdict" if self.unknowns else self.status.capitalize()
        if self.condition and self.status in ("fits", "tight"):
            return f"{words} on the {self.gpu} {self.condition}"
        return f"{words} on the {self.gpu}"

    @property
    def reason(self) -> str:
        if self.unknowns or self.failures:
            return " ".join(self.unknowns or self.failures)
        needs = "needs at least" if self.is_lower_bound else "needs"
        figures = (
            f"It {needs} {size_text(self.need_bytes)}, and the GPU offers "
            f"{size_text(self.capacity_bytes)}."
        )
        if self.status == "tight":
            return f"{figures} With under {SPARE_PERCENT}% to spare, it may run out of memory."
        return figures

    @property
    def message(self) -> str:
        return f"{self.headline}. {self.reason}"

    def table(self) -> "Table":
        from ai_foundations.display.report import Table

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
            "condition": self.condition or None,
            "warnings": list(self.warnings),
        }

    def __str__(self) -> str:
        return self.status
