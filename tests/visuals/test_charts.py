import base64
import inspect
import io
import re
import subprocess
import sys
from contextlib import suppress
from fractions import Fraction
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.text import Text
from PIL import Image

from ai_foundations import visuals
from ai_foundations.display.palette import COMPONENT_COLOURS, NEUTRAL
from ai_foundations.memory import estimate
from ai_foundations.utils.errors import InputError
from ai_foundations.visuals.components import OTHER_COLOURS

GB = 1024**3
TRAINING = {"weights": 16e9, "gradients": 16e9, "optimizer": 32e9, "activations": 2.5 * GB}


def texts(figure):
    axes = figure.axes[0]
    legends = filter(None, [*figure.legends, axes.get_legend()])
    return [
        *figure.texts,
        *axes.texts,
        axes.xaxis.label,
        axes.yaxis.label,
        *axes.get_xticklabels(),
        *(label for each in (axes, *axes.child_axes) for label in each.get_yticklabels()),
        *(text for legend in legends for text in legend.get_texts()),
    ]


def words(figure):
    return [" ".join(text.get_text().split()) for text in texts(figure)]


def bars(figure):
    """Each piece of a bar as (start, end, colour), from the top down."""
    return [
        (path.vertices[:, 0].min(), path.vertices[:, 0].max(), to_hex(colour).upper())
        for collection in figure.axes[0].collections[1:]
        for path, colour in zip(collection.get_paths(), collection.get_facecolor(), strict=True)
    ]


def assert_legible(figure):
    """No label meets another or leaves the figure, as matplotlib really draws them."""
    figure.set_dpi(144)
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw(renderer)
    written = [text for text in texts(figure) if text.get_text()]
    boxes = [(text.get_text(), Text.get_window_extent(text, renderer)) for text in written]
    for text, box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
    for (first, one), (second, other) in combinations(boxes, 2):
        assert not one.overlaps(other), (first, second)


def test_a_breakdown_draws_each_component_in_its_colour_against_the_limit():
    figure = visuals.plot_breakdown(TRAINING, "T4")
    assert {"14.90 GB", "29.80 GB", "62.10 GB 47.54 GB over", "T4: 14.56 GB"} <= set(words(figure))
    assert bars(figure)[2] == (0, 32e9, COMPONENT_COLOURS["optimizer"])
    assert bars(figure)[-2] == (32e9, 64e9, COMPONENT_COLOURS["optimizer"])
    assert figure.axes[0].lines[0].get_xdata()[0] == 14912 * 1024**2


def test_decimal_gigabytes_say_so():
    figure = visuals.plot_breakdown(TRAINING, decimal=True)
    assert {"16.00 decimal GB", "Memory (decimal GB)"} <= set(words(figure))


def test_a_comparison_names_the_smallest_gpu_that_fits():
    figure = visuals.plot_comparison(
        {"A": GB, "B": {"weights": 20 * GB}, "C": 99 * GB}, ["L4", "T4"]
    )
    assert {"1.00 GB fits on T4", "20.00 GB fits on L4", "99.00 GB fits on none"} <= set(
        words(figure)
    )


@pytest.mark.parametrize("share", [0.98, 1.04, 1.3])
def test_an_estimates_bar_ends_at_its_need_and_has_its_verdict(share):
    step = estimate("gpt2", batch_size=2)
    card = f"{share * estimate('gpt2', '4GB', batch_size=2).verdict.need_bytes / GB:.2f}GB"
    verdict = estimate("gpt2", card, batch_size=2).verdict
    for figure in (visuals.plot_breakdown(step, card), visuals.plot_comparison({"A": step}, card)):
        assert bars(figure)[-1][1] == pytest.approx(verdict.need_bytes)
        assert f"GB, {verdict.status} (" in figure.alt
        assert bool(figure.axes[0].patches) == (verdict.status == "tight")  # the shaded band
    dot = next(
        line for line in visuals.plot_timeline(step, card).axes[0].lines if line.get_marker() == "o"
    )
    assert dot.get_ydata()[0] == verdict.need_bytes


