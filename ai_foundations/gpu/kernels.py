"""Which kernel PyTorch runs for `scaled_dot_product_attention` on a GPU.

The rules are those of PyTorch's `sdp_utils.cpp`. With no fused kernel it falls back to "math":
plain operators in fp32, which store the scores.
"""

from typing import Literal, NamedTuple

from ai_foundations.gpu.gpus import AMPERE, HOPPER, Gpu, find_gpu
from ai_foundations.utils.errors import InputError

Version = tuple[int, int]
Kernel = Literal["cudnn", "flash", "efficient", "math"]

COLAB_TORCH = (2, 11)  # the estimator imports no torch, so it follows this release
EFFICIENT_TAKES_GROUPS = (2, 14)
FUSED_TAKE_UNBATCHED = (2, 14)

_DTYPES = ("fp32", "fp16", "bf16")
_WIDEST_HEAD = 256
_PREFER_CUDNN = (HOPPER, (10, 0), (10, 3))


class AttentionCall(NamedTuple):
    """What decides the kernel."""

    dtype: str
    head_dim: int
    value_dim: int
    grouped: bool = False  # fewer key and value heads than query heads
    masked: bool = False
    backward: bool = False
    dropout: bool = False
    causal_and_not_square: bool = False


def _cudnn_takes(gpu: Gpu, call: AttentionCall) -> bool:
    widths = (call.head_dim, call.value_dim)
    widest = _WIDEST_HEAD if gpu.capability == HOPPER else 128
    if gpu.capability[0] == 10 and widths == (192, 128):  # DeepSeek's heads
        widest = 192
    has_format = gpu.capability >= AMPERE and call.dtype != "fp32"
    return has_format and all(width <= widest and width % 8 == 0 for width in widths)


def _flash_takes(gpu: Gpu, call: AttentionCall) -> bool:
    if gpu.capability < AMPERE or call.dtype == "fp32" or call.masked or call.causal_and_not_square:
        return False
    has_little_shared_memory = (8, 6) <= gpu.capability <= (8, 9) or gpu.capability[0] == 12
    is_too_wide = 192 < call.head_dim <= 224 or (call.head_dim > 224 and call.dropout)
    if call.backward and has_little_shared_memory and is_too_wide:
        return False
    return call.head_dim == call.value_dim <= _WIDEST_HEAD


def _efficient_takes(gpu: Gpu, call: AttentionCall, torch: Version) -> bool:
    if call.dtype == "bf16" and not gpu.native_bf16:
        return False
    if call.grouped and torch < EFFICIENT_TAKES_GROUPS:
        return False
    if call.dtype == "fp32":
        alignment = 4 if gpu.capability >= AMPERE else 1
    else:
        alignment = 8 if gpu.capability >= (7, 0) else 1  # tensor cores load 128 bits at a time
    return call.head_dim % alignment == call.value_dim % alignment == 0


def attention_kernels(gpu: Gpu, call: AttentionCall, torch: Version = COLAB_TORCH) -> list[Kernel]:
    """The kernels that take this call. PyTorch runs the first that is not switched off."""
    takes: dict[Kernel, bool] = {
        "flash": _flash_takes(gpu, call),
        "efficient": _efficient_takes(gpu, call, torch),
        "math": True,
    }
    kernels = [kernel for kernel, is_taken in takes.items() if is_taken]
    if _cudnn_takes(gpu, call):
        kernels.insert(0 if gpu.capability in _PREFER_CUDNN else len(kernels), "cudnn")
    return kernels


def fused_kernels(
    gpu: Gpu | str, dtype: str, head_dim: int, grouped: bool = False
) -> tuple[str, ...]:
    """The kernels, of "flash" and "efficient", that take `dtype` ("fp32", "fp16" or "bf16").

    `grouped` means fewer key and value heads than query heads.
    """
    if dtype not in _DTYPES:
        raise InputError(f"`dtype` must be one of {', '.join(_DTYPES)}, not {dtype!r:.60}.")
    kernels = attention_kernels(find_gpu(gpu), AttentionCall(dtype, head_dim, head_dim, grouped))
    return tuple(kernel for kernel in kernels if kernel in ("flash", "efficient"))
