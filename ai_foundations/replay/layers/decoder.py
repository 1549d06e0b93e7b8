"""A decoder layer: a kind of attention and a kind of MLP, joined by norms and residuals."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ai_foundations.replay.layers.gemma4 import (
    Gemma4Attention,
    add_own_input,
    own_input,
    per_layer_gate_weights,
)
from ai_foundations.replay.layers.interface import AttentionKind, Cache, Context, MlpKind
from ai_foundations.replay.layers.mlp import Experts
from ai_foundations.replay.network.architecture import Architecture
from ai_foundations.replay.network.modules import Network
from ai_foundations.replay.network.weights import Weight, norm_weight
from ai_foundations.replay.tape import ops
from ai_foundations.replay.tape.autograd import Tensor

_MIDDLE, _OUTPUT = "hidden states after attention", "hidden states"


class Layer(NamedTuple):
    """One decoder layer. Identical layers allocate the same memory, so only one is simulated."""

    attention: AttentionKind
    mlp: MlpKind
    sliding: bool  # attends to a window, not to every earlier token
    rotates: bool  # applies rotary positions, if the model has them

    @property
    def sparse(self) -> bool:
        return isinstance(self.mlp, Experts)

    def weights(self, arch: Architecture) -> Iterator[Weight]:
        for name in _WIRINGS[arch.family.layer].norms:
            yield norm_weight(arch, name, arch.hidden_size)
        yield from self.attention.weights(arch)
        yield from self.mlp.weights(arch)
        if arch.details.per_layer_width:
            yield from per_layer_gate_weights(arch)

    def forward(self, net: Network, context: Context, x: Tensor) -> Tensor:
        return _WIRINGS[net.family.layer].forward(self, net, context, x)

    def cache(self, dtype: str) -> Cache:
        return self.attention.cache(dtype)

    def shard(self, gpus: int) -> Layer:
        """One GPU's share under tensor parallel. Norms are whole on every GPU."""
        return self._replace(attention=self.attention.shard(gpus), mlp=self.mlp.shard(gpus))


def _drop(net: Network, x: Tensor) -> Tensor:
    return net.dropout(x, net.details.residual_dropout)


def _llama(layer: Layer, net: Network, context: Context, x: Tensor) -> Tensor:
    update, _probabilities = layer.attention.forward(net, net.norm("attention norm", x), context)
    middle = ops.add(net.tape, x, _drop(net, update), _MIDDLE)
    del update
    update = layer.mlp.forward(net, net.norm("MLP norm", middle))
    return ops.add(net.tape, middle, _drop(net, update), _OUTPUT)


def _gemma(layer: Layer, net: Network, context: Context, x: Tensor) -> Tensor:
    update, _probabilities = layer.attention.forward(net, net.norm("attention norm", x), context)
    update = net.norm("post-attention norm", update)
    middle = ops.add(net.tape, x, update, _MIDDLE)
    del update
    update = layer.mlp.forward(net, net.norm("MLP norm", middle))
    update = net.norm("post-MLP norm", update)
    return ops.add(net.tape, middle, update, _OUTPUT)


def _gemma4(layer: Layer, net: Network, context: Context, x: Tensor) -> Tensor:
    assert isinstance(layer.attention, Gemma4Attention)
    if layer.attention.sees_one_token(net.workload):
        return x
    own = own_input(net, context)
    update, _probabilities = layer.attention.forward(net, net.norm("attention norm", x), context)
    update = net.norm("post-attention norm", update)
    x = ops.add(net.tape, x, update, _MIDDLE)
    del update
    update = layer.mlp.forward(net, x if layer.sparse else net.norm("MLP norm", x))
    update = net.norm("post-MLP norm", update)
    x = ops.add(net.tape, x, update, _OUTPUT)
    del update
    if own:
        x = add_own_input(net, x, own)
    # The output is scaled in place, by a number that backward needs.
    return net.tape.record(Tensor(x.name, x.shape, x.dtype, base=x), (x,), saved=True)


