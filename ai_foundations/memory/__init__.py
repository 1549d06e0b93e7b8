"""The estimator: a model and a workload go in, and bytes come out. It needs no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ai_foundations.gpu.gpus import GPUS, Gpu, find_gpu
from ai_foundations.gpu.kernels import fused_kernels
from ai_foundations.gpu.verdict import GpuVerdict, Overhead
from ai_foundations.memory.estimator import (
    estimate,
    kv_cache_bytes,
    model_state_bytes,
    weight_bytes,
)
from ai_foundations.memory.result import Estimate
from ai_foundations.replay.models import PRESETS, Model, load_model, parse_config
from ai_foundations.replay.tape.ledger import LiveTensor, Point
from ai_foundations.replay.workload import (
    ATTENTIONS,
    CACHE_DTYPES,
    MODES,
    OPTIMIZERS,
    PRECISIONS,
    QUANTIZATIONS,
    ZERO_STAGES,
    Workload,
)

if TYPE_CHECKING:
    from ai_foundations.gpu.allocator import AllocatorOutOfMemory, CachingAllocator
    from ai_foundations.memory import recordings
    from ai_foundations.memory.commands import command_line
    from ai_foundations.memory.oom import OutOfMemory, explain_oom
    from ai_foundations.memory.planning import Fit, Plan, Serving, fit, serve

# Imported on first use, so that `estimate` starts fast.
_LATER = {
    "gpu.allocator": ("AllocatorOutOfMemory", "CachingAllocator"),
    "memory.commands": ("command_line",),
    "memory.oom": ("OutOfMemory", "explain_oom"),
    "memory.planning": ("Fit", "Plan", "Serving", "fit", "serve"),
}


def __getattr__(name: str) -> Any:
    if name == "recordings":
        return import_module(f"{__name__}.{name}")
    for module, names in _LATER.items():
        if name in names:
            return getattr(import_module(f"ai_foundations.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "ATTENTIONS",
    "CACHE_DTYPES",
    "GPUS",
    "MODES",
    "OPTIMIZERS",
    "PRECISIONS",
    "PRESETS",
    "QUANTIZATIONS",
    "ZERO_STAGES",
    "AllocatorOutOfMemory",
    "CachingAllocator",
    "Estimate",
    "Fit",
    "Gpu",
    "GpuVerdict",
    "LiveTensor",
    "Model",
    "OutOfMemory",
    "Overhead",
    "Plan",
    "Point",
    "Serving",
    "Workload",
    "command_line",
    "estimate",
    "explain_oom",
    "find_gpu",
    "fit",
    "fused_kernels",
    "kv_cache_bytes",
    "load_model",
    "model_state_bytes",
    "parse_config",
    "recordings",
    "serve",
    "weight_bytes",
]
