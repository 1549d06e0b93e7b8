"""The allocation log of a simulated step: every allocation and free, in order.

The peak, the breakdown, the timeline and the largest tensors are all views of it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from ai_foundations.gpu.components import COMPONENTS

Shape = tuple[int, ...]
Tag = tuple[str, str, Shape, str]  # a tensor's name, component, shape and dtype
Entry = tuple[int, Tag, int]  # its bytes (negative for a release), tag, and how many tensors
# An entry of no bytes, where a first step would take one of cuBLAS's workspaces.
FIRST_PRODUCT: Entry = (0, ("first matrix product", "temporary", (), "bytes"), 0)
_SIZE = itemgetter(0)


class Point(NamedTuple):
    """One moment of the step."""

    phase: str
    label: str
    components: dict[str, int]

    @property
    def total(self) -> int:
        return sum(self.components.values())


class LiveTensor(NamedTuple):
    """`count` tensors of one name and shape, which take `bytes` together."""

    name: str
    component: str
    bytes: int
    count: int  # type: ignore[assignment]
    shape: Shape
    dtype: str


class Span:
    """A sequence of log entries that can be repeated, once for each identical layer."""

    __slots__ = ("entries", "growth", "peak", "peak_index")

    def __init__(self, entries: list[Entry]) -> None:
        levels = list(accumulate(map(_SIZE, entries), initial=0))
        self.entries = entries
        self.growth = levels[-1]  # the bytes that it leaves allocated
        self.peak = max(levels)
        self.peak_index = levels.index(self.peak)  # how many entries lead up to the highest point

    def followed_by(self, entries: list[Entry]) -> "Span":
        return Span(self.entries + entries)


class Stage(NamedTuple):
    phase: str
    label: str
    span: Span
    times: int = 1

    @property
    def repeats_before_peak(self) -> int:
        """How many repeats come before the one with the peak.

        A span that leaves memory allocated peaks in its last repeat, and any other in its first.
        """
        return self.times - 1 if self.span.growth > 0 else 0


class Ledger:
    """The stages of one step, added up."""

    def __init__(self, stages: list[Stage]) -> None:
        self.stages = stages
        self.peak_by_phase: dict[str, int] = {}
        self.held_after: dict[str, int] = {}
        self.peak = self._peak_stage = level = 0
        for index, stage in enumerate(stages):
            phase, _, span, times = stage
            highest = (
                level + span.peak + (stage.repeats_before_peak * span.growth if times > 1 else 0)
            )
            level = self.held_after[phase] = level + times * span.growth
            if phase != "start" and highest > self.peak_by_phase.get(phase, 0):
                self.peak_by_phase[phase] = highest
                if highest > self.peak:
                    self.peak, self._peak_stage = highest, index

    @property
    def peak_phase(self) -> str:
        return self.stages[self._peak_stage].phase

    def _up_to_peak(self) -> Iterator[tuple[list[Entry], int]]:
        """Runs of entries before the peak, each with how often it was repeated."""
        highest = self.stages[self._peak_stage]
        repeats = {highest.span: highest.repeats_before_peak}
        for _, _, span, times in self.stages[: self._peak_stage]:
            repeats[span] = repeats.get(span, 0) + times
        yield from ((span.entries, times) for span, times in repeats.items() if times)
        yield highest.span.entries[: highest.span.peak_index], 1

    def components_at_peak(self) -> dict[str, int]:
        return _add(_NOTHING, self._up_to_peak())

    def alive_at_peak(self) -> list[LiveTensor]:
        """Every tensor at the peak, largest first."""
        sizes: Counter[Tag] = Counter()
        counts: Counter[Tag] = Counter()
        for entries, times in self._up_to_peak():
            for size, tag, count in entries:
                sizes[tag] += times * size
                counts[tag] += times * count
        return [
            LiveTensor(tag[0], tag[1], size, counts[tag], tag[2], tag[3])
            for tag, size in sizes.most_common()
            if size
        ]

    def timeline(self) -> Iterator[Point]:
        """The end of each stage, after its highest point if that is higher than both its ends."""
        held = _NOTHING
        for stage in self.stages:
            phase, label, span, times = stage
            if span.peak > max(span.growth, 0):
                rise = [
                    (span.entries, stage.repeats_before_peak),
                    (span.entries[: span.peak_index], 1),
                ]
                yield Point(phase, label, _add(held, rise))
            held = _add(held, [(span.entries, times)])
            yield Point(phase, label, held)


_NOTHING: dict[str, int] = {}


def _add(held: dict[str, int], runs: Iterable[tuple[list[Entry], int]]) -> dict[str, int]:
    """Bytes by component after `runs`, in their usual order and without zeros."""
    totals: dict[str, int] = {**dict.fromkeys(COMPONENTS, 0), **held}
    for entries, times in runs:
        for size, tag, _ in entries:
            totals[tag[1]] += times * size
    return {component: size for component, size in totals.items() if size}
