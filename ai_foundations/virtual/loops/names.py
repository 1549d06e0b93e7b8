"""Names the tensors whose job only the script's own variables tell."""

import re
from types import FrameType

import torch

from ai_foundations.virtual.devices import untraced
from ai_foundations.virtual.forward import KV_CACHE
from ai_foundations.virtual.loops.state import variables
from ai_foundations.virtual.storage import tag_of

_EMA = re.compile(r"(?<![a-zA-Z])(ema|shadow)(?![a-z])|EMA|Ema(?![a-z])|AveragedModel")
_CACHE = re.compile(r"(k|v|kv|key|value)_?cache|cache_?[kv]\b|past_?k", re.IGNORECASE)


def name_tensors(frame: FrameType) -> None:
    words: dict[tuple[object, ...], str] = {}  # the names and classes on the way to each value
    with untraced():
        for path, _, value in variables(frame):
            text = words[path] = f"{words.get(path[:-1], '')} {path[-1]} {type(value).__name__}"
            is_module = issubclass(type(value), torch.nn.Module)
            if is_module and _EMA.search(text):
                tensors = [*value.parameters(), *value.buffers()]
            else:
                tensors = [value] if issubclass(type(value), torch.Tensor) else []
            for tensor in tensors:
                if not (made := tag_of(tensor).allocation):
                    continue
                # An average may refer to the weights that are trained, which have gradients.
                is_trained = tensor.grad_fn or (tensor.requires_grad and made.is_trained)
                if _EMA.search(text) and tensor.dim() and not is_trained:
                    made.kind, made.name = "weights", "EMA weights"
                elif _CACHE.search(text) and not tensor.requires_grad:
                    made.kind, made.name = "kv_cache", KV_CACHE
