"""Attention from projected queries, keys and values: eager, or as `sdpa` runs it."""

from __future__ import annotations

from typing import NamedTuple

from ai_foundations.gpu.kernels import AttentionCall, Kernel, attention_kernels
from ai_foundations.gpu.workspaces import attention_backward_bytes
from ai_foundations.replay.network.modules import Network
from ai_foundations.replay.tape import ops
from ai_foundations.replay.tape.autograd import BYTES, Tensor, entry, scratch, workspace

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
    return _sdpa(net, heads, q, k, v, mask), None


def _repeated(net: Network, heads: Heads, x: Tensor) -> Tensor:
    """Grouped KV heads, once for each query head. A single one is expanded without a copy."""
    groups = heads.query // heads.kv
    if groups == 1:
        return x
    if heads.kv == 1:
        return ops.view(net.tape, x, f"repeated {x.name}", (*x.shape[:-1], groups * x.shape[-1]))
    return _interleaved(net, heads, x)


def _kernel(net: Network, heads: Heads, q: Tensor, grouped: bool, masked: bool) -> Kernel:
    if net.workload.attention == "flash":
        return "flash"
    drops = net.drops_out and net.details.attention_dropout
    call = AttentionCall(q.dtype, heads.dim, heads.value_dim, grouped, masked, net.training, drops)
    return attention_kernels(net.tape.gpu, call)[0]


def _sdpa(
    net: Network, heads: Heads, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
) -> Tensor:
    tape, (batch, length, _) = net.tape, q.shape
    repeats = bool(mask) or net.workload.repeat_kv or heads.dim > _WIDEST_GROUPED_HEAD
    keys, values = (_repeated(net, heads, k), _repeated(net, heads, v)) if repeats else (k, v)
    inputs = (ops.autocast(tape, q), ops.autocast(tape, keys), ops.autocast(tape, values))
    bias = mask and tape.new("additive attention mask", (batch, 1, length, length), inputs[0].dtype)
    grouped = heads.kv < heads.query and not repeats
    kernel = _kernel(net, heads, inputs[0], grouped, masked=bool(mask))
    net.kernels.add(kernel)
    if kernel == "math":
        mixed = _math(net, heads, *inputs, grouped, causal=not mask)
    else:
        mixed = _fused(net, heads, inputs, bias, grouped)
        mixed.by_head = q.by_head and kernel != "efficient"  # the others keep the queries' layout
    del inputs, bias
    return _by_token(net, heads, mixed)


def _fused(
    net: Network, heads: Heads, inputs: tuple[Tensor, ...], bias: Tensor | None, grouped: bool
) -> Tensor:
    """A fused kernel stores one number for each query, in place of its row of scores."""
    tape, q = net.tape, inputs[0]
    batch, length, _ = q.shape
    mixed = tape.new("attended values", _mixed_shape(heads, q), q.dtype)
    totals = tape.new("attention row totals", (batch, heads.query, length), "fp32")
    sinks = [net.tensors["sinks"]] if net.family.attention_sinks else []
    queries = batch * length * heads.query
    repeated = queries * (heads.dim + heads.value_dim) * BYTES[q.dtype] if grouped else 0
    extra = workspace("attention", attention_backward_bytes(queries, heads.dim, repeated))
    return tape.record(mixed, (*inputs, *sinks), (inputs, bias, mixed, totals), extra)


def _math(
    net: Network, heads: Heads, q: Tensor, k: Tensor, v: Tensor, grouped: bool, causal: bool
) -> Tensor:
    """PyTorch's fallback: plain operators in fp32, whatever the dtype of the inputs."""
    tape, (batch, length, _), dtype = net.tape, q.shape, q.dtype
    shape = (batch, heads.query, length, length)
    wide = [ops.cast(tape, x, "fp32") for x in (q, k, v)]
    queries = ops.scale(tape, wide[0], "scaled queries")
    queries.by_head = q.by_head
    _causal_mask = causal and tape.new("causal mask", (length, length), "fp32")
    keys, values = (_interleaved(net, heads, x) if grouped else x for x in wide[1:])
    scaled = ops.scale(tape, keys, "scaled keys")
    scaled.by_head = keys.by_head
    scores = _multiplied(net, heads, queries, scaled, "attention scores", shape)
    del scaled
    probabilities = _softmax(net, scores)
    tape.spike(entry(("softmax workspace", "temporary", shape, "bool")))  # finds fully masked rows
    del scores
    probabilities = net.dropout(probabilities, net.details.attention_dropout)
    probabilities.by_head = True
    # PyTorch also returns the probabilities in the inputs' dtype, which `sdpa` then drops.
    _returned = dtype != "fp32" and tape.new("returned probabilities", shape, dtype)
    mixed = _multiplied(
        net, heads, probabilities, values, "attended values", _mixed_shape(heads, q)
    )
    mixed.by_head = True
    return ops.cast(tape, mixed, dtype)


