"""Patches the parts of PyTorch outside `torch.cuda` that need a GPU, such as pinned memory."""

import threading
from functools import partial
from typing import Any

import torch

from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.source import called_by_user, users_line
from ai_foundations.virtual.storage import CUDA, Values, own_tag, tag_of
from ai_foundations.virtual.tracer import Tracer


def _pin_memory(tensor: torch.Tensor, device: Any = None) -> torch.Tensor:
    if tensor.is_cuda:
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    if tag_of(tensor).pinned:
        return tensor
    pinned = tensor.clone()
    own_tag(pinned).pinned = True
    return pinned


def _address(data_ptr: Any, storage: Any) -> Any:
    tag = storage.__dict__.get("virtual")
    return internals.storage_id(storage) if tag and tag.values is Values.NONE else data_ptr(storage)


def _resize(tracer: Tracer, resize: Any, storage: Any, num_bytes: int) -> Any:
    """FSDP frees a gathered weight by resizing its storage to 0."""
    tag = storage.__dict__.get("virtual")
    if tag and tag.on_gpu:
        tracer.resized(tag, num_bytes)
    if tag and tag.values is Values.NONE and not storage.resizable():
        storage.size = storage.nbytes = lambda: num_bytes  # it has no memory to resize
        return storage
    return resize(storage, num_bytes)


def _truncated_normal(fill: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """It draws until every value is in range, which would read values that are not there."""
    return tensor if tag_of(tensor).values is Values.NONE else fill(tensor, *args, **kwargs)


def _uncompiled(ledger: GpuLedger, model: Any = None, **options: Any) -> Any:
    ledger.notes.setdefault(
        "compile",
        f"`torch.compile` was skipped ({users_line()}), so the figures are for the code as "
        "written. Compiled code often needs less, and with CUDA graphs it may need more.",
    )
    return (lambda function: function) if model is None else model


def _start_thread(ledger: GpuLedger, start: Any, thread: threading.Thread) -> None:
    if called_by_user():
        ledger.notes.setdefault(
            "thread",
            f"The code starts a thread ({users_line()}). The virtual GPU does not count what "
            "other threads do, so run any GPU work in the main thread.",
        )
    start(thread)


def _on_one_gpu(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = internals.tree_map_only(
        torch.Tensor, lambda tensor: tensor.to(CUDA), (args, kwargs)
    )
    return wrapper.module(*args, **kwargs)


def patch_torch(patches: Patches, tracer: Tracer) -> None:
    ledger = tracer.ledger
    # On the class, because a DataLoader pins its batches in a thread of its own.
    patches.set(torch.Tensor, "pin_memory", _pin_memory)
    patches.set(torch.Tensor, "is_pinned", lambda tensor, device=None: tag_of(tensor).pinned)
    patches.wrap(torch.UntypedStorage, "data_ptr", _address)
    patches.wrap(torch.UntypedStorage, "resize_", partial(_resize, tracer))
    patches.wrap(*internals.TRUNCATED_NORMAL, _truncated_normal)
    patches.set(torch, "compile", lambda *args, **kwargs: _uncompiled(ledger, *args, **kwargs))
    patches.set(torch.nn.RNNBase, "flatten_parameters", lambda module: None)
    patches.set(torch.nn.DataParallel, "forward", _on_one_gpu)
    patches.set(*internals.CHECK_GPU_BALANCE, lambda ids: None)
    patches.wrap(threading.Thread, "start", partial(_start_thread, ledger))
    if not tracer.values:  # placeholders are no probabilities
        patches.set(*internals.VALIDATE_DISTRIBUTIONS, False)
