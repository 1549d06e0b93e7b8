"""Patches other libraries for the virtual GPU, each as it is imported."""

import os
import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any
from unittest.mock import patch

from ai_foundations.virtual.cuda_api import refusal
from ai_foundations.virtual.kernels.bitsandbytes import patch_bitsandbytes
from ai_foundations.virtual.kernels.flash_attention import patch_flash_attention
from ai_foundations.virtual.kernels.triton import patch_triton
from ai_foundations.virtual.loading.diffusers import patch_diffusers
from ai_foundations.virtual.loading.transformers import TransformersLoader
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.storage import label
from ai_foundations.virtual.tracer import Tracer


def ignore_old_torchao(patches: Patches, checks: Any) -> bool:
    """peft 0.20 raises ImportError beside Colab's torchao, though it needs none. True if so."""
    try:
        checks.is_torchao_available()
    except ImportError:
        with patch.dict(sys.modules, torchao=None):
            checks.is_torchao_available()  # peft caches this answer
        patches.callback(checks.is_torchao_available.cache_clear)
        return True
    return False


def _peft_checks(patches: Patches, tracer: Tracer, checks: Any) -> None:
    if ignore_old_torchao(patches, checks):
        tracer.ledger.notes["torchao"] = (
            "The installed peft raises ImportError beside the installed torchao, which the "
            "virtual GPU ignored. Before a real run with LoRA, run `pip uninstall torchao`."
        )


def _forget_devices(patches: Patches, checks: Any) -> None:
    """transformers caches its answers to "is there a GPU?"."""

    def forget() -> None:
        for name, check in vars(checks).items():
            about_gpu = any(word in name for word in ("cuda", "gpu", "tf32", "bf16", "fp16"))
            if about_gpu and hasattr(check, "cache_clear"):
                check.cache_clear()

    forget()
    patches.callback(forget)


def _own_accelerator(patches: Patches, state: Any) -> None:
    """accelerate keeps its device and precision for the life of the process."""
    for shared in (state.PartialState, state.AcceleratorState, state.GradientState):
        patches.enter_context(patch.dict(shared._shared_state, clear=True))


def _restore_settings(before: dict[str, str]) -> None:
    for name in [name for name in os.environ if name.startswith("ACCELERATE_")]:
        del os.environ[name]
    os.environ.update({k: v for k, v in before.items() if k.startswith("ACCELERATE_")})


def _label_offloaded(patches: Patches, hooks: Any) -> None:
    """accelerate brings an offloaded weight to the GPU without `nn.Module`'s own methods."""

    def place(original: Any, module: Any, tensor_name: str, *args: Any, **kwargs: Any) -> None:
        original(module, tensor_name, *args, **kwargs)
        label(attrgetter(tensor_name)(module), "weights")

    patches.wrap(hooks, "set_module_tensor_to_device", place)


def _no_hub_kernels(patches: Patches, module: Any) -> None:
    """Beside the package `kernels`, transformers would download layers compiled for CUDA."""

    def set_use_kernels(original: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        original(model, False)

    patches.wrap(module.PreTrainedModel, "set_use_kernels", set_use_kernels)


def _trainer(patches: Patches, module: Any) -> None:
    def create_optimizer(create: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        name = trainer.args.optim.value
        if name.endswith(("torch_4bit", "torch_8bit")):
            raise refusal(f"torchao's `{name}`", "It follows `adamw_bnb_8bit`, which is like it.")
        return create(trainer, *args, **kwargs)

    patches.wrap(module.Trainer, "create_optimizer", create_optimizer)


def patch_libraries(patches: Patches, tracer: Tracer) -> None:
    patches.callback(_restore_settings, dict(os.environ))
    changes: dict[str, Callable[[Any], None]] = {
        "accelerate.hooks": partial(_label_offloaded, patches),
        "accelerate.state": partial(_own_accelerator, patches),
        "peft.import_utils": partial(_peft_checks, patches, tracer),
        "transformers.modeling_utils": partial(_no_hub_kernels, patches),
        "transformers.trainer": partial(_trainer, patches),
        "transformers.utils.import_utils": partial(_forget_devices, patches),
    }
    for name, change in changes.items():
        patches.on_import(name, change)
    patch_bitsandbytes(patches, tracer)
    patch_flash_attention(patches, tracer)
    patch_triton(patches, tracer)
    if not tracer.values:
        TransformersLoader(patches, tracer.ledger).install()
        patch_diffusers(patches, tracer.ledger)
