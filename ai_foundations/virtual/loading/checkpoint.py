"""What the loaders of transformers and diffusers share: the checkpoint, and where it goes."""

from collections.abc import Callable, Mapping
from typing import Any
from unittest.mock import patch

import torch

from ai_foundations.display.numbers import size_text
from ai_foundations.virtual.devices import untraced
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.storage import label, without_values_like


def made_up_checkpoint(ledger: GpuLedger, model: Any, dtype: torch.dtype) -> dict[str, Any]:
    """The model's weights without values. Layers that quantise as they load get `dtype`."""
    ledger.notes["pretrained"] = "`from_pretrained` read the model's config, and no weights."
    checkpoint = {}
    weights = model.state_dict(keep_vars=True)
    with untraced():
        for name, weight in weights.items():
            if not isinstance(weight, torch.Tensor):
                continue
            shape, stored = weight.shape, weight.dtype
            if type(weight).__module__.startswith("bitsandbytes"):
                layer = model.get_submodule(name.rpartition(".")[0])
                is_transposed = getattr(layer, "source_cls", type(layer)).__name__ == "Conv1D"
                shape, stored = shape[::-1] if is_transposed else shape, dtype
            checkpoint[name] = without_values_like(torch.empty(shape, dtype=stored, device="meta"))
    return checkpoint


def warm_up(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """A loader asks for all the weights' memory at once, and frees it for them to use."""
    empty = torch.empty

    def labelled(*args: Any, **kwargs: Any) -> torch.Tensor:
        block: torch.Tensor = empty(*args, **kwargs)
        label(block, "weights")
        return block

    with patch.object(torch, "empty", labelled):
        original(*args, **kwargs)


def without_disk(device_map: Mapping[str, Any]) -> dict[str, Any]:
    """To the GPU the disk is the same as RAM, and this computer's RAM says nothing of the job's."""
    return {name: "cpu" if place == "disk" else place for name, place in device_map.items()}


def note_offloaded(ledger: GpuLedger, model: Any, device_map: Mapping[str, Any] | None) -> None:
    if not device_map or {str(place) for place in device_map.values()} <= {"cpu"}:
        return
    left = [name for name, place in device_map.items() if str(place) == "cpu"]
    with untraced():
        num_bytes = sum(
            weight.nbytes
            for name, weight in model.named_parameters()
            if any(f"{name}.".startswith(f"{module}.") for module in left)
        )
    if num_bytes:
        ledger.notes["offloaded"] = (
            f"`device_map` left {size_text(num_bytes)} of weights in RAM or on the disk. Each "
            "forward pass copies them to the GPU, a layer at a time. That can generate, slowly, "
            "and those layers cannot be trained."
        )
