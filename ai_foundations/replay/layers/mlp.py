"""The half of a layer that works on each token alone: a dense MLP, or a mixture of experts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar

from ai_foundations.replay.layers.settings import Settings
from ai_foundations.replay.network.architecture import Architecture
from ai_foundations.replay.network.modules import Network
from ai_foundations.replay.network.quantization import ceil_div
from ai_foundations.replay.network.weights import Weight
from ai_foundations.replay.tape import ops
from ai_foundations.replay.tape.autograd import BYTES, Tensor, entry
from ai_foundations.utils.errors import InputError


@dataclass(frozen=True)
class Mlp:
    """The dense MLP, plain or gated."""

    width: int
    path: str = "mlp."  # how the names of its weights begin

    note: ClassVar[str] = ""

    @classmethod
    def read(cls, settings: Settings, index: int) -> Mlp:
        return cls(settings.size("intermediate_size", 4 * settings.size("hidden_size")))

    def shard(self, gpus: int) -> Mlp:
        return replace(self, width=ceil_div(self.width, gpus))

    def weights(self, arch: Architecture) -> Iterator[Weight]:
        names, hidden, bias = arch.family.names, arch.hidden_size, arch.details.mlp_bias
        is_fused = arch.family.gated and len(names.up) == 1
        for name in names.up:
            outputs = 2 * self.width if is_fused else self.width
            yield Weight(name.replace("mlp.", self.path), "mlp", "linear", hidden, outputs, bias)
        down = names.down.replace("mlp.", self.path)
        yield Weight(down, "mlp", "linear", self.width, hidden, bias)

    def forward(self, net: Network, x: Tensor) -> Tensor:
        names, path = net.family.names, self.path
        if len(names.up) == 2:
            inner = net.activation(net.linear(path + "gate_proj", x, "MLP gate"))
            up = net.linear(path + "up_proj", x, "MLP up")
            inner = ops.multiply(net.tape, inner, up, "MLP product")
            del up
            return net.linear(path + "down_proj", inner, "MLP output")
        inner = net.linear(names.up[0], x, "MLP inner values")
        if net.family.gated:
            return net.linear(names.down, gate_halves(net, inner), "MLP output")
        inner = net.activation(inner)
        return net.linear(names.down, inner, "MLP output")


def gate_halves(net: Network, both: Tensor) -> Tensor:
    """Gates one half of a fused projection by the other."""
    tape, half = net.tape, both.shape[-1] // 2
    if not net.family.clamps_gate:
        gate, up = ops.split(tape, both, gate=half, up=half)
        return ops.multiply(tape, up, net.activation(gate), "MLP product")
    gate, up = (ops.view(tape, both, name, (*both.shape[:-1], half)) for name in ("gate", "up"))
    gate, up = ops.clamp(tape, gate, "clamped gate"), ops.clamp(tape, up, "clamped up")
    opening = net.activation(gate)
    return ops.multiply(tape, ops.shift(tape, up, "clamped up plus one"), opening, "MLP product")


ROUTER = "mlp.gate"
EXPERTS_UP = "mlp.experts.gate_up_proj"
EXPERTS_DOWN = "mlp.experts.down_proj"

# In training, transformers weighs the experts' outputs this many bytes at a time.
_WEIGHING_BYTES = 2**28


@dataclass(frozen=True)
class Experts:
    """A router sends each token to a few of many small MLPs."""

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

    def weights(self, arch: Architecture) -> Iterator[Weight]:
        yield Weight(ROUTER, "mlp", "router", arch.hidden_size, self.count, self.bias)
        yield from self._stacked_weights(arch)
        if self.shared:
            yield from self._shared_mlp.weights(arch)

    def _stacked_weights(self, arch: Architecture) -> Iterator[Weight]:
        hidden, width = arch.hidden_size, self.intermediate_size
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
        tape, fp32_from = net.tape, net.family.routes_in_fp32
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

    def weights(self, arch: Architecture) -> Iterator[Weight]:
        yield from super().weights(arch)
        yield Weight("mlp.shared_expert_gate", "mlp", "linear", arch.hidden_size, 1)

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
    inside = [product] if shares.slot else []
    if dtype != rows.dtype:
        inside += [product, total]
    tape.spike(product, total)
    mixed = tape.new("MLP output", (*rows.shape[:2], hidden), rows.dtype)
    tape.record(mixed, (rows, shares), (rows, shares), inside)
    tape.last_saved = before if mixed.slot else tape.last_saved
    return mixed
