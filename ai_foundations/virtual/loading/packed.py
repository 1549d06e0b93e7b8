"""Checkpoints that come quantised, such as GPTQ, AWQ, FP8 and MXFP4.

Their kernels need CUDA even to be installed. So a layer here holds as many bytes as the format
takes, by the estimator's rule, and computes with a matrix that is not counted.
"""

import re
from functools import cache
from typing import Any

import torch
from torch import nn
from transformers.quantizers import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from ai_foundations.replay.network.quantization import Quantization, read_quantization
from ai_foundations.replay.network.weights import Weight
from ai_foundations.virtual.cuda_api import refusal
from ai_foundations.virtual.devices import untraced
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.source import users_line
from ai_foundations.virtual.storage import own_tag, tag_of, without_values_like

_IN_A_LAYER = re.compile(r"(?:^|\.)(?:layers|h|blocks?)\.(\d+)\.(.+)")
_OTHER_TOWER = re.compile("vision|visual|audio")
_PACKED = "_packed"


def _unpacked(module: Any, name: str, dtype: torch.dtype) -> torch.Tensor:
    """The matrix, on the device of its packed bytes. It takes no memory there."""
    packed = getattr(module, name + _PACKED)
    with untraced():
        like = torch.empty(module.unpacked_shapes[name], dtype=dtype, device="meta")
        if packed.is_meta:
            return like
        matrix = without_values_like(like)
        own_tag(matrix).ledger = tag_of(packed).ledger
    return matrix


def _linear(module: Any, x: torch.Tensor) -> torch.Tensor:
    dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else x.dtype
    matrix = _unpacked(module, "weight", dtype)
    result = nn.functional.linear(x, matrix, None if module.bias is None else module.bias.to(dtype))
    if ledger := tag_of(matrix).ledger:
        ledger.use_workspace("unpacking", matrix.nbytes, users_line)
    return result


@cache
def _packed_class(kind: type) -> type:
    """A subclass, so that PEFT and the model's own code know the layer as before."""

    def attribute(module: Any, name: str) -> Any:
        if name in vars(module).get("unpacked_shapes", ()):
            return _unpacked(module, name, module.unpacked_dtype.dtype)
        return nn.Module.__getattr__(module, name)

    methods: dict[str, Any] = {"__getattr__": attribute}
    if issubclass(kind, nn.Linear):
        methods["forward"] = _linear
    return type(kind.__name__, (kind,), methods)


def _pack(module: Any, name: str, num_bytes: int) -> None:
    matrix = getattr(module, name)
    delattr(module, name)
    if not hasattr(module, "unpacked_shapes"):
        module.__class__, module.unpacked_shapes = _packed_class(module.__class__), {}
        module._is_hf_initialized = True
        # Empty. It is cast when the model is, as by PEFT's preparation.
        module.unpacked_dtype = nn.Parameter(matrix.new_empty(0))
    module.unpacked_shapes[name] = matrix.shape
    packed = matrix.new_empty(num_bytes, dtype=torch.uint8)
    module.register_parameter(name + _PACKED, nn.Parameter(packed, requires_grad=False))


class _PackedConfig(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(self, settings: dict[str, Any]) -> None:
        self.__dict__.update(settings)


class PackedQuantizer(HfQuantizer):  # type: ignore[misc]
    def __init__(self, settings: dict[str, Any], stored: Quantization) -> None:
        super().__init__(_PackedConfig(settings))
        self._stored = stored

    def _num_bytes(self, path: str, module: Any, matrix: torch.Tensor) -> int | None:
        """None for a weight that the format leaves as it is."""
        found = _IN_A_LAYER.search(path)
        is_linear = isinstance(module, nn.Linear) and matrix.dim() == 2
        is_experts = "experts" in path and matrix.dim() == 3
        if not found or _OTHER_TOWER.search(path) or not (is_linear or is_experts):
            return None
        layer, name = int(found[1]), found[2]
        outputs, inputs = matrix.shape[-2:]
        stacked = len(matrix) if is_experts else 1
        weight = Weight(name, "", "linear" if is_linear else "experts", inputs, outputs)
        stored = self._stored.for_layers([*[[]] * layer, [name]])
        if not stored.covers(weight):
            return None
        return stacked * stored.bytes_of(weight)

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        for path, module in model.named_modules():
            for name, matrix in list(module.named_parameters(recurse=False)):
                if num_bytes := self._num_bytes(f"{path}.{name}", module, matrix):
                    _pack(module, name, num_bytes)

    def _convert_model_for_quantization(self, model: Any) -> None:
        """Stacked experts are packed as they are."""

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return self._stored.trains_adapters


def _as_dict(settings: Any) -> dict[str, Any]:
    values = dict(settings if isinstance(settings, dict) else settings.to_dict())
    method = values.get("quant_method")
    return values | {"quant_method": getattr(method, "value", method)}


def packed_quantizer(ledger: GpuLedger, own: Any, asked: Any) -> PackedQuantizer | None:
    """For the checkpoint's `own` settings, and those `asked` for. None if it is unpacked."""
    settings, card = _as_dict(own or asked), ledger.card
    stored = read_quantization({"quantization_config": settings})
    if not own or not stored or not stored.bits:
        raise refusal(
            f"this use of the quantisation method `{settings['quant_method']}`",
            "It follows bitsandbytes, and checkpoints that come in GPTQ, AWQ, FP8 or MXFP4.",
        )
    if not stored.in_transformers or card.capability < stored.loads_from:
        raise ValueError(f"transformers cannot load this {stored.name} checkpoint on the {card}.")
    if getattr(asked, "dequantize", False) or stored.is_unpacked_on(card):
        ledger.notes["packed"] = (
            f"transformers unpacks this {stored.name} checkpoint, so its weights count in full."
        )
        return None
    ledger.notes["packed"] = (
        f"The weights are {stored.name}, counted by formula with their scales, and one linear "
        "layer at a time is unpacked. The real run needs the packages for that format."
    )
    return PackedQuantizer(settings, stored)
