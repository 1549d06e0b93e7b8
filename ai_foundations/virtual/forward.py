"""Watches each call of a module, to name its tensors and to see why they stay on the GPU."""

# mypy: allow-untyped-calls

import re
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.causes import GATHERED_LOGITS, IDLE_CHECKPOINTING
from ai_foundations.virtual.devices import untraced
from ai_foundations.virtual.ledger import GpuAllocation, GpuLedger, Graph
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.source import called_through
from ai_foundations.virtual.storage import tag_of

KV_CACHE = "KV cache"
# These run the model from one line of the user's, so that line says little.
_TRAINERS = (
    *("transformers.trainer", "transformers.generation", "transformers.pipelines", "trl."),
    *("diffusers.pipelines", "lightning", "pytorch_lightning", "sentence_transformers"),
)


def _group_of(path: str) -> str:
    """One name for a part of every layer: `layers.3.mlp.up_proj` is in `layers.*.mlp`."""
    found = re.match(r"(.*?)\b\d+\b(\.\w+)?", path)
    return f"{found[1]}*{found[2] or ''}" if found else path


def _tensors_of(output: Any, depth: int = 3) -> list[torch.Tensor]:
    if isinstance(output, torch.Tensor):
        return [output]
    parts = output.values() if isinstance(output, dict) else output
    if not depth or not isinstance(output, (dict, list, tuple)):
        return []
    return [tensor for part in parts for tensor in _tensors_of(part, depth - 1)]


def _allocations_of(output: Any) -> list[GpuAllocation]:
    return [made for tensor in _tensors_of(output) if (made := tag_of(tensor).allocation)]


def _name_cache(cache: Any) -> None:
    """The cache of a transformers model."""
    for part in ("self_attention_cache", "cross_attention_cache"):
        if hasattr(cache, part):
            _name_cache(getattr(cache, part))
    for layer in getattr(cache, "layers", ()):
        for made in _allocations_of([getattr(layer, name, None) for name in ("keys", "values")]):
            made.kind, made.name = "kv_cache", KV_CACHE


class ForwardWatcher:
    def __init__(self, ledger: GpuLedger) -> None:
        self._ledger = ledger
        self._names = WeakIdKeyDictionary()  # by module
        self._idle_layers = 0  # in the running call of the model

    def install(self, patches: Patches) -> None:
        def watch_evaluation(module: Any) -> None:
            patches.wrap(module.EvalLoopContainer, "add", self._gather)

        patches.wrap(torch.nn.Module, "__call__", self._call)
        patches.on_import("transformers.trainer_pt_utils", watch_evaluation)

    def _call(self, call: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        ledger = self._ledger
        outer, start, is_model = ledger.naming, ledger.serial, not ledger.in_forward
        if is_model and internals.graph_task_id() == -1:
            self._before_model(module, (args, kwargs))
        ledger.in_forward = True
        if outer or is_model:
            ledger.naming = self._names.get(module, outer)
        try:
            output = call(module, *args, **kwargs)
        finally:
            ledger.naming, ledger.in_forward = outer, not is_model
        if is_model:
            with untraced():
                self._after_model(output, start)
        elif not module.training and vars(module).get("gradient_checkpointing") is True:
            with untraced():
                self._after_idle_layer(module, output, start)
        return output

    def _before_model(self, model: Any, arguments: Any) -> None:
        if self._ledger.before_forward:
            self._ledger.before_forward(model, arguments)
        self._idle_layers = 0
        if not called_through(_TRAINERS):
            self._names.pop(model, None)
        elif model not in self._names:
            with untraced():
                for path, module in model.named_modules():
                    name = self._names[module] = _group_of(path) or type(model).__name__
                    for made in _allocations_of(list(module.parameters(recurse=False))):
                        made.name = made.name or name

    def _saved_since(self, start: int, output: Any) -> list[GpuAllocation]:
        """What a call has left on the GPU beside its output."""
        outputs = set(_allocations_of(output))
        made = [each for each in self._ledger.made_since(start) if each.block]
        return [each for each in made if each.kind == "activations" and each not in outputs]

    def _after_model(self, output: Any, start: int) -> None:
        nodes = [tensor.grad_fn for tensor in _tensors_of(output) if tensor.grad_fn]
        if not nodes and isinstance(output, dict):
            _name_cache(output.get("past_key_values"))
        if nodes and (saved := self._saved_since(start, output)):
            graph = Graph()
            for allocation in saved:
                allocation.graph = graph
            for node in nodes:
                node.register_prehook(lambda gradients: setattr(graph, "is_used", True))

    def _after_idle_layer(self, module: Any, output: Any, start: int) -> None:
        """transformers checkpoints a layer only in training mode."""
        is_layer = any(k.__name__ == "GradientCheckpointingLayer" for k in type(module).__mro__)
        if is_layer and torch.is_grad_enabled():
            self._idle_layers += 1
            if self._idle_layers > 1:  # backward would still hold one layer's activations
                for allocation in self._saved_since(start, output):
                    allocation.cause = IDLE_CHECKPOINTING

    def _gather(self, add: Any, container: Any, tensors: Any) -> None:
        """`Trainer` joins the outputs of all the batches of an evaluation."""
        start = self._ledger.serial
        add(container, tensors)
        for allocation in self._ledger.made_since(start):
            allocation.kind, allocation.cause = "logits", GATHERED_LOGITS
            allocation.name = "gathered in evaluation"
