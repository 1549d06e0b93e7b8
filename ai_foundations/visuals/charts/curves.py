"""The course's line and area charts, each with a legend in the order of its lines."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, cycle, pairwise
from typing import TYPE_CHECKING, Any

from ai_foundations.display.numbers import number_text
from ai_foundations.display.palette import TIGHT_COLOUR
from ai_foundations.utils.errors import InputError
from ai_foundations.visuals.arguments import checked_call
from ai_foundations.visuals.charts.axes import LINE, Scale, height, new_chart, scale_for, wrap
from ai_foundations.visuals.components import (
    FAINT_INK,
    GUIDE,
    INK,
    MAX_PARTS,
    TIGHT_NOTE,
    Gpus,
    beside_the_peak,
    colours,
    describe,
    heading,
    limits,
    on_each_gpu,
    tight_bands,
)
from ai_foundations.visuals.timeline import lay_out
from ai_foundations.visuals.units import ValueUnit, labelled, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from ai_foundations.memory import Estimate

_HEIGHT = 210  # points
_MOST_MARKERS = 16
_DASHES = ((4, 2), (1, 1.5), (7, 2, 1, 2), (10, 3), (2, 4), (4, 1, 1, 1, 1, 1))


def _finish(
    figure: "Figure",
    axes: "Axes",
    y: Scale,
    legend: Sequence[tuple[float, Any, str]],
    gpus: Mapping[str, float],
    unit: ValueUnit,
) -> None:
    """Adds the y axis, the GPUs' limits and the legend. Its entries are (height, artist, text)."""
    axes.set_yticks(list(y.ticks), list(y.ticks.values()))
    axes.set_ylabel(wrap(y.title, 32), color=FAINT_INK)
    axes.set(ylim=(y.low, y.high), axisbelow=True)
    axes.tick_params(axis="y", which="both", length=0)
    axes.minorticks_off()
    axes.grid(axis="y", color=GUIDE, linewidth=1)
    entries = list(legend)
    for (name, size), dashes in zip(gpus.items(), cycle(_DASHES)):
        line = axes.axhline(size, color=INK, linewidth=1.3, dashes=dashes)
        entries.append((size, line, f"{name}: {unit.text(size)}"))
    entries.sort(key=lambda entry: entry[0], reverse=True)
    texts = [wrap(text, 24) for _, _, text in entries]
    # The axes grow to be as tall as the legend.
    needed = height(*texts) + len(texts) * LINE / 2
    figure.set_figheight(figure.get_figheight() + max(needed - _HEIGHT, 0) / 72)
    artists = [artist for _, artist, _ in entries]
    axes.legend(artists, texts, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=2)


def _limits_alt(gpus: Mapping[str, float], unit: ValueUnit) -> str:
    return f" Limit: {describe(gpus, unit)}." if gpus else ""


def _x_scale(xs: Sequence[float], title: str, log: bool) -> Scale:
    """The axis for `xs`. A few values, such as batch sizes that double, are their own ticks."""
    scale = scale_for(xs, ValueUnit(""), log)
    if log:
        scale = replace(scale, low=min(xs) / 1.1, high=max(xs) * 1.1)
    gaps = [b - a for a, b in pairwise(sorted(xs))]
    are_apart = log or min(gaps, default=math.inf) > (scale.high - scale.low) / 12
    ticks = (
        {x: number_text(x) for x in sorted(xs)}
        if len(xs) <= _MOST_MARKERS and are_apart
        else scale.ticks
    )
    inside = {at: text for at, text in ticks.items() if scale.low <= at <= scale.high}
    return replace(scale, ticks=inside, title=f"{title} (log scale)" if log else str(title))


