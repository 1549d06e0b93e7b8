"""An out-of-memory error that has been read: its figures, its cause, and what to try."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ai_foundations.display.numbers import size_text
from ai_foundations.display.palette import CACHED_COLOUR, IN_USE_COLOUR
from ai_foundations.display.report import Bars, Bullets, Paragraph, Report, Reported, Section
from ai_foundations.gpu.gpus import GIB
from ai_foundations.memory.oom.advice import PHASE_TEXT, advice_for
from ai_foundations.memory.oom.causes import HEADLINES, LARGEST_CONTEXT, Card, Diagnosis
from ai_foundations.memory.oom.patterns import PYTORCH, Cause, Wording
from ai_foundations.memory.oom.tracebacks import Phase

_BEYOND_ANY_CARD = 512 * GIB
_COUNTS = ("length", "longest")  # the figures that are tokens, not bytes
# What to say of an error whose wording has no sentences of its own.
_PLAIN_FIGURES = (
    "The request was for {requested}.",
    "The limit is {capacity}, and {allocated} was in tensors.",
    "This process had {outside} in other GPU buffers.",
    "{free} was free.",
)
_WITHOUT_FIGURES: dict[Cause, str] = {
    "host_memory": "A larger GPU would not help.",
    "unknown": "Your own tensors may fill the GPU, or another program may hold it.",
}


class Source(NamedTuple):
    """The form of an error, who raised it, and every figure that it states."""

    wording: Wording
    framework: str
    figures: Mapping[str, int]

    def filled(self, sentences: tuple[str, ...]) -> Iterator[str]:
        """Those of the sentences whose figures are known."""
        words = {k: str(v) if k in _COUNTS else size_text(v) for k, v in self.figures.items()}
        for sentence in sentences:
            with suppress(KeyError):
                yield sentence.format_map(words)


@dataclass(frozen=True)
class OutOfMemory(Reported):
    """What an out-of-memory error says. A figure that the message lacks is None.

    `process_bytes` is all that this process held, and `allowed_bytes` a limit that it set
    itself. `phase` is what the run was doing, if the traceback shows it.
    """

    requested_bytes: int | None
    capacity_bytes: int | None
    free_bytes: int | None
    allocated_bytes: int | None
    reserved_bytes: int | None
    process_bytes: int | None = None
    allowed_bytes: int | None = None
    phase: Phase | None = None
    _source: Source = field(default=Source(PYTORCH, "pytorch", {}), compare=False)

    @property
    def cached_bytes(self) -> int | None:
        """Reserved by PyTorch, but holding no tensor."""
        if self.reserved_bytes is None or self.allocated_bytes is None:
            return None
        return self.reserved_bytes - self.allocated_bytes

    @property
    def outside_bytes(self) -> int | None:
        """In use outside PyTorch's allocator: the CUDA context, and other processes."""
        if self.capacity_bytes is None or self.free_bytes is None or self.reserved_bytes is None:
            return self._source.figures.get("outside")
        return max(0, self.capacity_bytes - self.free_bytes - self.reserved_bytes)

    @property
    def _card(self) -> Card | None:
        """The state of the GPU, if PyTorch's allocator gave enough of it."""
        allocated = self.process_bytes if self.allocated_bytes is None else self.allocated_bytes
        requested, capacity = self.requested_bytes, self.capacity_bytes
        if self._source.wording is not PYTORCH or None in (requested, allocated) or not capacity:
            return None
        return Card(
            requested or 0,
            capacity,
            self.free_bytes,
            allocated or 0,
            self.reserved_bytes or allocated or 0,
            self.process_bytes,
            self.allowed_bytes,
        )

    @property
    def _cause_from_few_figures(self) -> Cause:
        """What the wording says, unless a figure says otherwise."""
        stated = self._source.wording.cause
        requested, capacity, free = self.requested_bytes, self.capacity_bytes, self.free_bytes
        if stated == "other_process" and capacity and free is not None:
            taken = capacity - free
            return stated if taken > min(LARGEST_CONTEXT, capacity // 20) else "too_large"
        if requested is None or stated not in ("full", "unknown"):
            return stated
        if requested > (capacity or _BEYOND_ANY_CARD):
            return "too_large"
        if free is None and capacity and self.allocated_bytes is not None:
            free = capacity - self.allocated_bytes - (self.outside_bytes or 0)
        if free is not None and free - requested > (capacity or 0) // 30:
            return "refused_with_room"
        return stated

    @property
    def _diagnosis(self) -> Diagnosis:
        if card := self._card:
            return card.diagnosis()
        cause, source = self._cause_from_few_figures, self._source
        sentences = list(source.filled(source.wording.meaning or _PLAIN_FIGURES))
        if source.wording is PYTORCH:
            sentences.append("The message is cut short. If there is more of it, paste it all.")
        elif not source.wording.meaning and cause in _WITHOUT_FIGURES:
            sentences.append(_WITHOUT_FIGURES[cause])
        elif not source.wording.meaning and self.capacity_bytes is None:
            sentences.append("The error does not say what else was in memory.")
        return Diagnosis(cause, " ".join(sentences) or "The message is cut short.")

    @property
    def cause(self) -> Cause:
        return self._diagnosis.cause

    @property
    def explanation(self) -> str:
        when = f" It happened {PHASE_TEXT[self.phase]}." if self.phase else ""
        return self._diagnosis.explanation + when

    @property
    def advice(self) -> tuple[str, ...]:
        first = list(self._source.filled(self._source.wording.advice))
        card = self._card
        if card and card.capped and card.allowed is not None:
            first.append(
                f"This process limits itself to {size_text(card.allowed)}. Raise the "
                "fraction given to `set_per_process_memory_fraction`."
            )
        return (*first, *advice_for(self.cause, self._source.framework, self.phase))

    def to_json(self) -> dict[str, Any]:
        sizes = ("requested", "capacity", "allocated", "reserved", "cached", "free", "outside")
        return {
            "cause": self.cause,
            **{f"{size}_bytes": getattr(self, f"{size}_bytes") for size in sizes},
            "explanation": self.explanation,
            "advice": list(self.advice),
            "phase": self.phase,
        }

    def _bars(self) -> list[Section]:
        if not self.capacity_bytes or self.allocated_bytes is None:
            return []
        parts = [
            ("PyTorch's tensors", self.allocated_bytes, IN_USE_COLOUR),
            ("reserved but unused", self.cached_bytes, CACHED_COLOUR),
            ("outside PyTorch", self.outside_bytes, "#999999"),
            ("free", self.free_bytes, "#009E73"),
            ("the failed request", self.requested_bytes, "#D55E00"),
        ]
        bars = [(label, size, colour) for label, size, colour in parts if size is not None]
        whole = "the limit" if self._source.framework == "mps" else "the GPU"
        return [Bars.of_sizes(bars, whole, self.capacity_bytes)]

    def _report(self) -> Report:
        headline = self._diagnosis.headline or HEADLINES[self.cause]
        sections = (
            Paragraph(f"{headline} (cause: `{self.cause}`)", bold=True),
            Paragraph(self.explanation),
            *self._bars(),
            Bullets("What to try", self.advice),
        )
        return Report(sections, "warning")
