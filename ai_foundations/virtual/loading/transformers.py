"""transformers' `from_pretrained`: its own code places, quantises and offloads the weights."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ai_foundations.display.numbers import size_text
from ai_foundations.replay.models import read_config
from ai_foundations.replay.models.presets import PRESETS, preset_config
from ai_foundations.utils.errors import InputError
from ai_foundations.virtual.cuda_api import refusal
from ai_foundations.virtual.ledger import Failure, GpuLedger
from ai_foundations.virtual.loading.checkpoint import (
    made_up_checkpoint,
    note_offloaded,
    warm_up,
    without_disk,
)
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.source import users_line

_VARIANT = re.compile(r"(-(it|pt|instruct|chat|base|hf))+$")
_NEVER_ASKS_THE_HUB = "gemma-3-"  # the course's models, which are gated


def _hub_has(name: str) -> bool:
    try:
        read_config(name)
    except InputError:
        return False
    return True


def _architectures(config: dict[str, Any]) -> list[str] | None:
    """The class that a config on the hub names. trl builds its reference model from it."""
    from transformers.models.auto import modeling_auto as auto

    classes = auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if "vision_config" in config:
        classes = auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    name = classes.get(config["model_type"])
    return [name] if name else None


def _weight_files(find: Any, *args: Any, **kwargs: Any) -> Any:
    """None, but for an adapter's, which are small."""
    is_adapter = str(kwargs.get("transformers_explicit_filename")).startswith("adapter_")
    return find(*args, **kwargs) if is_adapter else (None, None)


