"""CUDA's fused kernels, which keep less than the CPU's: attention, RMS norm and recurrent layers.

A kernel here allocates what CUDA's would. Its values come from plain operators, run uncounted.
"""

# Autograd functions have no annotations.
# mypy: allow-untyped-calls

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import copysign, inf, prod
from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda as backends

from ai_foundations.gpu import workspaces
from ai_foundations.gpu.kernels import (
    FUSED_TAKE_UNBATCHED,
    AttentionCall,
    Kernel,
    attention_kernels,
)
from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.autocast import RECURRENT
from ai_foundations.virtual.devices import untraced
from ai_foundations.virtual.operators import KEY, Replacement, dropout
from ai_foundations.virtual.source import users_line
from ai_foundations.virtual.storage import Values, degrade, values_of
from ai_foundations.virtual.tracer import Tracer
from ai_foundations.virtual.traits import attention_backward_flops, attention_flops

aten = torch.ops.aten

TORCH_VERSION = (int(torch.__version__.split(".")[0]), int(torch.__version__.split(".")[1]))

_DTYPE_NAMES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


@dataclass(frozen=True)
class _FusedKernel:
    tracer: Tracer
    compute: Callable[..., Sequence[Tensor]]  # the results, from plain operators
    empty_results: Callable[..., Sequence[Tensor]]
    kept_bytes: int  # saved for backward, besides the inputs
    keeps_result: bool = True
    empty_gradient: Callable[[Tensor], Tensor] = torch.empty_like
    flops: int = 0
    backward_flops: int = 0
    backward_workspace: tuple[str, int] = ("", 0)  # its kernel's name, and its bytes
    cudnn_bytes: int = 0

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        without_replacements = internals.ExcludeKeys(internals.DispatchKeySet(KEY))
        with untraced(), without_replacements, self.tracer.random_numbers():
            yield


def _fill(
    targets: Sequence[Tensor], sources: Sequence[Tensor], compute: Callable[[], Sequence[Tensor]]
) -> None:
    """Computes the targets' values if all concerned have data."""
    known = values_of((*targets, *sources))
    if known is not Values.NONE:
        values = compute()
        with untraced():
            for target, value in zip(targets, values, strict=True):
                target.copy_(value)
    for target in targets:
        degrade(target, known)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: _FusedKernel, *inputs: Tensor) -> Any:
        ctx.kernel, ctx.count = kernel, len(inputs)
        ctx.random_state = kernel.tracer.generator.get_state()
        results = tuple(kernel.empty_results(*inputs))
        kept = inputs[0].new_empty(kernel.kept_bytes, dtype=torch.uint8)
        kernel.tracer.ledger.flops += kernel.flops
        kernel.tracer.ledger.allow_for_cudnn(kernel.cudnn_bytes)

        def compute() -> Sequence[Tensor]:
            with kernel.uncounted():
                return kernel.compute(*inputs)

        _fill(results, inputs, compute)
        ctx.save_for_backward(*inputs, kept, *results[: kernel.keeps_result])
        return results

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> Any:
        kernel, saved, needed = ctx.kernel, ctx.saved_tensors, ctx.needs_input_grad[1:]
        inputs = saved[: ctx.count]
        kernel.tracer.ledger.flops += kernel.backward_flops
        gradients = [
            kernel.empty_gradient(tensor) if need else None
            for tensor, need in zip(inputs, needed, strict=True)
        ]
        kernel.tracer.ledger.use_workspace(*kernel.backward_workspace, users_line)
        kernel.tracer.ledger.allow_for_cudnn(kernel.cudnn_bytes)

        def compute() -> Sequence[Tensor]:
            generator = kernel.tracer.generator
            state = generator.get_state()
            generator.set_state(ctx.random_state)  # so that dropout draws the same mask
            no_hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x)
            try:
                with kernel.uncounted(), torch.enable_grad(), no_hooks:
                    again = [
                        x.detach().requires_grad_(n) for x, n in zip(inputs, needed, strict=True)
                    ]
                    wanted = [tensor for tensor in again if tensor.requires_grad]
                    return torch.autograd.grad(kernel.compute(*again), wanted, grads)
            finally:
                generator.set_state(state)

        _fill([grad for grad in gradients if grad is not None], (*inputs, *grads), compute)
        return None, *gradients


def _heads_last(like: Tensor, width: int | None = None) -> Tensor:
    """[batch, heads, length, width], laid out as CUDA's attention kernels write it."""
    batch, heads, length, own_width = like.shape
    shape = (batch, heads, length, width or own_width)
    stride = (length * heads * shape[3], shape[3], heads * shape[3], 1)
    return like.new_empty_strided(shape, stride)


