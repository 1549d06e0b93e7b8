"""The full attention of Qwen3.5 and Qwen3-Next, whose query projection also makes a gate."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ai_foundations.replay.models.layers.attention import Attention
from ai_foundations.replay.tensors import ops
from ai_foundations.replay.tensors.attention import attend

if TYPE_CHECKING:
    from ai_foundations.replay.models.layers.interface import Context
    from ai_foundations.replay.models.model import Model
    from ai_foundations.replay.models.weights import Weight
    from ai_foundations.replay.step.modules import Network
    from ai_foundations.replay.tensors.autograd import Tensor


class GatedAttention(Attention):
    def weights(self, model: Model) -> Iterator[Weight]:
        queries, *others = super().weights(model)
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
