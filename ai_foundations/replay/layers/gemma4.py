"""The layers of Gemma 4.

Its full layers have wider heads than its sliding ones. The small models have an embedding for each
layer, and their last layers reuse the keys and values of an earlier one. The 26B has experts.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ai_foundations.replay.layers.attention import Attention, read_heads
from ai_foundations.replay.layers.interface import Cache, Context
from ai_foundations.replay.layers.mlp import Experts, Mlp
from ai_foundations.replay.layers.settings import Settings
from ai_foundations.replay.network.architecture import Architecture
from ai_foundations.replay.network.attention import Heads, attend
from ai_foundations.replay.network.modules import Network
from ai_foundations.replay.network.weights import Weight, norm_weight
from ai_foundations.replay.tape import ops
from ai_foundations.replay.tape.autograd import Tensor
from ai_foundations.replay.workload import Workload
from ai_foundations.utils.errors import InputError

PER_LAYER_INPUTS = "per-layer inputs"


def _first_reusing_layer(settings: Settings) -> int:
    return len(settings.layer_types) - settings.size("num_kv_shared_layers", 0, least=0)


def _heads(settings: Settings, layer_type: str) -> Heads:
    heads = read_heads(settings)
    kv, dim = heads.kv, heads.dim
    if "per_layer_config" in settings.config:  # how newer configs give the full layers' sizes
        own = settings.overrides(layer_type, ("num_key_value_heads", "head_dim"))
        kv, dim = own.size("num_key_value_heads", kv), own.size("head_dim", dim)
    elif layer_type == "full_attention":
        dim = settings.size("global_head_dim")
        if settings.is_on("attention_k_eq_v"):
            kv = settings.size("num_global_key_value_heads", kv)
    if heads.query % kv:
        raise InputError(f"its {heads.query} attention heads cannot share {kv} KV heads evenly.")
    return Heads(heads.query, kv, dim, dim)


@dataclass(frozen=True)
class Gemma4Attention(Attention):
    """It also norms its values, and may share its keys and values with other layers."""

    path: str  # how the names of its weights begin, which differs with their shapes
    keys_are_values: bool
    sharing: Literal["stores", "reuses"] | None
    # The last layer of its type begins the gradient of what layers share, so it is replayed apart.
    is_last: bool

    @classmethod
    def read(cls, settings: Settings, index: int) -> Gemma4Attention:
        types, first = settings.layer_types, _first_reusing_layer(settings)
        own, is_full = types[index], types[index] == "full_attention"
        sharing: Literal["stores", "reuses"] | None = None
        if index >= first:
            if own not in types[: max(first, 0)]:
                raise InputError(f"`num_kv_shared_layers` leaves no {own} layer to share from.")
            sharing = "reuses"
        elif own not in types[index + 1 : first]:  # even if no layer reuses them
            sharing = "stores"
        shares = first < len(types) or settings.is_on("hidden_size_per_layer_input")
        heads, is_last = _heads(settings, own), own not in types[index + 1 :]
        path = f"{own.removesuffix('_attention')}.self_attn."
        keys_are_values = is_full and settings.is_on("attention_k_eq_v")
        return cls(heads, path, keys_are_values, sharing, shares and is_last)

    def sees_one_token(self, workload: Workload) -> bool:
        """A prefill runs layers that add nothing to the cache on the last token only."""
        needs_all = workload.training or workload.keep_logits or workload.attention == "flash"
        return self.sharing == "reuses" and not needs_all

    def cache(self, dtype: str) -> Cache:
        return Cache() if self.sharing == "reuses" else super().cache(dtype)

    def weights(self, arch: Architecture) -> Iterator[Weight]:
        def linear(name: str, inputs: int, outputs: int) -> Weight:
            bias = arch.details.qkv_bias
            return Weight(self.path + name, "attention", "linear", inputs, outputs, bias)

        heads, hidden = self.heads, arch.hidden_size
        yield linear("q_proj", hidden, heads.query * heads.dim)
        yield norm_weight(arch, self.path + "q_norm", heads.dim)
        if self.sharing != "reuses":
            yield linear("k_proj", hidden, heads.kv * heads.dim)
            yield norm_weight(arch, self.path + "k_norm", heads.dim)
            if not self.keys_are_values:
                yield linear("v_proj", hidden, heads.kv * heads.dim)
        yield linear("o_proj", heads.query * heads.dim, hidden)

    def forward(self, net: Network, x: Tensor, context: Context) -> tuple[Tensor, Tensor | None]:
        assert context.rotary
        queries = net.linear(self.path + "q_proj", x, "queries")
        queries = net.norm(self.path + "q_norm", queries, self.heads.query)
        queries = ops.rotate(net.tape, queries, context.rotary, "queries", queries.shape[-1], False)
        if self.sharing == "reuses":
            keys, values = context.shared[self.path + "keys"], context.shared[self.path + "values"]
        else:
            keys, values = self._keys_and_values(net, x, context.rotary)
        if self.sharing == "stores":
            _store(net, context.shared, self.path + "keys", keys)
            _store(net, context.shared, self.path + "values", values)
        mixed, probabilities = attend(net, self.heads, queries, keys, values, context.mask)
        return net.linear(self.path + "o_proj", mixed, "attention output"), probabilities

    def _keys_and_values(self, net: Network, x: Tensor, rotary: Tensor) -> tuple[Tensor, Tensor]:
        keys = net.linear(self.path + "k_proj", x, "keys")
        values = keys if self.keys_are_values else net.linear(self.path + "v_proj", x, "values")
        keys = net.norm(self.path + "k_norm", keys, self.heads.kv)
        keys = ops.rotate(net.tape, keys, rotary, "keys", keys.shape[-1], False)
        values = net.norm("value norm", values, self.heads.kv, kind="rms-unscaled")
        return (keys, values) if net.training else (net.cached(keys), net.cached(values))


def _store(net: Network, shared: dict[str, Tensor], name: str, x: Tensor) -> None:
    """Later layers' gradients reach `x` even through a checkpoint.

    The checkpoint stores `x` again as it recomputes, which keeps the graph behind `x` alive.
    """
    tape = net.tape
    if net.workload.checkpointing and not tape.grad_enabled:
        tape.slot_for(x)
    elif tape.recomputing and x.slot and (old := shared[name].slot):
        x.slot.gradient, old.gradient = old.gradient, None
        x.base = tape.saved_behind(x.slot)
    shared[name] = x


class Gemma4Mlp(Mlp):
    @classmethod
    def read(cls, settings: Settings, index: int) -> Gemma4Mlp:
        width = settings.size("intermediate_size")
        if settings.is_on("use_double_wide_mlp") and index >= _first_reusing_layer(settings):
            return cls(2 * width, "wide.mlp.")
        return cls(width)


@dataclass(frozen=True)
class Gemma4Experts(Experts):
    """A dense MLP and the experts side by side. Each norms the same input on its own."""

    dense: Mlp

    path = "experts."

    @classmethod
    def read(cls, settings: Settings, index: int) -> Gemma4Experts:
        return cls(**vars(Experts.read(settings, index)), dense=Gemma4Mlp.read(settings, index))

    def shard(self, gpus: int) -> Gemma4Experts:
        width = super().shard(gpus).intermediate_size
        return replace(self, intermediate_size=width, dense=self.dense.shard(gpus))

    def weights(self, arch: Architecture) -> Iterator[Weight]:
        hidden = arch.hidden_size
        yield from self.dense.weights(arch)
        yield Weight("router.proj", "mlp", "linear", hidden, self.count)
        yield Weight("router scale", "mlp", "vector", 1, hidden)
        yield Weight("experts' scales", "mlp", "vector", 1, self.count)
        yield from self._stacked_weights(arch)
        for name in ("dense output norm", "experts' input norm", "experts' output norm"):
            yield norm_weight(arch, name, hidden)

    def forward(self, net: Network, x: Tensor) -> Tensor:
        unnormed = self.dense.forward(net, net.norm("MLP norm", x))
        dense = net.norm("dense output norm", unnormed)
        shares = self._shares(net, x)
        routed = self._routed(net, net.norm("experts' input norm", x), shares)
        routed = net.norm("experts' output norm", routed)
        return ops.add(net.tape, dense, routed, "MLP output")

    def _shares(self, net: Network, x: Tensor) -> Tensor:
        tape = net.tape
        read = net.norm("router norm", x, kind="rms-unscaled")
        read = ops.multiply(tape, read, net.tensors["router scale"], "router input")
        read = ops.scale(tape, read, "router input")
        scores = ops.cast(tape, net.linear("router.proj", read, "router scores"), "fp32")
        scores = ops.saving_output(tape, scores, "router probabilities")
        shares = tape.new("router shares", (*x.shape[:-1], self.per_token, 1), "fp32")
        return tape.record(shares, (scores, net.tensors["experts' scales"]))


def per_layer_table_weights(arch: Architecture) -> Iterator[Weight]:
    """A second embedding table, with `per_layer_width` values a token for each layer."""
    details, hidden = arch.details, arch.hidden_size
    width = arch.num_layers * details.per_layer_width
    yield Weight(
        "embed_tokens_per_layer", "embeddings", "table", details.per_layer_vocab_size, width
    )
    yield Weight("per_layer_model_projection", "embeddings", "linear", hidden, width)
    yield norm_weight(arch, "per-layer projection norm", details.per_layer_width)


def per_layer_gate_weights(arch: Architecture) -> Iterator[Weight]:
    """The weights with which a layer reads its own embedding."""
    hidden, width = arch.hidden_size, arch.details.per_layer_width
    yield Weight("per_layer_input_gate", "mlp", "linear", hidden, width)
    yield Weight("per_layer_projection", "mlp", "linear", width, hidden)
    yield norm_weight(arch, "per-layer output norm", hidden)


def per_layer_inputs(net: Network, ids: Tensor, embeddings: Tensor) -> Tensor:
    """The inputs of all layers, as one tensor."""
    tape, name = net.tape, PER_LAYER_INPUTS
    rows = ops.scale(tape, net.embed("embed_tokens_per_layer", ids, name), name)
    projected = ops.scale(tape, net.linear("per_layer_model_projection", embeddings, name), name)
    projected = net.norm("per-layer projection norm", projected, net.num_layers)
    return ops.scale(tape, ops.add(tape, projected, rows, name), name)


def own_input(net: Network, context: Context) -> Tensor | None:
    """One layer's slice of `per_layer_inputs`, if the model has those."""
    if not (inputs := context.shared.get(PER_LAYER_INPUTS)):
        return None
    shape = (*inputs.shape[:-1], net.details.per_layer_width)
    return ops.view(net.tape, inputs, "this layer's input", shape)


def add_own_input(net: Network, x: Tensor, own: Tensor) -> Tensor:
    update = net.activation(net.linear("per_layer_input_gate", x, "per-layer gate"))
    update = ops.multiply(net.tape, update, own, "per-layer product")
    update = net.linear("per_layer_projection", update, "per-layer output")
    update = net.norm("per-layer output norm", update)
    return ops.add(net.tape, x, update, "hidden states")
