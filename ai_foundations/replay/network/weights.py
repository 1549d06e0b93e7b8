"""`Weight`: the name and the shape of one of a model's tensors."""

from typing import Literal, NamedTuple

from ai_foundations.replay.network.architecture import Architecture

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


def norm_weight(arch: Architecture, name: str, width: int) -> Weight:
    """A norm's weight. Its size is 0 if the norm has no learnable parameters."""
    kind = arch.family.norm
    return Weight(
        name, "norms", "vector", 1, 0 if kind == "layer-plain" else width, kind == "layer"
    )
