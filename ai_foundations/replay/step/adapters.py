"""Which weights LoRA adapts, as PEFT decides it."""

from typing import NamedTuple

from ai_foundations.replay.layers.mlp import EXPERTS_DOWN, EXPERTS_UP, ROUTER
from ai_foundations.replay.models import Model
from ai_foundations.replay.models.model import head_weight
from ai_foundations.replay.network.weights import Weight
from ai_foundations.replay.workload import ALL_LINEAR, Workload, brief
from ai_foundations.utils.errors import InputError, did_you_mean


class Adapter(NamedTuple):
    """Two matrices, rank × inputs and outputs × rank, beside `weight` in each of `layers`."""

    weight: Weight
    layers: int
    rank: int  # of all its experts together

    @property
    def parameters(self) -> int:
        return self.layers * self.rank * (self.weight.inputs + self.weight.outputs)


def adapters(model: Model, workload: Workload) -> list[Adapter]:
    if not (workload.lora_rank and workload.lora_targets):
        return []
    is_all = workload.lora_targets == ALL_LINEAR
    targets = model.lora_targets if is_all else tuple(workload.lora_targets.split(","))
    chosen = {weight for target in targets for weight in _matches(model, target, targets)}
    found = []
    for weight, layers in {**model.weights, head_weight(model): 1}.items():
        if weight in chosen:
            matrices = weight.stacked * (2 if weight.name == EXPERTS_UP else 1)
            found.append(Adapter(weight, layers, workload.lora_rank * matrices))
    return found


def _matches(model: Model, target: str, targets: tuple[str, ...]) -> list[Weight]:
    """A target names the end of a module's path, or one matrix of every expert."""
    table, head, ending = next(iter(model.weights)), head_weight(model), f".{target}"
    linear = [weight for weight in model.weights if weight.role == "linear"]
    matches = [weight for weight in (*linear, table, head) if f".{weight.name}".endswith(ending)]
    if model.experts and (names := model.family.names.experts):
        gate, up, _ = names
        if target in (gate, up) and not {gate, up} <= set(targets):
            raise InputError(
                f"The experts of {model.name} keep {gate} and {up} in one tensor. "
                "Put both in `lora_targets`, or neither."
            )
        paths = dict(
            zip((*names, "gate"), (EXPERTS_UP, EXPERTS_UP, EXPERTS_DOWN, ROUTER), strict=True)
        )
        matches += [weight for weight in model.weights if weight.name == paths.get(target)]
    if not matches:
        known = (*model.lora_targets, table.name, head.name)
        raise InputError(
            f"{model.name} has no layer {brief(target)} for LoRA to adapt."
            f"{did_you_mean(target, known)} `lora_targets` is either {ALL_LINEAR} "
            f"or any of {', '.join(known)}."
        )
    return matches
