"""Which operators take a workspace on CUDA. `gpu/workspaces.py` has the sizes."""

from collections.abc import Callable
from typing import Any

import torch

from ai_foundations.gpu import workspaces
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.source import users_line

aten = torch.ops.aten


def _product(ledger: GpuLedger, args: Any, result: Any) -> None:
    in_backward = torch._C._current_graph_task_id() != -1
    user = "backward" if in_backward else "forward"
    ledger.keep_cublas_workspace(user, workspaces.cublas_bytes(ledger.card), users_line)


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


def _safe_softmax(ledger: GpuLedger, args: Any, result: Any) -> None:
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
WORKSPACES: dict[Any, Callable[[GpuLedger, Any, Any], None]] = {
    **dict.fromkeys(
        (aten.mm, aten.bmm, aten.baddbmm, aten.addbmm, aten.mv, aten.addmv, aten.dot), _product
    ),
    **dict.fromkeys((aten.addmm, aten._addmm_activation), _product_with_bias),
    **dict.fromkeys((aten.sum, aten.mean), _sum),
    **dict.fromkeys((aten.mse_loss, aten.smooth_l1_loss), _mean_loss),
    aten._softmax_backward_data: _softmax_backward,
    aten._safe_softmax: _safe_softmax,
    aten.embedding_dense_backward: _embedding_backward,
    aten.convolution: _convolution,
    aten.convolution_backward: _convolution_backward,
}
