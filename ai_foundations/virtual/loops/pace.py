"""How fast a loop's state moves, and how many iterations can be skipped before one differs."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from math import ceil, floor, inf, isclose, isfinite
from typing import Any, NamedTuple

from ai_foundations.virtual.source import Line

Rate = Fraction | float  # per iteration


class GapReading(NamedTuple):
    """A comparison when it was last made. Its outcome changes where `gap` reaches 0.

    With a `modulus`, as in `step % 500 == 0`, it does so at each multiple of that.
    """

    gap: float
    modulus: int = 0


@dataclass(frozen=True)
class LoopMark:
    """A loop's state after `index` iterations, of which the last was really run."""

    index: int
    measures: Mapping[Any, Any]  # of the script's variables
    readings: Mapping[Hashable, GapReading]  # by comparison
    hits: frozenset[Hashable]  # the comparisons that had their rare outcome in the last iteration
    tensors: Mapping[tuple[Line, str], int]  # how many are on the GPU, by line and kind
    held_bytes: int
    high_bytes: int  # the peak of the last iteration
    allocations: int  # how many were made since the run began
    steps: int


def _rate(indexes: Sequence[int], values: Sequence[Any]) -> Rate | None:
    """None unless the values lie on a straight line."""
    spans = [(b - a, j - i) for (i, a), (j, b) in pairwise(zip(indexes, values, strict=True))]
    if all(type(change) is int for change, _ in spans):
        (change, length), *others = spans
        return (
            Fraction(change, length) if all(c * length == change * n for c, n in others) else None
        )
    rates = [float(change) / length for change, length in spans]
    return rates[-1] if all(isfinite(r) and isclose(r, rates[-1]) for r in rates) else None


class Pace:
    """The rates between marks that are a multiple of `stride` iterations apart.

    A loop that steps its optimizer in one iteration of 8 is regular only with a stride of 8.
    """

    def __init__(self, marks: Sequence[LoopMark], stride: int) -> None:
        self.stride, self.last = stride, marks[-1]
        self.marks = [mark for mark in marks if (self.last.index - mark.index) % stride == 0][-4:]

    def _series(self, values: Sequence[Any]) -> Rate | None:
        indexes = [mark.index for mark in self.marks[-len(values) :]]
        return None if len(values) < 2 or None in values else _rate(indexes, values)

    def moving(self) -> dict[Any, Rate]:
        """The script's numbers, lengths and sizes that change at a steady rate."""
        rates = {}
        for key, value in self.last.measures.items():
            if value != self.marks[-2].measures.get(key, value):
                rate = self._series([mark.measures.get(key) for mark in self.marks[-3:]])
                if rate and (key[1] == "number" or rate > 0):
                    rates[key] = rate
        return rates

    def is_sure_of(self, key: Any) -> bool:
        """Three batches of random length may lie on a line by chance, so this asks for four."""
        values = [mark.measures.get(key) for mark in self.marks]
        return len(values) == 4 and bool(self._series(values))

    def gaps(self, comparison: Hashable) -> list[float]:
        marks = [mark for mark in self.marks[-3:] if comparison in mark.readings]
        return [mark.readings[comparison].gap for mark in marks]

    def rate_of(self, comparison: Hashable) -> Rate | None:
        return self._series(self.gaps(comparison))

    @property
    def steps(self) -> Rate:
        return self._series([mark.steps for mark in self.marks[-3:]]) or 0

    def _tensor_rate(self, key: tuple[Line, str]) -> Rate | None:
        counts = [mark.tensors.get(key, 0) for mark in self.marks[-3:]]
        return 0 if counts[-1] == counts[-2] else self._series(counts)

    def piles(self) -> dict[Line, Rate] | None:
        """The lines whose tensors pile up. None while the number of tensors has not settled."""
        piles: dict[Line, Rate] = {}
        for line, kind in self.last.tensors.keys() | self.marks[-2].tensors.keys():
            rate = self._tensor_rate((line, kind))
            if rate is None or rate < 0:
                return None
            if rate:
                piles[line] = piles.get(line, 0) + rate
        return piles

    @property
    def bytes_per_iteration(self) -> float:
        before = self.marks[-2]
        return (self.last.held_bytes - before.held_bytes) / (self.last.index - before.index)

    @property
    def steady_bytes(self) -> Rate:
        """As `bytes_per_iteration`, but 0 unless the bytes lie on a straight line."""
        return self._series([mark.held_bytes for mark in self.marks[-3:]]) or 0

    def explains(self, first: LoopMark, second: LoopMark) -> bool:
        """Whether these rates account for all that happened between two marks."""
        length = second.index - first.index
        if second.steps - first.steps != self.steps * length:
            return False
        for key in second.tensors.keys() | self.last.tensors.keys():
            more = second.tensors.get(key, 0) - first.tensors.get(key, 0)
            if more != (self._tensor_rate(key) or 0) * length:
                return False
        for comparison, (gap, _) in first.readings.items():
            change = second.readings[comparison].gap - gap
            rate = self.rate_of(comparison)
            if type(change) is int and rate is not None and change != rate * length:
                return False
        return True

    def _was_passed_over(self, comparison: Hashable) -> bool:
        """Whether an iteration did not make it, as with an `elif`. That hides its rate."""
        readings = [mark.readings.get(comparison) for mark in self.marks]
        return readings[-2] is None or any(a is b is not None for a, b in pairwise(readings))

    def iterations_before(self, comparison: Hashable) -> float:
        """How many iterations can pass before the one in which the comparison's outcome changes."""
        (gap, modulus), rate = self.last.readings[comparison], self.rate_of(comparison)
        if rate is None and any(comparison in mark.hits for mark in self.marks[-3:]):
            return 0  # its counter may just have started again
        if rate is None and type(gap) is int and self._was_passed_over(comparison):
            return 0
        if not rate:
            return inf
        if modulus:
            distance = (-gap if rate > 0 else gap) % modulus or modulus
        elif gap * rate > 0:
            return inf
        else:
            distance = abs(gap)
        # In a stride of several iterations, the reading may be from the first of them.
        return max(0, ceil(distance / abs(float(rate))) - self.stride)


def whole(rate: Rate, iterations: int) -> int:
    return floor(rate * iterations)
