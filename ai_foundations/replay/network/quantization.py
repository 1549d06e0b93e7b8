"""Quantised formats: how many bytes a matrix or a KV cache takes, scales included."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ai_foundations.gpu.gpus import HOPPER, Gpu
from ai_foundations.replay.network.weights import HEAD, Weight
from ai_foundations.replay.workload import brief, whole_number
from ai_foundations.utils.errors import InputError

_ANY_GPU, _NO_GPU = (0, 0), (1000, 0)


class Quantization(NamedTuple):
    """Weights of `bits` bits, and `scale_bits` more for each block of them."""

    name: str
    bits: int | None  # None: a method that is not modelled
    scale_bits: float = 0
    block_inputs: int | None = None  # None: a block is a whole row
    block_outputs: int = 1
    flat: bool = False  # blocks run on from one row into the next
    skipped: tuple[str, ...] = ()  # modules that stay unquantised
    covers_head: bool = False
    prepared_in_fp32: bool = True  # PEFT's k-bit preparation casts all else to fp32
    trains_adapters: bool = True  # transformers can run backward through it
    # bitsandbytes' int8 product holds its input where neither checkpointing nor backward frees it.
    keeps_inputs: bool = False
    covers_experts: bool = True  # bitsandbytes converts only `nn.Linear`, and experts are stacked
    packed_from: tuple[int, int] = _ANY_GPU  # on a GPU of less capability, transformers unpacks it
    loads_from: tuple[int, int] = _ANY_GPU  # and below this one, it refuses
    in_transformers: bool = True  # False: only a server such as vLLM loads it
    # The modules that single layers store in a way of their own: module, layer and format.
    in_layers: tuple[tuple[str, int, Any], ...] = ()
    only_listed: bool = False  # what `in_layers` does not list is unquantised
    # The result of those: a weight's name, a format (None for none) and how many layers use it.
    mixed: tuple[tuple[str, Any, int], ...] = ()

    def is_unpacked_on(self, gpu: Gpu) -> bool:
        return gpu.capability < self.packed_from

    def for_layers(self, names: Sequence[Sequence[str]]) -> "Quantization":
        """Works out `mixed`. `names` are the weights of each layer."""
        plain = self._replace(in_layers=())
        listed: dict[int, dict[str, Quantization | None]] = defaultdict(dict)
        for module, layer, stored in self.in_layers:
            listed[layer][module] = stored
        counts: Counter[tuple[str, Quantization | None]] = Counter()
        for layer, weights in enumerate(names):
            for name in weights:
                own = (each for module, each in listed[layer].items() if _is_inside(name, [module]))
                counts[name, next(own, None if self.only_listed else plain)] += 1
        quantized = {name for name, stored in counts if stored}
        never = tuple(name for name, _ in counts if name not in quantized)
        mixed = tuple((name, stored, layers) for (name, stored), layers in counts.items())
        return plain._replace(skipped=self.skipped + never, mixed=mixed)

    def formats_of(self, weight: Weight, layers: int) -> "list[tuple[Quantization | None, int]]":
        """Each format of a weight that it covers, and how many of its `layers` use that."""
        own = [(stored, count) for name, stored, count in self.mixed if name == weight.name]
        return own or [(self, layers)]

    def covers(self, weight: Weight) -> bool:
        """Embeddings, norms and routers are never quantised, and the head seldom is."""
        if weight.role == "head":
            return self.covers_head
        if weight.role != "linear" and not (weight.role == "experts" and self.covers_experts):
            return False
        return not _is_inside(weight.name, self.skipped)

    def packed_bytes(self, weight: Weight) -> int:
        return self._replace(scale_bits=0).bytes_of(weight)

    def bytes_of(self, weight: Weight) -> int:
        """The packed values and their scales."""
        packed = ceil_div(weight.inputs * weight.outputs * (self.bits or 0), 8)
        block = self.block_inputs or weight.inputs
        if self.flat:
            blocks = ceil_div(weight.inputs * weight.outputs, block)
        else:
            blocks = ceil_div(weight.inputs, block) * ceil_div(weight.outputs, self.block_outputs)
        return weight.stacked * (packed + int(blocks * self.scale_bits / 8))


def _is_inside(name: str, modules: Iterable[str]) -> bool:
    """The empty module is the whole layer."""
    return any(not module or f".{module}." in f".{name}." for module in modules)


def ceil_div(total: int, parts: int) -> int:
    return -(-total // parts)


def _grouped(name: str, bits: int, group: int | None) -> Quantization:
    """GPTQ and AWQ: each group has a 16-bit scale and a zero point as wide as a weight."""
    return Quantization(name, bits, 16 + bits, group, prepared_in_fp32=name.startswith("awq"))


FORMATS = {
    "int8": Quantization("int8", 8, 32, keeps_inputs=True, covers_experts=False),
    "fp8": Quantization("fp8", 8, 32, 128, 128, packed_from=(8, 9)),
    "nf4": Quantization("nf4", 4, 32, 64, flat=True, covers_experts=False),
    # The scales are quantised in turn: 8 bits each, and an fp32 scale for every 256 of them.
    "nf4-double": Quantization("nf4-double", 4, 8 + 32 / 256, 64, flat=True, covers_experts=False),
    "int4": _grouped("int4", 4, 128),
}
_MXFP4 = Quantization(
    "mxfp4", 4, 8, 32, skipped=("self_attn",), trains_adapters=False, packed_from=(7, 5)
)
_SKIP_KEYS: tuple[str, ...] = (
    "modules_to_not_convert",
    "llm_int8_skip_modules",
    "ignored_layers",
    "ignore",
)
_SKIP_KEYS += ("exclude_modules",)
_OTHER_TOWER = "vision|visual|audio|mtp"
_IN_A_LAYER = r"(?:^|\.)layers\.(\d{1,9})(?:\.(.*))?$"
# Where a config may describe its format: transformers' key, and those of MLX and older tools.
_CONFIG_KEYS = ("quantization_config", "quantization", "compression_config")
# NVIDIA's ModelOpt. NVFP4 has an 8-bit scale for 16 weights, and FP8 one scale for a matrix.
_MODELOPT = {
    "nvfp4": Quantization("nvfp4", 4, 8, 16, trains_adapters=False, in_transformers=False),
    "fp8": Quantization("fp8", 8, trains_adapters=False, in_transformers=False),
}
# Checkpoints hold each expert's matrices apart, and transformers stacks them.
_ALL_EXPERTS = r"block_sparse_moe\.experts$"
_ONE_EXPERT = r"(?:mlp|block_sparse_moe)\.experts(?:\.\d+\..*)?$"


def read_quantization(config: Mapping[str, Any]) -> Quantization | None:
    """The format in which a config says that its weights are stored."""
    key = next((key for key in _CONFIG_KEYS if config.get(key)), None)
    if key is None:
        return None
    settings = config[key]
    if not isinstance(settings, Mapping):
        raise InputError(f"`{key}` must be an object, not {brief(settings)}.")
    found, (everywhere, in_layers) = _format(settings), _skipped(settings)
    return found._replace(
        skipped=tuple(dict.fromkeys((*found.skipped, *everywhere))),
        in_layers=(*found.in_layers, *((module, layer, None) for module, layer in in_layers)),
        covers_head=found.covers_head or settings.get("lm_head") is True,
    )


def _format(settings: Mapping[str, Any]) -> Quantization:
    method = str(settings.get("quant_method", "an unnamed method")).lower()[:40]
    if settings.get("load_in_4bit"):
        return FORMATS["nf4-double" if settings.get("bnb_4bit_use_double_quant") else "nf4"]
    if settings.get("load_in_8bit"):
        return FORMATS["int8"]
    if method in ("gptq", "awq"):
        bits = whole_number("bits", settings.get("bits", settings.get("w_bit", 4)), 1, 16)
        group = settings.get("group_size", settings.get("q_group_size", 128))
        return _grouped(f"{method} {bits}-bit", bits, _group(group))
    if method == "fp8":
        by_row = FORMATS["fp8"]._replace(block_inputs=None, block_outputs=1)
        return _blocked(by_row, settings.get("weight_block_size"))
    if method == "fbgemm_fp8":
        return Quantization("fp8", 8, 32, trains_adapters=False, loads_from=HOPPER)
    if algorithm := str(settings.get("quant_algo") or "").lower()[:40]:
        known = _by_module(settings) if algorithm == "mixed_precision" else _modelopt(algorithm)
        return known or Quantization(algorithm, None)
    if method == "mxfp4":
        return _MXFP4
    if method == "compressed-tensors":  # transformers unpacks it in the first forward pass
        compressed = _compressed_tensors(settings) or Quantization(method, None)
        return compressed._replace(packed_from=_NO_GPU)
    return Quantization(method, None)


def _modelopt(algorithm: object) -> Quantization | None:
    """A name may also say how activations are quantised, as W4A16_NVFP4 does."""
    words = str(algorithm).lower().split("_")
    return next((stored for name, stored in _MODELOPT.items() if name in words), None)


def _by_module(settings: Mapping[str, Any]) -> Quantization | None:
    """ModelOpt's mixed precision, which lists each quantised module with its format."""
    modules = settings.get("quantized_layers")
    if not (isinstance(modules, Mapping) and modules):
        return None
    in_layers, head = {}, None
    for path, own in modules.items():
        if re.search(_OTHER_TOWER, str(path)):
            continue
        stored = _modelopt(own.get("quant_algo")) if isinstance(own, Mapping) else None
        match = re.search(_IN_A_LAYER, str(path))
        if stored and match:
            in_layers[re.sub(_ONE_EXPERT, "mlp.experts", match[2] or ""), int(match[1])] = stored
        elif stored and str(path).endswith(HEAD):
            head = stored
        else:
            return None
    if not in_layers:
        return None
    return (head or _MODELOPT["fp8"])._replace(
        name="mixed precision",
        covers_head=bool(head),
        in_layers=tuple((*place, stored) for place, stored in in_layers.items()),
        only_listed=True,
    )


