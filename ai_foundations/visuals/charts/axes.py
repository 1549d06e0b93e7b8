"""The frame that every chart shares: its title, its style and the ticks of its axes."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ai_foundations.display.numbers import number_text
from ai_foundations.visuals.components import FAINT_INK, INK
from ai_foundations.visuals.units import ValueUnit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ai_foundations.visuals.charts.figure import Chart

WIDTH, LINE = 560, 13  # points: across a chart, and down a line of text
_MOST_LINES = 4


def wrap(text: str, columns: int) -> str:
    """`text` in lines as wide as `columns` small letters, cut short if it is very long."""
    capitals = sum(map(str.isupper, text)) / max(len(text), 1)
    columns = round(columns / (1 + capitals**2))  # a line of capitals is up to twice as wide
    lines = [line for part in text.splitlines() for line in textwrap.wrap(part, columns)]
    return "\n".join(lines[:_MOST_LINES]) + ("…" if len(lines) > _MOST_LINES else "")


def height(*texts: str) -> int:
    """The points that `texts` take, one under another."""
    return LINE * sum(len(text.splitlines()) for text in texts)


@dataclass(frozen=True)
class Scale:
    """An axis from `low` to `high`, with a label for each tick."""

    low: float
    high: float
    ticks: dict[float, str]
    title: str


def scale_for(values: Iterable[float], unit: ValueUnit, log: bool = False) -> Scale:
    """An axis that holds all of `values`, with ticks that are round numbers of `unit`."""
    from matplotlib.ticker import LogLocator, MaxNLocator

    held = [value for value in values if value > 0 or not log] or [1.0]
    largest = max(map(abs, held))
    divisor = unit.scale(largest)[0]
    if log:
        low, high = min(held) / 2, max(held) * 1.5
        steps = (1, 2, 5) if math.log10(high / low) < 2 else (1,)
        marks = LogLocator(subs=steps, numticks=6).tick_values(low / divisor, high / divisor)
    else:
        low, high = min(0, *held) * 1.04, max(0, *held) * 1.04 if largest else divisor
        marks = MaxNLocator(6, steps=[1, 2, 5]).tick_values(low / divisor, high / divisor)
    ticks = {mark * divisor: number_text(mark) for mark in marks if low <= mark * divisor <= high}
    return Scale(low, high, ticks, unit.axis_title(largest))


def _thin_out_ticks(axes: "Axes") -> None:
    """Drops each tick whose label would touch the one before it."""
    kept, taken = {}, -math.inf
    for label in axes.get_xticklabels():
        box = label.get_window_extent().padded(4)
        if box.x0 > taken:
            kept[label.get_position()[0]], taken = label.get_text(), box.x1
    axes.set_xticks(list(kept), list(kept.values()))


@contextmanager
def new_chart(
    title: str, alt: str, x: Scale, room: float, *, log_x: bool = False, note: str = ""
) -> Iterator[tuple["Chart", "Axes"]]:
    """A figure to draw in. `room` is its height in points, apart from the title and the x axis."""
    from ai_foundations.visuals.charts.figure import Chart, usual_style

    heading, caption = wrap(title, 68), "\n".join([wrap(x.title, 46), wrap(note, 46)]).strip()
    size = (WIDTH / 72, (room + 1.2 * height(heading) + height(caption) + 4 * LINE) / 72)
    with usual_style():
        figure = Chart(size, facecolor="white", layout="constrained")
        figure.alt = f"{title}. {alt}" if title else alt
        figure.suptitle(heading, x=0.015, ha="left", weight="bold", color=INK)
        axes = figure.add_subplot(xscale="log" if log_x else "linear")
        axes.set_xticks(list(x.ticks), list(x.ticks.values()))
        axes.set_xlim(x.low, x.high)
        axes.set_xlabel(caption, color=FAINT_INK)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.minorticks_off()
        yield figure, axes
        figure.settle_layout()
        _thin_out_ticks(axes)
