"""Which fused attention kernel PyTorch can pick on a GPU.

With none, `scaled_dot_product_attention` falls back to plain operators and stores the scores.
The rules are those of PyTorch's `sdp_utils.cpp`, up to release 2.13.
"""

from dataclasses import replace
from typing import Literal

from ai_foundations.gpu.gpus import AMPERE, HOPPER, Gpu, find_gpu
from ai_foundations.replay.models import Model
from ai_foundations.replay.step.state import quantization_of
from ai_foundations.replay.workload import Workload, brief
from ai_foundations.utils.errors import InputError

_DTYPES = ("fp32", "fp16", "bf16")
_FLASH_MAX_HEAD_DIM = 256

# transformers repeats grouped keys and values itself unless this function tells it not to.
REPEAT_KV_SETTING = (
    "from transformers.integrations import sdpa_attention; "
    "sdpa_attention.use_gqa_in_sdpa = lambda *args, **kwargs: False"
)

Support = Literal["fused", "fused once heads are repeated", "none"]


def _has_flash(gpu: Gpu, dtype: str, head_dim: int) -> bool:
    return gpu.capability >= AMPERE and dtype != "fp32" and head_dim <= _FLASH_MAX_HEAD_DIM


def _has_efficient(gpu: Gpu, dtype: str, head_dim: int) -> bool:
    if dtype == "bf16" and not gpu.native_bf16:
        return False
    if dtype == "fp32":
        alignment = 4 if gpu.capability >= AMPERE else 1
    else:
        alignment = 8 if gpu.capability >= (7, 0) else 1  # tensor cores load 128 bits at a time
    return head_dim % alignment == 0


def fused_kernels(
    gpu: Gpu | str, dtype: str, head_dim: int, grouped: bool = False
) -> tuple[str, ...]:
    """The kernels, of "flash" and "efficient", that take `dtype` ("fp32", "fp16" or "bf16").

    `grouped` means fewer key and value heads than query heads, which only flash accepts.
    """
    if dtype not in _DTYPES:
        raise InputError(f"`dtype` must be one of {', '.join(_DTYPES)}, not {brief(dtype)}.")
    card = find_gpu(gpu)
    usable = {
        "flash": _has_flash(card, dtype, head_dim),
        "efficient": _has_efficient(card, dtype, head_dim) and not grouped,
    }
    return tuple(kernel for kernel, ok in usable.items() if ok)


def flash_implementation(gpu: Gpu, model: Model) -> str | None:
    """The `attn_implementation` that runs FlashAttention for this model on this GPU, if any."""
    if model.family.attention_sinks:  # FlashAttention 2 has none, and 3 needs Hopper
        return "kernels-community/vllm-flash-attn3" if gpu.capability == HOPPER else None
    return "flash_attention_2" if _has_flash(gpu, "bf16", model.head_dim) else None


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


def attention_dtype(model: Model, workload: Workload) -> str:
    """The dtype of queries and keys. PEFT prepares a quantised model to work in fp32."""
    stored = quantization_of(model, workload)
    prepared = workload.training and stored is not None and stored.prepared_in_fp32
    return "fp32" if prepared and not workload.autocast else compute_dtype(workload)


def sdpa_support(gpu: Gpu, model: Model, workload: Workload) -> Support:
    """Whether `attention="sdpa"` would reach a fused kernel on this GPU."""
    dtype = attention_dtype(model, workload)
    if fused_kernels(gpu, dtype, model.head_dim, grouped=model.num_kv_heads < model.num_heads):
        return "fused"
    return "fused once heads are repeated" if fused_kernels(gpu, dtype, model.head_dim) else "none"


def unfused_notes(model: Model, workload: Workload) -> tuple[str, ...]:
    """A sentence if `sdpa` has no fused kernel for this step on any GPU."""
    is_fp32 = attention_dtype(model, workload) == "fp32"
    if workload.attention != "sdpa" or not is_fp32 or model.num_kv_heads == model.num_heads:
        return ()
    return (
        "This counts fused attention, which no GPU has for fp32 with grouped heads. Unless they "
        "are repeated, `sdpa` stores the scores too. Name a GPU to see how much that adds.",
    )
