"""Attention from projected queries, keys and values: with a fused kernel, or eager."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ai_foundations.replay.tensors import ops
from ai_foundations.replay.tensors.autograd import Tensor, scratch

if TYPE_CHECKING:
    from ai_foundations.replay.step.modules import Network

# Above this, transformers repeats grouped KV heads before it calls a fused kernel.
_WIDEST_GROUPED_HEAD = 256


class Heads(NamedTuple):
    """How many query heads and KV heads there are, and the width of a key and of a value."""

    query: int
    kv: int
    dim: int
    value_dim: int


def attend(
    net: Network, heads: Heads, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """The attended values, and with eager attention the probabilities."""
    if net.workload.attention == "eager" and mask:
        return _eager(net, heads, q, k, v, mask)
    return _fused(net, heads, q, k, v, mask), None


def _repeated(net: Network, heads: Heads, x: Tensor) -> Tensor:
    """Grouped KV heads, once for each query head. A single one is expanded without a copy."""
    groups = heads.query // heads.kv
    if groups == 1:
        return x
    name, shape = f"repeated {x.name}", (*x.shape[:-1], groups * x.shape[-1])
    if heads.kv == 1:
        return ops.view(net.tape, x, name, shape)
    copy = net.tape.new(name, shape, x.dtype)
    copy.by_head = True
    return net.tape.record(copy, (x,))


def _fused(
    net: Network, heads: Heads, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
) -> Tensor:
    """A fused kernel stores one number for each query, in place of its row of scores."""
    tape, (batch, length, _) = net.tape, q.shape
    keys, values = k, v
    if mask or net.workload.repeat_kv or heads.dim > _WIDEST_GROUPED_HEAD:
        keys, values = _repeated(net, heads, k), _repeated(net, heads, v)
    inputs = (ops.autocast(tape, q), ops.autocast(tape, keys), ops.autocast(tape, values))
    dtype = inputs[0].dtype
    bias = mask and tape.new("additive attention mask", (batch, 1, length, length), dtype)
    mixed = tape.new("attended values", _mixed_shape(heads, q), dtype)
    totals = tape.new("attention row totals", (batch, heads.query, length), "fp32")
    sinks = [net.tensors["sinks"]] if net.model.family.attention_sinks else []
    tape.record(mixed, (*inputs, *sinks), (inputs, bias, mixed, totals))
    mixed.by_head = (
        q.by_head and heads.value_dim == heads.dim
    )  # narrower values take another kernel
    del inputs, bias, totals
    return _by_token(net, heads, mixed)


def _scores(net: Network, heads: Heads, q: Tensor, k: Tensor) -> Tensor:
    tape, (batch, length, _), name = net.tape, q.shape, "attention scores"
    shape = (batch, heads.query, length, length)
    if not net.model.details.upcasts_scores:
        return ops.scale(tape, _product(net, heads, q, k, name, shape), name)
    _unfilled = tape.new(name, shape, "fp32")
    q, k = _folded(net, heads, q), _folded(net, heads, k)
    return ops.matmul(tape, ops.cast(tape, q, "fp32"), ops.cast(tape, k, "fp32"), name, shape)


def _eager(
    net: Network, heads: Heads, q: Tensor, k: Tensor, v: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    tape, model = net.tape, net.model
    keys, values = _repeated(net, heads, k), _repeated(net, heads, v)
    scores = _scores(net, heads, q, keys)
    if model.details.caps_scores:
        scores = ops.scale(tape, scores, "attention scores")
        scores = ops.saving_output(tape, scores, "capped attention scores")
        scores = ops.scale(tape, scores, "attention scores")
    scores = ops.add(tape, scores, mask, "attention scores")
    drops = model.details.attention_dropout
    if model.family.attention_sinks:
        joined = ops.add(tape, scores, net.tensors["sinks"], "attention scores with sinks")
        joined = ops.scale(tape, joined, joined.name)
        scores = net.dropout(_softmax(net, joined), drops)
        scores = ops.cast(tape, scores, values.dtype)
    elif model.family.layer == "gpt2":
        scores = _softmax(net, ops.upcast(tape, scores))
        scores = ops.cast(tape, scores, values.dtype)
        scores = net.dropout(scores, drops)
    else:
        scores = ops.cast(tape, _softmax_in_fp32(net, scores), q.dtype)
        scores = net.dropout(scores, drops)
    scores.by_head = True
    mixed = _product(net, heads, scores, values, "attended values", _mixed_shape(heads, q))
    mixed.by_head = True
    return _by_token(net, heads, mixed), scores


def _softmax(net: Network, scores: Tensor, dtype: str | None = None) -> Tensor:
    probabilities = net.tape.new("attention probabilities", scores.shape, dtype or scores.dtype)
    extra = [scratch("softmax workspace", probabilities)] if net.counts_workspace else []
    return net.tape.record(probabilities, (scores,), probabilities, extra)


def _softmax_in_fp32(net: Network, scores: Tensor) -> Tensor:
    """CUDA's kernel reads fp16 as it is. Any other dtype is cast first."""
    if net.counts_workspace and scores.dtype == "fp16":
        return _softmax(net, scores, "fp32")
    return _softmax(net, ops.cast(net.tape, scores, "fp32"))


def _folded(net: Network, heads: Heads, x: Tensor) -> Tensor:
    """Reshapes to [batch × heads, ...], which copies a tensor that is not contiguous by head."""
    is_free = x.by_head or 1 in (net.workload.batch_size, heads.query)
    return x if is_free else ops.contiguous(net.tape, x)


def _product(
    net: Network, heads: Heads, a: Tensor, b: Tensor, name: str, shape: tuple[int, ...]
) -> Tensor:
    """One matrix product for each head."""
    left, right = ops.autocast(net.tape, a), ops.autocast(net.tape, b)
    return ops.matmul(net.tape, _folded(net, heads, left), _folded(net, heads, right), name, shape)


def _mixed_shape(heads: Heads, queries: Tensor) -> tuple[int, ...]:
    return (*queries.shape[:-1], heads.query * heads.value_dim)


def _by_token(net: Network, heads: Heads, mixed: Tensor) -> Tensor:
    is_either = 1 in (net.workload.seq_len, heads.query)
    return ops.contiguous(net.tape, mixed) if mixed.by_head and not is_either else mixed
