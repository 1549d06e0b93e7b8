"""The colours and shapes that all drawings share. Lengths are CSS pixels, from the top left."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, Polygon

from ai_foundations.display.palette import COMPONENT_COLOURS

Point = tuple[float, float]
Align = Literal["left", "center", "right"]

WIDTH = 700
DPI = 72  # makes matplotlib's point one CSS pixel
SMALL, NORMAL, LARGE = 13, 14, 15  # sizes of text


def tint(colour: str) -> str:
    """A pale, opaque form of the colour."""
    red, green, blue = (0.32 * channel + 0.68 for channel in to_rgb(colour))
    return to_hex((red, green, blue))


WEIGHTS = COMPONENT_COLOURS["weights"]
GRADIENTS = COMPONENT_COLOURS["gradients"]
OPTIMIZER = COMPONENT_COLOURS["optimizer"]
ACTIVATIONS = COMPONENT_COLOURS["activations"]
LOGITS = COMPONENT_COLOURS["logits"]
KV_CACHE = COMPONENT_COLOURS["kv_cache"]
TEMPORARY = COMPONENT_COLOURS["temporary"]
INPUTS = COMPONENT_COLOURS["inputs"]

# No one colour of text stands out on both a light and a dark page, so a drawing has its own sheet.
SHEET = "#F1F3F6"
INK = "#0B0D10"
GREY = "#646B78"  # for lines
# For things that are no component of memory.
SLATE = "#465063"
PAPER = "#D3D8E0"
VIOLET = "#6B5CA5"
SAND = "#E8D7AE"

_DASHES = (0, (3, 2.5))


def _ink_on(fill: str | None) -> str:
    """The colour of text that is easiest to read on this fill."""
    return "#FFFFFF" if fill in (WEIGHTS, INPUTS, SLATE, VIOLET) else INK


@dataclass(frozen=True)
class Box:
    """A rectangle, with the middle of each side as a point for arrows to meet."""

    x: float
    y: float
    width: float
    height: float

    @property
    def centre(self) -> Point:
        return self.x + self.width / 2, self.y + self.height / 2

    @property
    def left(self) -> Point:
        return self.x, self.centre[1]

    @property
    def right(self) -> Point:
        return self.x + self.width, self.centre[1]

    @property
    def top(self) -> Point:
        return self.centre[0], self.y

    @property
    def bottom(self) -> Point:
        return self.centre[0], self.y + self.height


class Canvas:
    """One drawing. Whatever is drawn later lies on top, and text lies on top of all shapes."""

    def __init__(self, height: int) -> None:
        self.figure = Figure(figsize=(WIDTH / DPI, height / DPI), dpi=DPI)
        self._axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(height, 0))
        self._axes.set_axis_off()

    def text(
        self,
        x: float,
        y: float,
        words: str,
        align: Align = "center",
        *,
        size: int = NORMAL,
        bold: bool = False,
        code: bool = False,
        on: str | None = None,
    ) -> None:
        """Writes lines of text around the height `y`. `on` is the fill that they lie on."""
        lines = words.splitlines()
        for index, line in enumerate(lines):
            baseline = y + size * (0.36 + 1.3 * (index - (len(lines) - 1) / 2))
            self._axes.text(
                x,
                baseline,
                line,
                horizontalalignment=align,
                fontsize=size,
                fontfamily="DejaVu Sans Mono" if code else "DejaVu Sans",
                fontweight="bold" if bold else "normal",
                color=_ink_on(on),
                antialiased=False,
            )

    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        fill: str | None,
        label: str = "",
        note: str = "",
        *,
        radius: float = 4,
    ) -> Box:
        """A filled box. With no fill it is dashed, for what is not in memory.

        A label with a note under it is set in bold.
        """
        box = Box(x, y, width, height)
        if fill is None:  # a little smaller, so that the dashes of neighbours stay apart
            self._rectangle(Box(x + 1, y + 1, width - 2, height - 2), radius, dashed=True)
        else:
            self._rectangle(box, radius, fill, outlined=False)
        middle_x, middle_y = box.centre
        self.text(
            middle_x, middle_y - 9.5 * len(note.splitlines()), label, bold=bool(note), on=fill
        )
        self.text(middle_x, middle_y + 10.5, note, size=SMALL, on=fill)
        return box

    def frame(self, x: float, y: float, width: float, height: float) -> Box:
        """A solid outline around things that belong together."""
        box = Box(x, y, width, height)
        self._rectangle(box, 7)
        return box

    def heading(self, x: float, width: float, words: str) -> None:
        """The title bar of a panel, at the top of the drawing."""
        bar = self.box(x, 2, width, 28, SLATE)
        self.text(*bar.centre, words, bold=True, on=SLATE)

    def plus(self, x: float, y: float) -> Box:
        """The round sign for adding two results."""
        return self.box(x - 11, y - 11, 22, 22, PAPER, "+", radius=11)

    def key(self, x: float, y: float, fill: str | None, words: str) -> None:
        """One entry of a legend."""
        self.box(x, y - 8, 16, 16, fill, radius=3)
        self.text(x + 23, y, words, "left")

    def polygon(self, points: Sequence[Point], fill: str) -> None:
        self._axes.add_patch(Polygon(points, facecolor=fill, linewidth=0, antialiased=False))

    def line(self, *points: Point, colour: str = GREY, dashed: bool = False) -> None:
        xs, ys = zip(*points, strict=True)
        line = Line2D(xs, ys, color=colour, linewidth=1 if dashed else 1.5, antialiased=False)
        line.set(linestyle=_DASHES if dashed else "solid", solid_capstyle="butt", zorder=1)
        self._axes.add_line(line)

    def arrow(self, *points: Point, colour: str = GREY) -> None:
        """A line through the points, with its head on the last."""
        before, tip = complex(*points[-2]), complex(*points[-1])
        forward = (tip - before) / abs(tip - before)
        base = tip - 8 * forward
        self.line(*points[:-1], (base.real, base.imag), colour=colour)
        corners = (tip, base + 4j * forward, base - 4j * forward)
        self.polygon([(corner.real, corner.imag) for corner in corners], colour)

    def bracket(self, left: float, right: float, y: float, words: str, *, above: bool) -> None:
        """Names the stretch from `left` to `right`, from above or from below."""
        away = -1 if above else 1
        self.line((left, y), (left, y + 5 * away), (right, y + 5 * away), (right, y))
        self.text((left + right) / 2, y + 18 * away, words)

    def _rectangle(
        self,
        box: Box,
        radius: float,
        fill: str | None = None,
        *,
        outlined: bool = True,
        dashed: bool = False,
    ) -> None:
        patch = FancyBboxPatch(
            (box.x, box.y),
            box.width,
            box.height,
            boxstyle=f"round,pad=0,rounding_size={radius}",
            facecolor=fill or "none",
            edgecolor=GREY if outlined else "none",
            linewidth=1 if dashed else 1.5,
            linestyle=_DASHES if dashed else "solid",
            antialiased=False,
        )
        self._axes.add_patch(patch)
