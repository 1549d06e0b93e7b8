"""DeepSeek's multi-head latent attention."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from ai_foundations.replay.models.layers.interface import Cache, Context
from ai_foundations.replay.models.weights import Weight, norm_weight
from ai_foundations.replay.tensors import ops
from ai_foundations.replay.tensors.attention import Heads, attend

if TYPE_CHECKING:
    from ai_foundations.replay.models.model import Model
    from ai_foundations.replay.models.settings import Settings
    from ai_foundations.replay.step.modules import Network
    from ai_foundations.replay.tensors.autograd import Tensor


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

    def weights(self, model: Model) -> Iterator[Weight]:
        def linear(name: str, inputs: int, outputs: int, bias: bool = False) -> Weight:
            return Weight(f"self_attn.{name}", "attention", "linear", inputs, outputs, bias)

        hidden, heads, bias = model.hidden_size, self.num_heads, model.details.qkv_bias
        if self.q_rank:
            yield linear("q_a_proj", hidden, self.q_rank, bias)
            yield norm_weight(model, "query norm", self.q_rank)
            yield linear("q_b_proj", self.q_rank, heads * self.head_dim)
        else:
            yield linear("q_proj", hidden, heads * self.head_dim)
        yield linear("kv_a_proj_with_mqa", hidden, self.kv_rank + self.rope_dim, bias)
        yield norm_weight(model, "latent norm", self.kv_rank)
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
