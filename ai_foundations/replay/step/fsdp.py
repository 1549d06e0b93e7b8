"""What FSDP2 adds to a step: gathering each unit's weights, and reducing its gradients.

The units are those that accelerate wraps for Trainer: the embeddings, each layer, the final norm
with the head, and a root that holds the rest. Tied embeddings and their head are in the root.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ai_foundations.replay.models.model import head_weight, outer_weights
from ai_foundations.replay.network.weights import HEAD, Weight
from ai_foundations.replay.step.state import ModelState, Parameter
from ai_foundations.replay.tape.autograd import BYTES, released
from ai_foundations.replay.tape.ledger import Entry, Span, Stage

Place = tuple[str, str]  # a stage's phase and label


def _buffer(name: str, size: int) -> list[Entry]:
    return [(size, (name, "communication", (size,), "bytes"), 1)] if size else []


def _freed(entries: list[Entry]) -> list[Entry]:
    return list(map(released, entries))


class _Unit(NamedTuple):
    """The tensors that FSDP makes for one group of weights."""

    all_gather: list[Entry]  # the flat buffer in which the weights arrive
    weights: list[Entry]  # whole, copied out of that buffer
    gradients: list[Entry]  # whole
    reduce_scatter: list[Entry]  # the flat buffer in which the gradients leave
    reduction: list[Entry]  # how this GPU's share of them arrives


def _reduction(state: ModelState, trainable: list[Parameter], size: int) -> list[Entry]:
    """The share arrives in the dtype of the products, and is cast to that of the shards."""
    shards = [state.gradient(parameter) for parameter in trainable]
    is_cast = any(state.as_used(parameter) != parameter for parameter in trainable)
    arrived = _buffer("reduced gradients", size // state.workload.gpus) if is_cast else []
    is_added = state.workload.grad_accumulation > 1 and not state.workload.no_sync
    return arrived + shards + _freed(arrived) + (_freed(shards) if is_added else [])


def _unit(state: ModelState, weights: Iterable[Weight]) -> _Unit:
    weights = list(weights)
    parameters = [parameter for weight in weights for parameter in state.parameters_of(weight)]
    size = sum(each.size * BYTES[each.dtype] for each in map(state.as_used, parameters))
    size += sum(map(state.packed_bytes, weights))
    trainable = [parameter for parameter in parameters if parameter.trainable]
    gradients = [state.unsharded_gradient(parameter) for parameter in trainable]
    gradient_size = sum(size for size, _, _ in gradients)
    return _Unit(
        _buffer("all-gather buffer", size),
        _buffer("gathered weights", size),
        gradients,
        _buffer("reduce-scatter buffer", gradient_size),
        _reduction(state, trainable, gradient_size),
    )


class _Schedule:
    """The entries to write before and after each stage of a step."""

    def __init__(self, state: ModelState) -> None:
        model, self.workload = state.model, state.workload
        self.before: dict[Place, list[Entry]] = defaultdict(list)
        self.after: dict[Place, list[Entry]] = defaultdict(list)
        self.reshards = self.workload.zero == 3
        kinds = [_unit(state, layer.weights(model.architecture)) for layer in model.layer_counts]
        self.layers = {f"layer {n}": kinds[kind] for n, kind in enumerate(model.layer_order, 1)}
        outer = list(outer_weights(model))
        own = () if model.tied else (model.family.names.embedding, "final norm", HEAD)
        rest = [weight for weight in outer if weight.name not in own]
        if model.tied:  # for an adapter on the head, which is not tied
            rest.append(head_weight(model))
        self.root = _unit(state, rest)
        self.embeddings = _unit(state, (weight for weight in outer if weight.name in own[:1]))
        self.head = _unit(state, (weight for weight in outer if weight.name in own[1:]))
        # A root with weights prefetches as backward begins. accelerate's does so a little later.
        self.prefetches_at_once = model.tied or self.workload.chunked_loss
        self.last_reduce_scatter: list[Entry] = []

    def forward(self, phase: str) -> None:
        """Each all-gather buffer lives until the next one has been copied out."""
        last: list[Entry] = []
        units = [("embeddings", self.root), ("embeddings", self.embeddings), *self.layers.items()]
        for label, unit in [*units, ("final norm", self.head)]:
            if unit.weights:
                self.before[phase, label] += unit.all_gather + unit.weights + _freed(last)
                last = unit.all_gather
            if self.reshards and unit is not self.root and unit is not self.head:
                self.after[phase, label] += _freed(unit.weights)
        self.after[phase, "end of forward"] += _freed(last)

    def backward(self) -> None:
        """While one unit runs backward, the next one's all-gather is already under way."""
        units = [*reversed(self.layers.items()), ("embeddings", self.embeddings)]
        if self.reshards:
            start = "loss" if self.prefetches_at_once else "logits"
            self.before["backward", start] += units[0][1].all_gather
            following = [*(unit.all_gather for _, unit in units[1:]), []]
            for (label, unit), prefetched in zip(units, following, strict=True):
                self.before["backward", label] += (
                    unit.weights + _freed(unit.all_gather) + prefetched
                )
        for label, unit in [("final norm", self.head), *units, ("embeddings", self.root)]:
            if unit.weights:
                self.after["backward", label] += self._reduce(unit)
        self.after["backward", "embeddings"] += _freed(self.last_reduce_scatter)

    def _reduce(self, unit: _Unit) -> list[Entry]:
        """Each reduce-scatter buffer lives until the next one is needed.

        A loop variable in PyTorch holds a unit's last gradient to the end. In a layer that is
        a norm's, and elsewhere it is the large matrix.
        """
        last, self.last_reduce_scatter = self.last_reduce_scatter, unit.reduce_scatter
        freed = _freed(unit.weights + last)
        if any(unit is outer for outer in (self.root, self.embeddings, self.head)):
            return freed + unit.reduce_scatter + unit.reduction + _freed(unit.gradients)
        return freed + unit.reduce_scatter + _freed(unit.gradients) + unit.reduction


def with_fsdp(stages: list[Stage], state: ModelState) -> Iterator[Stage]:
    """The stages of a step that kept its gradients whole, with FSDP's own between them."""
    schedule = _Schedule(state)
    schedule.forward("forward")
    schedule.backward()
    if state.workload.eval_batch_size:
        schedule.forward("evaluation")
    for stage in stages:
        place = stage.phase, stage.label
        if entries := schedule.before.pop(place, None):
            yield Stage(*place, Span(entries))
        yield stage
        if entries := schedule.after.pop(place, None):
            yield Stage(*place, Span(entries))
