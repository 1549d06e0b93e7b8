"""Facts about each operator: what it changes in place, its FLOPs, and its workspace on CUDA."""

# PyTorch's FLOP formulas have no annotations.
# mypy: allow-untyped-calls

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any, NamedTuple

import torch
from torch.utils import flop_counter

from ai_foundations.gpu import workspaces
from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.source import users_line

aten = torch.ops.aten

_UNMARKED_VIEWS = (internals.unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)
_RESIZING = (aten.resize_, aten.resize_as_)


def _softmax_of_half(operator: Any) -> Callable[..., Any]:
    return lambda x, dim, to_float: operator(x.float() if to_float else x, dim, False)


def _softmax_backward_to_half(operator: Any) -> Callable[..., Any]:
    return lambda grad, y, dim, dtype: operator(grad, y, dim, y.dtype).to(dtype)


def _grouped_mm(left: torch.Tensor, right: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if left.is_meta and left.dtype != torch.bfloat16:
        return internals.grouped_mm(left.bfloat16(), right.bfloat16(), *args, **kwargs).to(
            left.dtype
        )
    return internals.grouped_mm(left, right, *args, **kwargs)


def _histc(values: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return aten.histc(values.double(), *args, **kwargs).to(values.dtype)


def _product_in_out_dtype(packet: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: packet(*(x.to(args[-1]) for x in args[:-1]), **kwargs)


# CUDA's kernels for these take dtypes that the CPU's or the meta device's do not.
_CPU_KERNELS = {
    internals.grouped_mm.default: _grouped_mm,
    aten.histc.default: _histc,
    **{
        op: _product_in_out_dtype(packet)
        for packet in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm)
        for op in (packet.dtype, packet.dtype_out)
    },
    **{
        op: _softmax_of_half(op)
        for op in (internals.softmax.default, internals.log_softmax.default)
    },
    **{
        op: _softmax_backward_to_half(op)
        for op in (internals.softmax_backward.default, internals.log_softmax_backward.default)
    },
}


def _product_flops(left: torch.Tensor, right: torch.Tensor) -> int:
    rows, inner = prod(left.shape[:-1]), left.shape[-1]
    columns = right.shape[-1] if right.dim() > 1 else 1
    return int(flop_counter.mm_flop((rows, inner), (inner, columns)))


def _head_by_head(query: torch.Tensor, *others: torch.Tensor) -> list[tuple[int, ...]]:
    """Shapes as PyTorch's formulas take them, with keys and values for each head of queries."""
    return [(1, prod(query.shape[:-2]), *x.shape[-2:]) for x in (query, *others)]


def attention_flops(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> int:
    """For the full table of scores, whatever the mask."""
    return int(flop_counter.sdpa_flop_count(*_head_by_head(query, key, value)))


def attention_backward_flops(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> int:
    shapes = _head_by_head(query, key, value)
    gradient = (*shapes[0][:-1], value.shape[-1])
    return int(flop_counter.sdpa_backward_flop_count(gradient, *shapes))


# PyTorch's counter leaves these out, so they go to its formulas for their relatives.
_UNCOUNTED: dict[Any, Callable[..., int]] = {
    **dict.fromkeys(
        (aten.mv, aten.dot, aten.vdot, internals.int_mm, internals.grouped_mm),
        lambda *args, **_: _product_flops(*args[:2]),
    ),
    **dict.fromkeys(
        (aten.addmm_, aten.baddbmm_, aten.addbmm, aten.addbmm_, aten.addmv, aten.addmv_),
        lambda *args, **_: _product_flops(*args[1:3]),
    ),
    internals.cpu_attention: lambda *args, **_: attention_flops(*args[:3]),
    internals.cpu_attention_backward: lambda *args, **_: attention_backward_flops(*args[1:4]),
}


def _product(ledger: GpuLedger, args: Any, result: Any) -> None:
    in_backward = internals.graph_task_id() != -1
    user = "backward" if in_backward else "forward"
    ledger.keep_cublas_workspace(user, workspaces.cublas_bytes(ledger.card), users_line)


def _batched_product(ledger: GpuLedger, args: Any, result: Any) -> None:
    """Attention multiplies the values by its softmax. A classifier's softmax is not used so."""
    _product(ledger, args, result)
    shape, ledger.last_softmax = ledger.last_softmax, ()
    if shape and any(factor.numel() == prod(shape) for factor in args[-2:]):
        ledger.score_shapes.add(shape)


def _product_with_bias(ledger: GpuLedger, args: Any, result: Any) -> None:
    _product(ledger, args, result)
    if args[0].dim() == 1:
        ledger.keep_cublas_workspace("bias", workspaces.CUBLASLT_BYTES, users_line)


def _sum(ledger: GpuLedger, args: Any, result: Any) -> None:
    """Only a sum that keeps the contiguous dimension has a buffer of any size."""
    x, dims = args[0], args[1] if len(args) > 1 else None
    if not dims or not x.numel() or result.numel() < 2:
        return
    if all(x.stride(dim) > 1 or x.shape[dim] == 1 for dim in dims):
        size = workspaces.column_sum_bytes(ledger.card, x.numel() // result.numel(), result.numel())
        ledger.use_workspace("sum", size, users_line)


def _softmax_backward(ledger: GpuLedger, args: Any, result: Any) -> None:
    ledger.use_workspace("softmax", args[0].nbytes, users_line)  # the gradient times the output


def _softmax(ledger: GpuLedger, args: Any, result: Any) -> None:
    ledger.last_softmax = tuple(result.shape)  # no workspace, but it may be attention


def _safe_softmax(ledger: GpuLedger, args: Any, result: Any) -> None:
    _softmax(ledger, args, result)
    ledger.use_workspace("softmax", args[0].numel(), users_line)  # finds fully masked rows


def _mean_loss(ledger: GpuLedger, args: Any, result: Any) -> None:
    if args[0].numel() > 1 and not result.dim():  # each element's loss, before the mean
        ledger.use_workspace("loss", args[0].nbytes, users_line)


def _embedding_backward(ledger: GpuLedger, args: Any, result: Any) -> None:
    size = workspaces.embedding_backward_bytes(args[1].numel(), *result.shape)
    ledger.use_workspace("embedding", size, users_line)


def _convolution(ledger: GpuLedger, args: Any, result: Any) -> None:
    sizes = (args[0].nbytes, args[1].nbytes, result.nbytes)
    ledger.allow_for_cudnn(workspaces.convolution_bytes(*sizes))


def _convolution_backward(ledger: GpuLedger, args: Any, result: Any) -> None:
    _convolution(ledger, args[1:], args[0])


# Each is called once the operator's results are allocated.
_WORKSPACES: dict[Any, Callable[[GpuLedger, Any, Any], None]] = {
    **dict.fromkeys((aten.mm, aten.addbmm, aten.mv, aten.addmv, aten.dot), _product),
    **dict.fromkeys((aten.bmm, aten.baddbmm), _batched_product),
    **dict.fromkeys((aten.addmm, internals.addmm_activation), _product_with_bias),
    **dict.fromkeys((aten.sum, aten.mean), _sum),
    **dict.fromkeys((aten.mse_loss, aten.smooth_l1_loss), _mean_loss),
    internals.softmax_backward: _softmax_backward,
    internals.softmax: _softmax,
    internals.safe_softmax: _safe_softmax,
    aten.embedding_dense_backward: _embedding_backward,
    aten.convolution: _convolution,
    aten.convolution_backward: _convolution_backward,
}


class Traits(NamedTuple):
    composite_key: Any  # that of its kernel, if the kernel only calls other operators
    is_collective: bool
    is_view: bool
    is_random: bool
    is_copy: bool
    reads_values: bool  # it returns a Python number, as `item` and `equal` do
    shape_needs_values: bool
    writes: tuple[tuple[int, str], ...]  # the place and name of each argument that it changes
    returns: bool
    kernel: Any
    flops: Callable[..., int] | None  # takes its arguments, and its result as `out_val`
    workspace: Callable[[GpuLedger, Any, Any], None] | None


@cache
def traits_of(operator: Any) -> Traits:
    def has_kernel(key: Any) -> bool:
        name = operator.name()
        return bool(internals.is_dispatched(name) and operator.has_kernel_for_dispatch_key(key))

    packet, schema = operator.overloadpacket, internals.schema_of(operator)
    changes_view = torch.Tag.inplace_view in operator.tags and packet not in _RESIZING
    composite_key = None
    if operator.namespace in internals.DISTRIBUTED_LIBRARIES:
        keys = (internals.CPU_KEY, internals.EXPLICIT_COMPOSITE_KEY, internals.COMPOSITE_KEY)
        composite_key = next(filter(has_kernel, keys), None)
    elif has_kernel(internals.COMPOSITE_KEY) and not has_kernel(internals.CPU_KEY):
        composite_key = internals.COMPOSITE_KEY  # it gets this far only in inference mode
    return Traits(
        composite_key=composite_key,
        is_collective=operator.namespace == "c10d",
        is_view=operator.is_view or changes_view or packet in (*_UNMARKED_VIEWS, aten.set_),
        is_copy=packet in (aten.copy_, internals.to_copy, internals.foreach_copy),
        reads_values=torch.Tag.data_dependent_output in operator.tags,
        is_random=torch.Tag.nondeterministic_seeded in operator.tags,
        shape_needs_values=torch.Tag.dynamic_output_shape in operator.tags
        or packet is internals.pack_padded_sequence,
        writes=tuple(
            (place, argument.name)
            for place, argument in enumerate(schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ),
        returns=bool(schema.returns),
        kernel=_CPU_KERNELS.get(operator, operator),
        flops=flop_counter.flop_registry.get(packet) or _UNCOUNTED.get(packet),
        workspace=_WORKSPACES.get(packet),
    )
