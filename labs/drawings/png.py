"""Turns a drawing into a small PNG that carries its alt text."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from labs.drawings.kit import DPI, SHEET, Canvas

SCALE = 2  # pixels in the file for each CSS pixel on the page
# Averaging hard edges from a larger picture leaves few shades, which compress well.
SUPERSAMPLING = 2
MARGIN = 10  # CSS pixels of sheet around the drawing


def write_png(drawing: Callable[[], Canvas], folder: Path) -> Path:
    """Writes NAME.png, with the function's docstring as its `Description`. Returns the path."""
    large = io.BytesIO()
    drawing().figure.savefig(large, dpi=DPI * SCALE * SUPERSAMPLING, facecolor=SHEET)
    sheet = ImageOps.expand(Image.open(large).reduce(SUPERSAMPLING), MARGIN * SCALE, SHEET)
    image = _with_palette(sheet)
    chunks = PngInfo()
    chunks.add_text("Description", " ".join((drawing.__doc__ or "").split()))
    path = folder / f"{drawing.__name__}.png"
    image.save(path, pnginfo=chunks, optimize=True)
    return path


def _with_palette(image: Image.Image) -> Image.Image:
    """The RGBA image in its 256 most common colours. Pillow's `quantize` would shift them."""
    packed = np.asarray(image).view(np.uint32).ravel()
    unique, pixels, counts = np.unique(packed, return_inverse=True, return_counts=True)
    colours = unique.view(np.uint8).reshape(-1, 4)
    palette = colours[np.argsort(-counts, kind="stable")[:256]]
    distances = np.square(colours[:, None].astype(int) - palette).sum(axis=2)
    nearest = distances.argmin(axis=1).astype(np.uint8)
    result = Image.frombytes("P", image.size, nearest[pixels].tobytes())
    result.putpalette(palette.tobytes(), "RGBA")
    return result
