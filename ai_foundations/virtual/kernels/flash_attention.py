"""A stand-in for the `flash_attn` package, which only a computer with CUDA can install.

PyTorch's own flash kernel is FlashAttention-2, so each function here allocates through that one.
"""

import ast
import linecache
import sys
from collections.abc import Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention

from ai_foundations.gpu.gpus import AMPERE
from ai_foundations.virtual.cuda_api import refusal
from ai_foundations.virtual.devices import untraced
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.source import called_by_user, users_line
from ai_foundations.virtual.storage import Values, degrade
from ai_foundations.virtual.tracer import Tracer

_PACKAGE = "flash_attn"
_VERSION = "2.8.3"  # whose functions and errors these are
_NO_WINDOW = (-1, -1)
_WIDEST_HEAD = 256


class FlashAttention:
    """The package's functions, under its names. Tensors are [batch, length, heads, width]."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def _check(self, q: Tensor, k: Tensor, v: Tensor) -> None:
        card = self._tracer.ledger.card
        if card.capability < AMPERE:
            raise RuntimeError(
                f"FlashAttention only supports Ampere GPUs or newer. A real {card} refuses it "
                'too. Use `scaled_dot_product_attention`, or `attn_implementation="sdpa"`.'
            )
        if q.dtype not in (torch.float16, torch.bfloat16):
            raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
        if not q.dtype == k.dtype == v.dtype:
            raise RuntimeError("query, key and value must have the same dtype")
        if not (q.is_cuda and k.is_cuda and v.is_cuda):
            raise RuntimeError("q, k and v must be on CUDA")
        if q.shape[-1] > _WIDEST_HEAD:
            raise RuntimeError("FlashAttention forward only supports head dimension at most 256")

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, scale: float | None, causal: bool, is_plain: bool
    ) -> Tensor:
        """Windows, caps, dropout and ragged rows change the values, and take no memory."""
        self._check(q, k, v)
        is_square = q.shape[1] == k.shape[1]
        is_plain = is_plain and (is_square or not causal or q.shape[1] == 1)
        if self._tracer.values and not is_plain:
            raise refusal("this call of FlashAttention with values", "Use `values=False`.")
        self._tracer.ledger.notes["flash"] = (
            "FlashAttention-2 was counted. The real run needs the `flash-attn` package."
        )
        q, k, v = ((x if x.stride(-1) == 1 else x.contiguous()).transpose(1, 2) for x in (q, k, v))
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION), torch.autocast("cuda", enabled=False):
            out = scaled_dot_product_attention(
                q, k, v, is_causal=causal and is_square, scale=scale, enable_gqa=True
            )
        if not is_plain:
            with untraced():
                degrade(out, Values.MADE_UP)
        return out.transpose(1, 2).contiguous()

    def flash_attn_func(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        dropout_p: float = 0.0,
        softmax_scale: float | None = None,
        causal: bool = False,
        window_size: Sequence[int] = _NO_WINDOW,
        softcap: float = 0.0,
        alibi_slopes: Tensor | None = None,
        deterministic: bool = False,
        return_attn_probs: bool = False,
    ) -> Any:
        is_changed = dropout_p or softcap or alibi_slopes is not None
        is_plain = not is_changed and tuple(window_size) == _NO_WINDOW
        out = self._attend(q, k, v, softmax_scale, causal, is_plain)
        if return_attn_probs:
            raise refusal("FlashAttention's `return_attn_probs`", "It is only meant for tests.")
        return out

    def flash_attn_varlen_func(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        cu_seqlens_q: Tensor,
        cu_seqlens_k: Tensor,
        max_seqlen_q: int,
        max_seqlen_k: int,
        dropout_p: float = 0.0,
        softmax_scale: float | None = None,
        causal: bool = False,
        window_size: Sequence[int] = _NO_WINDOW,
        softcap: float = 0.0,
        alibi_slopes: Tensor | None = None,
        deterministic: bool = False,
        return_attn_probs: bool = False,
        block_table: Tensor | None = None,
    ) -> Any:
        """The rows are joined: [tokens, heads, width]. Memory follows the number of tokens."""
        if block_table is not None:
            k, v = k.flatten(0, 1), v.flatten(0, 1)
        rows = len(cu_seqlens_q) - 1
        if len(q) % rows or len(k) % rows:
            rows = 1
        q, k, v = (torch.unflatten(x, 0, (rows, -1)) for x in (q, k, v))
        return self._attend(q, k, v, softmax_scale, causal, is_plain=False).flatten(0, 1)

    def flash_attn_with_kvcache(
        self,
        q: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
        k: Tensor | None = None,
        v: Tensor | None = None,
        *args: Any,
        cache_seqlens: Any = None,
        block_table: Tensor | None = None,
        **options: Any,
    ) -> Any:
        """It writes `k` and `v` into the cache, which the caller has allocated."""
        keys, values = (x[:1].expand(len(q), -1, -1, -1) for x in (k_cache, v_cache))
        return self._attend(q, keys, values, None, causal=False, is_plain=False)

    def flash_attn_qkvpacked_func(self, qkv: Tensor, *args: Any, **kwargs: Any) -> Any:
        q, k, v = qkv.unbind(-3)
        return self.flash_attn_func(q, k, v, *args, **kwargs)

    def flash_attn_kvpacked_func(self, q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
        k, v = kv.unbind(-3)
        return self.flash_attn_func(q, k, v, *args, **kwargs)

    def flash_attn_varlen_kvpacked_func(self, q: Tensor, kv: Tensor, *args: Any, **kw: Any) -> Any:
        k, v = kv.unbind(-3)
        return self.flash_attn_varlen_func(q, k, v, *args, **kw)

    def flash_attn_varlen_qkvpacked_func(
        self, qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
    ) -> Any:
        q, k, v = qkv.unbind(-3)
        lengths = (cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
        return self.flash_attn_varlen_func(q, k, v, *lengths, *args, **kwargs)


def index_first_axis(values: Tensor, indices: Tensor) -> Tensor:
    return values.index_select(0, indices)


def unpad_input(hidden_states: Tensor, attention_mask: Tensor, unused_mask: Any = None) -> Any:
    """The tokens that are no padding, their places, where each row ends, and the rows' lengths."""
    kept = attention_mask if unused_mask is None else attention_mask + unused_mask
    lengths, places = kept.sum(-1, dtype=torch.int32), kept.flatten().nonzero()[:, 0]
    ends = pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    tokens = index_first_axis(hidden_states.flatten(0, 1), places)
    return tokens, places, ends, int(lengths.max()), attention_mask.sum(-1, dtype=torch.int32)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    padded[indices] = hidden_states
    return torch.unflatten(padded, 0, (batch, seqlen))