def _dtype(choose: Any, dtype: Any, files: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
    """Where the config names none, transformers would look at the weights."""
    if dtype == "auto" and not config.dtype:
        dtype = config.get_text_config().dtype or torch.float32
    return choose(dtype, files, config, *args, **kwargs)


def _method(settings: Any) -> str:
    """The method of a `quantization_config`, which may be a dict or an object."""
    values = settings if isinstance(settings, dict) else vars(settings)
    if any(values.get(f"{start}load_in_{bits}bit") for start in ("", "_") for bits in (4, 8)):
        return "bitsandbytes"
    method = values.get("quant_method")
    return str(getattr(method, "value", method))


class TransformersLoader:
    def __init__(self, patches: Patches, ledger: GpuLedger) -> None:
        self._patches, self._ledger, self._notes = patches, ledger, ledger.notes

    def install(self) -> None:
        for module, name in (
            ("models.auto.configuration_auto", "AutoConfig"),
            ("models.auto.auto_factory", "_BaseAutoModelClass"),
            ("modeling_utils", "PreTrainedModel"),
        ):
            self._patches.on_import(f"transformers.{module}", partial(self._take_presets, name))
        self._patches.on_import("transformers.modeling_utils", self._skip_weights)
        self._patches.on_import("transformers.core_model_loading", self._load_quietly)

    def _take_presets(self, name: str, module: Any) -> None:
        owner = getattr(module, name)
        original = owner.from_pretrained.__func__

        def from_pretrained(
            cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any
        ) -> Any:
            if kwargs.get("gguf_file"):
                raise refusal("a GGUF file", "Name the model that the file was made from.")
            if kwargs.get("use_kernels"):
                self._notes["hub kernels"] = (
                    "The layers ran as plain PyTorch. The kernels of `use_kernels` may need less."
                )
            return original(cls, self._source(pretrained_model_name_or_path), *args, **kwargs)

        from_pretrained.__doc__ = original.__doc__
        self._patches.set(owner, "from_pretrained", classmethod(from_pretrained))

    def _source(self, name: Any) -> Any:
        """`name`, or a folder with the config of its preset if the hub will not give one."""
        if not isinstance(name, str) or Path(name).exists():
            return name
        preset = _VARIANT.sub("", name.rpartition("/")[2].lower())
        if preset not in PRESETS:
            return name
        if "/" in name and not preset.startswith(_NEVER_ASKS_THE_HUB) and _hub_has(name):
            return name
        config = preset_config(preset)
        config.setdefault("dtype", "float32" if config["model_type"] == "gpt2" else "bfloat16")
        config.setdefault("architectures", _architectures(config))
        self._notes[name] = (
            f"The shape of `{name}` is that of the preset {preset}, with a checkpoint in "
            f"{config['dtype']}."
        )
        folder = Path(self._patches.enter_context(TemporaryDirectory()))
        (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
        return str(folder)

    def _load_quietly(self, module: Any) -> None:
        """In this thread, which is the one that is counted, and with no bar of progress."""
        self._patches.set_environment(HF_DEACTIVATE_ASYNC_LOAD="1")
        self._patches.wrap(module, "tqdm", lambda bar, items, **options: items)

    def _skip_weights(self, module: Any) -> None:
        patches, model = self._patches, module.PreTrainedModel
        patches.wrap(module, "_get_resolved_checkpoint_files", _weight_files)
        patches.wrap(module, "_get_dtype", _dtype)
        patches.wrap(module, "get_hf_quantizer", self._quantizer)
        patches.wrap(module, "_get_device_map", self._device_map)
        patches.wrap(module, "caching_allocator_warmup", warm_up)
        load = partial(self._load, model._load_pretrained_model)
        patches.set(model, "_load_pretrained_model", staticmethod(load))

    def _quantizer(
        self, choose: Any, config: Any, asked: Any, device_map: Any, *args: Any, **kwargs: Any
    ) -> Any:
        holders = (config, config.get_text_config(decoder=True))
        outer, inner = (getattr(holder, "quantization_config", None) for holder in holders)
        stored = outer or inner
        if stored:  # what such a checkpoint leaves unquantised has 16 bits
            config.dtype = config.dtype or holders[1].dtype or torch.bfloat16
        if (stored or asked) and _method(stored or asked) != "bitsandbytes":
            # It subclasses transformers, which need not be installed until now.
            from ai_foundations.virtual.loading.packed import packed_quantizer

            for holder in holders:
                vars(holder).pop("quantization_config", None)
            return packed_quantizer(self._ledger, stored, asked), config, device_map
        quantizer, config, device_map = choose(config, asked, device_map, *args, **kwargs)
        if quantizer:
            quantizer.pre_quantized = False  # quantising as it loads ends in the same tensors
        return quantizer, config, device_map

    def _device_map(
        self, choose: Any, model: Any, asked: Any, max_memory: Any, quantizer: Any
    ) -> dict[str, Any]:
        try:
            return without_disk(choose(model, asked, max_memory, quantizer))
        except ValueError as error:
            if not (quantizer and "dispatched on the CPU or the disk" in str(error)):
                raise
            ledger = self._ledger
            num_bytes = sum(
                int(weight.numel() * quantizer.param_element_size(model, name, weight))
                for name, weight in model.named_parameters()
            )
            message = self._notes["no room"] = (
                f'`device_map="{asked}"` keeps a tenth of the GPU or more free, and finds no room '
                f"for {size_text(num_bytes)} of quantised weights. transformers does not offload "
                "these, so a real run stops there with a ValueError."
            )
            if num_bytes > ledger.allocator.capacity_bytes and ledger.goes_on():
                return {"": 0}  # it runs out as it loads, and goes on to find what it needs
            ledger.failure = Failure(message, users_line(), num_bytes, ledger.free_bytes)
            raise

    def _load(
        self,
        load: Any,
        model: Any,
        state_dict: Any,
        checkpoint_files: Any,
        load_config: Any,
        **kw: Any,
    ) -> Any:
        if state_dict is None and checkpoint_files is None:  # an adapter comes with its files
            state_dict = made_up_checkpoint(self._ledger, model, load_config.dtype)
            for name in model.all_tied_weights_keys:
                state_dict.pop(name, None)
            load_config = replace(load_config, weight_mapping=[])  # it has the model's own names
            note_offloaded(self._ledger, model, load_config.device_map)
        return load(model, state_dict, checkpoint_files, load_config, **kw)