def _olmo2(layer: Layer, net: Network, context: Context, x: Tensor) -> Tensor:
    update, _probabilities = layer.attention.forward(net, x, context)
    update = net.norm("post-attention norm", update)
    middle = ops.add(net.tape, x, update, _MIDDLE)
    del update
    update = net.norm("post-MLP norm", layer.mlp.forward(net, middle))
    return ops.add(net.tape, middle, update, _OUTPUT)


def _granite(layer: Layer, net: Network, context: Context, x: Tensor) -> Tensor:
    update, _probabilities = layer.attention.forward(net, net.norm("attention norm", x), context)
    middle = ops.add(net.tape, x, ops.scale(net.tape, update, update.name), _MIDDLE)
    del update
    update = layer.mlp.forward(net, net.norm("MLP norm", middle))
    return ops.add(net.tape, middle, ops.scale(net.tape, update, update.name), _OUTPUT)


def _gpt2(layer: Layer, net: Network, context: Context, x: Tensor) -> Tensor:
    attended, _probabilities = layer.attention.forward(net, net.norm("attention norm", x), context)
    attended = _drop(net, attended)
    middle = ops.add(net.tape, x, attended, _MIDDLE)
    normed = net.norm("MLP norm", middle)
    return ops.add(net.tape, middle, _drop(net, layer.mlp.forward(net, normed)), _OUTPUT)


def _opt(layer: Layer, net: Network, context: Context, x: Tensor) -> Tensor:
    norm_first = net.details.norm_first
    update, _probabilities = layer.attention.forward(
        net, net.norm("attention norm", x) if norm_first else x, context
    )
    update = _drop(net, update)
    middle = ops.add(net.tape, x, update, _MIDDLE)
    del update
    if not norm_first:
        middle = net.norm("attention norm", middle)
    update = net.linear(
        "fc1", net.norm("MLP norm", middle) if norm_first else middle, "MLP inner values"
    )
    update = net.activation(update)
    update = net.linear("fc2", update, "MLP output")
    update = _drop(net, update)
    update = ops.add(net.tape, middle, update, _OUTPUT)
    return update if norm_first else net.norm("MLP norm", update)


def _neox(layer: Layer, net: Network, context: Context, x: Tensor) -> Tensor:
    attended, _probabilities = layer.attention.forward(net, net.norm("attention norm", x), context)
    attended = _drop(net, attended)
    if net.details.parallel_residual:
        return _join(net, x, attended, _drop(net, layer.mlp.forward(net, net.norm("MLP norm", x))))
    attended = ops.add(net.tape, x, attended, _MIDDLE)
    update = _drop(net, layer.mlp.forward(net, net.norm("MLP norm", attended)))
    return ops.add(net.tape, attended, update, _OUTPUT)


def _phi(layer: Layer, net: Network, context: Context, x: Tensor) -> Tensor:
    normed = net.norm("attention norm", x)
    attended, _probabilities = layer.attention.forward(net, normed, context)
    attended = _drop(net, attended)
    return _join(net, x, attended, _drop(net, layer.mlp.forward(net, normed)))


def _join(net: Network, x: Tensor, attended: Tensor, fed: Tensor) -> Tensor:
    return ops.add(net.tape, ops.add(net.tape, attended, fed, "both updates"), x, _OUTPUT)


class _Wiring(NamedTuple):
    """The order in which a family's layer runs its parts, and the norms between them."""

    forward: Callable[[Layer, Network, Context, Tensor], Tensor]
    norms: tuple[str, ...] = ("attention norm", "MLP norm")


_FOUR_NORMS = ("attention norm", "post-attention norm", "MLP norm", "post-MLP norm")
_WIRINGS = {
    "llama": _Wiring(_llama),
    "gemma": _Wiring(_gemma, _FOUR_NORMS),
    "gemma4": _Wiring(_gemma4, _FOUR_NORMS),
    "olmo2": _Wiring(_olmo2, ("post-attention norm", "post-MLP norm")),
    "granite": _Wiring(_granite),
    "gpt2": _Wiring(_gpt2),
    "opt": _Wiring(_opt),
    "neox": _Wiring(_neox),
    "phi": _Wiring(_phi, ("attention norm",)),
}
