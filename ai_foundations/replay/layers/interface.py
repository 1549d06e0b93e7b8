"""What a kind of attention, and a kind of MLP, must provide."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Protocol

from ai_foundations.replay.network.architecture import Architecture
from ai_foundations.replay.network.modules import Network
from ai_foundations.replay.network.weights import Weight
from ai_foundations.replay.tape.autograd import Tensor


class Context(NamedTuple):
    """What a layer is given beside the hidden states."""

    rotary: Tensor | None  # None: the layer does not rotate its queries and keys
    mask: Tensor | None
    shared: dict[str, Tensor]  # tensors that several layers read, by name


class Cache(NamedTuple):
    """What one layer keeps for one sequence while decoding."""

    token_values: int = 0  # for each token, in the cache's dtype
    state_bytes: int = 0  # whatever the length


class AttentionKind(Protocol):
    """The half of a layer that mixes tokens. It is immutable, and equal ones are replayed once."""

    note: ClassVar[str]  # what an estimate must say about it, if anything

    def weights(self, arch: Architecture) -> Iterator[Weight]:
        """Its weights. Within a model, weights of different shapes need different names."""

    def forward(self, net: Network, x: Tensor, context: Context) -> tuple[Tensor, Tensor | None]:
        """Its output, and with eager attention the probabilities, which the layer holds."""

    def cache(self, dtype: str) -> Cache:
        """Its cache, in a model whose weights are of `dtype`."""

    def shard(self, gpus: int) -> AttentionKind:
        """One GPU's share under tensor parallel."""


class MlpKind(Protocol):
    """The half of a layer that works on each token alone. It has no cache."""

    note: ClassVar[str]

    def weights(self, arch: Architecture) -> Iterator[Weight]: ...

    def forward(self, net: Network, x: Tensor) -> Tensor: ...

    def shard(self, gpus: int) -> MlpKind: ...
