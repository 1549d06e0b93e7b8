"""Runs an operator without values, and makes up the values that code asks for.

PyTorch's meta kernels give the shapes of the results. They are slow, and a model calls the same
few again in each layer, so their answers are kept.

A number reads as 1, and an integer as 0. Indices are spread evenly, so that each expert of a
mixture gets its share of tokens. A mask selects everything, which takes the most memory.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import repeat
from math import prod
from typing import Any, NamedTuple

import torch

from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.storage import (
    CPU,
    Values,
    degrade,
    map_tensors,
    tag_of,
    tensors_in,
    without_values,
)

aten = torch.ops.aten

MAX_FLOATS = 2**16  # the largest results that are really computed when values are not asked for
MAX_INTEGERS = 2**22
# Once values take this much RAM, only tiny results get theirs. Floats and integers each have it.
MAX_DATA_BYTES = 2**28
_MAX_TINY_BYTES = 2**10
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

_MAX_KEPT = 50_000

# These losses reduce in place, so the one number that they return keeps a storage as large as
# their input. Their meta kernels do not show that.
_REDUCE_IN_PLACE = (
    aten.binary_cross_entropy.default,
    aten.mse_loss.default,
    aten.smooth_l1_loss.default,
    aten.soft_margin_loss.default,
)


class Layout(NamedTuple):
    """A result. `argument` is its place among the input tensors, if it is one of them."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    num_bytes: int
    argument: int | None = None


_kept: dict[Any, Any] = {}


def _key(values: Iterable[Any]) -> tuple[Any, ...]:
    key: list[Any] = []
    for value in values:
        if isinstance(value, torch.Tensor):
            key += value.shape, value.stride(), value.dtype
        elif isinstance(value, (list, tuple)):
            key.append(_key(value))
        elif not isinstance(value, internals.Generator):
            key += type(value), value
    return tuple(key)


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _run_on_meta(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = map_tensors(_on_meta, (args, kwargs))
    if "device" in kwargs:
        kwargs["device"] = torch.device("meta")
    places = {id(tensor): n for n, tensor in enumerate(tensors_in((*args, *kwargs.values())))}

    def layout(result: torch.Tensor) -> Layout:
        size = result.untyped_storage().nbytes()
        if operator in _REDUCE_IN_PLACE:
            size = max(size, args[0].numel() * result.element_size())
        return Layout(result.shape, result.stride(), result.dtype, size, places.get(id(result)))

    return map_tensors(layout, operator(*args, **kwargs))


def layouts(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """What the operator would return, with a `Layout` for each tensor."""
    key = (operator, _key(args), _key(kwargs.items()), torch.get_default_dtype())
    if (found := _kept.get(key)) is None:
        if len(_kept) > _MAX_KEPT:
            _kept.clear()
        found = _kept[key] = _run_on_meta(operator, args, kwargs)
    return found


def each_layout(results: Any) -> Iterator[Layout]:
    if isinstance(results, Layout):
        yield results
    elif isinstance(results, (list, tuple)):
        for item in results:
            yield from each_layout(item)


def build(results: Any, inputs: list[torch.Tensor]) -> Any:
    """Tensors without values, in place of the layouts."""
    if isinstance(results, Layout):
        if results.argument is None:
            return without_values(*results[:4])
        given = inputs[results.argument]
        if given.shape != results.shape:  # `resize_`, or an `out=` of another size
            given.set_(without_values(*results[:4]))  # type: ignore[call-overload]
        return given
    if isinstance(results, (list, tuple)):
        return type(results)(build(item, inputs) for item in results)
    return results


def is_small(layout: Layout) -> bool:
    return prod(layout.shape) <= (MAX_FLOATS if layout.dtype.is_floating_point else MAX_INTEGERS)


def is_tiny(layout: Layout) -> bool:
    return layout.num_bytes <= _MAX_TINY_BYTES


class Repeated(Sequence[Any]):
    """Stands in for a list that is too long for the RAM, and has one item at every place."""

    def __init__(self, item: Any, length: int) -> None:
        self._item, self._places = item, range(length)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        places = self._places[index]
        return _repeated(self._item, len(places)) if isinstance(places, range) else self._item

    def __iter__(self) -> Iterator[Any]:
        return repeat(self._item, len(self))


def _repeated(item: Any, length: int) -> Sequence[Any]:
    return [item] * length if length <= MAX_INTEGERS else Repeated(item, length)


def nested_lists(item: Any, shape: Sequence[int]) -> Any:
    """What `tolist` gives for a large placeholder. All of its rows are one list."""
    return reduce(_repeated, reversed(shape), item)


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
    args, kwargs = map_tensors(lambda t: placeholder(t).contiguous(), (args, kwargs))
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


def results(
    operator: Any,
    args: Any,
    kwargs: dict[str, Any],
    expected: Any,
    has_values: Callable[[Layout], bool],
) -> Any:
    """The results of an operator that is not computed. Small integer ones get made-up data."""
    inputs = tensors_in((*args, *kwargs.values()))
    each = list(each_layout(expected))
    last = each[-1] if each else None
    if last and last.argument is None and not last.dtype.is_floating_point and has_values(last):
        if operator in _INDEXING:
            indices = _made_up(_even_indices(operator, args, kwargs, last.shape))
            return indices if len(each) == 1 else (build(each[0], inputs), indices)
        if len(each) == 1 and all(tensor.numel() <= _MAX_TESTED for tensor in inputs):
            return _made_up(_on_placeholders(operator, args, kwargs))
        if operator.overloadpacket in (aten.all, aten.any):  # "all finite", "none is NaN"
            answer = operator.overloadpacket is aten.all
            return _made_up(torch.full(last.shape, answer, dtype=last.dtype, device=CPU))
    return build(expected, inputs)


def _selected(mask: torch.Tensor) -> int:
    return mask.numel() if tag_of(mask).values is Values.NONE else int(mask.count_nonzero())


def _empty(shape: tuple[int, ...], dtype: torch.dtype) -> Any:
    options = {"dtype": dtype, "device": CPU}
    return build(layouts(aten.empty.memory_format, (shape,), options), [])


def _index(tensor: torch.Tensor, indices: list[Any]) -> Any:
    positions: list[Any] = []
    for index in indices:
        if index is not None and index.dtype == torch.bool:
            positions += [_empty((_selected(index),), torch.int64)] * index.dim()
        else:
            positions.append(index)
    return build(layouts(aten.index.Tensor, (tensor, positions), {}), [])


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
    return map_tensors(_made_up, _on_placeholders(operator, args, kwargs))
