"""Model state: weights, gradients and optimizer state, none of which depends on the batch."""

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import NamedTuple

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.replay.models import Model
from ai_foundations.replay.models.model import head_weight
from ai_foundations.replay.network.modules import LoadedWeights, WeightSlot
from ai_foundations.replay.network.quantization import FORMATS, Quantization, cache_bytes
from ai_foundations.replay.network.weights import HEAD, Weight
from ai_foundations.replay.step.adapters import adapters
from ai_foundations.replay.step.sharding import shard, tensor_parallel_share
from ai_foundations.replay.tape.autograd import BYTES, Tensor, entry
from ai_foundations.replay.tape.ledger import Entry, Shape
from ai_foundations.replay.workload import Workload, uses_deepspeed, uses_fsdp

_STATES = {"adamw": 2, "adamw-fused": 2, "adamw-8bit": 2, "sgd-momentum": 1, "sgd": 0}
# bitsandbytes gives each block of an 8-bit state an fp32 scale, and keeps small tensors in fp32.
_8BIT_BLOCK, _8BIT_SMALLEST = 256, 4096
SQUARE_ROOTS = "AdamW's square roots"
ZERO_BUCKET = 500_000_000  # DeepSpeed's default `reduce_bucket_size`, in values


class Parameter(NamedTuple):
    """An unquantised tensor of the model, and how many layers have one like it."""

    name: str
    shape: Shape
    dtype: str
    layers: int
    trainable: bool

    @property
    def size(self) -> int:
        return prod(self.shape)


def optimizer_bytes(size: int, dtype: str, workload: Workload) -> int:
    """What the optimizer keeps for a tensor of `size` values, master weights included."""
    master = 4 * size if _has_master(dtype, workload) else 0
    if workload.optimizer == "adamw-8bit":
        state = size + 4 * size // _8BIT_BLOCK if size >= _8BIT_SMALLEST else 4 * size
    else:
        state = master or size * BYTES[dtype]
    return master + _STATES[workload.optimizer] * state


def _has_master(dtype: str, workload: Workload) -> bool:
    return workload.precision == "mixed" and dtype != "fp32"


def quantization_of(
    model: Model, workload: Workload, gpu: Gpu | None = None
) -> Quantization | None:
    """The format that is asked for, or else the config's own, if the step can run on that.

    With `gpu`, it is None also where transformers unpacks that format on this GPU.
    """
    stored = FORMATS[workload.quantization] if workload.quantization else model.quantization
    if not (stored and stored.bits) or (gpu and stored.is_unpacked_on(gpu)):
        return None
    can_run = not workload.training or (workload.lora_rank and stored.trains_adapters)
    return stored if can_run else None


