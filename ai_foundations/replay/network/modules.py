"""Simulated `nn.Linear` (with LoRA and quantisation), norm and embedding modules."""

from math import prod
from typing import NamedTuple

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.gpu.kernels import Kernel
from ai_foundations.gpu.workspaces import embedding_backward_bytes
from ai_foundations.replay.network.architecture import Architecture
from ai_foundations.replay.network.quantization import cache_bytes, cache_scale_bytes
from ai_foundations.replay.network.weights import HEAD, Weight
from ai_foundations.replay.tape import ops
from ai_foundations.replay.tape.activations import activate
from ai_foundations.replay.tape.autograd import (
    OwningTensor,
    Slot,
    Tape,
    Tensor,
    entry,
    scratch,
    workspace,
)
from ai_foundations.replay.tape.ledger import Entry, Shape
from ai_foundations.replay.workload import Workload


class WeightSlot(Slot):
    """A weight's gradient, which outlives the backward pass.

    `kept` is what stays of it: all, a shard, or nothing when it is added to an earlier one.
    """

    __slots__ = ("is_shared", "kept", "temporary")

    def __init__(self, weight: Tensor, kept: Entry | None, is_shared: bool) -> None:
        self.kept, self.is_shared = kept, is_shared
        self.temporary = (f"new gradient of {weight.name}", "temporary", weight.shape, weight.dtype)
        super().__init__(
            kept[1] if kept and kept[0] == entry(self.temporary)[0] else self.temporary
        )

    def receive(self, gradient: OwningTensor) -> None:
        if self.gradient:
            OwningTensor(gradient.entries, self.temporary)  # the sum, which replaces both
        elif self.is_shared:  # the weight's other uses will add to it
            self.gradient, self.tag = gradient, self.temporary
        else:
            self._keep(gradient)

    def finish(self) -> None:
        """Keeps the gradient of a shared weight, after its last use in backward."""
        if self.gradient:
            self._keep(self.gradient)
        self.gradient = None

    def _keep(self, gradient: OwningTensor) -> None:
        if gradient.tag is not self.temporary:
            gradient.outlive_step()
        elif self.kept:
            gradient.entries.append(self.kept)


class LoadedWeights(NamedTuple):
    """A model's weights as one GPU holds them, each by its name."""

    shapes: dict[str, Weight]
    tensors: dict[str, Tensor]  # those that are not quantised, with biases and adapters
    dtype: str
    head_matrix: str  # the embedding table, if the head is tied
    lora_ranks: dict[str, int]
    quantized: set[str]
    keeps_inputs: bool  # a quantised product holds its input for as long as the loss lives