def _like_queries(query: Tensor, width: int) -> Tensor:
    """A result with the queries' order of heads and tokens."""
    if query.shape[-1] == width:
        return torch.empty_like(query)
    is_by_head = query.stride(1) > query.stride(2)
    return query.new_empty(*query.shape[:-1], width) if is_by_head else _heads_last(query, width)


def _attention_kernel(
    tracer: Tracer, query: Tensor, key: Tensor, value: Tensor, call: AttentionCall
) -> Kernel | None:
    """The kernel that the installed PyTorch would pick on this GPU, of those that are enabled."""
    is_enabled = {
        "cudnn": backends.cudnn_sdp_enabled(),
        "flash": backends.flash_sdp_enabled(),
        "efficient": backends.mem_efficient_sdp_enabled(),
        "math": backends.math_sdp_enabled(),
    }
    kernels: list[Kernel] = ["math"]
    is_dense = all(x.dim() == 4 and x.stride(-1) == 1 and x.numel() for x in (query, key, value))
    if is_dense and query.dtype in _DTYPE_NAMES and query.shape[0] == key.shape[0]:
        kernels = attention_kernels(tracer.ledger.card, call, TORCH_VERSION)
    return next((kernel for kernel in kernels if is_enabled[kernel]), None)


def _math(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """The operators of PyTorch's fallback, as it runs them on a GPU.

    Its own version sees that it is being traced, and then copies the scores to add the mask.
    """
    if is_causal and mask is not None:
        raise RuntimeError("Explicit attn_mask should not be set when is_causal=True")
    dtype = query.dtype
    if dtype.itemsize == 2 and not backends.fp16_bf16_reduction_math_sdp_allowed():
        query, key, value = query.float(), key.float(), value.float()
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scaled = query * copysign(abs(scale) ** 0.5, scale)
    if is_causal:
        mask = query.new_ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril()
        mask = torch.where(mask, query.new_zeros(()), query.new_full((), -inf))
    keys, values = key, value
    if enable_gqa and query.shape[-3] != key.shape[-3]:
        keys, values = (
            x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value)
        )
    scores = scaled @ (keys.transpose(-2, -1) * abs(scale) ** 0.5)
    if mask is not None:
        scores.add_(mask)
    scores = internals.safe_softmax(scores, -1)
    if dropout_p:
        scores = torch.native_dropout(scores, dropout_p, train=True)[0]
    _returned = scores.to(dtype)  # with the result, though `sdpa` drops it
    attended: Tensor = scores @ values
    return attended.to(dtype)


def _attention(
    tracer: Tracer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    def plain(*tensors: Tensor) -> Any:
        return internals.attention_math(
            *tensors, dropout_p=dropout_p, is_causal=is_causal, **options
        )[:1]

    if not query.dtype == key.dtype == value.dtype or query.shape[-1] != key.shape[-1]:
        return NotImplemented  # for PyTorch to raise its own error
    grouped = query.dim() == key.dim() == 4 and key.shape[1] not in (1, query.shape[1])
    if grouped and not options.get("enable_gqa"):
        return NotImplemented
    if TORCH_VERSION >= FUSED_TAKE_UNBATCHED and query.dim() == key.dim() == value.dim() == 3:
        batch = (query[None], key[None], value[None])
        result = _attention(tracer, *batch, mask, dropout_p, is_causal, **options)
        return result if result is NotImplemented else result.squeeze(0)
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in (query, key, value))
    call = AttentionCall(
        _DTYPE_NAMES.get(query.dtype, ""),
        query.shape[-1],
        value.shape[-1],
        grouped=query.shape[:-2] != key.shape[:-2],
        masked=mask is not None,
        backward=trains,
        dropout=dropout_p > 0,
        causal_and_not_square=is_causal and query.shape[-2] != key.shape[-2],
    )
    name = _attention_kernel(tracer, query, key, value, call)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, query.new_zeros(()), query.new_full((), -inf))
    inputs = (query, key, value) if mask is None else (query, key, value, mask)
    if name is None:
        raise RuntimeError("No available kernel. Aborting execution.")
    if name == "math":
        tracer.ledger.notes.setdefault(
            "attention",
            f"In PyTorch {'.'.join(map(str, TORCH_VERSION))}, the {tracer.ledger.card} has no "
            "fused attention kernel for this dtype, mask and shape of heads, "
            "so `scaled_dot_product_attention` stores its table of scores.",
        )
        return _math(query, key, value, mask, dropout_p, is_causal, **options)
    queries, groups = prod(query.shape[:-1]), query.shape[1] // key.shape[1]
    repeated = groups * (key.nbytes + value.nbytes) if call.grouped else 0
    summed = workspaces.attention_backward_bytes(queries, call.head_dim, repeated)
    kernel = _FusedKernel(
        tracer,
        compute=plain,
        empty_results=lambda q, k, v, *_: [
            (_heads_last if name == "efficient" else _like_queries)(q, v.shape[-1])
        ],
        kept_bytes=4 * queries if trains or name == "flash" else 0,  # logsumexp
        empty_gradient=lambda x: _heads_last(x) if x.dim() == 4 else torch.empty_like(x),
        flops=attention_flops(query, key, value),
        backward_flops=attention_backward_flops(query, key, value),
        backward_workspace=("attention", summed),
    )
    return _Fused.apply(kernel, *inputs)[0]