def test_an_estimate_has_a_bar_for_each_gpu_since_their_kernels_differ():
    options = {"lora_rank": 8, "seq_len": 2048}
    figure = visuals.plot_comparison({"A": estimate("qwen3-0.6b", **options)}, ["T4", "L4"])
    ends = [end for _, end, _ in bars(figure)]
    for card in ("T4", "L4"):
        assert estimate("qwen3-0.6b", card, **options).verdict.need_bytes in ends


def test_a_total_of_ones_own_is_tight_near_a_gpus_limit_but_fits_a_budget():
    assert "tight" in visuals.plot_breakdown({"weights": 14 * GB}, "T4").alt
    assert "fits" in visuals.plot_breakdown({"weights": 14 * GB}, {"Budget": 14.5 * GB}).alt


def test_other_names_never_take_the_colour_of_a_component():
    figure = visuals.plot_breakdown({"Optimizer state": 1, "KV cache": 1, "master copy": 1})
    first, second, other = (colour for _, _, colour in bars(figure)[:3])
    assert (first, second) == (COMPONENT_COLOURS["optimizer"], COMPONENT_COLOURS["kv_cache"])
    assert other not in COMPONENT_COLOURS.values()


def test_a_waterfall_starts_each_step_where_the_last_one_ended():
    steps = {"Start": 10 * GB, "Less": -2 * GB, "Three copies of logits": 24 * GB}
    figure = visuals.plot_waterfall(steps, measured=33 * GB, source="gpu")
    spans = [(start / GB, end / GB) for start, end, _ in bars(figure)]
    assert spans == [(0, 10), (8, 10), (8, 32), (0, 32), (0, 33)]
    assert bars(figure)[2][2] == COMPONENT_COLOURS["logits"]
    assert {"−2.00 GB", "+24.00 GB", "Run on a GPU"} <= set(words(figure))


def test_formulas_show_their_errors_and_what_kind_of_measurement_they_face():
    figure = visuals.plot_against_measurements(
        {"Quick": [6 * GB, 21 * GB], "Sound": [8 * GB, 400 * GB]},
        {"Short": 8 * GB, "Long": 20 * GB},
        source="traced",
    )
    expected = {"6.00 GB, 25% low", "21.00 GB, 5.0% high", "8.00 GB, matches", "8.00 GB, traced"}
    assert expected <= set(words(figure))
    assert "20× as much" in figure.alt
    assert "fake tensors" in figure.alt


def test_bars_take_any_unit_and_any_kind_of_number():
    values = {"All": np.int64(4_300_079_472), "Norms": Fraction(368128), "None": 0}
    figure = visuals.plot_bars(values, "parameters", log=True)
    assert {"4.3 billion parameters", "368,128 parameters"} <= set(words(figure))
    assert figure.axes[0].get_xscale() == "log"


def test_scaling_draws_points_in_order_and_says_where_a_line_dips():
    figure = visuals.plot_scaling([7, 1, 2], {"Stored": [9 * GB, 6 * GB, 5 * GB]}, "Layers")
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[1, 6 * GB], [2, 5 * GB], [7, 9 * GB]]
    assert "from 6.00 GB to 9.00 GB, lowest at 2 with 5.00 GB" in figure.alt


@pytest.mark.parametrize("options", [{"batch_size": 8}, {"lora_rank": 8}, {"mode": "infer"}])
def test_a_timeline_names_its_phases_and_reaches_the_peak(options):
    step = estimate("gemma-3-4b", **options)
    figure = visuals.plot_timeline(step, {"Budget": 20 * GB})
    assert {phase.capitalize() for phase in step.peak_by_phase} <= set(words(figure))
    assert f"Peak: {step.peak_bytes / GB:.2f} GB" in words(figure)
    top = figure.axes[0].collections[-1].get_paths()[0].vertices[:, 1].max()
    assert top == step.peak_bytes
    assert_legible(visuals.plot_timeline(step, "T4"))


