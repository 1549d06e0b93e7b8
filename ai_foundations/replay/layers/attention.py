"""Attention over all earlier tokens: with grouped KV heads, gated, or DeepSeek's latent kind."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from ai_foundations.replay.layers.interface import Cache, Context
from ai_foundations.replay.layers.settings import Settings
from ai_foundations.replay.network.architecture import Architecture
from ai_foundations.replay.network.attention import Heads, attend
from ai_foundations.replay.network.modules import Network
from ai_foundations.replay.network.quantization import ceil_div
from ai_foundations.replay.network.weights import Weight, norm_weight
from ai_foundations.replay.tape import ops
from ai_foundations.replay.tape.autograd import Tensor
from ai_foundations.utils.errors import InputError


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
    """Multi-head attention with grouped KV heads, which most families use."""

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

    def weights(self, arch: Architecture) -> Iterator[Weight]:
        family, details, hidden = arch.family, arch.details, arch.hidden_size
        queries, keys = self.heads.query * self.heads.dim, self.heads.kv * self.heads.dim
        widths = (queries, keys, keys) if len(family.names.qkv) == 3 else (queries + 2 * keys,)
        for name, width in zip(family.names.qkv, widths, strict=True):
            yield Weight(name, "attention", "linear", hidden, width, details.qkv_bias)
        yield Weight(family.names.out, "attention", "linear", queries, hidden, details.output_bias)
        if family.qk_norm:
            is_whole = family.qk_norm == "whole"
            yield norm_weight(arch, "query norm", queries if is_whole else self.heads.dim)
            yield norm_weight(arch, "key norm", keys if is_whole else self.heads.dim)
        if family.attention_sinks:
            yield Weight("sinks", "attention", "vector", 1, self.heads.query)

    def forward(self, net: Network, x: Tensor, context: Context) -> tuple[Tensor, Tensor | None]:
        queries, keys, values, *_locals = self._inputs(net, x, context.rotary)
        mixed, probabilities = attend(net, self.heads, queries, keys, values, context.mask)
        return net.linear(net.family.names.out, mixed, "attention output"), probabilities

    def _inputs(self, net: Network, x: Tensor, rotary: Tensor | None) -> list[Tensor]:
        """Queries, keys and values, then whatever else stays in a variable until the block ends."""
        family, tape, heads = net.family, net.tape, self.heads
        held: list[Tensor] = []
        if len(family.names.qkv) == 1:
            held.append(net.linear(family.names.qkv[0], x, "queries, keys and values"))
            queries, keys, values = self._split(net, held[0])
        else:
            queries, keys, values = self._projections(net, x)
        if rotary:
            if family.layer == "phi":
                turned = (*x.shape[:-1], (heads.query + heads.kv) * net.details.rotary_dim)
                held += [queries, keys, tape.new("rotated parts", turned, rotary.dtype)]
            queries, keys = self._rotated(net, queries, keys, rotary)
        if family.scales_queries:
            queries = ops.scale(tape, queries, "queries")
        if not net.training:
            keys, values = net.cached(keys), net.cached(values)
        return [queries, keys, values, *held]

    def _rotated(self, net: Network, q: Tensor, k: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        family, tape, width = net.family, net.tape, net.details.rotary_dim
        rejoin = family.positions != "rotary"
        queries = ops.rotate(tape, q, table, "queries", self.heads.query * width, rejoin)
        keys = ops.rotate(tape, k, table, "keys", self.heads.kv * width, rejoin)
        if family.rotates_in_fp32:
            return ops.cast(tape, queries, q.dtype), ops.cast(tape, keys, k.dtype)
        return queries, keys

    def _projections(self, net: Network, x: Tensor) -> list[Tensor]:
        family, heads = net.family, self.heads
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
        if net.details.clips_qkv:  # in place, so backward needs a copy from before
            queries = ops.clamp(net.tape, queries, "queries")
            keys = ops.clamp(net.tape, keys, "keys")
            values = ops.clamp(net.tape, values, "values")
        return [queries, keys, values]

    def _split(self, net: Network, fused: Tensor) -> list[Tensor]:
        heads = self.heads
        kv_width = heads.kv * heads.dim
        widths = {"queries": heads.query * heads.dim, "keys": kv_width, "values": kv_width}
        if net.family.layer == "llama":  # Phi-3 takes three slices where the others split
            tokens = fused.shape[:-1]
            return [ops.view(net.tape, fused, name, (*tokens, n)) for name, n in widths.items()]
        return ops.split(net.tape, fused, **widths)


class GatedAttention(Attention):
    """Qwen3.5's and Qwen3-Next's full attention, whose query projection also makes a gate."""

    def weights(self, arch: Architecture) -> Iterator[Weight]:
        queries, *others = super().weights(arch)
        yield queries._replace(outputs=2 * queries.outputs)
        yield from others

    def forward(self, net: Network, x: Tensor, context: Context) -> tuple[Tensor, Tensor | None]:
        assert context.rotary
        tape, heads, width = net.tape, self.heads, self.heads.query * self.heads.dim
        both = net.linear("self_attn.q_proj", x, "queries and gate")
        queries, gate = ops.split(tape, both, queries=width, gate=width)
        del both
        gate = ops.contiguous(tape, gate) if heads.query > 1 else gate
        queries = net.norm("query norm", queries, heads.query)
        keys = net.norm("key norm", net.linear("self_attn.k_proj", x, "keys"), heads.kv)
        values = net.linear("self_attn.v_proj", x, "values")
        queries, keys = self._rotated(net, queries, keys, context.rotary)
        if not net.training:
            keys, values = net.cached(keys), net.cached(values)
        mixed, probabilities = attend(net, heads, queries, keys, values, context.mask)
        mixed = ops.multiply(
            tape, mixed, ops.saving_output(tape, gate, "open gate"), "gated values"
        )
        return net.linear("self_attn.o_proj", mixed, "attention output"), probabilities


@dataclass(frozen=True)
class LatentAttention:
    """Every head's keys and values are expanded from one small latent, and only that is cached."""

    num_heads: int
    head_dim: int
    q_rank: int | None
    kv_rank: int
    rope_dim: int
    value_dim: int

    note: ClassVar[str] = (
        "Latent attention's activations are approximate. Its cache holds only the latent."
    )

    @classmethod
    def read(cls, settings: Settings, index: int) -> LatentAttention:
        return cls(
            num_heads=settings.size("num_attention_heads"),
            q_rank=settings.size("q_lora_rank") if settings.get("q_lora_rank") else None,
            kv_rank=settings.size("kv_lora_rank"),
            rope_dim=settings.size("qk_rope_head_dim"),
            value_dim=settings.size("v_head_dim"),
            head_dim=settings.size("qk_nope_head_dim") + settings.size("qk_rope_head_dim"),
        )

    @property
    def heads(self) -> Heads:
        return Heads(self.num_heads, self.num_heads, self.head_dim, self.value_dim)

    def shard(self, gpus: int) -> LatentAttention:
        """The latent, and so the cache, is whole on every GPU."""
        return replace(self, num_heads=self.num_heads // gpus)

    def cache(self, dtype: str) -> Cache:
        return Cache(self.kv_rank + self.rope_dim)

    def weights(self, arch: Architecture) -> Iterator[Weight]:
        def linear(name: str, inputs: int, outputs: int, bias: bool = False) -> Weight:
            return Weight(f"self_attn.{name}", "attention", "linear", inputs, outputs, bias)

        hidden, heads, bias = arch.hidden_size, self.num_heads, arch.details.qkv_bias
        if self.q_rank:
            yield linear("q_a_proj", hidden, self.q_rank, bias)
            yield norm_weight(arch, "query norm", self.q_rank)
            yield linear("q_b_proj", self.q_rank, heads * self.head_dim)
        else:
            yield linear("q_proj", hidden, heads * self.head_dim)
        yield linear("kv_a_proj_with_mqa", hidden, self.kv_rank + self.rope_dim, bias)
        yield norm_weight(arch, "latent norm", self.kv_rank)
        expanded = self.head_dim - self.rope_dim + self.value_dim
        yield linear("kv_b_proj", self.kv_rank, heads * expanded)
        yield linear("o_proj", heads * self.value_dim, hidden, bias)

    def forward(self, net: Network, x: Tensor, context: Context) -> tuple[Tensor, Tensor | None]:
        assert context.rotary
        queries, keys, values, *_locals = self._inputs(net, x, context.rotary)
        mixed, probabilities = attend(net, self.heads, queries, keys, values, context.mask)
        return net.linear("self_attn.o_proj", mixed, "attention output"), probabilities

    def _inputs(self, net: Network, x: Tensor, rotary: Tensor) -> list[Tensor]:
        """Queries, keys and values, then whatever else stays in a variable until the block ends."""
        tape, tokens, rotated = net.tape, x.shape[:-1], self.num_heads * self.rope_dim
        if self.q_rank:
            narrow = net.norm("query norm", net.linear("self_attn.q_a_proj", x, "query latent"))
            unrotated = net.linear("self_attn.q_b_proj", narrow, "queries")
            del narrow
        else:
            unrotated = net.linear("self_attn.q_proj", x, "queries")
        joint = net.linear("self_attn.kv_a_proj_with_mqa", x, "latent and rotary key")
        compressed, rotary_key = ops.split(tape, joint, latent=self.kv_rank, keys=self.rope_dim)
        compressed = net.norm("latent norm", compressed)
        rotary_key = ops.rotate(tape, rotary_key, rotary, "rotary key", self.rope_dim, rejoin=False)
        if not net.training:
            compressed, rotary_key = net.cached(compressed), net.cached(rotary_key)
        queries = ops.rotate(tape, unrotated, rotary, "queries", rotated, rejoin=True)
        turned = tape.new("rotated part of queries", (*tokens, rotated), queries.dtype)
        expanded = net.linear("self_attn.kv_b_proj", compressed, "expanded latent")
        keys = tape.new("keys", queries.shape, expanded.dtype)
        keys.by_head = True
        tape.record(keys, (expanded, rotary_key))
        values = ops.view(tape, expanded, "values", (*tokens, self.num_heads * self.value_dim))
        return [queries, keys, values, unrotated, turned, joint, compressed]
