"""`from_pretrained` without the weights: the model is built from its config alone."""

import json
import re
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ai_foundations.replay.models import read_config
from ai_foundations.replay.models.presets import PRESETS, preset_config
from ai_foundations.utils.errors import InputError
from ai_foundations.virtual.cuda_api import refusal
from ai_foundations.virtual.devices import names_gpu, untraced
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.storage import Values, degrade

_VARIANT = re.compile(r"(-(it|pt|instruct|chat|base|hf))+$")
_NEVER_ASKS_THE_HUB = "gemma-3-"  # the course's models, which are gated
_FOR_THE_CONFIG = (
    *("cache_dir", "force_download", "local_files_only"),
    *("proxies", "revision", "subfolder", "token"),
)
_FOR_THE_WEIGHTS = (
    *("adapter_kwargs", "adapter_name", "disable_mmap", "ignore_mismatched_sizes", "key_mapping"),
    *("low_cpu_mem_usage", "max_memory", "offload_buffers", "offload_folder", "state_dict"),
    *("offload_state_dict", "trust_remote_code", "use_kernels", "use_safetensors", "variant"),
    *("weights_only", "tqdm_class", "_commit_hash", "_from_auto", "_from_pipeline"),
)
_SPREADING = ("auto", "balanced", "balanced_low_0", "sequential")


def _hub_has(name: str) -> bool:
    try:
        read_config(name)
    except InputError:
        return False
    return True


def _dtype(asked: Any, config: Any) -> torch.dtype:
    """As transformers chooses it: the checkpoint's own, unless another is asked for."""
    if isinstance(asked, dict):
        asked = asked.get("")
    if asked in (None, "auto"):
        asked = config.dtype or config.get_text_config().dtype or torch.float32
    dtype: torch.dtype = getattr(torch, asked) if isinstance(asked, str) else asked
    return dtype


def _refuse_custom_kernels(config: Any, options: dict[str, Any]) -> None:
    quantised = ("quantization_config", "load_in_4bit", "load_in_8bit", "gguf_file")
    asked = [options.pop(name, None) for name in quantised]
    if any(asked) or getattr(config, "quantization_config", None):
        raise refusal("the kernels of a quantised model", "Use `estimate` with `quantization`.")
    attention = options.get("attn_implementation") or getattr(config, "_attn_implementation", None)
    if any(word in str(attention) for word in ("flash", "flex", "/")):  # "/" is a kernel on the hub
        raise refusal(f"the kernels of `{attention}`", 'Use `attn_implementation="sdpa"`.')


def _as_written(original: Any, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs)


class Pretrained:
    def __init__(self, patches: Patches, ledger: GpuLedger) -> None:
        self._patches, self._notes = patches, ledger.notes

    def install(self) -> None:
        for module, name, load in (
            ("models.auto.configuration_auto", "AutoConfig", _as_written),
            ("models.auto.auto_factory", "_BaseAutoModelClass", _as_written),
            ("modeling_utils", "PreTrainedModel", self._model),
        ):
            self._patches.on_import(f"transformers.{module}", partial(self._replace, name, load))

    def _replace(self, name: str, load: Any, module: Any) -> None:
        owner = getattr(module, name)
        original = owner.from_pretrained.__func__

        def from_pretrained(
            cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any
        ) -> Any:
            source = self._source(pretrained_model_name_or_path)
            return load(original, cls, source, *args, **kwargs)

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
        self._notes[name] = (
            f"The shape of `{name}` is that of the preset {preset}, with a checkpoint in "
            f"{config['dtype']}."
        )
        folder = Path(self._patches.enter_context(TemporaryDirectory()))
        (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
        return str(folder)

    def _model(self, original: Any, cls: Any, source: Any, *_: Any, **options: Any) -> Any:
        hub = {name: options.pop(name) for name in _FOR_THE_CONFIG if name in options}
        options = {name: value for name, value in options.items() if name not in _FOR_THE_WEIGHTS}
        asked = [options.pop(name, None) for name in ("dtype", "torch_dtype")]
        config, device_map = options.pop("config", None), options.pop("device_map", None)
        generation = options.pop("generation_config", None)
        wants_info = options.pop("output_loading_info", False)
        _refuse_custom_kernels(config, options)
        if not hasattr(config, "to_dict"):
            config, options = cls.config_class.from_pretrained(
                config or source, return_unused_kwargs=True, **hub, **options
            )
            _refuse_custom_kernels(config, options)
        config = deepcopy(config)
        config.name_or_path = source
        options.pop("name_or_path", None)
        model = cls._from_config(config, dtype=_dtype(asked[0] or asked[1], config), **options)
        with untraced():
            for weight in model.parameters():
                degrade(weight, Values.MADE_UP)
        if generation:
            model.generation_config = generation
        self._notes["pretrained"] = "`from_pretrained` read the model's config, and no weights."
        self._place(model.eval(), device_map)
        keys = ("missing_keys", "unexpected_keys", "mismatched_keys", "error_msgs")
        return (model, {key: [] for key in keys}) if wants_info else model

    def _place(self, model: Any, device_map: Any) -> None:
        places = set(device_map.values()) if isinstance(device_map, dict) else {device_map}
        if len(places) > 1 or "disk" in places:
            raise refusal("a model that is spread over devices", "Put all of it on `cuda`.")
        place = places.pop()
        if place in _SPREADING:
            try:
                model.cuda()
            except torch.OutOfMemoryError:
                self._notes["spread"] = (
                    f'With `device_map="{place}"`, a real run would leave the layers that do not '
                    "fit on the CPU. That can generate, slowly. The virtual GPU does not follow it."
                )
                raise
        elif place is not None and names_gpu(place):
            model.cuda()
