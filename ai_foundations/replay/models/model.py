"""`Model`: the architecture and sizes of a transformer, without its weights."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ai_foundations.replay.layers.attention import LatentAttention
from ai_foundations.replay.layers.decoder import Layer
from ai_foundations.replay.layers.gemma4 import per_layer_table_weights
from ai_foundations.replay.layers.mlp import Experts
from ai_foundations.replay.models.families import FAMILIES
from ai_foundations.replay.network.architecture import Architecture, Details, Family
from ai_foundations.replay.network.quantization import Quantization
from ai_foundations.replay.network.weights import HEAD, Weight, norm_weight

_PARTS = ("embeddings", "attention", "mlp", "experts", "norms", "head", "vision")


@dataclass(frozen=True, repr=False)
class Model:
    """A decoder-only transformer. Make one with `load_model`."""

    name: str
    model_type: str
    hidden_size: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    intermediate_size: int
    vocab_size: int
    tied: bool
    max_positions: int
    sliding_window: int | None
    layers: tuple[Layer, ...]
    experts: Experts | None  # of the layers that have them
    latent: LatentAttention | None
    quantization: Quantization | None
    vision_parameters: int
    details: Details
    config_text: str = field(compare=False)
    _defaulted: tuple[tuple[str, int], ...] = field(default=(), compare=False)  # sizes left out
    missing_sizes: tuple[str, ...] = field(default=(), compare=False)  # the main ones of those

    @property
    def config(self) -> dict[str, Any]:
        """The config.json behind this model."""
        return dict(json.loads(self.config_text))

    @cached_property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @cached_property
    def architecture(self) -> Architecture:
        return Architecture(self.family, self.details, self.hidden_size, self.num_layers)

    @property
    def num_layers(self) -> int:
        return len(self.layers)

    @cached_property
    def layer_counts(self) -> dict[Layer, int]:
        """Each distinct layer in the order of its first use, and how many there are of it."""
        return dict(Counter(self.layers))

    @cached_property
    def layer_order(self) -> tuple[int, ...]:
        """For each layer, its place in `layer_counts`."""
        places = {layer: place for place, layer in enumerate(self.layer_counts)}
        return tuple(places[layer] for layer in self.layers)

    @cached_property
    def sliding_layers(self) -> int:
        """How many layers attend to a sliding window only."""
        return sum(count for layer, count in self.layer_counts.items() if layer.sliding)

    @property
    def overflows_fp16(self) -> bool:
        return self.family.overflows_fp16

    @property
    def has_sdpa(self) -> bool:
        """False where transformers can only run eager attention, as for Gemma 2."""
        return self.family.has_sdpa

    @property
    def length_limit(self) -> int | None:
        """The longest sequence that can run at all. Only learned positions set one."""
        return self.max_positions if self.details.learned_positions else None

    @cached_property
    def weights(self) -> dict[Weight, int]:
        """Each weight of the language model, and how many layers have one like it."""
        counts = Counter(outer_weights(self))
        for layer, layers in self.layer_counts.items():
            for weight in layer.weights(self.architecture):
                counts[weight] += layers
        return {weight: count for weight, count in counts.items() if weight.size}

    @cached_property
    def lora_targets(self) -> tuple[str, ...]:
        """The names of the layers that `all-linear` adapts."""
        names = [w.name.rpartition(".")[2] for w in self.weights if w.role == "linear"]
        if self.experts and self.family.names.experts:
            names += [*self.family.names.experts, "gate"]
        return tuple(dict.fromkeys(names))

    @property
    def parameters_by_part(self) -> dict[str, int]:
        """Parameters of each part that the model has. A tied head adds none."""
        parts = dict.fromkeys(_PARTS, 0) | {"vision": self.vision_parameters}
        for weight, count in self.weights.items():
            parts[weight.part] += count * weight.size
        return {part: count for part, count in parts.items() if count}

    @cached_property
    def text_parameters(self) -> int:
        return sum(count * weight.size for weight, count in self.weights.items())

    @property
    def parameters(self) -> int:
        return self.text_parameters + self.vision_parameters

    @property
    def active_parameters(self) -> int:
        """The parameters that one token passes through. Memory holds the others too."""
        if not self.experts:
            return self.text_parameters
        one_expert = self.parameters_by_part["experts"] // self.experts.count
        return self.text_parameters - one_expert * (self.experts.count - self.experts.per_token)

    def _rows(self) -> list[tuple[str, str]]:
        sizes = (
            "hidden_size num_layers num_heads num_kv_heads head_dim intermediate_size vocab_size"
        )
        rows = [(size, f"{getattr(self, size):,}") for size in sizes.split()]
        rows.append(("tied", str(self.tied)))
        if self.sliding_window:
            window = f"{self.sliding_window:,} in {self.sliding_layers} layers"
            rows.append(("sliding_window", window))
        if linear := sum(bool(layer.cache("bf16").state_bytes) for layer in self.layers):
            rows.append(("linear attention", f"in {linear} layers"))
        if self.experts:
            rows.append(("experts", f"{self.experts.per_token} of {self.experts.count} a token"))
        if self.latent:
            rows.append(("latent", f"{self.latent.kv_rank} + {self.latent.rope_dim} a token"))
        if self.quantization:
            rows.append(("quantization", self.quantization.name))
        parts = self.parameters_by_part.items()
        return rows + [(f"parameters in {part}", f"{count:,}") for part, count in parts]

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.parameters:,} parameters>"

    def __str__(self) -> str:
        rows = (f"  {label:<26}{value:>20}" for label, value in self._rows())
        return "\n".join([f"{self.name}: {self.parameters:,} parameters", *rows])

    def _repr_html_(self) -> str:
        from ai_foundations.display.report import Report, Table

        table = Table([(self.name, f"{self.parameters:,} parameters"), *self._rows()])
        return Report([table]).html()


def head_weight(model: Model) -> Weight:
    """The output head. When it is tied, its matrix is the embedding table's."""
    details = model.details
    return Weight(HEAD, "head", "head", details.embedding_size, model.vocab_size, details.head_bias)


def outer_weights(model: Model) -> Iterator[Weight]:
    """The weights before and after the layers."""
    details, hidden = model.details, model.hidden_size
    width = details.embedding_size
    yield Weight(model.family.names.embedding, "embeddings", "table", model.vocab_size, width)
    if details.learned_positions:
        yield Weight("positions", "embeddings", "table", details.learned_positions, hidden)
    if width != hidden:
        yield Weight("project_in", "embeddings", "linear", width, hidden)
        yield Weight("project_out", "embeddings", "linear", hidden, width)
    if details.per_layer_width:
        yield from per_layer_table_weights(model.architecture)
    if details.norm_first:
        yield norm_weight(model.architecture, "final norm", hidden)
    if not model.tied:
        yield head_weight(model)
    elif details.head_bias:
        yield Weight("head bias", "head", "vector", 1, model.vocab_size)
