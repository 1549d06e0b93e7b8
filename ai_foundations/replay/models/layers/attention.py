"""Multi-head attention with grouped KV heads, which most families use."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from ai_foundations.replay.models.layers.interface import Cache, Context
from ai_foundations.replay.models.quantization import ceil_div
from ai_foundations.replay.models.weights import Weight, norm_weight
from ai_foundations.replay.tensors import ops
from ai_foundations.replay.tensors.attention import Heads, attend
from ai_foundations.utils.errors import InputError

if TYPE_CHECKING:
    from ai_foundations.replay.models.model import Model
    from ai_foundations.replay.models.settings import Settings
    from ai_foundations.replay.step.modules import Network
    from ai_foundations.replay.tensors.autograd import Tensor


def read_heads(settings: Settings) -> Heads:
    hidden, heads = settings.size("hidden_size"), settings.size("num_attention_heads")
    kv_heads = settings.size("num_key_value_heads", heads)
    if heads % kv_heads:
        raise InputError(f"its {heads} attention heads cannot share {kv_heads} KV heads evenly.")
    if hidden % heads and settings.get("head_dim") is None:
        raise InputError(f"its width of {hidden} does not divide into {heads} attention heads.")
    head_dim = settings.size("head_dim", hidden // heads)
    return Heads(heads, kv_heads, head_dim, head_dim)


@dataclass(frozen=True)
class Attention:
    heads: Heads

    note: ClassVar[str] = ""

    @classmethod
    def read(cls, settings: Settings, index: int) -> Attention:
        return cls(read_heads(settings))

    def shard(self, gpus: int) -> Attention:
        """A KV head is copied when there are more GPUs than KV heads."""
        heads = self.heads
        shared = heads._replace(query=heads.query // gpus, kv=ceil_div(heads.kv, gpus))
        return replace(self, heads=shared)

    def cache(self, dtype: str) -> Cache:
        return Cache(2 * self.heads.kv * self.heads.dim)  # a key and a value for each KV head

    def weights(self, model: Model) -> Iterator[Weight]:
        family, details, hidden = model.family, model.details, model.hidden_size
        queries, keys = self.heads.query * self.heads.dim, self.heads.kv * self.heads.dim
        widths = (queries, keys, keys) if len(family.names.qkv) == 3 else (queries + 2 * keys,)
        for name, width in zip(family.names.qkv, widths, strict=True):
            yield Weight(name, "attention", "linear", hidden, width, details.qkv_bias)
        yield Weight(family.names.out, "attention", "linear", queries, hidden, details.output_bias)
        if family.qk_norm:
            is_whole = family.qk_norm == "whole"
            yield norm_weight(model, "query norm", queries if is_whole else self.heads.dim)
            yield norm_weight(model, "key norm", keys if is_whole else self.heads.dim)
        if family.attention_sinks:
            yield Weight("sinks", "attention", "vector", 1, self.heads.query)

    def forward(self, net: Network, x: Tensor, context: Context) -> tuple[Tensor, Tensor | None]:
        queries, keys, values, *_locals = self._inputs(net, x, context.rotary)
        mixed, probabilities = attend(net, self.heads, queries, keys, values, context.mask)
        return net.linear(net.model.family.names.out, mixed, "attention output"), probabilities

    def _inputs(self, net: Network, x: Tensor, rotary: Tensor | None) -> list[Tensor]:
        """Queries, keys and values, then whatever else stays in a variable until the block ends."""
        family, tape, heads = net.model.family, net.tape, self.heads
        held: list[Tensor] = []
        if len(family.names.qkv) == 1:
            held.append(net.linear(family.names.qkv[0], x, "queries, keys and values"))
            queries, keys, values = self._split(net, held[0])
        else:
            queries, keys, values = self._projections(net, x)
        if rotary:
            if family.layer == "phi":
                turned = (*x.shape[:-1], (heads.query + heads.kv) * net.model.details.rotary_dim)
                held += [queries, keys, tape.new("rotated parts", turned, rotary.dtype)]
            queries, keys = self._rotated(net, queries, keys, rotary)
        if family.scales_queries:
            queries = ops.scale(tape, queries, "queries")
        if not net.training:
            keys, values = net.cached(keys), net.cached(values)
        return [queries, keys, values, *held]

    def _rotated(self, net: Network, q: Tensor, k: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        family, tape, width = net.model.family, net.tape, net.model.details.rotary_dim
        rejoin = family.positions != "rotary"
        queries = ops.rotate(tape, q, table, "queries", self.heads.query * width, rejoin)
        keys = ops.rotate(tape, k, table, "keys", self.heads.kv * width, rejoin)
        if family.rotates_in_fp32:
            return ops.cast(tape, queries, q.dtype), ops.cast(tape, keys, k.dtype)
        return queries, keys

    def _projections(self, net: Network, x: Tensor) -> list[Tensor]:
        family, heads = net.model.family, self.heads
        # Qwen3 norms each projection as it is made. Gemma 3 makes all three first.
        at_once = family.qk_norm and family.layer != "gemma"
        groups = (1, 1) if family.qk_norm == "whole" else (heads.query, heads.kv)
        queries = net.linear(family.names.qkv[0], x, "queries")
        if family.layer == "opt":
            queries = ops.scale(net.tape, queries, "queries")
        if at_once:
            queries = net.norm("query norm", queries, groups[0])
        keys = net.linear(family.names.qkv[1], x, "keys")
        if at_once:
            keys = net.norm("key norm", keys, groups[1])
        values = net.linear(family.names.qkv[2], x, "values")
        if family.qk_norm and not at_once:
            queries = net.norm("query norm", queries, groups[0])
            keys = net.norm("key norm", keys, groups[1])
        if net.model.details.clips_qkv:  # in place, so backward needs a copy from before
            queries = ops.clamp(net.tape, queries, "queries")
            keys = ops.clamp(net.tape, keys, "keys")
            values = ops.clamp(net.tape, values, "values")
        return [queries, keys, values]

    def _split(self, net: Network, fused: Tensor) -> list[Tensor]:
        heads = self.heads
        kv_width = heads.kv * heads.dim
        widths = {"queries": heads.query * heads.dim, "keys": kv_width, "values": kv_width}
        if net.model.family.layer == "llama":  # Phi-3 takes three slices where the others split
            tokens = fused.shape[:-1]
            return [ops.view(net.tape, fused, name, (*tokens, n)) for name, n in widths.items()]
        return ops.split(net.tape, fused, **widths)
