"""Drawing rows of horizontal bars, each with its label on the left and its value on the right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from ai_foundations.display.palette import TIGHT_COLOUR
from ai_foundations.visuals.charts.axes import LINE, height, new_chart, scale_for, wrap
from ai_foundations.visuals.components import (
    GUIDE,
    INK,
    TIGHT_NOTE,
    Gpus,
    describe,
    ink_on,
    limits,
    tight_bands,
)
from ai_foundations.visuals.units import ValueUnit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_ROWS = 60
_BAR, _STACKED_BAR, _GAP = 16, 28, 7  # points


@dataclass(frozen=True)
class Piece:
    """A stretch of a bar. Only the pieces of a stacked bar have a name."""

    start: float
    end: float
    colour: str
    name: str = ""


@dataclass(frozen=True)
class BarRow:
    """One bar. A total is `bold`."""

    label: str
    pieces: Sequence[Piece]
    value: str
    bold: bool = False
    starts_group: bool = False

    @property
    def thickness(self) -> int:
        return _STACKED_BAR if any(piece.name for piece in self.pieces) else _BAR

    @property
    def texts(self) -> tuple[str, str]:
        """What is written to the left and to the right of the bar."""
        return wrap(self.label, 26), wrap(self.value, 22)


def stack(sizes: Mapping[str, float], colours: Mapping[str, str]) -> list[Piece]:
    """Pieces laid end to end."""
    edges = pairwise(accumulate(sizes.values(), initial=0.0))
    return [Piece(*ends, colours[name], name) for name, ends in zip(sizes, edges, strict=True)]


def _alt(rows: Sequence[BarRow], gpus: Mapping[str, float], unit: ValueUnit) -> str:
    sentences = ["Bar chart"]
    for row in rows:
        parts = describe({p.name: p.end - p.start for p in row.pieces if p.name}, unit)
        value = row.value.strip().replace("\n", ", ")
        sentences.append(f"{row.label}: {value}" + (f" ({parts})" if parts else ""))
    sentences += [f"{name} offers {unit.text(size)}" for name, size in gpus.items()]
    return ". ".join(sentences) + "."


def _middles(rows: Sequence[BarRow]) -> tuple[list[float], float]:
    """How many points down the middle of each row is, and how many all the rows take."""
    middles, filled = [], 0.0
    for row in rows:
        room = max(row.thickness, *map(height, row.texts)) + _GAP
        filled += room + (_GAP if row.starts_group else 0)
        middles.append(filled - room / 2)
    return middles, filled


def _label_rows(axes: "Axes", rows: Sequence[BarRow], middles: Sequence[float]) -> None:
    values = axes.secondary_yaxis("right")
    values.spines["right"].set_visible(False)
    for column, side in enumerate((axes, values)):
        side.set_yticks(middles, [row.texts[column] for row in rows], color=INK)
        side.tick_params(axis="y", length=0, pad=_GAP)
        for label, row in zip(side.get_yticklabels(), rows, strict=True):
            label.set(fontweight="bold" if row.bold else "normal", verticalalignment="center")


def _draw_limits(axes: "Axes", flags: Mapping[str, float]) -> None:
    """A labelled line at each limit. Larger limits have higher labels, so no line crosses one."""
    raised = 4
    for flag in sorted(flags, key=flags.__getitem__):
        axes.axvline(flags[flag], color=INK, linewidth=1.3, linestyle=(0, (4, 2)))
        axes.annotate(
            flag,
            (flags[flag], 1),
            (0, raised),
            axes.get_xaxis_transform(),
            "offset points",
            {"arrowstyle": "-", "color": INK, "relpos": (1, 0), "shrinkA": 0, "shrinkB": 0},
            ha="right",
            va="bottom",
        )
        raised += height(flag)


def _name_piece(
    axes: "Axes", piece: Piece, y: float, lines: Sequence[float], unit: ValueUnit
) -> None:
    """Writes a piece's name on it, clear of the `lines`, if there is room."""
    cuts = [piece.start, *sorted(x for x in lines if piece.start < x < piece.end), piece.end]
    start, end = max(pairwise(cuts), key=lambda ends: ends[1] - ends[0])
    (left, _), (right, _) = axes.transData.transform([(start, y), (end, y)])
    name, size = " ".join(piece.name.split())[:80], unit.text(piece.end - piece.start)
    label = axes.text((start + end) / 2, y, "", ha="center", va="center", size=8.5)
    for text in (f"{name}\n{size}", f"{name}\n{size.removesuffix(f' {unit.name}')}", name):
        label.set(text=text, color=ink_on(piece.colour))
        if label.get_window_extent().width + 6 <= right - left:
            return
    label.remove()


def _add_legend(figure: "Figure", legend: Mapping[str, str], columns: int) -> None:
    from matplotlib.patches import Patch

    patches = [Patch(facecolor=colour) for colour in legend.values()]
    figure.legend(patches, legend, loc="outside lower left", ncols=columns)


def draw_rows(
    rows: Sequence[BarRow],
    title: str,
    unit: ValueUnit,
    gpu: Gpus,
    *,
    note: str = "",
    log: bool = False,
) -> "Figure":
    """The chart of `rows`, with a line at each GPU's limit and `note` underneath."""
    gpus, bands = limits(gpu), tight_bands((row.pieces[-1].end for row in rows), gpu)
    note = f"{note} {TIGHT_NOTE}".lstrip() if bands else note
    ends = [end for row in rows for piece in row.pieces for end in (piece.start, piece.end)]
    scale = scale_for([*ends, *gpus.values()], unit, log)
    middles, bottom = _middles(rows)
    flags = {wrap(f"{name}: {unit.text(size)}", 32): size for name, size in gpus.items()}
    named = [(p, y) for row, y in zip(rows, middles, strict=True) for p in row.pieces if p.name]
    is_on_a_row = {piece.name for piece, _ in named} <= {row.label for row in rows}
    legend = {} if is_on_a_row else {wrap(piece.name, 26): piece.colour for piece, _ in named}
    columns = max(84 // (max((len(piece.name) for piece, _ in named), default=0) + 5), 2)
    legend_rows = -(-len(legend) // columns)
    room = bottom + height(*flags) + legend_rows * (max(map(height, ["", *legend])) + LINE / 2)
    alt = f"{note} {_alt(rows, gpus, unit)}".lstrip()

    with new_chart(title, alt, scale, room, log_x=log, note=note) as (figure, axes):
        axes.set_ylim(bottom, 0)
        axes.hlines(middles, scale.low, scale.high, color=GUIDE, linewidth=0.8, zorder=0)
        for row, y in zip(rows, middles, strict=True):
            pieces = [piece for piece in row.pieces if piece.end != piece.start]
            spans = [(max(p.start, scale.low), p.end - max(p.start, scale.low)) for p in pieces]
            band = (y - row.thickness / 2, row.thickness)
            axes.broken_barh(spans, band, facecolors=[p.colour for p in pieces], linewidth=0)
        for low, high in bands:
            axes.axvspan(low, high, color=TIGHT_COLOUR, linewidth=0, zorder=0)
        _label_rows(axes, rows, middles)
        _draw_limits(axes, flags)
        if legend:
            _add_legend(figure, legend, columns)
        figure.settle_layout()  # only then is it known how wide each piece is
        for piece, y in named:
            _name_piece(axes, piece, y, list(gpus.values()), unit)
    return figure
