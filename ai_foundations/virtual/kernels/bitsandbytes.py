"""bitsandbytes on the virtual GPU.

Its CUDA backend is Python that allocates tensors with PyTorch, and hands their addresses to a
compiled library. That Python runs here as it is, and only the compiled calls are left out.
"""

# torch.library has few annotations.
# mypy: allow-untyped-calls

import importlib.util
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any
from unittest.mock import patch

import torch

from ai_foundations.display.numbers import size_text
from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.cuda_api import refusal
from ai_foundations.virtual.devices import DeviceMode, untraced
from ai_foundations.virtual.operators import KEY
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.storage import (
    Values,
    degrade,
    label,
    on_gpu,
    tensors_in,
    without_values_like,
)
from ai_foundations.virtual.tracer import Tracer
from ai_foundations.virtual.traits import traits_of


def _succeeds(*args: Any) -> int:
    return 0


class _CompiledLibrary:
    """Each of its functions does nothing."""

    def __getattr__(self, name: str) -> Callable[..., int]:
        def function(*args: Any) -> int:
            return 0

        function.__name__ = name
        return function


def _cuda_kernels(package: Any) -> dict[str, Any]:
    """By operator. They come from copies of its modules, so a real GPU keeps the real ones."""
    kernels: dict[str, Any] = {}

    def register(name: str, device: str) -> Callable[[Any], Any]:
        return lambda kernel: kernels.setdefault(name.partition("::")[2], kernel)

    for backend in ("cuda", "default"):
        spec = importlib.util.find_spec(f"bitsandbytes.backends.{backend}.ops")
        if not (spec and spec.loader):
            raise refusal(f"bitsandbytes {package.__version__}", "It needs 0.46 or later.")
        module: Any = importlib.util.module_from_spec(spec)
        with (
            patch("bitsandbytes._ops.register_kernel", register),
            patch.object(package.cextension, "lib", _CompiledLibrary()),
            patch.object(*internals.RAW_STREAM, _succeeds, create=True),
            patch.object(torch, "compile", lambda function, **options: function),
        ):
            spec.loader.exec_module(module)
        module._get_tensor_stream = _succeeds
    return kernels


def _run(tracer: Tracer, operator: Any, kernel: Any, keys: Any, /, *args: Any, **kw: Any) -> Any:
    with internals.DisableTorchFunction():
        if not any(map(on_gpu, tensors_in(args))):
            return operator.redispatch(keys.remove(KEY), *args, **kw)
    if "int8_mixed" in operator.name():
        tracer.ledger.notes["outliers"] = (
            "8-bit layers keep unusually large inputs in 16 bits. How many there are depends on "
            "values, and none was counted."
        )
    with DeviceMode(tracer).resumed(), torch.no_grad():
        result = kernel(*args, **kw)
    with untraced():
        for tensor in tensors_in([result]):
            degrade(tensor, Values.NONE)
        for place, name in traits_of(operator).writes:
            for tensor in tensors_in([args[place] if place < len(args) else kw.get(name)]):
                degrade(tensor, Values.NONE)
    return result


class _PagedState:
    """Paged state is outside PyTorch's allocator, and CUDA moves it to RAM if the GPU is full."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._bytes = tracer, 0

    def __call__(self, *shape: int, dtype: torch.dtype = torch.float32, device: Any = None) -> Any:
        self._bytes += prod(shape) * dtype.itemsize
        self._tracer.ledger.notes["paged"] = (
            f"The optimizer has {size_text(self._bytes)} of paged state, which is not in these "
            "figures. It uses what is free on the GPU, and moves to RAM when PyTorch needs the "
            "room. That makes steps slower."
        )
        with untraced():
            state: Any = torch.zeros(shape, dtype=dtype, device="meta")
            if self._tracer.values:
                state = torch.zeros_like(state, device="cpu")
            else:
                state = without_values_like(state)
        state.is_paged, state.page_deviceid = True, 0
        return state


def _quantise(quantise: Any, weight: Any, device: Any) -> Any:
    """The packed values and their scales are all weights."""
    result = quantise(weight, device)
    state = getattr(result, "quant_state", None)
    for holder in filter(None, (state, state and state.state2)):
        for tensor in tensors_in(vars(holder).values()):
            label(tensor, "weights")
    label(result, "weights")
    label(getattr(result, "SCB", None), "weights")
    return result


def _patch(patches: Patches, tracer: Tracer, package: Any) -> None:
    functional = package.functional
    patches.set(functional, "lib", _CompiledLibrary())
    patches.set(functional, "get_paged", _PagedState(tracer))
    # These would keep this GPU's tensors and handles for the life of the process.
    patches.enter_context(patch.dict(functional.name2qmap, clear=True))
    for shared in (functional.GlobalPageManager, functional.CUBLAS_Context):
        patches.set(shared, "_instance", None)
    for kind in (package.nn.Params4bit, package.nn.Int8Params):
        patches.wrap(kind, "_quantize", _quantise)
    if tracer.values:  # its kernels for the CPU compute them
        return
    library = patches.enter_context(internals.scoped_library("bitsandbytes", "IMPL"))
    for name, kernel in _cuda_kernels(package).items():
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(torch.ops.bitsandbytes, packet), overload or "default")
        library.impl(operator, partial(_run, tracer, operator, kernel), KEY.name, with_keyset=True)


def patch_bitsandbytes(patches: Patches, tracer: Tracer) -> None:
    if not hasattr(*internals.RAW_STREAM):  # its import asks for this
        patches.enter_context(patch.object(*internals.RAW_STREAM, _succeeds, create=True))
    patches.on_import(  # or else its import downloads a kernel for the CPU
        "bitsandbytes.functional",
        lambda module: patches.set(module, "has_avx512bf16", lambda: False),
    )
    patches.on_import("bitsandbytes", partial(_patch, patches, tracer))