def _interleaved(net: Network, heads: Heads, x: Tensor) -> Tensor:
    """Grouped KV heads, copied once for each query head."""
    shape = (*x.shape[:-1], heads.query // heads.kv * x.shape[-1])
    copy = net.tape.new(f"repeated {x.name}", shape, x.dtype)
    copy.by_head = True
    return net.tape.record(copy, (x,))


def _scores(net: Network, heads: Heads, q: Tensor, k: Tensor) -> Tensor:
    tape, (batch, length, _), name = net.tape, q.shape, "attention scores"
    shape = (batch, heads.query, length, length)
    if not net.details.upcasts_scores:
        return ops.scale(tape, _product(net, heads, q, k, name, shape), name)
    _unfilled = tape.new(name, shape, "fp32")
    q, k = _folded(net, heads, q), _folded(net, heads, k)
    return ops.matmul(tape, ops.cast(tape, q, "fp32"), ops.cast(tape, k, "fp32"), name, shape)


def _eager(
    net: Network, heads: Heads, q: Tensor, k: Tensor, v: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    tape = net.tape
    keys, values = _repeated(net, heads, k), _repeated(net, heads, v)
    scores = _scores(net, heads, q, keys)
    if net.details.caps_scores:
        scores = ops.scale(tape, scores, "attention scores")
        scores = ops.saving_output(tape, scores, "capped attention scores")
        scores = ops.scale(tape, scores, "attention scores")
    scores = ops.add(tape, scores, mask, "attention scores")
    drops = net.details.attention_dropout
    if net.family.attention_sinks:
        joined = ops.add(tape, scores, net.tensors["sinks"], "attention scores with sinks")
        joined = ops.scale(tape, joined, joined.name)
        scores = net.dropout(_softmax(net, joined), drops)
        scores = ops.cast(tape, scores, values.dtype)
    elif net.family.layer == "gpt2":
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
    extra = [scratch("softmax workspace", probabilities)]  # the gradient times the probabilities
    return net.tape.record(probabilities, (scores,), probabilities, extra)


def _softmax_in_fp32(net: Network, scores: Tensor) -> Tensor:
    """CUDA's kernel reads fp16 as it is. Any other dtype is cast first."""
    if scores.dtype == "fp16":
        return _softmax(net, scores, "fp32")
    return _softmax(net, ops.cast(net.tape, scores, "fp32"))


def _folded(net: Network, heads: Heads, x: Tensor) -> Tensor:
    """Reshapes to [batch × heads, ...], which copies a tensor that is not contiguous by head."""
    is_free = x.by_head or 1 in (net.workload.batch_size, heads.query)
    return x if is_free else ops.contiguous(net.tape, x)


def _product(
    net: Network, heads: Heads, a: Tensor, b: Tensor, name: str, shape: tuple[int, ...]
) -> Tensor:
    left, right = ops.autocast(net.tape, a), ops.autocast(net.tape, b)
    return _multiplied(net, heads, left, right, name, shape)


def _multiplied(
    net: Network, heads: Heads, a: Tensor, b: Tensor, name: str, shape: tuple[int, ...]
) -> Tensor:
    """One matrix product for each head."""
    return ops.matmul(net.tape, _folded(net, heads, a), _folded(net, heads, b), name, shape)


def _mixed_shape(heads: Heads, queries: Tensor) -> tuple[int, ...]:
    return (*queries.shape[:-1], heads.query * heads.value_dim)


def _by_token(net: Network, heads: Heads, mixed: Tensor) -> Tensor:
    is_either = 1 in (net.workload.seq_len, heads.query)
    return ops.contiguous(net.tape, mixed) if mixed.by_head and not is_either else mixed
