"""The course's bar charts. Sizes go in as bytes."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from ai_foundations.display.numbers import number_text
from ai_foundations.display.palette import NEUTRAL
from ai_foundations.utils.errors import InputError
from ai_foundations.visuals.arguments import checked_call
from ai_foundations.visuals.charts.rows import MAX_ROWS, BarRow, Piece, draw_rows, stack
from ai_foundations.visuals.components import (
    OTHER_COLOURS,
    Gpus,
    Parts,
    colours,
    heading,
    mentioned_colour,
    need_text,
    needed_sizes,
    on_each_gpu,
    sizes,
    total_text,
)
from ai_foundations.visuals.units import ValueUnit, labelled, number, numbers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Source = Literal["traced", "gpu"]
_MAX_FORMULAS = 4
_SOURCES = {
    "traced": ("Traced", "Traced: PyTorch's allocations, counted on fake tensors with no GPU."),
    "gpu": ("Run on a GPU", "Run on a GPU: what PyTorch allocated on a real card."),
}


def _source(source: str) -> tuple[str, str]:
    """The label of a measured bar, and the note that says what it is."""
    if not isinstance(source, str) or source not in _SOURCES:
        raise InputError(f'`source` must be "traced" or "gpu", not {source!r}.')
    return _SOURCES[source]


def _totals(
    label: str, parts: Any, what: str, gpu: Gpus, unit: ValueUnit
) -> list[tuple[str, dict[str, float], str]]:
    """The label, the parts and the text of a stacked bar. An estimate has one for each GPU."""
    if steps := on_each_gpu(parts, gpu):
        labels = [f"{label} on {step.gpu}" for step in steps] if len(steps) > 1 else [label]
        return [
            (name, needed_sizes(step), need_text(step, unit))
            for name, step in zip(labels, steps, strict=True)
        ]
    given = sizes(parts, what)
    return [(label, given, total_text(sum(given.values()), gpu, unit))]


def _rows(data: Any, what: str, unit: ValueUnit, gpu: Gpus = None) -> list[BarRow]:
    """A plain bar for each number in `data`, and a stacked one for each set of parts."""
    entries = labelled(data, what, MAX_ROWS)
    stacks = {
        label: _totals(heading(label), value, f"`{label}`", gpu, unit)
        for label, value in entries.items()
        if isinstance(value, Mapping) or hasattr(value, "components")
    }
    palette = colours(
        name for totals in stacks.values() for _, parts, _ in totals for name in parts
    )
    rows = []
    for label, value in entries.items():
        if label in stacks:
            rows += [
                BarRow(name, stack(parts, palette), text) for name, parts, text in stacks[label]
            ]
        else:
            colour = NEUTRAL if stacks else colours([label])[label]
            size = number(value, f"`{label}`", 0 if unit.name == "bytes" else -math.inf)
            rows.append(
                BarRow(heading(label), [Piece(0, size, colour)], total_text(size, gpu, unit))
            )
    return rows


@checked_call
def plot_breakdown(
    parts: Parts, gpu: Gpus = None, *, title: str = "Where the memory goes", decimal: bool = False
) -> "Figure":
    """A bar for each component, then their total against the GPU's limit.

    With several GPUs, an estimate's components are those on the first.
    """
    unit = ValueUnit(decimal=decimal)
    totals = _totals("Total", parts, "`parts`", gpu, unit)
    palette = colours(name for _, each, _ in totals for name in each)
    rows = [
        BarRow(name, [Piece(0, size, palette[name])], unit.text(size))
        for name, size in totals[0][1].items()
    ]
    for label, each, text in totals:
        rows.append(BarRow(label, stack(each, palette), text, bold=True, starts_group=True))
    return draw_rows(rows, title, unit, gpu)


@checked_call
def plot_comparison(
    setups: "Mapping[str, Parts | float]",
    gpu: Gpus = None,
    *,
    title: str = "Memory side by side",
    decimal: bool = False,
) -> "Figure":
    """A stacked bar for each set-up, against the GPU's limit."""
    unit = ValueUnit(decimal=decimal)
    return draw_rows(_rows(setups, "`setups`", unit, gpu), title, unit, gpu)


