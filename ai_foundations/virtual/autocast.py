"""CUDA's autocast, which casts other operators than the CPU's does.

The lists are those of PyTorch's ATen/autocast_mode.h.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.storage import map_tensors, tensors_in

LOWER_PRECISION = [
    *internals.AUTOCAST_LOWER_PRECISION,
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_tbc",
    "conv_transpose1d",
    "conv_transpose2d.input",
    "conv_transpose3d.input",
    "convolution",
    "prelu",
    "addmm",
    "addmv",
    "addr",
    "matmul",
    "einsum",
    "mm",
    "mv",
    "linalg_vecdot",
    "linear",
    "addbmm",
    "baddbmm",
    "bmm",
    "chain_matmul",
    "linalg_multi_dot",
    "lstm_cell",
    "gru_cell",
    "rnn_tanh_cell",
    "rnn_relu_cell",
    "scaled_dot_product_attention",
]
RECURRENT = [
    f"{cell}.{form}"
    for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    for form in ("input", "data")
]
FP32 = [
    "acos",
    "asin",
    "cosh",
    "erfinv",
    "exp",
    "expm1",
    "log",
    "log10",
    "log2",
    "log1p",
    "reciprocal",
    "rsqrt",
    "sinh",
    "tan",
    "pow.Tensor_Scalar",
    "pow.Tensor_Tensor",
    "pow.Scalar",
    "softplus",
    "layer_norm",
    "native_layer_norm",
    "rms_norm",
    "group_norm",
    "frobenius_norm.dim",
    "nuclear_norm",
    "nuclear_norm.dim",
    "cosine_similarity",
    "poisson_nll_loss",
    "cosine_embedding_loss",
    "nll_loss",
    "nll_loss2d",
    "hinge_embedding_loss",
    "kl_div",
    "l1_loss",
    "smooth_l1_loss",
    "huber_loss",
    "mse_loss",
    "margin_ranking_loss",
    "multilabel_margin_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
    "multi_margin_loss",
    "binary_cross_entropy_with_logits",
    "dist",
    "pdist",
    "cdist",
    "renorm",
    "logsumexp",
    "upsample_nearest1d",
    "upsample_nearest2d",
    "upsample_nearest3d",
    "upsample_linear1d",
    "upsample_bilinear2d",
    "upsample_trilinear3d",
    "upsample_bicubic2d",
    *internals.AUTOCAST_FP32,
    "norm.Scalar",
    "norm.ScalarOpt_dim",
]
FP32_RESULT = [
    "prod",
    "prod.dim_int",
    "softmax.int",
    "log_softmax.int",
    "cumprod",
    "cumsum",
    "linalg_vector_norm",
    "linalg_matrix_norm",
    "linalg_matrix_norm.str_ord",
    "sum",
    "sum.dim_IntList",
]
WIDEST = [
    "addcdiv",
    "addcmul",
    "atan2",
    "bilinear",
    "cross",
    "dot",
    "vdot",
    "grid_sampler",
    "index_put",
    "tensordot",
    "scatter_add",
]
REFUSED = ["binary_cross_entropy"]

POLICIES = {
    **dict.fromkeys(LOWER_PRECISION + RECURRENT, "lower"),
    **dict.fromkeys(FP32, "fp32"),
    **dict.fromkeys(FP32_RESULT, "fp32 result"),
    **dict.fromkeys(WIDEST, "widest"),
    **dict.fromkeys(REFUSED, "refused"),
}


def policy_of(name: str) -> str | None:
    """The lists differ a little between releases: PyTorch 2.11 leaves `rms_norm` alone."""
    is_cast = name in RECURRENT or internals.has_kernel(f"aten::{name}", "AutocastCUDA")
    return POLICIES.get(name) if is_cast else None


class Autocast:
    """Casts an operator's arguments. It keeps each weight's cast until `clear`, as PyTorch does."""

    def __init__(self, device_type: str, on_gpu: Callable[[Any], bool]) -> None:
        self.device_type, self._on_gpu = device_type, on_gpu
        self._casts: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def clear(self) -> None:
        self._casts.clear()

    def _eligible(self, tensor: torch.Tensor) -> bool:
        return tensor.is_floating_point() and tensor.dtype != torch.float64 and self._on_gpu(tensor)

    def _cast(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if tensor.dtype == dtype or not self._eligible(tensor):
            return tensor
        is_weight = tensor.requires_grad and tensor.is_leaf and not internals.is_view(tensor)
        keeps = torch.is_autocast_cache_enabled() and not torch.is_inference_mode_enabled()
        if not (is_weight and keeps and tensor.dtype == torch.float32):
            return tensor.to(dtype)
        if id(tensor) not in self._casts:
            self._casts[id(tensor)] = tensor, tensor.to(dtype)
        return self._casts[id(tensor)][1]

    def arguments(self, policy: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if policy == "refused":
            raise RuntimeError(
                "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to "
                "autocast. Use binary_cross_entropy_with_logits or BCEWithLogitsLoss."
            )
        if policy == "fp32 result":
            named = kwargs.get("dtype") or any(isinstance(arg, torch.dtype) for arg in args)
            if named or not self._eligible(args[0]):
                return args, kwargs
            return args, {**kwargs, "dtype": torch.float32}
        dtype = torch.float32 if policy == "fp32" else torch.get_autocast_dtype(self.device_type)
        if policy == "widest":
            dtypes = [tensor.dtype for tensor in tensors_in(args) if self._eligible(tensor)]
            dtype = reduce(torch.promote_types, dtypes, dtype)
        return map_tensors(lambda tensor: self._cast(tensor, dtype), args), kwargs
