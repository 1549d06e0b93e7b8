"""Patches the parts of PyTorch outside `torch.cuda` that need a GPU, such as pinned memory."""

from functools import partial, wraps
from typing import Any

import torch

from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.source import users_line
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


def _uncompiled(tracer: Tracer, model: Any = None, **options: Any) -> Any:
    """Libraries compile functions as they are imported. Only one that is called gets a note."""
    if model is None:
        return partial(_uncompiled, tracer, **options)

    def note() -> None:
        tracer.ledger.notes.setdefault(
            "compile",
            f"`torch.compile` was skipped ({users_line()}), so the figures are for the code as "
            "written. Compiled code often needs less, and with CUDA graphs it may need more.",
        )

    if isinstance(model, torch.nn.Module):
        note()
        return model

    @wraps(model)
    def uncompiled(*args: Any, **kwargs: Any) -> Any:
        if not tracer.is_open:
            return torch.compile(model, **options)(*args, **kwargs)
        note()
        return model(*args, **kwargs)

    return uncompiled


def _on_one_gpu(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = internals.tree_map_only(
        torch.Tensor, lambda tensor: tensor.to(CUDA), (args, kwargs)
    )
    return wrapper.module(*args, **kwargs)


def patch_torch(patches: Patches, tracer: Tracer) -> None:
    # On the class, because a DataLoader pins its batches in a thread of its own.
    patches.set(torch.Tensor, "pin_memory", _pin_memory)
    patches.set(torch.Tensor, "is_pinned", lambda tensor, device=None: tag_of(tensor).pinned)
    patches.wrap(torch.UntypedStorage, "data_ptr", _address)
    patches.wrap(torch.UntypedStorage, "resize_", partial(_resize, tracer))
    patches.wrap(*internals.TRUNCATED_NORMAL, _truncated_normal)
    patches.set(torch, "compile", lambda *args, **kwargs: _uncompiled(tracer, *args, **kwargs))
    patches.set(torch.nn.RNNBase, "flatten_parameters", lambda module: None)
    patches.set(torch.nn.DataParallel, "forward", _on_one_gpu)
    patches.set(*internals.CHECK_GPU_BALANCE, lambda ids: None)
    if not tracer.values:  # placeholders are no probabilities
        patches.set(*internals.VALIDATE_DISTRIBUTIONS, False)
