"""The explorer's controls: what can be chosen, which choices apply together, and their widgets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ipywidgets as widgets

from ai_foundations.display.templates import render
from ai_foundations.memory import PRESETS, Model
from ai_foundations.replay import workload
from ai_foundations.visuals.notebook import slider_style

UNSET = "unset"  # stands for None, for which a dropdown would show no label

_SWITCH = (False, True)
_BATCH_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512)
_LENGTHS = (128, 256, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, *(2**n for n in range(13, 18)))
_TARGETS = (workload.ALL_LINEAR, "q_proj,v_proj", "q_proj,k_proj,v_proj,o_proj")
_FOR_TRAINING = (
    "optimizer",
    "checkpointing",
    "chunked_loss",
    "grad_accumulation",
    "zero",
    "lora_dropout",
    "eval_batch_size",
    "no_sync",
)

_LABEL = {"description_width": "7em"}
_WIDE = {"width": "auto", "height": "26px", "margin": "1px 2px"}
_CLASS = "ai-foundations-controls"


@dataclass(frozen=True)
class Choice:
    """The control for one option of a workload. `none` is what to call its value None."""

    label: str
    values: Sequence[Any]
    slides: bool = False
    none: str = "none"

    @property
    def is_switch(self) -> bool:
        return self.values is _SWITCH

    def options(self, *wanted: Any) -> list[tuple[str, Any]]:
        """Each value with its label, and `wanted` among them even if it is not a usual one."""
        values = dict.fromkeys([*self.values, *wanted])
        none = [(self.none, UNSET)] if None in values else []
        numbers = sorted(value for value in values if isinstance(value, int | float))
        names = [value for value in values if isinstance(value, str)]
        return [*none, *((f"{n:,}", n) for n in numbers), *zip(names, names, strict=True)]


CHOICES = {
    "mode": Choice("Mode", workload.MODES),
    "precision": Choice("Precision", workload.PRECISIONS),
    "batch_size": Choice("Batch size", _BATCH_SIZES, slides=True),
    "seq_len": Choice("Tokens", _LENGTHS, slides=True),
    "lora_rank": Choice("LoRA rank", (None, 4, 8, 16, 32, 64, 128), none="no LoRA"),
    "quantization": Choice("Quantisation", (None, *workload.QUANTIZATIONS)),
    "checkpointing": Choice("Checkpointing", _SWITCH),
    "chunked_loss": Choice("Chunked loss", _SWITCH),
    "optimizer": Choice("Optimizer", workload.OPTIMIZERS),
    "attention": Choice("Attention", workload.ATTENTIONS),
    "grad_accumulation": Choice("Accumulation", (1, 2, 4, 8, 16, 32, 64)),
    "lora_targets": Choice("LoRA on", _TARGETS),
    "cache_dtype": Choice("KV cache", (None, *workload.CACHE_DTYPES), none="as the model"),
    "keep_logits": Choice("Keep logits", _SWITCH),
    "text_only": Choice("Text only", _SWITCH),
    "gpus": Choice("GPUs", tuple(2**n for n in range(11))),
    "zero": Choice("ZeRO stage", workload.ZERO_STAGES),
    "padded": Choice("Padded batch", _SWITCH),
    "lora_dropout": Choice("LoRA dropout", (0, 0.05, 0.1)),
    "eval_batch_size": Choice("Evaluation", (None, 1, 2, 4, 8, 16, 32), none="not counted"),
    "no_sync": Choice("FSDP no_sync", _SWITCH),
    "repeat_kv": Choice("Repeat KV heads", _SWITCH),
    "expandable_segments": Choice("Expandable segments", _SWITCH),
    "max_split_size_mb": Choice("Max split, MB", (None, 32, 128, 512), none="no limit"),
}
OPEN_GROUPS = {
    "One step": ("mode", "precision", "batch_size", "seq_len"),
    "Ways to save memory": ("lora_rank", "quantization", "checkpointing", "chunked_loss"),
}
FOLDED_GROUPS = {
    "More settings": (
        *("optimizer", "attention", "grad_accumulation", "lora_targets", "cache_dtype"),
        *("lora_dropout", "eval_batch_size", "keep_logits", "text_only", "padded", "repeat_kv"),
    ),
    "The allocator": ("max_split_size_mb", "expandable_segments"),
    "Several GPUs": ("gpus", "zero", "no_sync"),
}


def idle_options(model: Model | None, chosen: Mapping[str, Any]) -> dict[str, str]:
    """The options that have no effect with the others in `chosen`, each with the reason."""
    training, lora = chosen["mode"] == "train", chosen["lora_rank"]
    # Any other config may be usable only because its towers are left out.
    has_no_towers = model and model.name in PRESETS and not model.vision_parameters
    reasons = {
        "cache_dtype": training and "only for inference",
        "quantization": training and not lora and "needs LoRA to train",
        "lora_targets": not lora and "needs LoRA",
        "lora_dropout": not lora and "needs LoRA",
        "no_sync": (chosen["gpus"] == 1 or chosen["zero"] < 2) and "needs ZeRO 2 or 3",
        "keep_logits": training and chosen["chunked_loss"] and "not with a chunked loss",
        "zero": chosen["gpus"] == 1 and "needs 2 or more GPUs",
        "attention": model and not model.has_sdpa and "this model has only eager",
        "text_only": has_no_towers and "this model has only text",
        **({} if training else dict.fromkeys(_FOR_TRAINING, "only for training")),
    }
    return {name: reason for name, reason in reasons.items() if reason}


def choices_for(model: Model | None) -> dict[str, Choice]:
    """The choices, worded for `model`. Its config may be quantised with no option set."""
    if not (model and model.quantization):
        return CHOICES
    own = replace(CHOICES["quantization"], none=f"as the config: {model.quantization.name}")
    return CHOICES | {"quantization": own}


def menu(label: str, options: Any, value: Any) -> Any:
    """A dropdown in line with the other controls."""
    return widgets.Dropdown(
        description=label, options=options, value=value, style=_LABEL, layout=_WIDE
    )


def control_for(choice: Choice) -> Any:
    """The widget for a choice. `show` gives it its value."""
    if choice.is_switch:
        return widgets.Checkbox(
            description=choice.label, indent=False, layout=_WIDE | {"min_width": "45%"}
        )
    options = choice.options()
    if not choice.slides:
        return menu(choice.label, options, options[0][1])
    return widgets.SelectionSlider(
        description=choice.label, options=options, style=_LABEL, layout=_WIDE, **slider_style()
    )


def show(control: Any, choice: Choice, value: Any, why_idle: str | None) -> None:
    """Makes `control` show `value`. An idle one is disabled, and shows the reason in its place."""
    control.disabled = bool(why_idle)
    if choice.is_switch:
        control.value = value and not why_idle
        return
    offered = [] if control.disabled else [each for _, each in control.options if each != UNSET]
    options = [(why_idle, UNSET)] if why_idle else choice.options(value, *offered)
    if options != list(control.options):
        control.options = options
    control.value = UNSET if why_idle or value is None else value


def _group(title: str, controls: Sequence[Any]) -> list[Any]:
    return [widgets.HTML(render(__file__, "group_title", title)), *controls]


def arranged(first: Sequence[Any], controls: Mapping[str, Any], paste_box: Any) -> Any:
    """The column of controls. `first` chooses the model and the GPU."""

    def members(names: Iterable[str]) -> list[Any]:
        """The controls of these options, with the switches side by side."""
        chosen = [controls[name] for name in names]
        switches = [each for each in chosen if isinstance(each, widgets.Checkbox)]
        return [
            *(each for each in chosen if each not in switches),
            widgets.HBox(switches, layout={"flex_flow": "row wrap"}),
        ]

    rows = _group("Model and GPU", first)
    for title, names in OPEN_GROUPS.items():
        rows += _group(title, members(names))
    folded = {title: members(names) for title, names in FOLDED_GROUPS.items()}
    folded["Your own config.json"] = [paste_box]
    folds = widgets.Accordion([widgets.VBox(children) for children in folded.values()])
    for index, title in enumerate(folded):
        folds.set_title(index, title)
    folds.selected_index = None
    style = widgets.HTML(render(__file__, "style", _CLASS), layout={"display": "none"})
    column = widgets.VBox(
        [*rows, folds, style], layout={"flex": "0 0 290px", "margin": "0 16px 0 0"}
    )
    return column.add_class(_CLASS)