def _is_demanded() -> bool:
    """Whether the user's own line imports the package, outside any `try`."""
    line = users_line()
    if not called_by_user() or not line.code.startswith(("import ", "from ")):
        return False
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(line.file))))
    except SyntaxError:  # a cell with magics
        return True
    tried = (part for node in nodes if isinstance(node, ast.Try) for part in node.body)
    return not any(part.lineno <= line.number <= (part.end_lineno or 0) for part in tried)


def _lacks(module: str, name: str) -> Any:
    if name.startswith("__") or not _is_demanded():
        raise AttributeError(name)
    raise refusal(f"`{module}.{name}`", "It has only FlashAttention's attention and padding.")


class _Importer(MetaPathFinder, Loader):
    """Code that can do without the package gets it only on a GPU that runs it.

    A library does not get it by asking whether it is installed, for it may not be in a real run.
    """

    def __init__(self, flash: FlashAttention, is_supported: bool) -> None:
        functions = {name: getattr(flash, name) for name in dir(flash) if name.startswith(_PACKAGE)}
        self._is_supported = is_supported
        self._modules = {
            _PACKAGE: {**functions, "__version__": _VERSION},
            f"{_PACKAGE}.flash_attn_interface": functions,
            f"{_PACKAGE}.bert_padding": {
                function.__name__: function
                for function in (index_first_axis, pad_input, unpad_input)
            },
        }

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _PACKAGE:
            return None
        if name not in self._modules:
            if _is_demanded():
                _lacks(*name.split(".", 1))
            return None
        if name != _PACKAGE or _is_demanded() or (self._is_supported and called_by_user()):
            return ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        vars(module).update(self._modules[name])
        if name != _PACKAGE:
            vars(module)["__getattr__"] = partial(_lacks, name)


def _take_modules() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]
    return {name: sys.modules.pop(name) for name in names}


def _patch_transformers(patches: Patches, flash: FlashAttention, modeling: Any) -> None:
    loader: Any = sys.modules["transformers.modeling_flash_attention_utils"]
    kernels = (flash.flash_attn_func, flash.flash_attn_varlen_func, flash.flash_attn_with_kvcache)

    def choose(original: Any, model: Any, attn_implementation: Any, *args: Any, **kw: Any) -> Any:
        name = str(attn_implementation)
        if "flash" in name and model._supports_flash_attn:  # also as a kernel on the hub
            return "flash_attention_2"
        if "flex" in name or "/" in name:
            raise refusal(f"the kernels of `{name}`", '`"sdpa"` needs about as much memory.')
        return original(model, attn_implementation, *args, **kw)

    loader._loaded_implementation = None  # it keeps the kernels that it last imported
    patches.callback(setattr, loader, "_loaded_implementation", None)
    patches.set(loader, "_lazy_imports", lambda *args, **kw: (*kernels, pad_input, unpad_input))
    patches.wrap(modeling.PreTrainedModel, "_check_and_adjust_attn_implementation", choose)


def patch_flash_attention(patches: Patches, tracer: Tracer) -> None:
    flash = FlashAttention(tracer)
    importer = _Importer(flash, tracer.ledger.card.capability >= AMPERE)
    patches.callback(sys.modules.update, _take_modules())
    patches.callback(_take_modules)
    sys.meta_path.insert(0, importer)
    patches.callback(sys.meta_path.remove, importer)
    patches.on_import("transformers.modeling_utils", partial(_patch_transformers, patches, flash))
