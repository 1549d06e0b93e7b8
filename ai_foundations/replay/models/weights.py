"""`Weight` (a name and a shape), and the weights outside the layers: embeddings, norm and head."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from ai_foundations.replay.models.model import Model

HEAD = "lm_head"


class Weight(NamedTuple):
    """A matrix from `inputs` to `outputs` values with its bias. A norm's has one input."""

    name: str
    part: str
    role: Literal["linear", "experts", "router", "table", "head", "vector"]
    inputs: int
    outputs: int
    bias: bool = False
    stacked: int = 1  # the experts of a layer keep their matrices in one tensor

    @property
    def size(self) -> int:
        return self.stacked * (self.inputs + self.bias) * self.outputs

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its tensor, without the bias."""
        if self.role == "vector":
            return (self.outputs,)
        if self.role == "table":
            return self.inputs, self.outputs
        if self.role == "experts":
            return self.stacked, self.outputs, self.inputs
        return self.outputs, self.inputs


def head_weight(model: "Model") -> Weight:
    """The output head. When it is tied, its matrix is the embedding table's."""
    details = model.details
    return Weight(HEAD, "head", "head", details.embedding_size, model.vocab_size, details.head_bias)


def outer_weights(model: "Model") -> Iterator[Weight]:
    """The weights before and after the layers."""
    details, hidden = model.details, model.hidden_size
    width = details.embedding_size
    yield Weight(model.family.names.embedding, "embeddings", "table", model.vocab_size, width)
    if details.learned_positions:
        yield Weight("positions", "embeddings", "table", details.learned_positions, hidden)
    if width != hidden:
        yield Weight("project_in", "embeddings", "linear", width, hidden)
        yield Weight("project_out", "embeddings", "linear", hidden, width)
    if details.per_layer_embeddings:
        yield from details.per_layer_embeddings.outer_weights(model)
    if details.norm_first:
        yield norm_weight(model, "final norm", hidden)
    if not model.tied:
        yield head_weight(model)
    elif details.head_bias:
        yield Weight("head bias", "head", "vector", 1, model.vocab_size)


def norm_weight(model: "Model", name: str, width: int) -> Weight:
    """A norm's weight. Its size is 0 if the norm has no learnable parameters."""
    kind = model.family.norm
    return Weight(
        name, "norms", "vector", 1, 0 if kind == "layer-plain" else width, kind == "layer"
    )