@pytest.mark.parametrize(
    "options", [{"batch_size": 8}, {"seq_len": 256, "optimizer": "adamw-8bit"}, {"mode": "infer"}]
)
def test_the_peak_of_a_timeline_is_wide_and_clear_of_the_dividers(options):
    step = estimate("gemma-3-4b", **options)
    outline = visuals.plot_timeline(step).axes[0].collections[-1].get_paths()[0].vertices
    xs = outline[outline[:, 1] == step.peak_bytes, 0]
    phase = int(xs.min())  # each phase is one unit wide
    assert xs.max() - xs.min() > 0.1
    assert phase + 0.05 < xs.min() < xs.max() < phase + 0.95


def test_a_small_change_fills_the_chart_when_the_change_is_what_is_plotted():
    changes = {"up": [0, 1e-5], "down": [0, -1e-5], "lost": [0, 0]}
    figure = visuals.plot_scaling([0, 1000], changes, "Updates", unit="")
    assert figure.axes[0].get_ylim() == pytest.approx((-1e-5, 1e-5), rel=0.1)
    assert_legible(figure)


def contrast(one, other):
    """The contrast ratio of two colours, as WCAG 2 defines it."""
    channels = np.array([one, other]) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    dark, light = sorted(linear @ [0.2126, 0.7152, 0.0722] + 0.05)
    return light / dark


def test_a_chart_has_no_background_and_can_be_read_on_white_and_on_black():
    html = visuals.plot_breakdown(TRAINING)._repr_mimebundle_()[0]["text/html"]
    chart, mask = (
        np.array(Image.open(io.BytesIO(base64.b64decode(png))).convert("RGBA"))
        for png in re.findall(r"base64,([\w+/=]+)", html)
    )
    assert chart[0, 0, 3] == 0
    ink = np.median(chart[mask[..., 3] == 255][:, :3], axis=0)
    assert min(contrast(ink, (255, 255, 255)), contrast(ink, (17, 17, 17))) > 4
    on_a_bar = np.abs(chart[..., :3] - np.array([0x00, 0x72, 0xB2])).sum(axis=2) < 6
    assert on_a_bar.sum() > 1000
    assert not mask[on_a_bar, 3].any()


def test_no_colour_is_lost_on_a_dark_page():
    for colour in (*COMPONENT_COLOURS.values(), *OTHER_COLOURS, NEUTRAL):
        assert contrast(list(bytes.fromhex(colour[1:])), (17, 17, 17)) > 3, colour


NAMES = st.sampled_from(
    ["a", "weights", "W" * 60, "two\nlines", "$5 or $6 \\x", "long words " * 30]
)
SIZES = st.sampled_from([0, 1e-3, 1, 32768, 1e9, 1.01e9, 15.6e9, 3e11, 2e13, 1e25])
PARTS = st.dictionaries(NAMES, SIZES, min_size=1, max_size=4)
LIMITS = st.none() | st.dictionaries(NAMES, SIZES.filter(lambda size: size >= 1), min_size=1)


@settings(max_examples=12)
@given(st.dictionaries(NAMES, PARTS | SIZES, min_size=1, max_size=3), LIMITS, NAMES, st.booleans())
@example({"Nothing": {"weights": 0}}, None, "", False)
def test_labels_of_bars_never_meet(setups, gpu, title, decimal):
    assert_legible(visuals.plot_comparison(setups, gpu, title=title, decimal=decimal))


@settings(max_examples=12)
@given(PARTS, st.lists(SIZES, min_size=1, max_size=5), LIMITS, NAMES, st.booleans())
@example({str(n): 1e9 for n in range(16)}, [1, 2], {"T4": 1e9}, "x", False)
def test_labels_of_lines_never_meet(levels, xs, gpu, xlabel, log):
    series = {name: [level + log] * len(xs) for name, level in levels.items()}
    xs = [x + log for x in xs]
    assert_legible(visuals.plot_scaling(xs, series, xlabel, gpu, log_x=log, log_y=log))


