"""Quantised weight formats: how many bytes a matrix takes, scales included."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ai_foundations.replay.models.weights import Weight
from ai_foundations.replay.workload import brief, whole_number
from ai_foundations.utils.errors import InputError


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
    # Modules that stay unquantised in some layers, with those layers' numbers.
    skipped_in_layers: tuple[tuple[str, int], ...] = ()

    def for_layers(self, names: Sequence[Sequence[str]]) -> "Quantization":
        """Skips each weight that all its layers skip. `names` are the weights of each layer.

        What stays in `skipped_in_layers` is then counted as quantised, and needs a warning.
        """
        modules = defaultdict(list)
        for module, layer in self.skipped_in_layers:
            modules[layer].append(module)
        skips = defaultdict(list)
        for layer, weights in enumerate(names):
            for name in weights:
                skips[name].append((_is_inside(name, modules[layer]), layer))
        everywhere = tuple(name for name, found in skips.items() if min(found)[0])
        partly = [(name, found) for name, found in skips.items() if name not in everywhere]
        rest = tuple((name, layer) for name, found in partly for is_in, layer in found if is_in)
        return self._replace(skipped=self.skipped + everywhere, skipped_in_layers=rest)

    def covers(self, weight: Weight) -> bool:
        """Embeddings, norms and routers are never quantised, and the head seldom is."""
        if weight.role == "head":
            return self.covers_head
        if weight.role not in ("linear", "experts"):
            return False
        return not _is_inside(weight.name, self.skipped)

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
    "int8": Quantization("int8", 8, 32, keeps_inputs=True),
    "fp8": Quantization("fp8", 8, 32, 128, 128),
    "nf4": Quantization("nf4", 4, 32, 64, flat=True),
    # The scales are quantised in turn: 8 bits each, and an fp32 scale for every 256 of them.
    "nf4-double": Quantization("nf4-double", 4, 8 + 32 / 256, 64, flat=True),
    "int4": _grouped("int4", 4, 128),
}
_MXFP4 = Quantization("mxfp4", 4, 8, 32, skipped=("self_attn",), trains_adapters=False)
_SKIP_KEYS: tuple[str, ...] = (
    "modules_to_not_convert",
    "llm_int8_skip_modules",
    "ignored_layers",
    "ignore",
)
_SKIP_KEYS += ("exclude_modules",)
_OTHER_TOWER = re.compile("vision|visual|audio|mtp")
_IN_A_LAYER = re.compile(r"(?:^|\.)layers\.(\d{1,9})(?:\.(.*))?$")
# Where a config may describe its format: transformers' key, and those of MLX and older tools.
_CONFIG_KEYS = ("quantization_config", "quantization", "compression_config")
# NVIDIA's ModelOpt. NVFP4 has an 8-bit scale for 16 weights, and FP8 one scale for a matrix.
_MODELOPT = {
    "nvfp4": Quantization("nvfp4", 4, 8, 16, trains_adapters=False),
    "fp8": Quantization("fp8", 8, trains_adapters=False),
}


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
        skipped_in_layers=tuple(in_layers),
        covers_head=settings.get("lm_head") is True,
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
    if method in ("fp8", "fbgemm_fp8"):
        by_row = Quantization("fp8", 8, 32, trains_adapters=method == "fp8")
        return _blocked(by_row, settings.get("weight_block_size"))
    if algorithm := str(settings.get("quant_algo") or "").lower()[:40]:
        return _MODELOPT.get(algorithm, Quantization(algorithm, None))
    if method == "mxfp4":
        return _MXFP4
    if method == "compressed-tensors" and (compressed := _compressed_tensors(settings)):
        return compressed
    return Quantization(method, None)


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
        if _OTHER_TOWER.search(path):
            continue
        if match := _IN_A_LAYER.search(path):
            in_layers.append((match[2] or "", int(match[1])))
        elif name := path.rpartition("*")[2].strip("."):
            everywhere.append(name)
    return everywhere, in_layers