class ModelState:
    """The tensors that one GPU holds for `model`, whatever the batch.

    Without `gpu`, the weights are as they are stored.
    """

    def __init__(self, model: Model, workload: Workload, gpu: Gpu | None = None) -> None:
        is_split = workload.gpus > 1 and not workload.training
        self.model = tensor_parallel_share(model, workload.gpus) if is_split else model
        self.workload = workload
        self.quantization = quantization = quantization_of(model, workload, gpu)
        self.is_prepared_in_fp32 = bool(
            quantization and quantization.prepared_in_fp32 and workload.training
        )
        self.dtype = "fp32" if self.is_prepared_in_fp32 else workload.dtype
        self.fsdp = uses_fsdp(workload)
        self.quantized = {
            weight.name
            for weight in self.model.weights
            if quantization and quantization.covers(weight)
        }
        self.adapted = {adapter.weight.name: adapter for adapter in adapters(self.model, workload)}
        self.parameters = [*self._unquantized(), *self._adapter_matrices()]
        self.trainable = [parameter for parameter in self.parameters if parameter.trainable]

    @property
    def optimizer_tensors(self) -> int:
        """How many tensors the optimizer keeps for each trained one."""
        has_master = _has_master(self.trainable[0].dtype, self.workload)
        return _STATES[self.workload.optimizer] + has_master

    @cached_property
    def _by_name(self) -> dict[str, Parameter]:
        return {parameter.name: parameter for parameter in self.parameters}

    def parameters_of(self, weight: Weight) -> list[Parameter]:
        """Its matrix unless that is quantised, its bias, and its adapter."""
        names = (weight.name + part for part in ("", " bias", " LoRA A", " LoRA B"))
        return [self._by_name[name] for name in names if name in self._by_name]

    def as_used(self, parameter: Parameter) -> Parameter:
        """Under autocast, FSDP casts a parameter as it gathers it."""
        dtype = self.fsdp and self.workload.autocast
        return parameter._replace(dtype=dtype) if dtype else parameter

    def packed_bytes(self, weight: Weight) -> int:
        """A quantised weight without its scales. 0 for any other weight."""
        if not (self.quantization and weight.name in self.quantized):
            return 0
        return self.quantization.packed_bytes(weight)

    def loaded(self) -> LoadedWeights:
        """The weights, ready to be run on a tape."""
        model = self.model
        head_matrix = model.family.names.embedding if model.tied else HEAD
        tensors = {}
        for parameter in self.parameters:
            name, shape, dtype, _, trainable = self.as_used(parameter)
            tensor = tensors[name] = Tensor(name, shape, dtype)
            if trainable and self.workload.training:
                is_shared = name == head_matrix or name.startswith(HEAD)
                tensor.slot = WeightSlot(tensor, self.new_gradient(parameter), is_shared)
        return LoadedWeights(
            shapes={weight.name: weight for weight in (*model.weights, head_weight(model))},
            tensors=tensors,
            dtype=self.dtype,
            head_matrix=head_matrix,
            lora_ranks={name: adapter.rank for name, adapter in self.adapted.items()},
            quantized=self.quantized,
            keeps_inputs=bool(self.quantization and self.quantization.keeps_inputs),
        )

    def _unquantized(self) -> Iterator[Parameter]:
        dtype, trainable = self.dtype, not self.workload.lora_rank
        if trainable and self.fsdp and self.workload.autocast:  # accelerate upcasts these shards
            dtype = "fp32"
        for weight, layers in self.model.weights.items():
            if weight.name not in self.quantized:
                yield Parameter(weight.name, weight.shape, dtype, layers, trainable)
            if weight.bias:
                shape = weight.shape[:-1] or weight.shape
                yield Parameter(f"{weight.name} bias", shape, dtype, layers, trainable)

    def _adapter_matrices(self) -> Iterator[Parameter]:
        for weight, layers, rank in self.adapted.values():
            yield Parameter(f"{weight.name} LoRA A", (rank, weight.inputs), "fp32", layers, True)
            yield Parameter(f"{weight.name} LoRA B", (weight.outputs, rank), "fp32", layers, True)

    def _entry(self, component: str, name: str, like: Parameter, size: int) -> Entry:
        """One GPU's share of `size` bytes in each layer."""
        share = shard(size, component, self.workload)
        return like.layers * share, (name, component, like.shape, like.dtype), like.layers

    def weights(self) -> Iterator[Entry]:
        for each in self.parameters:
            yield self._entry("weights", each.name, each, each.size * BYTES[each.dtype])
        for weight, layers in self.model.weights.items():
            if self.quantization and weight.name in self.quantized:
                for stored, count in self.quantization.formats_of(weight, layers):
                    yield self._packed(weight, stored, count)
        if self.model.vision_parameters and not self.workload.text_only:
            tower = Parameter("vision tower", (self.model.vision_parameters,), self.dtype, 1, False)
            yield self._entry("weights", tower.name, tower, tower.size * BYTES[tower.dtype])

    def _packed(self, weight: Weight, stored: Quantization | None, layers: int) -> Entry:
        """`weight` in those of its layers that store it in one format, or leave it unquantised."""
        like = Parameter(
            weight.name, weight.shape, stored.name if stored else self.dtype, layers, False
        )
        if not stored:
            return self._entry("weights", weight.name, like, like.size * BYTES[self.dtype])
        size = stored.bytes_of(weight)
        scales = size - stored.packed_bytes(weight) if self.fsdp else 0  # never sharded
        share, tag, _ = self._entry(
            "weights", f"{weight.name} with its scales", like, size - scales
        )
        return share + layers * scales, tag, layers

    def resident(self) -> Iterator[Entry]:
        """The tensors that stay allocated between steps."""
        yield from self.weights()
        if self.workload.training:
            for each in self.trainable:
                size = optimizer_bytes(each.size, each.dtype, self.workload)
                yield self._entry("optimizer", f"optimizer state of {each.name}", each, size)
            yield from self._uneven_share()
            yield from self._buckets()

    def _uneven_share(self) -> Iterator[Entry]:
        """PyTorch's ZeRO 1 gives each tensor whole to one GPU, so one may exceed a share."""
        if self.workload.zero == 1 and not uses_deepspeed(self.workload):
            largest = max(self.trainable, key=lambda parameter: parameter.size)
            extra = largest.size - self._trainable_size() // self.workload.gpus
            if extra > 0:
                name = f"optimizer state of {largest.name}, beyond an even share"
                size = optimizer_bytes(extra, largest.dtype, self.workload)
                yield size, (name, "optimizer", largest.shape, largest.dtype), 1

    def gradient(self, parameter: Parameter) -> Entry:
        """The gradient that one layer keeps for `parameter`."""
        name, shape, dtype, _, _ = parameter
        size = shard(parameter.size * BYTES[dtype], "gradients", self.workload)
        return size, (f"gradient of {name}", "gradients", shape, dtype), 1

    def unsharded_gradient(self, parameter: Parameter) -> Entry:
        """The gradient that backward makes under FSDP, before it is reduced."""
        name, shape, dtype, _, _ = self.as_used(parameter)
        return entry((f"unsharded gradient of {name}", "gradients", shape, dtype))

    def new_gradient(self, parameter: Parameter) -> Entry | None:
        """What backward leaves for `parameter`. None if it is added to an earlier gradient."""
        accumulates = self.workload.grad_accumulation > 1
        if self.fsdp:
            is_added = accumulates and self.workload.no_sync
            return None if is_added else self.unsharded_gradient(parameter)
        return None if accumulates else self.gradient(parameter)

    def gradients(self, unsharded: bool = False) -> Iterator[Entry]:
        for parameter in self.trainable:
            size, tag, _ = (self.unsharded_gradient if unsharded else self.gradient)(parameter)
            yield parameter.layers * size, tag, parameter.layers

    def update_buffers(self) -> list[Entry]:
        """What `optimizer.step()` holds while it runs."""
        dtype = self.trainable[0].dtype
        if _has_master(dtype, self.workload):
            name, dtype = "one gradient in fp32", "fp32"
            size = max(each.size for each in self.trainable)
        elif self.workload.optimizer == "adamw":
            name, size = SQUARE_ROOTS, self._trainable_size()
        else:
            return []
        share = shard(size * BYTES[dtype], "optimizer", self.workload)
        return [(share, (name, "temporary", (size,), dtype), 1)]

    def _trainable_size(self) -> int:
        return sum(each.layers * each.size for each in self.trainable)

    def _buckets(self) -> Iterator[Entry]:
        """Gradients travel in flat buffers. DDP's hold all of them, and DeepSpeed caps its own."""
        if self.workload.gpus > 1 and not self.fsdp:
            size, dtype = self._trainable_size(), self.trainable[0].dtype
            if self.workload.zero and uses_deepspeed(self.workload):
                size = min(size, ZERO_BUCKET)
            yield size * BYTES[dtype], ("gradient buckets", "communication", (size,), dtype), 1

    def gathered(self) -> list[Entry]:
        """Under DeepSpeed's ZeRO 3, the largest block in use and the next layer, both whole."""
        if self.workload.zero < 3 or self.workload.gpus == 1 or self.fsdp:
            return []
        kinds = self.model.layer_counts
        layer = max(
            sum(weight.size for weight in kind.weights(self.model.architecture)) for kind in kinds
        )
        size = (layer + max(layer, head_weight(self.model).size)) * BYTES[self.dtype]
        return [(size, ("gathered weights", "communication", (size,), "bytes"), 1)]


def decoding_cache_bytes(model: Model, workload: Workload) -> int:
    """The cache of a batch of full-length sequences. A sliding layer keeps only its window."""
    if workload.training:
        return 0
    length, values, state = workload.seq_len, 0, 0
    window = min(length, model.sliding_window or length)
    for layer, count in model.layer_counts.items():
        cache = layer.cache(workload.dtype)
        values += count * cache.token_values * (window if layer.sliding else length)
        state += count * cache.state_bytes
    dtype = workload.cache_dtype or workload.dtype
    return cache_bytes(workload.batch_size * values, dtype) + workload.batch_size * state
