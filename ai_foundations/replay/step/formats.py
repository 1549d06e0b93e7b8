"""The number formats and the attention that transformers ends up with on a given GPU."""

from dataclasses import replace

from ai_foundations.gpu.gpus import HOPPER, Gpu
from ai_foundations.gpu.kernels import AttentionCall, attention_kernels, fused_kernels
from ai_foundations.replay.models import Model
from ai_foundations.replay.step.state import quantization_of
from ai_foundations.replay.workload import Workload


def as_run(model: Model, workload: Workload) -> Workload:
    """The workload, with eager attention where transformers has no `sdpa` for the model."""
    falls_back = workload.attention == "sdpa" and not model.has_sdpa
    return replace(workload, attention="eager") if falls_back else workload


def compute_dtype(workload: Workload) -> str:
    """The dtype of the matrix products."""
    return workload.autocast or workload.dtype


def emulated(gpu: Gpu, workload: Workload) -> bool:
    """True when the workload computes in a bfloat16 that the GPU does not have."""
    return compute_dtype(workload) == "bf16" and not gpu.native_bf16


def attention_dtype(gpu: Gpu, model: Model, workload: Workload) -> str:
    """The dtype of queries and keys. PEFT prepares a quantised model to work in fp32."""
    stored = quantization_of(model, workload, gpu)
    prepared = workload.training and stored is not None and stored.prepared_in_fp32
    return "fp32" if prepared and not workload.autocast else compute_dtype(workload)


def has_fused_kernel(gpu: Gpu, model: Model, workload: Workload, repeat_kv: bool) -> bool:
    """Whether `sdpa` reaches a fused kernel in the layers that have no mask."""
    grouped = model.num_kv_heads < model.num_heads and not repeat_kv
    dtype = attention_dtype(gpu, model, workload)
    call = AttentionCall(dtype, model.head_dim, model.head_dim, grouped)
    return attention_kernels(gpu, call)[0] != "math"


def flash_implementation(gpu: Gpu, model: Model) -> str | None:
    """The `attn_implementation` that runs FlashAttention for this model on this GPU, if any."""
    if model.family.attention_sinks:  # FlashAttention 2 has none, and 3 needs Hopper
        return "kernels-community/vllm-flash-attn3" if gpu.capability == HOPPER else None
    return "flash_attention_2" if "flash" in fused_kernels(gpu, "bf16", model.head_dim) else None