def test_a_dark_style_neither_reaches_a_chart_nor_is_changed_by_it():
    def picture():
        return visuals.plot_breakdown(TRAINING)._repr_mimebundle_()[0]["image/png"]

    usual = picture()
    dark = {"text.color": "white", "axes.facecolor": "black", "font.size": 30}
    with matplotlib.rc_context(dark | {"savefig.transparent": True, "savefig.facecolor": "black"}):
        before = dict(matplotlib.rcParams.copy())
        assert picture() == usual
        assert dict(matplotlib.rcParams.copy()) == before
    assert len(usual) < 40_000
    corner = Image.open(io.BytesIO(base64.b64decode(usual))).convert("RGBA").getpixel((0, 0))
    assert corner == (255, 255, 255, 255)


def test_alt_text_stays_text(page):
    html = page(visuals.show, visuals.plot_breakdown({'"><script>': GB})).data["text/html"]
    assert "<script>" not in html
    assert 'alt="Where the memory goes. Bar chart. &#34;&gt;&lt;script&gt;: 1.00 GB' in html


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: visuals.plot_breakdown({"weights": ...}), "`weights` is still `...`"),
        (lambda: visuals.plot_breakdown({"weights": "3"}), "must be a number"),
        (lambda: visuals.plot_breakdown({"weights": float("nan")}), "must be a number"),
        (lambda: visuals.plot_breakdown({"weights": 10**400}), "too large"),
        (lambda: visuals.plot_breakdown({"weights": -1}), "cannot be below 0"),
        (lambda: visuals.plot_breakdown({}), "at least one entry"),
        (lambda: visuals.plot_breakdown(TRAINING, "T44"), "Did you mean `T4`"),
        (lambda: visuals.plot_comparison({"A": -GB}), "cannot be below 0"),
        (lambda: visuals.plot_bars(dict.fromkeys(range(99), 1), "x"), "only 60 fit"),
        (lambda: visuals.plot_bars({"A": TRAINING}, "x", log=True), "log axis"),
        (lambda: visuals.plot_scaling([1, 2], {"A": [1]}, "x"), "needs 2"),
        (lambda: visuals.plot_scaling([0], {"A": [1]}, "x", log_x=True), "log axis"),
        (lambda: visuals.plot_timeline(TRAINING), "estimate"),
        (lambda: visuals.plot_waterfall(TRAINING, measured=1, source="cpu"), '"traced" or "gpu"'),
        (lambda: visuals.show(TRAINING), "needs a chart"),
        (lambda: visuals.plot_breakdown(TRAINING, titel="A"), "Did you mean `title`"),
        (lambda: visuals.plot_bars(TRAINING), "missing a required argument: 'unit'"),
        (lambda: visuals.plot_waterfall(TRAINING, total=5e9), "`total` must be text"),
        (lambda: visuals.sliders(abs, x=[1, 2], start=2), "`start` must be a dict"),
    ],
)
def test_bad_data_is_named(draw, message):
    with pytest.raises(InputError, match=message):
        draw()


SOUND_CALLS = {
    visuals.plot_breakdown: {"parts": TRAINING},
    visuals.plot_comparison: {"setups": TRAINING},
    visuals.plot_bars: {"values": TRAINING, "unit": "x"},
    visuals.plot_waterfall: {"steps": TRAINING, "measured": 1},
    visuals.plot_against_measurements: {
        "formulas": {"a": [1]},
        "measured": {"b": 1},
        "source": "gpu",
    },
    visuals.plot_scaling: {"x": [1, 2], "series": {"a": [1, 2]}, "xlabel": "x"},
    visuals.plot_timeline: {"estimate": estimate("gpt2")},
}


@pytest.mark.parametrize("plot", SOUND_CALLS)
def test_a_slip_in_any_argument_gives_a_chart_or_a_sentence(plot):
    for name in inspect.signature(plot).parameters:
        for slip in (..., [1, 2], {"a": None}, np.array([1, 2]), np.array(3)):
            with suppress(InputError):
                assert plot(**SOUND_CALLS[plot] | {name: slip}).alt


def test_importing_loads_no_drawing_library():
    code = "import sys, ai_foundations.visuals; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "ipywidgets", "IPython", "numpy"} & set(loaded)
