"""Counts the FLOPs of matrix products, convolutions and attention. A multiply-add is 2 FLOPs."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch

aten = torch.ops.aten


def _product(left: torch.Tensor, right: torch.Tensor) -> int:
    return 2 * left.numel() * (right.shape[-1] if right.dim() > 1 else 1)


def _convolution(image: Any, weight: Any, result: Any, transposed: bool) -> int:
    return int(2 * (image if transposed else result).numel() * prod(weight.shape[1:]))


def attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> int:
    """The FLOPs of forward, for the full score matrix, whatever the mask."""
    return 2 * prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])


def attention_backward(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> int:
    """Backward does two matmuls for each one in forward, and recomputes the scores."""
    return 2 * attention(query, key, value) + 2 * query.numel() * key.shape[-2]


# Each takes an operator's arguments and its result.
FORMULAS: dict[Any, Callable[[Any, Any], int]] = {
    **dict.fromkeys(
        (aten.mm, aten.bmm, aten.mv, aten.dot, aten.vdot, aten._int_mm, aten._grouped_mm),
        lambda args, _: _product(args[0], args[1]),
    ),
    **dict.fromkeys(
        (aten.addmm, aten.addmm_, aten.baddbmm, aten.baddbmm_),
        lambda args, _: _product(args[1], args[2]),
    ),
    **dict.fromkeys(
        (aten.addbmm, aten.addbmm_, aten.addmv, aten.addmv_),
        lambda args, _: _product(args[1], args[2]),
    ),
    aten.convolution: lambda args, result: _convolution(args[0], args[1], result, args[6]),
    aten.convolution_backward: lambda args, _: (
        _convolution(args[1], args[2], args[0], args[7]) * sum(args[10][:2])
    ),
    aten._scaled_dot_product_flash_attention_for_cpu: lambda args, _: attention(*args[:3]),
    aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda args, _: attention_backward(
        *args[1:4]
    ),
}
