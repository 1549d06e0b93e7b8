"""The parts of memory and the limits of GPUs, as every view names and colours them."""

import re
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any, TypeAlias

from ai_foundations.display.palette import BESIDE_COLOURS, COMPONENT_COLOURS
from ai_foundations.gpu.gpus import Gpu, find_gpu
from ai_foundations.gpu.verdict import SPARE_PERCENT, GpuVerdict
from ai_foundations.visuals.units import ValueUnit, labelled, number

if TYPE_CHECKING:
    from ai_foundations.memory import Estimate

Parts: TypeAlias = "Estimate | Mapping[str, float]"
Gpus: TypeAlias = "str | Gpu | list[str] | tuple[str, ...] | Mapping[str, float] | None"

# In a notebook, whatever a chart draws in these two inks takes the page's own text colour.
INK, FAINT_INK = "#1f2328", "#57606a"
GUIDE = f"{FAINT_INK}30"
TIGHT_NOTE = f"Shaded: tight, with under {SPARE_PERCENT}% to spare."
MAX_PARTS, MAX_LIMITS = 16, 6

# For anything that is not a component of memory: Paul Tol's muted scheme, with its darkest
# colours made light enough for a dark page.
OTHER_COLOURS = ("#6A5ACD", "#999933", "#B5406E", "#DDCC77", "#44AA99", "#AA4499", "#A05A50")
_OTHER_NAMES = {
    "parameters": "weights",
    "input": "inputs",
    "input_data": "inputs",
    "optimizer_state": "optimizer",
    "optimizer_states": "optimizer",
}


def _component(name: str) -> str:
    key = re.sub(r"\W+", "_", name.strip().lower())
    return _OTHER_NAMES.get(key, key)


_COLOURS = COMPONENT_COLOURS | {_component(name): each for name, each in BESIDE_COLOURS.items()}


def colours(names: Iterable[str]) -> dict[str, str]:
    """The course's colour for each component in `names`, and some other colour for the rest."""
    others = cycle(OTHER_COLOURS)
    return {name: _COLOURS.get(_component(name)) or next(others) for name in dict.fromkeys(names)}


def mentioned_colour(label: str) -> str:
    """The colour of the one component that `label` speaks of, as "Three copies of logits" does."""
    found = [colour for name, colour in COMPONENT_COLOURS.items() if name in _component(label)]
    return found[0] if len(found) == 1 else OTHER_COLOURS[0]


def ink_on(colour: str) -> str:
    """Black or white, whichever is easier to read on `colour`."""
    red, green, blue = ((channel / 255) ** 2.2 for channel in bytes.fromhex(colour[1:]))
    # Not quite black, which on a dark page would be taken for ink and turn light.
    return "#200000" if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.18 else "#ffffff"


def heading(name: str) -> str:
    """A component's key as a label. Any other name stays as its author wrote it."""
    if name == "kv_cache":
        return "KV cache"
    return name[0].upper() + name[1:] if name in COMPONENT_COLOURS | BESIDE_COLOURS else name


def sizes(parts: Any, what: str = "`parts`") -> dict[str, float]:
    """The labelled sizes in an estimate or a dict."""
    entries = labelled(getattr(parts, "components", parts), what, MAX_PARTS)
    return {heading(name): number(size, f"`{name}`", least=0) for name, size in entries.items()}


def _cards(gpu: Gpus) -> list[Gpu]:
    """The known GPUs that `gpu` names. Limits given as a dict of bytes are not GPUs."""
    if gpu is None or isinstance(gpu, Mapping):
        return []
    return [find_gpu(name) for name in (gpu if isinstance(gpu, list | tuple) else [gpu])]


def limits(gpu: Gpus) -> dict[str, float]:
    """The bytes that each GPU offers, by name."""
    given = gpu if isinstance(gpu, Mapping) else {c.name: c.capacity_bytes for c in _cards(gpu)}
    entries = labelled(given, "`gpu`", MAX_LIMITS) if given else {}
    return {name: number(size, f"The size of `{name}`", least=1) for name, size in entries.items()}


def tight_bands(totals: Iterable[float], gpu: Gpus) -> list[tuple[float, float]]:
    """From where a run is tight up to the limit, for each GPU on which one of `totals` is."""
    bands = [(n * (100 - SPARE_PERCENT) // 100, n) for n in (c.capacity_bytes for c in _cards(gpu))]
    held = list(totals)
    return [(low, high) for low, high in bands if any(low < total <= high for total in held)]


def is_by_memory(verdict: GpuVerdict) -> bool:
    """False where the run cannot work or cannot be counted, so that it has no need to show."""
    return verdict.status in ("fits", "tight", "does not fit")


def beside_the_peak(verdict: GpuVerdict | None) -> dict[str, int]:
    """What a verdict adds to the peak."""
    return dict(list(verdict.parts.items())[1:]) if verdict and is_by_memory(verdict) else {}


def on_each_gpu(parts: object, gpu: Gpus) -> "list[Estimate]":
    """If `parts` is an estimate, the same step on each known GPU. Its kernels differ by GPU."""
    if not (cards := _cards(gpu)):
        return []
    from ai_foundations.memory import Estimate, estimate

    if not isinstance(parts, Estimate):
        return []
    options = parts.workload.options()
    return [
        parts if parts.gpu == each else estimate(parts.model, each, **options) for each in cards
    ]


def needed_sizes(step: "Estimate") -> dict[str, float]:
    """The parts of a step's need on its GPU."""
    return sizes({**step.components, **beside_the_peak(step.verdict)})


def need_text(step: "Estimate", unit: ValueUnit) -> str:
    """A step's peak, and under it its need and its verdict."""
    verdict, peak = step.verdict, f"peak {unit.text(step.peak_bytes)}"
    assert verdict, "the step was estimated on a GPU"
    if not is_by_memory(verdict):
        return f"{peak}\n{'cannot work' if verdict.failures else 'no verdict'}"
    return f"{peak}\nneeds {unit.text(verdict.need_bytes)}\n{verdict.status}"


def total_text(total: float, gpu: Gpus, unit: ValueUnit) -> str:
    """A total of the user's own, and under it in a few words how it stands against the limits."""
    offered = limits(gpu)
    if not offered:
        return unit.text(total)
    enough = sorted((size, name) for name, size in offered.items() if total <= size)
    if not enough:
        over = f"{unit.text(total - max(offered.values()))} over"
        return f"{unit.text(total)}\n{over if len(offered) == 1 else 'fits on none'}"
    tight = {limit for _, limit in tight_bands([total], gpu)}
    size, name = next((each for each in enough if each[0] not in tight), enough[0])
    status = "tight" if size in tight else "fits"
    return f"{unit.text(total)}\n{status}{f' on {name}' if len(offered) > 1 else ''}"


def describe(values: Mapping[str, float], unit: ValueUnit) -> str:
    """Labelled values in a row, for alt text."""
    return ", ".join(f"{name} {unit.text(value)}" for name, value in values.items())
