"""An estimate's timeline as stacked layers, for the chart and the explorer to draw."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import TYPE_CHECKING

from ai_foundations.display.palette import COMPONENT_COLOURS
from ai_foundations.visuals.components import describe, sizes
from ai_foundations.visuals.units import ValueUnit

if TYPE_CHECKING:
    from ai_foundations.memory import Estimate, Point

# A peak lasts for one operation. It is drawn this wide, and this far from the edges of its phase.
_PEAK_WIDTH, _PEAK_MARGIN = 0.16, 0.06


@dataclass(frozen=True)
class StepLayout:
    """Each phase is one unit wide. A layer holds a component's bytes at each of `xs`."""

    phases: list[str]
    xs: list[float]
    layers: dict[str, list[int]]
    peak: "Point"
    peak_x: float
    beside: Mapping[str, int]  # the lowest layers: what a GPU holds beside the tensors

    @property
    def at_peak(self) -> dict[str, int]:
        """The size of each layer at the peak."""
        parts = {**self.beside, **self.peak.components}
        return {name: parts.get(name, 0) for name in self.layers}

    @property
    def top(self) -> int:
        return self.peak.total + sum(self.beside.values())

    def alt(self, unit: ValueUnit) -> str:
        need = f" With {describe(self.beside, unit)}, it needs {unit.text(self.top)}."
        return (
            f"Area chart of memory through {', '.join(self.phases)}. The peak is "
            f"{unit.text(self.peak.total)}, in {self.peak.phase}: "
            f"{describe(sizes(self.peak), unit)}.{need if self.beside else ''}"
        )


def _places(totals: list[int], highest: int) -> list[float]:
    """Where each point of a phase stands, from 0 to 1. A large change gets more room."""
    gaps = [1 / len(totals) + abs(b - a) / highest for a, b in pairwise(totals)]
    *places, width = accumulate([0.5 / len(totals), *gaps, 0.5 / len(totals)])
    return [place / width for place in places]


def _widened(places: list[float], top: int) -> list[float]:
    """`places` with one more, so that the point at index `top` becomes a flat stretch."""
    rest = 1 - _PEAK_WIDTH - 2 * _PEAK_MARGIN
    start = places[top] * rest + _PEAK_MARGIN
    return [
        *(place * rest for place in places[:top]),
        start,
        start + _PEAK_WIDTH,
        *(1 - (1 - place) * rest for place in places[top + 1 :]),
    ]


def lay_out(estimate: "Estimate", beside: Mapping[str, int]) -> StepLayout:
    """The step from left to right, with the components that never change at the bottom."""
    phases: list[str] = []
    placed: list[tuple[float, Point]] = []
    for phase, group in groupby(estimate.timeline, key=lambda point: point.phase):
        points = list(group)
        totals = [point.total for point in points]
        places = _places(totals, estimate.peak_bytes)
        if phase == estimate.peak_phase:
            top = totals.index(max(totals))
            peak, places = points[top], _widened(places, top)
            peak_x = len(phases) + places[top] + _PEAK_WIDTH / 2
            points.insert(top, peak)
        placed += [(len(phases) + x, point) for x, point in zip(places, points, strict=True)]
        phases.append(phase)
    placed = [(0, placed[0][1]), *placed, (len(phases), placed[-1][1])]
    layers = {name: [p.components.get(name, 0) for _, p in placed] for name in COMPONENT_COLOURS}
    order = sorted(layers, key=lambda name: len(set(layers[name])) > 1)
    used = {name: [size] * len(placed) for name, size in reversed(list(beside.items()))}
    used |= {name: layers[name] for name in order if any(layers[name])}
    return StepLayout(phases, [x for x, _ in placed], used, peak, peak_x, beside)
