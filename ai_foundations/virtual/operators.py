"""Replaces the operators for which PyTorch picks another kernel on CUDA than on the CPU.

They are replaced in the dispatcher, where autocast works, so calls from inside PyTorch's own C++
are caught too. The dispatch key is a spare one, and is switched on for one thread only.
"""

# torch.library has few annotations.
# mypy: allow-untyped-calls

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch

from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.autocast import POLICIES, Autocast, policy_of
from ai_foundations.virtual.storage import tensors_in

# Takes an operator's arguments. It returns NotImplemented to leave the call to PyTorch.
Replacement = Callable[..., Any]

KEY = internals.SPARE_AUTOCAST_KEY
_LATER_KEYS = internals.keys_after(internals.CPU_AUTOCAST_KEY)


def dropout(tensor: torch.Tensor, p: float, train: bool) -> Any:
    """The CPU saves its mask as floats, and CUDA as one byte a value."""
    if train and 0 < p < 1 and tensor.numel():
        return torch.native_dropout(tensor, p, train=True)[0]
    return NotImplemented


def _cpu_attention(
    query: Any, key: Any, value: Any, mask: Any = None, dropout_p: float = 0, *rest: Any, **kw: Any
) -> Any:
    """The CPU leaves its fused kernel for dropout, and for values narrower than the keys."""
    width, missing = value.shape[-1], key.shape[-1] - value.shape[-1]
    if missing <= 0 and not dropout_p:
        return NotImplemented
    attend = torch.nn.functional.scaled_dot_product_attention
    if missing <= 0:
        return attend(query, key, value, mask, 0.0, *rest, **kw)
    padded = torch.nn.functional.pad(value, (0, missing))
    return attend(query, key, padded, mask, 0.0, *rest, **kw)[..., :width]


class _Router:
    def __init__(self, autocast: Autocast, on_gpu: Callable[[Any], bool]) -> None:
        self._autocast, self._on_gpu = autocast, on_gpu

    def run(
        self, operator: Any, policy: Any, replacement: Any, keys: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        device_type = self._autocast.device_type
        casts = policy and torch.is_autocast_enabled(device_type)
        with internals.DisableTorchFunction():
            cpu_casts = device_type != "cpu" and torch.is_autocast_enabled("cpu")
            if cpu_casts and any(map(self._on_gpu, tensors_in(args))):
                with torch.autocast("cpu", enabled=False):  # it leaves a GPU's tensors alone
                    return operator(*args, **kwargs)
            if not (casts or replacement) or not any(map(self._on_gpu, tensors_in(args))):
                return operator.redispatch(keys.remove(KEY), *args, **kwargs)
            if casts:
                torch.set_autocast_enabled(device_type, False)
                try:
                    args, kwargs = self._autocast.arguments(policy, args, kwargs)
                    return operator(*args, **kwargs)
                finally:
                    torch.set_autocast_enabled(device_type, True)
            result = replacement(*args, **kwargs)
            if result is NotImplemented:
                return operator.redispatch(keys & _LATER_KEYS, *args, **kwargs)
            return result


@cache
def _pass_other_operators() -> torch.library.Library:
    """For the life of the process, since a thread may outlive the GPU that it started on."""
    library = torch.library.Library("_", "IMPL")
    library.fallback(torch.library.fallthrough_kernel, KEY.name)
    return library


@contextmanager
def routed() -> Iterator[None]:
    """Sends this thread's operators to the replacements."""
    _pass_other_operators()
    with internals.IncludeKey(KEY), internals.SetKeyExcluded(KEY, False):
        yield


@contextmanager
def like_cuda(
    replacements: Mapping[str, Replacement], on_gpu: Callable[[Any], bool], device_type: str
) -> Iterator[None]:
    """Applies `replacements` and CUDA's autocast rules to tensors that are `on_gpu`."""
    internals.check()
    autocast = Autocast(device_type, on_gpu)
    router = _Router(autocast, on_gpu)
    clear = torch.clear_autocast_cache

    def clear_both() -> None:
        clear()
        autocast.clear()

    with (
        internals.scoped_library("aten", "IMPL") as library,
        patch.object(torch, "clear_autocast_cache", clear_both),
    ):
        for name in {*POLICIES, *replacements}:
            operator = internals.aten(name if "." in name else f"{name}.default")
            kernel = partial(router.run, operator, policy_of(name), replacements.get(name))
            library.impl(operator, kernel, KEY.name, with_keyset=True)
        with routed():
            try:
                yield
            finally:
                autocast.clear()


def cpu_like_cuda() -> AbstractContextManager[None]:
    """Makes a step that really runs on the CPU keep the tensors that it would keep on CUDA."""
    replacements: dict[str, Replacement] = {
        "dropout": dropout,
        "scaled_dot_product_attention": _cpu_attention,
    }
    return like_cuda(replacements, lambda tensor: True, "cpu")
