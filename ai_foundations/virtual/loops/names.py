"""Names the tensors whose job only the script's own variables tell."""

import re
from collections.abc import Iterable
from types import FrameType
from typing import Any

import torch

from ai_foundations.virtual.devices import untraced
from ai_foundations.virtual.forward import KV_CACHE
from ai_foundations.virtual.loops.state import SEQUENCES, variables
from ai_foundations.virtual.storage import tag_of

_EMA = re.compile(r"(?<![a-zA-Z])(ema|shadow)(?![a-z])|EMA|Ema(?![a-z])|AveragedModel")
_CACHE = re.compile(r"(k|v|kv|key|value)_?cache|cache_?[kv]\b|past_?k", re.IGNORECASE)


def _tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    return [value for value in values if issubclass(type(value), torch.Tensor)]


def _averages(value: Any) -> list[torch.Tensor]:
    """`variables` does not go through a long list or dict, such as one of a model's weights."""
    if issubclass(type(value), torch.nn.Module):
        return [*value.parameters(), *value.buffers()]
    if issubclass(type(value), dict):
        return _tensors(dict.values(value))
    return _tensors(value if type(value) in SEQUENCES else [value])


def name_tensors(frame: FrameType) -> None:
    words: dict[tuple[object, ...], str] = {}  # the names and classes on the way to each value
    with untraced():
        for path, _, value in variables(frame):
            text = words[path] = f"{words.get(path[:-1], '')} {path[-1]} {type(value).__name__}"
            for tensor in _averages(value) if _EMA.search(text) else _tensors([value]):
                if not (made := tag_of(tensor).allocation):
                    continue
                # An average may refer to the weights that are trained, which have gradients.
                is_trained = tensor.grad_fn or (tensor.requires_grad and made.is_trained)
                if _EMA.search(text) and tensor.dim() and not is_trained:
                    made.kind, made.name = "weights", "EMA weights"
                elif _CACHE.search(text) and not tensor.requires_grad:
                    made.kind, made.name = "kv_cache", KV_CACHE