@checked_call
def plot_scaling(
    x: Iterable[float],
    series: Mapping[str, Iterable[float]],
    xlabel: str,
    gpu: Gpus = None,
    *,
    title: str = "How memory grows",
    log_x: bool = False,
    log_y: bool = False,
    decimal: bool = False,
    unit: str = "bytes",
) -> "Figure":
    """A line for each of `series`, which hold one value for each of `x`."""
    measure, gpus, xs = ValueUnit(unit, decimal), limits(gpu), numbers(x, "`x`")
    lines = {
        heading(name): sorted(zip(xs, numbers(values, f"`{name}`", len(xs)), strict=True))
        for name, values in labelled(series, "`series`", MAX_PARTS).items()
    }
    ys = [y for points in lines.values() for _, y in points]
    if (log_x and min(xs) <= 0) or (log_y and min(ys) <= 0):
        raise InputError("A log axis cannot show zero or less. Leave out `log_x` or `log_y`.")
    y_scale = scale_for([*ys, *gpus.values()], measure, log_y)
    if log_y:
        y_scale = replace(y_scale, title=f"{y_scale.title}, log scale")
    alt = f"Line chart against {xlabel}, from {number_text(min(xs))} to {number_text(max(xs))}."
    alt += "".join(f" {name}: {_in_words(points, measure)}." for name, points in lines.items())
    alt += _limits_alt(gpus, measure)
    with new_chart(title, alt, _x_scale(xs, xlabel, log_x), _HEIGHT, log_x=log_x) as (figure, axes):
        axes.set_yscale("log" if log_y else "linear")
        legend = []
        for (name, colour), marker in zip(colours(lines).items(), cycle("os^Dv")):
            style = f"-{marker}" if len(xs) <= _MOST_MARKERS else "-"
            across, up = zip(*lines[name], strict=True)
            (line,) = axes.plot(across, up, style, color=colour, lw=2, ms=4.5, clip_on=False)
            legend.append((up[-1], line, f"{name}\n{measure.text(up[-1])}"))
        _finish(figure, axes, y_scale, legend, gpus, measure)
    return figure


def _in_words(points: Sequence[tuple[float, float]], unit: ValueUnit) -> str:
    """How a line runs, in words."""
    first, last = points[0][1], points[-1][1]
    at, lowest = min(points, key=lambda point: point[1])
    dip = (
        f", lowest at {number_text(at)} with {unit.text(lowest)}"
        if lowest < min(first, last)
        else ""
    )
    return f"from {unit.text(first)} to {unit.text(last)}{dip}"


@checked_call
def plot_timeline(
    estimate: "Estimate",
    gpu: Gpus = None,
    *,
    title: str = "Memory over one step",
    decimal: bool = False,
) -> "Figure":
    """What is in memory as a step runs, with its phases named and its peak marked.

    With a known GPU, it is the step on that GPU, on top of what the GPU holds beside tensors.
    With several, it is the step on the first.
    """
    if not isinstance(getattr(estimate, "timeline", None), tuple):
        raise InputError("A timeline needs the result of `ai_foundations.memory.estimate`.")
    verdict = None
    if steps := on_each_gpu(estimate, gpu):
        estimate, verdict = steps[0], steps[0].verdict
    unit, gpus, step = (
        ValueUnit(decimal=decimal),
        limits(gpu),
        lay_out(estimate, beside_the_peak(verdict)),
    )
    phases, palette, bands = step.phases, colours(step.layers), tight_bands([step.top], gpu)
    names = {index + 0.5: phase.capitalize() for index, phase in enumerate(phases)}
    x = Scale(0, len(phases), names, "Order of operations (not to scale in time)")
    alt = step.alt(unit) + _limits_alt(gpus, unit)
    top_text = f"Peak: {unit.text(step.peak.total)}"
    if verdict:
        alt += f" {verdict.headline}."
        if step.beside:
            top_text = f"Needs {unit.text(step.top)}, of which tensors {unit.text(step.peak.total)}"
        top_text = f"{verdict.headline}\n{top_text}"
    note = f"The legend gives sizes at the peak. {TIGHT_NOTE if bands else ''}".strip()
    with new_chart(title, alt, x, _HEIGHT, note=note) as (figure, axes):
        areas = axes.stackplot(step.xs, *step.layers.values(), colors=list(palette.values()), lw=0)
        for boundary in range(1, len(phases)):
            axes.axvline(boundary, color=FAINT_INK, linewidth=0.6)
        for low, high in bands:
            axes.axhspan(low, high, color=TIGHT_COLOUR, linewidth=0, zorder=0)
        axes.tick_params(axis="x", length=0, labelcolor=INK)
        (dot,) = axes.plot(step.peak_x, step.top, "o", color=INK, markersize=5, clip_on=False)
        tops = accumulate(step.at_peak.values())
        legend: list[tuple[float, Any, str]] = [
            (top, area, f"{heading(name)} {unit.text(size)}")
            for (name, size), area, top in zip(step.at_peak.items(), areas, tops, strict=True)
        ]
        legend = [(step.top, dot, top_text), *reversed(legend)]
        _finish(figure, axes, scale_for([step.top, *gpus.values()], unit), legend, gpus, unit)
    return figure
