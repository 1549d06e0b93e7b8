"""The committed drawings are current, small, and readable on a light and a dark page."""

import inspect
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from PIL import Image

from labs.drawings import DRAWINGS
from labs.drawings.png import MARGIN, write_png

FOLDER = Path(__file__).parents[2] / "labs" / "drawings"
each_drawing = pytest.mark.parametrize("drawing", DRAWINGS, ids=lambda drawing: drawing.__name__)


def committed(drawing):
    return FOLDER / f"{drawing.__name__}.png"


def on_page(path, colour):
    with Image.open(path) as image:
        page = Image.new("RGBA", image.size, colour)
        return Image.alpha_composite(page, image.convert("RGBA")).convert("RGB")


def contrast(first, second):
    """WCAG's contrast ratio of two colours, each given as three values from 0 to 1."""
    rgb = np.array([first, second])
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    darker, lighter = sorted(linear @ [0.2126, 0.7152, 0.0722])
    return (lighter + 0.05) / (darker + 0.05)


def labels(drawing):
    """Each line of text, with the rectangle that it takes in CSS pixels, from the bottom left."""
    figure = drawing().figure
    renderer = FigureCanvasAgg(figure).get_renderer()
    return [(text, text.get_window_extent(renderer)) for text in figure.axes[0].texts]


def test_the_folder_has_one_picture_for_each_drawing():
    assert set(FOLDER.glob("*.png")) == {committed(drawing) for drawing in DRAWINGS}


@each_drawing
def test_the_picture_carries_the_current_alt_text(drawing):
    with Image.open(committed(drawing)) as image:
        assert image.text["Description"] == inspect.getdoc(drawing).replace("\n", " ")


@each_drawing
def test_the_picture_is_small(drawing):
    assert committed(drawing).stat().st_size < 30_000
    with Image.open(committed(drawing)) as image:
        assert 1300 <= image.width <= 1440


def test_a_written_picture_keeps_the_palettes_exact_colours(tmp_path):
    path = write_png(DRAWINGS[0], tmp_path)
    colours = {colour for _, colour in on_page(path, "white").getcolors()}
    assert {(0x00, 0x72, 0xB2), (0xE6, 0x9F, 0x00), (0x00, 0x9E, 0x73)} <= colours
    with Image.open(path) as image:
        assert image.text["Description"].startswith("Two GPUs")


@each_drawing
def test_text_is_large_enough_whole_and_clear_of_other_text(drawing):
    found = labels(drawing)
    for text, extent in found:
        assert text.get_fontsize() >= 13, text
        assert all(text.figure.bbox.contains(*corner) for corner in extent.corners()), text
    for (first, one), (second, other) in combinations(found, 2):
        assert not one.overlaps(other), (first, second)


@each_drawing
def test_text_stands_out_from_what_is_behind_it_on_both_pages(drawing):
    found = labels(drawing)
    for colour in ["white", "#111111"]:
        page = on_page(committed(drawing), colour)
        for text, extent in found:
            left, bottom, right, top = 2 * (extent.extents + MARGIN)
            around = page.crop((left - 2, page.height - top, right + 2, page.height - bottom))
            _, behind = max(around.getcolors())
            ratio = contrast(to_rgb(text.get_color()), np.divide(behind, 255))
            assert ratio >= 4.5, (text, colour)  # WCAG's least for small text
