"""Cached facts about each PyTorch operator, such as which arguments it changes in place."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch._C import DispatchKey

from ai_foundations.virtual import flops
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.workspaces import WORKSPACES

aten = torch.ops.aten

_UNMARKED_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)
_RESIZING = (aten.resize_, aten.resize_as_)


def _softmax_of_half(operator: Any) -> Callable[..., Any]:
    return lambda x, dim, to_float: operator(x.float() if to_float else x, dim, False)


def _softmax_backward_to_half(operator: Any) -> Callable[..., Any]:
    return lambda grad, y, dim, dtype: operator(grad, y, dim, y.dtype).to(dtype)


def _grouped_mm(left: torch.Tensor, right: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if left.is_meta and left.dtype != torch.bfloat16:
        return aten._grouped_mm(left.bfloat16(), right.bfloat16(), *args, **kwargs).to(left.dtype)
    return aten._grouped_mm(left, right, *args, **kwargs)


def _histc(values: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return aten.histc(values.double(), *args, **kwargs).to(values.dtype)


# CUDA's kernels for these take dtypes that the CPU's or the meta device's do not.
_CPU_KERNELS = {
    aten._grouped_mm.default: _grouped_mm,
    aten.histc.default: _histc,
    **{op: _softmax_of_half(op) for op in (aten._softmax.default, aten._log_softmax.default)},
    **{
        op: _softmax_backward_to_half(op)
        for op in (aten._softmax_backward_data.default, aten._log_softmax_backward_data.default)
    },
}


class Traits(NamedTuple):
    is_composite: bool  # made of other operators. It gets this far only in inference mode.
    is_view: bool
    is_random: bool
    shape_needs_values: bool
    writes: tuple[tuple[int, str], ...]  # the place and name of each argument that it changes
    returns: bool
    kernel: Any
    flops: Callable[[Any, Any], int] | None
    workspace: Callable[[GpuLedger, Any, Any], None] | None


@cache
def traits_of(operator: Any) -> Traits:
    def has_kernel(key: DispatchKey) -> bool:
        name = operator.name()
        return torch._C._dispatch_has_kernel(name) and operator.has_kernel_for_dispatch_key(key)

    packet, schema = operator.overloadpacket, operator._schema
    changes_view = torch.Tag.inplace_view in operator.tags and packet not in _RESIZING
    return Traits(
        is_composite=has_kernel(DispatchKey.CompositeImplicitAutograd)
        and not has_kernel(DispatchKey.CPU),
        is_view=operator.is_view or changes_view or packet in (*_UNMARKED_VIEWS, aten.set_),
        is_random=torch.Tag.nondeterministic_seeded in operator.tags,
        shape_needs_values=torch.Tag.dynamic_output_shape in operator.tags
        or packet is aten._pack_padded_sequence,
        writes=tuple(
            (place, argument.name)
            for place, argument in enumerate(schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ),
        returns=bool(schema.returns),
        kernel=_CPU_KERNELS.get(operator, operator),
        flops=flops.FORMULAS.get(packet),
        workspace=WORKSPACES.get(packet),
    )
