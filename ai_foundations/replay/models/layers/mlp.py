"""The dense MLP, plain or gated."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from ai_foundations.replay.models.quantization import ceil_div
from ai_foundations.replay.models.weights import Weight
from ai_foundations.replay.tensors import ops

if TYPE_CHECKING:
    from ai_foundations.replay.models.model import Model
    from ai_foundations.replay.models.settings import Settings
    from ai_foundations.replay.step.modules import Network
    from ai_foundations.replay.tensors.autograd import Tensor


@dataclass(frozen=True)
class Mlp:
    width: int
    path: str = "mlp."  # how the names of its weights begin

    note: ClassVar[str] = ""

    @classmethod
    def read(cls, settings: Settings, index: int) -> Mlp:
        return cls(settings.size("intermediate_size", 4 * settings.size("hidden_size")))

    def shard(self, gpus: int) -> Mlp:
        return replace(self, width=ceil_div(self.width, gpus))

    def weights(self, model: Model) -> Iterator[Weight]:
        names, hidden, bias = model.family.names, model.hidden_size, model.details.mlp_bias
        is_fused = model.family.gated and len(names.up) == 1
        for name in names.up:
            outputs = 2 * self.width if is_fused else self.width
            yield Weight(name.replace("mlp.", self.path), "mlp", "linear", hidden, outputs, bias)
        down = names.down.replace("mlp.", self.path)
        yield Weight(down, "mlp", "linear", self.width, hidden, bias)

    def forward(self, net: Network, x: Tensor) -> Tensor:
        names, path = net.model.family.names, self.path
        if len(names.up) == 2:
            inner = net.activation(net.linear(path + "gate_proj", x, "MLP gate"))
            up = net.linear(path + "up_proj", x, "MLP up")
            inner = ops.multiply(net.tape, inner, up, "MLP product")
            del up
            return net.linear(path + "down_proj", inner, "MLP output")
        inner = net.linear(names.up[0], x, "MLP inner values")
        if net.model.family.gated:
            return net.linear(names.down, gate_halves(net, inner), "MLP output")
        inner = net.activation(inner)
        return net.linear(names.down, inner, "MLP output")


def gate_halves(net: Network, both: Tensor) -> Tensor:
    """Gates one half of a fused projection by the other."""
    tape, half = net.tape, both.shape[-1] // 2
    if not net.model.family.clamps_gate:
        gate, up = ops.split(tape, both, gate=half, up=half)
        return ops.multiply(tape, up, net.activation(gate), "MLP product")
    gate, up = (ops.view(tape, both, name, (*both.shape[:-1], half)) for name in ("gate", "up"))
    gate, up = ops.clamp(tape, gate, "clamped gate"), ops.clamp(tape, up, "clamped up")
    opening = net.activation(gate)
    return ops.multiply(tape, ops.shift(tape, up, "clamped up plus one"), opening, "MLP product")
