"""Builds a transformers model from its config alone: no weights are read, no remote code runs."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from ai_foundations.replay.models.config import missing_sizes
from ai_foundations.replay.workload import ALL_LINEAR, Workload
from ai_foundations.utils.errors import InputError, did_you_mean
from ai_foundations.virtual.libraries import ignore_old_torchao
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.storage import label

MAX_LAYERS = 1000
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_LAYER_COUNT = re.compile(r"(_layers?|^depth)$")
_SIZE = re.compile(r"(size|dim|layers?|heads?|experts|_per_tok|rank|window|^n_embd|^d_\w+)$")


@contextmanager
def undisturbed() -> Iterator[None]:
    """Silences the libraries, and leaves the caller's random numbers and grad mode as they were."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]), torch.enable_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


@contextmanager
def explained(failure: str, way_out: str) -> Iterator[None]:
    """transformers and torch may raise anything at all on a model that they cannot handle."""
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(f"This model needs a library that cannot be used: {reason}.") from error
    except torch.OutOfMemoryError as error:
        raise InputError(f"The step ran out of memory. PyTorch says: {error}") from None
    except Exception as error:
        reason = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise InputError(f"{failure}: {reason}. {way_out}") from error


@dataclass
class MetaModel:
    """A model on the meta device, and the size of its vision tower, which is not run."""

    module: Any
    attention: str
    tower_parameters: int
    dtype: torch.dtype
    notes: tuple[str, ...]
    defaulted: dict[str, int]  # the language model's sizes that its config leaves out
    missing_sizes: tuple[str, ...]  # the main ones of those

    def __post_init__(self) -> None:
        weights = list(self.module.parameters())
        self.parameters: int = sum(w.numel() for w in weights) + self.tower_parameters
        self.trainable: int = sum(w.numel() for w in weights if w.requires_grad)

    def place(self, device: str, weight_like: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        """A copy of the model with its tensors on `device`. Tied weights stay tied."""
        copies: dict[int, Any] = {}
        for weight in self.module.parameters():
            copies[id(weight)] = torch.nn.Parameter(weight_like(weight), weight.requires_grad)
        for buffer in self.module.buffers():
            copies[id(buffer)] = torch.zeros(buffer.shape, dtype=buffer.dtype, device=device)
        tower = torch.empty(self.tower_parameters, dtype=self.dtype, device=device)
        for tensor in (*copies.values(), tower):
            label(tensor, "weights")
        placed = deepcopy(self.module, copies)
        placed.vision_placeholder = tower
        return placed


def _without_code(value: Any) -> Any:
    """A config less the keys that name code to download: `auto_map`, and kernels on the hub."""
    if isinstance(value, list):
        return [_without_code(item) for item in value]
    if not isinstance(value, dict):
        return deepcopy(value)
    if value.keys() == {"__float__"}:  # how transformers saves infinity, which JSON lacks
        return float(value["__float__"])
    return {
        key: _without_code(item)
        for key, item in value.items()
        if key != "auto_map" and "_implementation" not in str(key)
    }


def _depth(config: dict[str, Any]) -> int:
    """The most layers that any part of a config asks for, under any family's name for them."""
    counts = [n for key, n in config.items() if _LAYER_COUNT.search(str(key)) and type(n) is int]
    parts = [part for part in config.values() if isinstance(part, dict)]
    return max([0, *counts, *map(_depth, parts)])


def _type_of_architecture(raw: dict[str, Any]) -> str | None:
    """A config may give a known architecture a new type, as Kimi K2 does with DeepSeek V3."""
    named = raw.get("architectures")
    first = named[0] if isinstance(named, list) and named else None
    return next((k for k, name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.items() if name == first), None)


def _library_config(raw: dict[str, Any], notes: list[str]) -> Any:
    model_type = raw.get("model_type")
    if str(model_type) not in transformers.CONFIG_MAPPING and (same := _type_of_architecture(raw)):
        notes.append(f"It was built as `{same}`, the architecture that its config names.")
        model_type = same
    if not isinstance(model_type, str) or model_type not in transformers.CONFIG_MAPPING:
        reason = (
            "The config points to its repository's own code, which a trace never runs."
            if "auto_map" in raw
            else "Check the name, or upgrade transformers."
        )
        raise InputError(
            f"transformers {transformers.__version__} has no model of type `{model_type}`."
            f"{did_you_mean(str(model_type), transformers.CONFIG_MAPPING.keys())} {reason}"
        )
    if _depth(raw) > MAX_LAYERS:
        raise InputError(f"A trace builds at most {MAX_LAYERS:,} layers. Check the config.")
    return transformers.AutoConfig.for_model(**{**_without_code(raw), "model_type": model_type})


def _defaulted(raw: dict[str, Any], config: Any) -> dict[str, int]:
    """The sizes that have their class's default, because `raw` gives them under no name."""
    text = config.get_text_config()
    given = raw if text is config else {**raw, **(raw.get("text_config") or {})}
    named = {text.attribute_map.get(key, key) for key in given}
    return {
        key: size
        for key, size in vars(text).items()
        if key not in named and type(size) is int and size > 0 and _SIZE.search(key)
        if size == getattr(type(text), key, None)
    }


def _task(config: Any) -> tuple[Any, Any]:
    """The class that builds the language model with its head, and the config to give it."""
    if (
        config.is_encoder_decoder
        and type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    ):
        return transformers.AutoModelForSeq2SeqLM, config
    if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(
        config, "is_decoder", False
    ):
        return transformers.AutoModelForMaskedLM, config
    for candidate in (config.get_text_config(), config):
        if type(candidate) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return transformers.AutoModelForCausalLM, candidate
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText, config  # its text part has no own class
    raise InputError(
        f"transformers has no language model for the type `{config.model_type}`. "
        "Only models that predict tokens can be run."
    )


def _on_meta(auto_class: Any, config: Any, dtype: torch.dtype, attention: str) -> Any:
    with torch.device("meta"):
        return auto_class.from_config(
            deepcopy(config), dtype=dtype, attn_implementation=attention, trust_remote_code=False
        )


def _check_length(module: Any, seq_len: int) -> None:
    """Refuses a sequence longer than the position embeddings, which fake tensors miss."""
    limit = getattr(module.config, "max_position_embeddings", None)
    learned = any(
        isinstance(part, torch.nn.Embedding) and ("position" in name or name.endswith("wpe"))
        for name, part in module.named_modules()
    )
    if learned and limit and seq_len > limit:
        raise InputError(f"This model has {limit:,} positions. Set `seq_len` to that or less.")


def _with_lora(module: Any, rank: int, targets: str) -> Any:
    import peft

    names = targets if targets == ALL_LINEAR else targets.split(",")
    with Patches() as patches, torch.device("meta"):
        ignore_old_torchao(patches, peft.import_utils)
        return peft.get_peft_model(module, peft.LoraConfig(r=rank, target_modules=names))


def _drop_towers(module: Any) -> None:
    """Of a model that reads images, keeps the parts that a batch of text goes through."""
    decoder = module.get_decoder()
    for name, part in [*module.base_model.named_children()]:
        if not any(inner is decoder for inner in part.modules()):
            setattr(module.base_model, name, None)


def _tower_parameters(config: Any, language_model: Any, dtype: torch.dtype) -> int:
    if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return 0
    whole = _on_meta(transformers.AutoModelForImageTextToText, config, dtype, "eager")
    return max(0, int(whole.num_parameters() - language_model.num_parameters()))


@explained("transformers cannot build this model", "Check the config and the options.")
@undisturbed()
def build(raw_config: dict[str, Any], workload: Workload) -> MetaModel:
    """The model with LoRA and checkpointing applied, holding no memory yet."""
    notes: list[str] = []
    config = _library_config(raw_config, notes)
    auto_class, text_config = _task(config)
    dtype = DTYPES[workload.dtype]
    attention = workload.attention
    if attention == "sdpa" and not auto_class._model_mapping[type(text_config)]._supports_sdpa:
        attention = "eager"
        notes.append("transformers has no `sdpa` for this model, so it ran with eager attention.")
    module = _on_meta(auto_class, text_config, dtype, attention)
    if auto_class is transformers.AutoModelForImageTextToText:
        _drop_towers(module)
    if hasattr(decoder := module.config.get_text_config(), "use_cache"):
        decoder.use_cache = not workload.training  # some models take it from here alone
    _check_length(module, workload.seq_len)
    tower = 0 if workload.text_only else _tower_parameters(config, module, dtype)
    if tower:
        notes.append("The vision tower is held as frozen weights, and does not run.")
    if workload.checkpointing:
        module.gradient_checkpointing_enable({"use_reentrant": False})
    if workload.lora_rank and workload.lora_targets:
        module = _with_lora(module, workload.lora_rank, workload.lora_targets)
    module.train(workload.training)
    defaulted, own_keys = _defaulted(raw_config, config), config.get_text_config().attribute_map
    missing = missing_sizes(raw_config, defaulted, own_keys)
    return MetaModel(module, attention, tower, dtype, tuple(notes), defaulted, missing)