@checked_call
def plot_bars(
    values: Mapping[str, float | Mapping[str, float]],
    unit: str,
    *,
    title: str = "",
    log: bool = False,
) -> "Figure":
    """A bar for each value, in any `unit`. A dict in place of a number is stacked."""
    rows = _rows(values, "`values`", ValueUnit(unit))
    if log and any(len(row.pieces) > 1 or row.pieces[0].end < 0 for row in rows):
        raise InputError("A log axis cannot show stacked or negative bars. Leave out `log=True`.")
    note = "The axis is logarithmic: equal steps along it are equal factors." if log else ""
    return draw_rows(rows, title, ValueUnit(unit), None, note=note, log=log)


@checked_call
def plot_waterfall(
    steps: Mapping[str, float],
    gpu: Gpus = None,
    *,
    title: str = "Term by term",
    total: str = "Total",
    measured: float | None = None,
    source: Source = "traced",
    decimal: bool = False,
) -> "Figure":
    """A waterfall chart: the first of `steps`, each later change, and the total."""
    unit = ValueUnit(decimal=decimal)
    rows: list[BarRow] = []
    reached = 0.0
    for label, value in labelled(steps, "`steps`", MAX_ROWS).items():
        change = number(value, f"`{label}`")
        piece = Piece(reached, reached + change, mentioned_colour(label) if rows else NEUTRAL)
        sign = "−" if change < 0 else "+" if rows else ""
        rows.append(BarRow(heading(label), [piece], sign + unit.text(abs(change))))
        reached += change
    value = total_text(reached, gpu, unit)
    rows.append(BarRow(total, [Piece(0, reached, NEUTRAL)], value, bold=True, starts_group=True))
    note = ""
    if measured is not None:
        label, note = _source(source)
        size = number(measured, "`measured`", least=0)
        rows.append(BarRow(label, [Piece(0, size, NEUTRAL)], unit.text(size), bold=True))
    return draw_rows(rows, title, unit, gpu, note=note)


def _error(predicted: float, measured: float) -> str:
    percent = abs(predicted / measured - 1) * 100
    if percent < 0.05:
        return "matches"
    if percent >= 900:
        return f"{number_text(predicted / measured)}× as much"
    return f"{percent:.{1 if percent < 10 else 0}f}% {'high' if predicted > measured else 'low'}"


@checked_call
def plot_against_measurements(
    formulas: Mapping[str, Iterable[float]],
    measured: Mapping[str, float],
    *,
    source: Source,
    title: str = "Formula against measurement",
    decimal: bool = False,
) -> "Figure":
    """For each case in `measured`, what was measured and how far off each formula is."""
    unit, (kind, note) = ValueUnit(decimal=decimal), _source(source)
    cases = labelled(measured, "`measured`", MAX_ROWS // 2)
    predictions = {
        name: numbers(values, f"`{name}`", len(cases))
        for name, values in labelled(formulas, "`formulas`", _MAX_FORMULAS).items()
    }
    rows = []
    for index, (case, value) in enumerate(cases.items()):
        size = number(value, f"The measurement of `{case}`", least=1)
        text = f"{unit.text(size)}, {kind[0].lower()}{kind[1:]}"
        rows.append(
            BarRow(case, [Piece(0, size, NEUTRAL)], text, bold=True, starts_group=index > 0)
        )
        for (name, values), colour in zip(predictions.items(), OTHER_COLOURS[1:], strict=False):
            text = f"{unit.text(values[index])}, {_error(values[index], size)}"
            rows.append(BarRow(name, [Piece(0, values[index], colour)], text))
    return draw_rows(rows, title, unit, None, note=note)
