"""`Workload`: the validated options of one step, such as batch size, length and precision."""

import operator
from collections.abc import Iterable, Sized
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from ai_foundations.gpu.allocator_settings import MIN_SPLIT_SIZE_MB, AllocatorSettings
from ai_foundations.utils.errors import InputError, did_you_mean

MODES = ("train", "infer")
PRECISIONS = (
    "fp32",
    "bf16",
    "fp16",
    "amp-bf16",
    "amp-fp16",
    "mixed",
    "bf16-autocast",
    "fp16-autocast",
)
ATTENTIONS = ("sdpa", "eager", "flash")
OPTIMIZERS = ("adamw", "adamw-fused", "adamw-8bit", "sgd", "sgd-momentum")
QUANTIZATIONS = ("int8", "fp8", "nf4", "nf4-double", "int4")
CACHE_DTYPES = ("fp32", "bf16", "fp16", "fp8", "int8", "int4")
ZERO_STAGES = (0, 1, 2, 3)

MAX_BATCH_SIZE = 2**20
MAX_SEQ_LEN = 2**24
MAX_GPUS = 2**20
MAX_LORA_RANK = 2**16
LOSS_CHUNK_TOKENS = 1024
ALL_LINEAR = "all-linear"

_CHOICES = {
    "mode": MODES,
    "precision": PRECISIONS,
    "attention": ATTENTIONS,
    "optimizer": OPTIMIZERS,
    "quantization": QUANTIZATIONS,
    "cache_dtype": CACHE_DTYPES,
}
_RANGES = {
    "batch_size": (1, MAX_BATCH_SIZE),
    "seq_len": (1, MAX_SEQ_LEN),
    "lora_rank": (1, MAX_LORA_RANK),
    "grad_accumulation": (1, MAX_BATCH_SIZE),
    "zero": (ZERO_STAGES[0], ZERO_STAGES[-1]),
    "gpus": (1, MAX_GPUS),
    "eval_batch_size": (1, MAX_BATCH_SIZE),
    "max_split_size_mb": (MIN_SPLIT_SIZE_MB, 2**30),
}
_SPELLINGS = {
    "training": "train",
    "inference": "infer",
    "float32": "fp32",
    "bfloat16": "bf16",
    "float16": "fp16",
    "half": "fp16",
    "float8": "fp8",
    "amp-bfloat16": "amp-bf16",
    "amp-float16": "amp-fp16",
    "adam": "adamw",
    "adamw-torch": "adamw",
    "adamw-torch-fused": "adamw-fused",
    "adamw8bit": "adamw-8bit",
    "adamw-bnb-8bit": "adamw-8bit",
    "flash-attention": "flash",
    "flash-attention-2": "flash",
    "flash-attention-3": "flash",
    "gptq": "int4",
    "awq": "int4",
}


@dataclass(frozen=True)
class Workload:
    """One training step or one prefill. `batch_size` is what one GPU sees at a time."""

    mode: str = "train"
    batch_size: int = 1
    seq_len: int = 1024
    precision: str = "bf16"
    attention: str = "sdpa"
    optimizer: str = "adamw"
    checkpointing: bool = False
    lora_rank: int | None = None
    lora_targets: str | None = None
    grad_accumulation: int = 1
    keep_logits: bool = False
    text_only: bool = False
    quantization: str | None = None
    cache_dtype: str | None = None
    chunked_loss: bool = False
    zero: int = 0
    gpus: int = 1
    padded: bool = False
    lora_dropout: float = 0
    eval_batch_size: int | None = None
    no_sync: bool = False
    repeat_kv: bool = False
    expandable_segments: bool = False
    max_split_size_mb: int | None = None

    def __post_init__(self) -> None:
        self._check(self.options())

    def _check(self, options: dict[str, Any]) -> None:
        for name, value in options.items():
            if name != "lora_targets" and value is not _DEFAULTS[name]:
                object.__setattr__(self, name, _checked(name, value))
        object.__setattr__(self, "lora_targets", _targets(self.lora_targets, self.lora_rank))
        if conflict := _training_conflict(self) if self.training else _inference_conflict(self):
            raise InputError(conflict)

    @classmethod
    def from_options(cls, **options: Any) -> "Workload":
        """A workload from keyword options, with help for a misspelt one."""
        for name in options:
            if name not in _NAMES:
                advice = did_you_mean(name, _NAMES) or f" The options are {', '.join(_NAMES)}."
                raise InputError(f"There is no option `{name}`.{advice}")
        return cls(**options)

    def options(self) -> dict[str, Any]:
        """Every option by name, ready for `estimate(model, **options)`."""
        return {name: getattr(self, name) for name in _NAMES}

    def changed(self, **options: Any) -> "Workload":
        """A copy with other options. Unlike `dataclasses.replace`, it checks only those."""
        copy = object.__new__(Workload)
        vars(copy).update(vars(self), **options)
        copy._check(options)
        return copy

    @property
    def allocator_settings(self) -> AllocatorSettings:
        return AllocatorSettings(self.expandable_segments, self.max_split_size_mb)

    @property
    def training(self) -> bool:
        return self.mode == "train"

    @property
    def dtype(self) -> str:
        """The dtype in which the model's weights are loaded."""
        if self.precision.startswith("amp-"):
            return "fp32"
        return "bf16" if self.precision == "mixed" else self.precision.removesuffix("-autocast")

    @property
    def autocast(self) -> str | None:
        """The dtype in which autocast runs matrix products. Only training uses it."""
        dtype = self.precision.removeprefix("amp-").removesuffix("-autocast")
        return dtype if self.training and dtype != self.precision else None


