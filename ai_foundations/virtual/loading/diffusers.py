"""diffusers' `from_pretrained`, for a model or a whole pipeline, from the configs alone."""

from functools import partial
from typing import Any

import torch

from ai_foundations.virtual.cuda_api import refusal
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.loading.checkpoint import (
    made_up_checkpoint,
    note_offloaded,
    warm_up,
    without_disk,
)
from ai_foundations.virtual.patching import Patches

_WEIGHT_FILES = ("*.safetensors", "*.bin", "*.ckpt", "*.pt", "*.pth", "*.onnx", "*.msgpack")


def _device_map(choose: Any, *args: Any, **kwargs: Any) -> Any:
    device_map = choose(*args, **kwargs)
    return device_map and without_disk(device_map)


def _quantizer(choose: Any, *args: Any, **kwargs: Any) -> Any:
    quantizer = choose(*args, **kwargs | {"pre_quantized": False})  # it ends in the same tensors
    if (method := quantizer.quantization_config.quant_method.value) != "bitsandbytes":
        raise refusal(f"the quantisation method `{method}`", "In diffusers it has bitsandbytes.")
    return quantizer


def _patch_models(patches: Patches, ledger: GpuLedger, module: Any) -> None:
    original = module.ModelMixin._load_pretrained_model.__func__

    def load(
        cls: Any, /, model: Any, _: Any, files: Any, name: Any, keys: Any, **options: Any
    ) -> Any:
        checkpoint = made_up_checkpoint(ledger, model, options.get("dtype") or torch.float32)
        note_offloaded(ledger, model, options.get("device_map"))
        options["is_parallel_loading_enabled"] = False  # other threads are not counted
        return original(cls, model, checkpoint, files, name, list(checkpoint), **options)

    for name in ("_fetch_index_file", "_fetch_index_file_legacy"):
        patches.set(module, name, lambda *args, **kwargs: None)
    patches.set(module, "_get_model_file", lambda *args, weights_name, **kwargs: weights_name)
    patches.set(module, "load_state_dict", lambda *args, **kwargs: {})
    patches.wrap(module, "_determine_device_map", _device_map)
    patches.wrap(module, "_caching_allocator_warmup", warm_up)
    patches.wrap(module.DiffusersAutoQuantizer, "from_config", _quantizer)
    patches.set(module.ModelMixin, "_load_pretrained_model", classmethod(load))


def _download_configs(download: Any, *args: Any, ignore_patterns: Any = None, **kwargs: Any) -> Any:
    return download(*args, ignore_patterns=[*(ignore_patterns or ()), *_WEIGHT_FILES], **kwargs)


def _patch_pipelines(patches: Patches, module: Any) -> None:
    def variants(folder: Any, variant: str | None, config: dict[str, Any]) -> dict[str, str]:
        return dict.fromkeys(config, variant) if variant else {}

    patches.wrap(module, "snapshot_download", _download_configs)
    patches.set(module, "_identify_model_variants", variants)


def patch_diffusers(patches: Patches, ledger: GpuLedger) -> None:
    patches.on_import("diffusers.models.modeling_utils", partial(_patch_models, patches, ledger))
    patches.on_import("diffusers.pipelines.pipeline_utils", partial(_patch_pipelines, patches))
