"""A mixture of experts: a router sends each token to a few of many small MLPs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, ClassVar

from ai_foundations.replay.models.layers.mlp import Mlp, gate_halves
from ai_foundations.replay.models.quantization import ceil_div
from ai_foundations.replay.models.weights import Weight
from ai_foundations.replay.tensors import ops
from ai_foundations.replay.tensors.autograd import BYTES, Tensor, entry
from ai_foundations.utils.errors import InputError

if TYPE_CHECKING:
    from ai_foundations.replay.models.model import Model
    from ai_foundations.replay.models.settings import Settings
    from ai_foundations.replay.step.modules import Network

ROUTER = "mlp.gate"
EXPERTS_UP = "mlp.experts.gate_up_proj"
EXPERTS_DOWN = "mlp.experts.down_proj"

# In training, transformers weighs the experts' outputs this many bytes at a time.
_WEIGHING_BYTES = 2**28


@dataclass(frozen=True)
class Experts:
    count: int
    per_token: int
    intermediate_size: int
    shared: int  # experts that every token uses, beside the routed ones
    bias: bool

    note: ClassVar[str] = (
        "The experts' activations are approximate: they depend on the kernel. With transformers' "
        "default one, peaks were within 5% of traces. "
        "Weights, gradients and optimizer state count every expert, and are exact."
    )
    path: ClassVar[str] = "mlp.experts."  # how the names of the stacked weights begin

    @classmethod
    def read(cls, settings: Settings, index: int) -> Experts:
        count, per_token = settings.size("num_experts"), settings.size("num_experts_per_tok")
        if per_token > count:
            raise InputError(f"it sends each token to {per_token} experts, but has only {count}.")
        has_own_width = "moe_intermediate_size" in settings.family.defaults
        width = settings.size("moe_intermediate_size" if has_own_width else "intermediate_size")
        shared = settings.size("n_shared_experts") if settings.own("n_shared_experts") else 0
        return cls(count, per_token, width, shared, settings.is_on("expert_bias"))

    def shard(self, gpus: int) -> Experts:
        """Every GPU has a slice of each expert, and the whole router."""
        return replace(self, intermediate_size=ceil_div(self.intermediate_size, gpus))

    @property
    def _shared_mlp(self) -> Mlp:
        return Mlp(self.shared * self.intermediate_size, "mlp.shared_experts.")

    def weights(self, model: Model) -> Iterator[Weight]:
        yield Weight(ROUTER, "mlp", "router", model.hidden_size, self.count, self.bias)
        yield from self._stacked_weights(model)
        if self.shared:
            yield from self._shared_mlp.weights(model)

    def _stacked_weights(self, model: Model) -> Iterator[Weight]:
        hidden, width = model.hidden_size, self.intermediate_size
        up, down = self.path + "gate_up_proj", self.path + "down_proj"
        yield Weight(up, "experts", "experts", hidden, 2 * width, self.bias, self.count)
        yield Weight(down, "experts", "experts", width, hidden, self.bias, self.count)

    def forward(self, net: Network, x: Tensor) -> Tensor:
        mixed = self._routed(net, x, self._shares(net, x))
        if self.shared:
            return ops.add(net.tape, mixed, self._shared_mlp.forward(net, x), "MLP output")
        return mixed

    def _shares(self, net: Network, x: Tensor) -> Tensor:
        """The routing weights: how much each of a token's experts adds to its output."""
        tape, fp32_from = net.tape, net.model.family.routes_in_fp32
        read = ops.cast(tape, x, "fp32") if fp32_from == "input" else x
        scores = ops.cast(tape, net.product(net.matrix(ROUTER), read, "router scores"), "fp32")
        scores = ops.saving_output(tape, scores, "router probabilities")
        shape = (*x.shape[:-1], self.per_token, 1)
        shares = tape.new("router shares", shape, "fp32" if fp32_from else x.dtype)
        return tape.record(shares, (scores,))

    def _routed(self, net: Network, x: Tensor, shares: Tensor) -> Tensor:
        """Each token is copied once for each of its experts, and all experts run as one product."""
        tape, (batch, length, hidden) = net.tape, x.shape
        up, copies = net.matrix(self.path + "gate_up_proj"), (batch, length, self.per_token)
        routed = tape.record(tape.new("tokens sorted by expert", (*copies, hidden), x.dtype), (x,))
        # Each copy of a token gathers its own expert's bias.
        biases = self.bias and tape.new("experts' biases", (*copies, up.shape[-2]), x.dtype)
        inner = net.product(up, routed, "experts' inner values")
        inner = gate_halves(net, inner)
        down = net.matrix(self.path + "down_proj")
        biases = self.bias and tape.new("experts' biases", (*copies, hidden), x.dtype)
        inner = net.product(down, inner, "experts' outputs")
        inner = ops.saving_input(tape, inner, "experts' outputs in token order")
        mixed = _weighted_sum(net, inner, shares)
        del biases
        return mixed


@dataclass(frozen=True)
class GatedSharedExperts(Experts):
    """Qwen's newer mixture: the shared expert runs first, and a gate scales its output."""

    shared_expert: Mlp

    @classmethod
    def read(cls, settings: Settings, index: int) -> GatedSharedExperts:
        shared = Mlp(settings.size("shared_expert_intermediate_size"), "mlp.shared_expert.")
        routed = replace(Experts.read(settings, index), shared=1)
        return cls(**vars(routed), shared_expert=shared)

    def shard(self, gpus: int) -> GatedSharedExperts:
        width = ceil_div(self.intermediate_size, gpus)
        return replace(self, intermediate_size=width, shared_expert=self.shared_expert.shard(gpus))

    @property
    def _shared_mlp(self) -> Mlp:
        return self.shared_expert

    def weights(self, model: Model) -> Iterator[Weight]:
        yield from super().weights(model)
        yield Weight("mlp.shared_expert_gate", "mlp", "linear", model.hidden_size, 1)

    def forward(self, net: Network, x: Tensor) -> Tensor:
        tape, shared = net.tape, self.shared_expert.forward(net, x)
        mixed = self._routed(net, x, self._shares(net, x))
        gate = net.linear("mlp.shared_expert_gate", x, "shared expert's gate")
        gate = ops.saving_output(tape, gate, gate.name)
        shared = ops.multiply(tape, shared, gate, "shared expert's output")
        return ops.add(tape, mixed, shared, "MLP output")


def _weighted_sum(net: Network, rows: Tensor, shares: Tensor) -> Tensor:
    """(rows × shares).sum over each token's experts."""
    tape, dtype, before = net.tape, ops.promoted(rows, shares), len(net.tape.entries)
    *_, per_token, hidden = rows.shape
    tokens = at_once = prod(rows.shape[:2])
    if net.training:
        at_once = min(tokens, max(1, _WEIGHING_BYTES // (per_token * hidden * BYTES[dtype])))
    shape = (at_once, per_token, hidden)
    product = entry(("experts' outputs, weighted", "temporary", shape, dtype))
    total = entry(("experts' outputs, summed", "temporary", (at_once, hidden), dtype))
    inside = [product] * bool(shares.slot) + [product, total] * (dtype != rows.dtype)
    tape.spike(product, total)
    mixed = tape.new("MLP output", (*rows.shape[:2], hidden), rows.dtype)
    tape.record(mixed, (rows, shares), (rows, shares), inside)
    tape.last_saved = before if mixed.slot else tape.last_saved
    return mixed