_DEFAULTS = {field.name: field.default for field in fields(Workload)}
_NAMES = tuple(_DEFAULTS)


def uses_deepspeed(workload: Workload) -> bool:
    """Only DeepSpeed keeps fp32 master copies of 16-bit weights. Adapters need none."""
    return workload.precision == "mixed" and not workload.lora_rank


def uses_fsdp(workload: Workload) -> bool:
    """ZeRO 3 is PyTorch's FSDP2, and ZeRO 2 is the same without resharding after forward."""
    return workload.zero > 1 and workload.gpus > 1 and not uses_deepspeed(workload)


def _checked(name: str, value: Any) -> str | float | bool:
    if name == "lora_dropout":
        if isinstance(value, bool) or not isinstance(value, Real) or value < 0 or not value < 1:
            raise InputError(
                f"`{name}` must be from 0 to below 1, such as 0.05, not {brief(value)}."
            )
        return float(value) or 0
    if name in _CHOICES:
        return _choice(name, value, _CHOICES[name])
    if name in _RANGES:
        return whole_number(name, value, *_RANGES[name])
    if isinstance(value, Sized) or value not in (True, False):
        raise InputError(f"`{name}` is a switch, so it must be True or False, not {brief(value)}.")
    return bool(value)


def brief(value: Any) -> str:
    """A user's value, short enough to quote in a message."""
    if isinstance(value, int) and abs(value) > 10**30:
        return "a number of over 30 digits"
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _choice(name: str, value: Any, allowed: tuple[str, ...]) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    spelt = str(value).strip().lower().replace("_", "-").removeprefix("torch.")
    spelt = _SPELLINGS.get(spelt, spelt)
    if spelt in allowed:
        return spelt
    if name == "precision" and spelt in QUANTIZATIONS:
        advice = f" For {spelt} weights, set `quantization` to {spelt}."
    else:
        advice = did_you_mean(spelt, allowed)
    raise InputError(f"`{name}` must be one of {', '.join(allowed)}, not {brief(value)}.{advice}")


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    """`value` as an int from `least` to `most`. NumPy's integers and 4096.0 will do."""
    number = int(value) if isinstance(value, float) and value.is_integer() else value
    is_whole = hasattr(number, "__index__") and not isinstance(number, bool | Sized)
    if not is_whole or not least <= number <= most:
        raise InputError(
            f"`{name}` must be a whole number from {least} to {most:,}, not {brief(value)}."
        )
    return operator.index(number)


def _targets(targets: object, rank: int | None) -> str | None:
    if targets is None:
        return ALL_LINEAR if rank else None
    if not rank:
        raise InputError("`lora_targets` needs a rank. Set `lora_rank` too, for example to 8.")
    listed = not isinstance(targets, str) and isinstance(targets, Iterable)
    text = ",".join(map(str, targets)) if listed else str(targets)  # type: ignore[call-overload]
    names = dict.fromkeys(text.lower().replace(",", " ").split())
    if not names:
        raise InputError(
            "`lora_targets` is empty. Name layers, as in q_proj,v_proj, or all-linear."
        )
    return ",".join(ALL_LINEAR if name == "all_linear" else name for name in names)


def _training_conflict(workload: Workload) -> str | None:
    if workload.cache_dtype:
        return "Training keeps no KV cache. Leave out `cache_dtype`, or set `mode` to infer."
    if workload.quantization and not workload.lora_rank:
        return (
            f"Weights quantised to {workload.quantization} cannot be trained. "
            "Set `lora_rank` to train adapters on them (QLoRA), or set `mode` to infer."
        )
    if workload.lora_dropout and not workload.lora_rank:
        return "`lora_dropout` needs a rank. Set `lora_rank` too, for example to 8."
    if workload.chunked_loss and workload.keep_logits:
        return "`chunked_loss` never builds the logits that `keep_logits` keeps. Choose one."
    return None


def _inference_conflict(workload: Workload) -> str | None:
    for_training = {
        "`checkpointing`": workload.checkpointing,
        "`chunked_loss`": workload.chunked_loss,
        "`grad_accumulation`": workload.grad_accumulation > 1,
        "`zero`": workload.zero > 0,
        "`lora_dropout`": workload.lora_dropout > 0,
        "`eval_batch_size`": workload.eval_batch_size is not None,
        "`no_sync`": workload.no_sync,
        "The precision `mixed`": workload.precision == "mixed",
    }
    for option, is_set in for_training.items():
        if is_set:
            return f"{option} is for training only. Leave it out, or set `mode` to train."
    return None