def _rms_norm(
    tracer: Tracer, x: Tensor, shape: list[int], weight: Tensor | None = None, eps: Any = None
) -> Any:
    if (weight is not None and weight.dtype != x.dtype) or [*x.shape[-len(shape) :]] != shape:
        return NotImplemented
    kernel = _FusedKernel(
        tracer,
        compute=lambda x, weight=None: [torch.rms_norm(x, shape, weight, eps)],
        empty_results=lambda x, *_: [x.new_empty(x.shape)],
        kept_bytes=4 * prod(x.shape[: -len(shape)]),
        keeps_result=False,
    )
    return _Fused.apply(kernel, *([x] if weight is None else [x, weight]))[0]


def _recurrent(tracer: Tracer, name: str, x: Tensor, *args: Any) -> Any:
    """cuDNN runs all layers and steps in one kernel, and keeps one buffer for backward."""
    cell, form = name.split(".")
    batch_sizes = args[: form == "data"]
    state, weights, *options = args[len(batch_sizes) :]
    _, layers, dropout_p, train, bidirectional, *batch_first = options
    states = list(state) if cell == "lstm" else [state]
    tracer.ledger.notes.setdefault(
        "recurrent",
        "cuDNN does not document what a recurrent layer keeps for backward. It was taken to be "
        "the gates and states of each step, so that part is approximate.",
    )
    swaps = bool(batch_first and batch_first[0])
    if swaps:
        x = x.transpose(0, 1)
    if batch_first:
        options[-1] = False

    def compute(x: Tensor, *rest: Tensor) -> Any:
        state = list(rest[:2]) if cell == "lstm" else rest[0]
        operator = getattr(getattr(aten, cell), form)
        return operator(x, *batch_sizes, state, list(rest[len(states) :]), *options)

    directions, tokens = 1 + bidirectional, prod(x.shape[:-1])
    per_layer = tokens * directions * states[-1].shape[-1] * x.element_size()
    kept = layers * (_GATES[cell] + len(states)) - 1 + (layers - 1) * (dropout_p > 0)
    work = 2 * tokens * sum(weight.numel() for weight in weights if weight.dim() == 2)
    kernel = _FusedKernel(
        tracer,
        compute=compute,
        empty_results=lambda x, *rest: [
            x.new_empty(*x.shape[:-1], directions * rest[0].shape[-1]),
            *map(torch.empty_like, rest[: len(states)]),
        ],
        kept_bytes=per_layer * kept if train else 0,
        flops=work,
        backward_flops=2 * work,
        cudnn_bytes=workspaces.recurrent_bytes(layers, _GATES[cell], per_layer),
    )
    output, *last = _Fused.apply(kernel, x, *states, *weights)
    return output.transpose(0, 1) if swaps else output, *last


def _softmax(operator: Any, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    """From fp16 to fp32, CUDA makes no fp32 copy of the input."""
    if x.dtype == torch.float16 and dtype == torch.float32:
        return operator(x, dim, True)
    return NotImplemented


def replacements(tracer: Tracer) -> dict[str, Replacement]:
    """By operator."""
    return {
        "dropout": dropout,
        "scaled_dot_product_attention": partial(_attention, tracer),
        "rms_norm": partial(_rms_norm, tracer),
        "softmax.int": partial(_softmax, internals.softmax),
        "log_softmax.int": partial(_softmax, internals.log_softmax),
        **{name: partial(_recurrent, tracer, name) for name in RECURRENT},
    }