class Network:
    """A model's weights on the autograd tape. All layers share one set of them."""

    def __init__(
        self, arch: Architecture, loaded: LoadedWeights, workload: Workload, gpu: Gpu
    ) -> None:
        self.family, self.details, self.num_layers = arch.family, arch.details, arch.num_layers
        self.loaded, self.weights, self.tensors = loaded, loaded.shapes, loaded.tensors
        self.workload = workload
        self.training = self.drops_out = workload.training
        self.tape = Tape(gpu, grad_enabled=self.training, autocast=workload.autocast)
        self.kernels: set[Kernel] = set()  # those that `sdpa` ran
        self.kept: list[Tensor] = []  # what outlives the step, such as the KV cache

    @property
    def embeddings_are_a_leaf(self) -> bool:
        """Whether checkpointing makes the output of frozen embeddings require grad.

        The loss then keeps that output and its gradient alive.
        """
        return bool(self.workload.checkpointing and self.workload.lora_rank)

    def finish_gradients(self, prefix: str) -> None:
        """Backward is done with the weights whose names begin with `prefix`."""
        for name, tensor in self.tensors.items():
            if name.startswith(prefix) and isinstance(tensor.slot, WeightSlot):
                tensor.slot.finish()

    def linear(self, name: str, x: Tensor, output: str) -> Tensor:
        weight = self.weights[name]
        if name in self.loaded.lora_ranks:
            return self._adapted(weight, x, [self._plain_linear(weight, x, output)])
        return self._plain_linear(weight, x, output)

    def _plain_linear(self, weight: Weight, x: Tensor, output: str) -> Tensor:
        if weight.name in self.loaded.quantized:
            return self._quantized_product(weight, x, output)
        return self._product(weight.name, x, output, weight.outputs)

    def _product(self, name: str, x: Tensor, output: str, width: int) -> Tensor:
        tape, matrix = self.tape, self.tensors[self.loaded.head_matrix if name == HEAD else name]
        if tape.autocast:
            x = ops.autocast(tape, x)
            matrix = ops.autocast_weight(tape, matrix, trainable=bool(matrix.slot))
        shape = (*x.shape[:-1], width)
        if bias := self.tensors.get(name + " bias"):
            return ops.matmul(tape, x, matrix, output, shape, bias)
        return ops.matmul(tape, x, matrix, output, shape)

    def _quantized_product(self, weight: Weight, x: Tensor, output: str) -> Tensor:
        """The matrix is unpacked for the product, and again in backward."""
        tape, dtype = self.tape, self.tape.autocast or self.workload.dtype
        if self.loaded.keeps_inputs:
            dtype = x.dtype
            if self.training and not tape.recomputing and (x.slot or self.workload.checkpointing):
                self.kept.append(x)
        shape = (weight.outputs, weight.inputs)
        unpacked = entry((f"{weight.name} unpacked", "temporary", shape, dtype))
        operand = ops.cast(tape, x, dtype)
        result = tape.new_product(output, (*x.shape[:-1], weight.outputs), dtype)
        tape.spike(unpacked)
        return ops.cast(tape, tape.record(result, (operand,), extra=[unpacked]), x.dtype)

    def matrix(self, name: str) -> Tensor:
        """A router's or the experts' weight. PEFT adds an adapter to a copy of all of it."""
        tape, weight = self.tape, self.weights[name]
        if name not in self.loaded.lora_ranks:
            return self.tensors.get(name) or Tensor(name, weight.shape, self.loaded.dtype)
        dtype = self.workload.dtype
        factors = [ops.cast(tape, self.tensors[f"{name} LoRA {side}"], dtype) for side in "AB"]
        merged = tape.new(f"{name} with its adapter", weight.shape, dtype)
        merged.base = factors  # PEFT holds them for as long as it holds the copy
        unscaled = scratch(f"gradient inside {factors[0].name}", factors[0])
        return tape.record(merged, factors, factors, [unscaled])

    def product(self, matrix: Tensor, x: Tensor, output: str) -> Tensor:
        """`x` times what `matrix` returned. Autocast leaves these products alone."""
        if matrix.name in self.loaded.quantized:
            return self._quantized_product(self.weights[matrix.name], x, output)
        bias = self.tensors.get(f"{matrix.name} bias")
        shape = (*x.shape[:-1], matrix.shape[-2])
        return ops.matmul(self.tape, x, matrix, output, shape, *([bias] if bias else []))

    def _adapted(self, weight: Weight, x: Tensor, given: list[Tensor]) -> Tensor:
        """PEFT's LoRA: result + B(A(x)) × scaling, with adapters in fp32.

        The base layer's result is `given` in a list, so that the caller holds no reference to it.
        """
        result = given.pop()
        tape, name, rank = self.tape, weight.name, self.loaded.lora_ranks[weight.name]
        if weight.role == "table":
            table = self.tensors[f"{name} LoRA A"]
            update = tape.new(f"LoRA of {result.name}, narrow", (*x.shape, rank), table.dtype)
            tape.record(update, (table,), x, [scratch(f"gradient of {table.name}, turned", table)])
        else:
            wide = ops.cast(tape, x, self.tensors[f"{name} LoRA A"].dtype)
            dropped = self.dropout(wide, self.workload.lora_dropout > 0)
            update = self._product(
                f"{name} LoRA A", dropped, f"LoRA of {result.name}, narrow", rank
            )
            del dropped
        update = self._product(f"{name} LoRA B", update, f"LoRA of {result.name}", weight.outputs)
        update = ops.scale(tape, update, update.name)
        update = ops.add(tape, result, update, result.name)
        dtype = result.dtype
        del result
        return ops.cast(tape, update, dtype)

    def embed(self, name: str, ids: Tensor, output: str) -> Tensor:
        weight = self.weights[name]
        table = self.tensors[name]
        rows = self.tape.new(output, (*ids.shape, weight.outputs), table.dtype)
        sums = embedding_backward_bytes(prod(ids.shape), weight.inputs, weight.outputs)
        self.tape.record(rows, (table,), ids, workspace("embedding", sums))
        if name == self.family.names.embedding:
            if self.family.scaled_embeddings:
                rows = ops.scale(self.tape, rows, output)
            if self.embeddings_are_a_leaf:
                self.tape.slot_for(rows)
                self.kept.append(rows)
        return self._adapted(weight, ids, [rows]) if name in self.loaded.lora_ranks else rows

    def norm(self, name: str, x: Tensor, groups: int = 1, kind: str | None = None) -> Tensor:
        """`x` normed in `groups` parts a token. `kind` is the family's unless it is given."""
        tape, kind = self.tape, kind or self.family.norm
        if kind == "layer-plain":
            wide = ops.cast(tape, x, "fp32")
            return ops.cast(tape, ops.saving_input(tape, wide, f"{name} output"), x.dtype)
        if kind == "layer":
            wide = ops.upcast(tape, x)
            statistics = tape.new(f"{name} statistics", (*x.shape[:-1], 2), wide.dtype)
            output = tape.new(f"{name} output", x.shape, wide.dtype)
            inputs = (wide, self.tensors[name], self.tensors[name + " bias"])
            return tape.record(output, inputs, (wide, statistics))
        wide = ops.cast(tape, x, "fp32")
        mean = ops.mean_square(tape, wide, name, groups)
        wide = ops.multiply(tape, wide, ops.inverse_rms(tape, wide, name, mean), f"{name} values")
        if kind == "rms-unscaled":
            return ops.cast(tape, wide, x.dtype)
        weight = self.tensors[name]
        if kind == "rms":
            return ops.multiply(tape, ops.cast(tape, wide, x.dtype), weight, f"{name} output")
        wide = ops.multiply(tape, wide, weight, f"{name} output")
        return ops.cast(tape, wide, x.dtype)

    def activation(self, x: Tensor) -> Tensor:
        return activate(self.tape, x, self.details.activation)

    def keep_state(self, name: str, shape: Shape, dtype: str) -> None:
        """Adds a tensor to the cache whose size does not depend on the length."""
        self.kept.append(OwningTensor(self.tape.entries, (name, "kv_cache", shape, dtype)))

    def cached(self, x: Tensor) -> Tensor:
        """Copies `x` into the KV cache. A sliding window is a view, so the whole prompt stays."""
        dtype = self.workload.cache_dtype or x.dtype
        tag = (f"cached {x.name}", "kv_cache", x.shape, dtype)
        if dtype != x.dtype:
            size = cache_bytes(prod(x.shape), dtype) + cache_scale_bytes(prod(x.shape), dtype)
            self.tape.entries.append((size, tag, 1))
            return x
        copy = OwningTensor(self.tape.entries, tag)
        copy.by_head = True
        self.kept.append(copy)
        return copy

    def dropout(self, x: Tensor, is_on: bool) -> Tensor:
        return ops.dropout(self.tape, x, is_on and self.drops_out)
