"""Patches `torch.save`, so that placeholder tensors never overwrite a real checkpoint."""

import io
import os
import pickle
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from ai_foundations.utils.errors import InputError
from ai_foundations.virtual.devices import names_gpu, untraced
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.source import users_line
from ai_foundations.virtual.storage import (
    CPU,
    Values,
    degrade,
    on_gpu,
    tag_of,
    without_values_like,
)
from ai_foundations.virtual.tracer import Tracer


class _Saved(NamedTuple):
    data: torch.Tensor
    was_on_gpu: bool
    requires_grad: bool | None  # None unless it was a parameter


class _Contents(pickle.Pickler):
    """An object as saving would see it, with its tensors set apart."""

    def __init__(self, value: Any) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file)
        self.tensors: dict[int, torch.Tensor] = {}
        with untraced():
            self.dump(value)

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, torch.Tensor):
            self.tensors[id(value)] = value
            return id(value)
        if isinstance(value, (torch.TypedStorage, torch.UntypedStorage)):
            tag = getattr(value, "_untyped_storage", value).__dict__.get("virtual")
            if tag and tag.values:
                raise InputError(
                    f"These tensors have no values on a virtual GPU ({users_line()}), so they "
                    "cannot be pickled. Use `torch.save`, which the virtual GPU skips."
                )
            return 0
        return None


def _copy(tensor: torch.Tensor) -> _Saved:
    known = tag_of(tensor).values
    with untraced():
        data = without_values_like(tensor) if known is Values.NONE else tensor.detach().clone()
        degrade(data, known)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return _Saved(data, on_gpu(tensor), tensor.requires_grad if is_parameter else None)


def _key(file: Any) -> Any:
    name = getattr(file, "name", file) if isinstance(file, io.IOBase) else file
    return os.path.realpath(name) if isinstance(name, (str, os.PathLike)) else file


class Checkpoints:
    """What `torch.save` did not write is kept here, so that `torch.load` can still read it."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._unwritten: dict[Any, tuple[bytes, dict[int, _Saved]]] = {}

    def install(self, patches: Patches) -> None:
        for module in (torch, torch.serialization):
            patches.wrap(module, "save", self._save)
            patches.wrap(module, "load", self._load)

    def skips(self, tensors: Any) -> bool:
        """True, with a note, if these are no result of a real run."""
        with untraced():
            trial = not self._tracer.values
            skipped = any(tag_of(x).values or (trial and on_gpu(x)) for x in tensors)
        if skipped:
            self._tracer.ledger.notes.setdefault(
                "saving", f"No checkpoint was written ({users_line()}), since this is no real run."
            )
        return skipped

    def _save(self, save: Any, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        contents = _Contents(obj)
        if not self.skips(contents.tensors.values()):
            self._unwritten.pop(_key(f), None)
            return save(obj, f, *args, **kwargs)
        copies = {number: _copy(tensor) for number, tensor in contents.tensors.items()}
        self._unwritten[_key(f)] = contents.file.getvalue(), copies
        return None

    def _load(self, load: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        named = isinstance(map_location, (str, torch.device))
        if _key(f) in self._unwritten:
            return self._load_unwritten(_key(f), names_gpu(map_location) if named else None)
        if not (named and names_gpu(map_location)):
            return load(f, map_location, *args, **kwargs)
        loaded = load(f, CPU, *args, **kwargs)
        if isinstance(loaded, torch.nn.Module):
            return loaded.cuda()
        return tree_map_only(torch.Tensor, torch.Tensor.cuda, loaded)

    def _load_unwritten(self, key: Any, to_gpu: bool | None) -> Any:
        pickled, copies = self._unwritten[key]
        tensors = {}
        for number, (data, was_on_gpu, requires_grad) in copies.items():
            tensor = data.cuda() if (was_on_gpu if to_gpu is None else to_gpu) else data.clone()
            is_parameter = requires_grad is not None
            tensors[number] = (
                torch.nn.Parameter(tensor, bool(requires_grad)) if is_parameter else tensor
            )

        class Reader(pickle.Unpickler):
            def persistent_load(self, number: int) -> torch.Tensor:
                return tensors[number]

        try:
            return Reader(io.BytesIO(pickled)).load()
        finally:
            tensors.clear()  # the class is garbage that only a collection would free
