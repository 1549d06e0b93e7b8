"""An out-of-memory error that has been read: its figures, its cause, and what to try."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ai_foundations.display.numbers import size_text
from ai_foundations.display.palette import CACHED_COLOUR, IN_USE_COLOUR
from ai_foundations.display.report import Bars, Bullets, Paragraph, Report, Reported, Section
from ai_foundations.gpu.gpus import GIB
from ai_foundations.memory.oom.advice import OWN_LIBRARY, PHASE_TEXT, advice_for
from ai_foundations.memory.oom.causes import HEADLINES, LARGEST_CONTEXT, GpuState, OomFinding
from ai_foundations.memory.oom.patterns import PYTORCH, Cause, Wording
from ai_foundations.memory.oom.tracebacks import FailedWork, Phase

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


class ErrorSource(NamedTuple):
    """The form of an error, who raised it, every figure that it states, and what was running."""

    wording: Wording
    framework: str
    figures: Mapping[str, int]
    failed_work: FailedWork | None = None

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
    _source: ErrorSource = field(default=ErrorSource(PYTORCH, "pytorch", {}), compare=False)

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
    def _card(self) -> GpuState | None:
        """The state of the GPU, if PyTorch's allocator gave enough of it."""
        allocated = self.process_bytes if self.allocated_bytes is None else self.allocated_bytes
        requested, capacity = self.requested_bytes, self.capacity_bytes
        if self._source.wording is not PYTORCH or None in (requested, allocated) or not capacity:
            return None
        return GpuState(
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
    def _finding(self) -> OomFinding:
        if card := self._card:
            return card.finding()
        cause, source = self._cause_from_few_figures, self._source
        sentences = list(source.filled(source.wording.meaning or _PLAIN_FIGURES))
        if source.wording is PYTORCH:
            sentences.append("The message is cut short. If there is more of it, paste it all.")
        elif not source.wording.meaning and cause in _WITHOUT_FIGURES:
            sentences.append(_WITHOUT_FIGURES[cause])
        elif not source.wording.meaning and self.capacity_bytes is None:
            sentences.append("The error does not say what else was in memory.")
        headline = source.wording.headline if cause == source.wording.cause else ""
        return OomFinding(cause, " ".join(sentences) or "The message is cut short.", headline)

    @property
    def cause(self) -> Cause:
        return self._finding.cause

    @property
    def explanation(self) -> str:
        when = f" It happened {PHASE_TEXT[self.phase]}." if self.phase else ""
        return self._finding.explanation + when

    @property
    def advice(self) -> tuple[str, ...]:
        first = list(self._source.filled(self._source.wording.advice))
        card = self._card
        if card and card.capped and card.allowed is not None:
            first.append(
                f"This process limits itself to {size_text(card.allowed)}. Raise the "
                "fraction given to `set_per_process_memory_fraction`."
            )
        if card and self.cause == "other_process" and card.outside_is_ours:
            return (OWN_LIBRARY,)
        framework = self._source.framework
        usual = advice_for(self.cause, framework, self.phase)
        if card and self.cause == "full" and 2 * card.requested > card.capacity:
            # One request is most of the GPU, so its shape matters more than what else is there.
            usual = list(dict.fromkeys([*advice_for("too_large", framework, self.phase), *usual]))
        if work := self._failed_work:
            return (*first, *work.cures, *(() if work.only_cures else usual))
        if self.cause == "fragmentation" and (work := self._source.failed_work):
            return (usual[0], *work.cures, *(() if work.only_cures else usual[1:]))
        return (*first, *usual)

    @property
    def _failed_work(self) -> FailedWork | None:
        """The work that the traceback shows, unless the figures or the wording blame another."""
        is_to_blame = self.cause in ("full", "too_large", "unknown")
        return (
            self._source.failed_work if is_to_blame and not self._source.wording.headline else None
        )

    @property
    def _headline(self) -> str:
        if work := self._failed_work:
            return f"The GPU ran out of memory: {work.finding}"
        return self._finding.headline or HEADLINES[self.cause]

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
        sections: tuple[Section, ...] = (
            Paragraph(f"{self._headline} (cause: `{self.cause}`)", bold=True),
            Bullets("What to try", self.advice),
            Paragraph(self.explanation),
            *self._bars(),
        )
        return Report(sections, "warning")
