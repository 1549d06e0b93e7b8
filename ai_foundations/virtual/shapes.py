"""Runs an operator without values: PyTorch's meta kernels give the shapes of its results.

Meta kernels are slow, and a model calls the same few again in each layer, so answers are kept.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ai_foundations.virtual.storage import tensors_in, without_values

aten = torch.ops.aten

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


def _key(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, (list, tuple)):
        return tuple([_key(item) for item in value])
    return None if isinstance(value, torch._C.Generator) else (type(value), value)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """`value`, with each tensor in it replaced."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {name: map_tensors(function, item) for name, item in value.items()}
    if isinstance(value, list):
        return [map_tensors(function, item) for item in value]
    if isinstance(value, tuple):
        return tuple(map_tensors(function, item) for item in value)
    return value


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
    key = (operator, _key(args), _key(list(kwargs.items())), torch.get_default_dtype())
    if key not in _kept:
        if len(_kept) > _MAX_KEPT:
            _kept.clear()
        _kept[key] = _run_on_meta(operator, args, kwargs)
    return _kept[key]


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
