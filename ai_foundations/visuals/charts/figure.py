"""A matplotlib figure that shows itself in a notebook, in any theme and with alt text.

On the page a chart is transparent, and its text and lines are a grey that can be read on white
and on black. A style then paints them in the page's own text colour, through a mask. So no theme
is named, and the chart is still legible where styles are removed, as in an untrusted notebook.
"""

import base64
import zlib
from contextlib import AbstractContextManager
from io import BytesIO
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image, ImageColor

from ai_foundations.display.templates import render
from ai_foundations.visuals.components import FAINT_INK, INK

DPI = 144
_CSS_PIXELS_PER_INCH = 96
_GREY = (114, 121, 133)
# How strongly each ink is painted over. Black is for what a user has added to the chart.
_STRENGTHS = {INK: 1.0, FAINT_INK: 0.5, "#000000": 1.0}
_MASK_LEVELS = 4
_STYLE = {
    "text.parse_math": False,  # a `$` is just a `$`
    "text.color": INK,
    "axes.edgecolor": FAINT_INK,
    "xtick.color": FAINT_INK,
    "ytick.color": FAINT_INK,
    "legend.frameon": False,
    "legend.handlelength": 0.9,
    "legend.columnspacing": 1.2,
    "figure.constrained_layout.w_pad": 0.1,
    "figure.constrained_layout.h_pad": 0.1,
}


def usual_style() -> AbstractContextManager[None]:
    """Sets the learner's matplotlib style aside for a while, in favour of the course's."""
    return matplotlib.style.context(["default", _STYLE])


def _drawn(figure: Figure) -> Image.Image:
    """The figure's pixels. Only our own charts are known to do without their background."""
    is_ours, drawn = isinstance(figure, Chart), BytesIO()
    # An uncompressed TIFF costs no time to write and read back. The box overrides a "tight" style.
    figure.savefig(
        drawn,
        format="tiff",
        dpi=DPI,
        transparent=is_ours,
        facecolor="none" if is_ours else "auto",
        bbox_inches=figure.bbox_inches,
    )
    return Image.open(drawn).convert("RGBA")


def _png(picture: Image.Image) -> str:
    packed = BytesIO()
    picture.save(packed, "png")
    return base64.b64encode(packed.getvalue()).decode("ascii")


def _opaque(picture: Image.Image) -> str:
    """The picture on white, with few colours to keep notebooks small."""
    flat = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    return _png(flat.quantize(128, Image.Quantize.MAXCOVERAGE))


def _grey_and_mask(picture: Image.Image) -> tuple[str, str]:
    """The picture with its ink turned grey, and a mask that is opaque where the ink is."""
    pixels = np.array(picture).reshape(-1, 4)
    levels = np.zeros(len(pixels), np.uint8)
    painted = np.flatnonzero(pixels[:, 3])
    red, green, blue = pixels[painted, :3].T.astype(np.int16)
    for ink, strength in _STRENGTHS.items():
        r, g, b = ImageColor.getrgb(ink)[:3]
        inked = painted[abs(red - r) + abs(green - g) + abs(blue - b) <= 6]  # allows for rounding
        pixels[inked, :3] = _GREY
        levels[inked] = np.rint(pixels[inked, 3] / 255 * strength * (_MASK_LEVELS - 1))
    grey = Image.frombytes("RGBA", picture.size, pixels.tobytes())
    mask = Image.frombytes("P", picture.size, levels.tobytes())
    alphas = np.linspace(0, 255, _MASK_LEVELS, dtype=int)
    mask.putpalette([int(value) for alpha in alphas for value in (0, 0, 0, alpha)], "RGBA")
    return _png(grey.quantize(128, Image.Quantize.FASTOCTREE)), _png(mask)


def alt_text(figure: Figure) -> str:
    """What the figure shows, in words."""
    return getattr(figure, "alt", "A chart")


def _html(figure: Figure, picture: Image.Image) -> str:
    alt, width = alt_text(figure), round(figure.get_figwidth() * _CSS_PIXELS_PER_INCH)
    if not isinstance(figure, Chart):
        return render(__file__, "picture", _opaque(picture), alt, width)
    grey, mask = _grey_and_mask(picture)
    name = f"ai-foundations-chart-{zlib.crc32(mask.encode()):x}"
    return render(__file__, "inked_picture", grey, alt, width, mask, name)


def as_html(figure: Figure) -> str:
    """Any figure as a picture with alt text."""
    return _html(figure, _drawn(figure))


def bundle(figure: Figure) -> dict[str, str]:
    """Any figure in the forms that notebooks show. JupyterLab takes alt text from HTML only."""
    picture = _drawn(figure)
    html = _html(figure, picture)
    return {"text/plain": alt_text(figure), "text/html": html, "image/png": _opaque(picture)}


class Chart(Figure):
    """A figure with `alt`, which says in words what it shows."""

    alt = ""

    def settle_layout(self) -> None:
        """Lays the chart out for good. Otherwise matplotlib does so again for every drawing."""
        if isinstance(engine := self.get_layout_engine(), ConstrainedLayoutEngine):
            engine.execute(self)
            self.set_layout_engine(None)

    def draw(self, renderer: RendererBase) -> None:
        # Fonts and ticks are settled only now, and the layout counted on the usual ones.
        with usual_style():
            super().draw(renderer)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
        return bundle(self), {"image/png": {"alt": self.alt}}
