"""What the virtual GPU answers when code needs values that it does not have.

A number reads as 1, and an integer as 0. Indices are spread evenly, so that each expert of a
mixture gets its share of tokens. A mask selects everything, which takes the most memory.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import torch

from ai_foundations.virtual import shapes
from ai_foundations.virtual.storage import CPU, Values, degrade, tag_of, tensors_in

aten = torch.ops.aten

MAX_FLOATS = 2**16  # the largest results that are really computed when values are not asked for
MAX_INTEGERS = 2**22
_MAX_TESTED = 2**12  # the largest tensor without values on which a comparison is evaluated
_MAX_FILLED = 2**26

# Operators whose last result is indices, and the place and default of their `dim` argument.
_INDEXING = {
    aten.argmax.default: (1, None),
    aten.argmin.default: (1, None),
    aten.max.dim: (1, None),
    aten.min.dim: (1, None),
    aten.topk.default: (2, -1),
    aten.sort.default: (1, -1),
    aten.sort.stable: (1, -1),
    aten.multinomial.default: (9, -1),
}


def is_small(layout: shapes.Layout) -> bool:
    return prod(layout.shape) <= (MAX_FLOATS if layout.dtype.is_floating_point else MAX_INTEGERS)


def placeholder(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor if it has data, and otherwise one number spread over its shape."""
    if tag_of(tensor).values is not Values.NONE:
        return tensor
    number = tensor.is_floating_point() or tensor.dtype == torch.bool
    return torch.full((), number, dtype=tensor.dtype, device=CPU).expand(tensor.shape)


def _made_up(tensor: torch.Tensor) -> torch.Tensor:
    degrade(tensor, Values.MADE_UP)
    return tensor


def _on_placeholders(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = shapes.map_tensors(lambda t: placeholder(t).contiguous(), (args, kwargs))
    return operator(*args, **kwargs)


def _even_indices(operator: Any, args: Any, kwargs: dict[str, Any], shape: Any) -> torch.Tensor:
    place, default = _INDEXING[operator]
    dim = args[place] if len(args) > place else kwargs.get("dim", default)
    choices = args[0].numel() if dim is None or not args[0].dim() else args[0].shape[dim]
    # From the middle, because the first and last tokens of a vocabulary end a generation.
    indices: torch.Tensor = (torch.arange(prod(shape), device=CPU) + choices // 2) % choices
    if dim is None or not shape or len(shape) < args[0].dim():
        return indices.view(shape)
    others = list(shape)
    length = others.pop(dim)
    return indices.view(*others, length).movedim(-1, dim).contiguous()


def results(operator: Any, args: Any, kwargs: dict[str, Any], layouts: Any) -> Any:
    """The results of an operator that is not computed. Small integer ones get made-up data."""
    inputs = tensors_in((*args, *kwargs.values()))
    each = list(shapes.each_layout(layouts))
    last = each[-1] if each else None
    if last and last.argument is None and not last.dtype.is_floating_point and is_small(last):
        if operator in _INDEXING:
            indices = _made_up(_even_indices(operator, args, kwargs, last.shape))
            return indices if len(each) == 1 else (shapes.build(each[0], inputs), indices)
        if len(each) == 1 and all(tensor.numel() <= _MAX_TESTED for tensor in inputs):
            return _made_up(_on_placeholders(operator, args, kwargs))
        if operator.overloadpacket in (aten.all, aten.any):  # "all finite", "none is NaN"
            answer = operator.overloadpacket is aten.all
            return _made_up(torch.full(last.shape, answer, dtype=last.dtype, device=CPU))
    return shapes.build(layouts, inputs)


def _selected(mask: torch.Tensor) -> int:
    return mask.numel() if tag_of(mask).values is Values.NONE else int(mask.count_nonzero())


def _empty(shape: tuple[int, ...], dtype: torch.dtype) -> Any:
    options = {"dtype": dtype, "device": CPU}
    return shapes.build(shapes.layouts(aten.empty.memory_format, (shape,), options), [])


def _index(tensor: torch.Tensor, indices: list[Any]) -> Any:
    positions: list[Any] = []
    for index in indices:
        if index is not None and index.dtype == torch.bool:
            positions += [_empty((_selected(index),), torch.int64)] * index.dim()
        else:
            positions.append(index)
    return shapes.build(shapes.layouts(aten.index.Tensor, (tensor, positions), {}), [])


_SELECTIONS: dict[Any, Callable[..., Any]] = {
    aten.index.Tensor: _index,
    aten.nonzero.default: lambda mask: _empty((_selected(mask), mask.dim()), torch.int64),
    aten.masked_select.default: lambda tensor, mask: _empty(
        (_selected(mask) * max(1, tensor.numel() // max(1, mask.numel())),), tensor.dtype
    ),
}


def results_of_unknown_shape(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """For an operator that no meta kernel can follow. None if it is too large to try."""
    if operator in _SELECTIONS:
        return _SELECTIONS[operator](*args)
    if sum(tensor.numel() for tensor in tensors_in(args)) > _MAX_FILLED:
        return None
    return shapes.map_tensors(_made_up, _on_placeholders(operator, args, kwargs))