def _group(size: Any) -> int | None:
    return None if size in (None, -1) else whole_number("group_size", size, 1, 2**24)


def _blocked(base: Quantization, block: Any) -> Quantization:
    if not (isinstance(block, list) and len(block) == 2):
        return base
    outputs, inputs = (whole_number("weight_block_size", side, 1, 2**24) for side in block)
    return base._replace(block_inputs=inputs, block_outputs=outputs)


def _compressed_tensors(settings: Mapping[str, Any]) -> Quantization | None:
    """llm-compressor's format, where one scheme covers every linear layer."""
    try:
        (group,) = settings["config_groups"].values()
        scheme = dict(group["weights"])
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
    bits = whole_number("num_bits", scheme.get("num_bits"), 1, 16)
    is_float = scheme.get("type") == "float"
    scale_bits = (
        8 if is_float and bits == 4 else 16 + (0 if scheme.get("symmetric", True) else bits)
    )
    name = f"{'fp' if is_float else 'int'}{bits}"
    found = Quantization(name, bits, scale_bits, _group(scheme.get("group_size")))
    return _blocked(found, scheme.get("block_structure"))


def _skipped(settings: Mapping[str, Any]) -> tuple[list[str], list[tuple[str, int]]]:
    """The modules left unquantised in every layer, and those in one layer, with its number."""
    lists = (settings[key] for key in _SKIP_KEYS if isinstance(settings.get(key), list))
    paths = (str(path).removeprefix("re:").strip("*.$") for listed in lists for path in listed)
    everywhere, in_layers = [], []
    for path in paths:
        if re.search(_OTHER_TOWER, path):
            continue
        if match := re.search(_IN_A_LAYER, path):
            in_layers.append((re.sub(_ALL_EXPERTS, "mlp.experts", match[2] or ""), int(match[1])))
        elif name := path.rpartition("*")[2].strip("."):
            everywhere.append(name)
    return everywhere, in_layers


_CACHE_BITS = {"fp32": 32, "bf16": 16, "fp16": 16, "fp8": 8, "int8": 8, "int4": 4}
_CACHE_GROUP = 64  # values that share a scale in transformers' quantised cache


def cache_bytes(values: int, dtype: str) -> int:
    return ceil_div(values * _CACHE_BITS[dtype], 8)


def cache_scale_bytes(values: int, dtype: str) -> int:
    """A cache of integers also has a 16-bit scale and zero point for each group of values."""
    return 4 * ceil_div(values, _CACHE_GROUP) if dtype.startswith("int") else 0
