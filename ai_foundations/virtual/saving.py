"""Saves and loads checkpoints whose tensors have no real values.

Such a checkpoint is a small file with the tensors' shapes, whatever the size of the model. The
script can copy, rename and load it. It is written only inside the sandbox, which never keeps it.
"""

import io
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ai_foundations.utils.errors import InputError
from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.devices import names_gpu, untraced
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.sandbox.overlay import real
from ai_foundations.virtual.sandbox.sandbox import DryRunSandbox
from ai_foundations.virtual.source import users_line
from ai_foundations.virtual.storage import CPU, Values, degrade, on_gpu, tag_of, without_values
from ai_foundations.virtual.tracer import Tracer

# The random part keeps a file from elsewhere from being unpickled in spite of `weights_only`.
_HEADER = f"A virtual GPU's checkpoint, with no weights. {os.urandom(16).hex()}\n".encode()
_PATH = (str, os.PathLike)
_save, _load = torch.save, torch.load


class _Saved(NamedTuple):
    data: torch.Tensor  # on the meta device, if it has no values
    values: Values
    was_on_gpu: bool
    requires_grad: bool | None  # None unless it was a parameter


class _SavedWrapper(NamedTuple):
    """A tensor that only wraps others, as DTensor wraps one GPU's shard."""

    kind: Any
    inner: dict[str, Any]
    details: tuple[Any, ...]


class _TensorPickler(pickle.Pickler):
    """An object as saving would see it, with its tensors and storages set apart."""

    def __init__(self, value: Any) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file)
        self.tensors: dict[int, torch.Tensor] = {}
        self.storages: dict[int, Any] = {}
        with untraced():
            self.dump(value)

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, torch.Tensor):
            self.tensors[id(value)] = value
            return id(value)
        if isinstance(value, (torch.TypedStorage, torch.UntypedStorage)):
            tag = value.untyped().__dict__.get("virtual")  # type: ignore[no-untyped-call]
            if tag and tag.values:
                raise InputError(
                    f"These tensors have no values on a virtual GPU ({users_line()}), so they "
                    "cannot be pickled. Use `torch.save`, which saves their shapes."
                )
            self.storages[id(value)] = value
            return id(value)
        return None

    def as_bytes(self) -> bytes:
        file = io.BytesIO()
        with untraced():
            tensors = {number: _saved(tensor) for number, tensor in self.tensors.items()}
            _save((self.file.getvalue(), tensors, self.storages), file)
        return _HEADER + len(file.getvalue()).to_bytes(8, "little") + file.getvalue()


def _saved(tensor: Any) -> _Saved | _SavedWrapper:
    if hasattr(tensor, "__tensor_flatten__"):
        names, context = tensor.__tensor_flatten__()
        inner = {name: getattr(tensor, name) for name in names}
        inner.update({name: _saved(x) for name, x in inner.items() if torch.is_tensor(x)})
        return _SavedWrapper(type(tensor), inner, (context, tensor.shape, tensor.stride()))
    known = tag_of(tensor).values
    is_empty = known is Values.NONE
    data = torch.empty_like(tensor, device="meta") if is_empty else tensor.detach().clone()
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return _Saved(data, known, on_gpu(tensor), tensor.requires_grad if is_parameter else None)


def _restored(saved: Any, to_gpu: bool | None) -> Any:
    if isinstance(saved, _SavedWrapper):
        inner = {name: _restored(x, to_gpu) for name, x in saved.inner.items()}
        return saved.kind.__tensor_unflatten__(inner, *saved.details)
    if not isinstance(saved, _Saved):
        return saved
    data = saved.data
    with untraced():
        if saved.values is Values.NONE:
            data = without_values(data.shape, data.stride(), data.dtype, data.nbytes)
        degrade(data, saved.values)
    if saved.was_on_gpu if to_gpu is None else to_gpu:
        data = data.cuda()
    return data if saved.requires_grad is None else torch.nn.Parameter(data, saved.requires_grad)


@contextmanager
def _opened(file: Any, mode: str) -> Iterator[Any]:
    if isinstance(file, _PATH):
        with Path(file).open(mode) as opened:
            yield opened
    else:
        yield file


def is_made_up(file: Any) -> bool:
    """Whether a path, or an open file from its position on, is one of these checkpoints."""
    if isinstance(file, _PATH) and not Path(file).is_file():
        return False
    with suppress(OSError, AttributeError), _opened(file, "rb") as opened:
        start = opened.tell()
        header = opened.read(len(_HEADER))
        opened.seek(start)
        return bool(header == _HEADER)
    return False


def _read(file: Any, to_gpu: bool | None) -> Any:
    with _opened(file, "rb") as opened, untraced():
        opened.read(len(_HEADER))
        body = opened.read(int.from_bytes(opened.read(8), "little"))
        pickled, saved, objects = _load(io.BytesIO(body), weights_only=False, mmap=False)
    objects.update({number: _restored(tensor, to_gpu) for number, tensor in saved.items()})

    class Reader(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return objects[number]

    try:
        return Reader(io.BytesIO(pickled)).load()
    finally:
        objects.clear()  # the class is garbage that only a collection would free


def _is_held_back(file: Any) -> bool:
    """False if writing would reach a real file, such as one that was open before the block."""
    if isinstance(file, _PATH):
        return DryRunSandbox.current is not None
    try:
        status = os.fstat(file.fileno())
    except (OSError, AttributeError):  # it is in memory
        return True
    if not DryRunSandbox.current or not isinstance(name := getattr(file, "name", None), _PATH):
        return DryRunSandbox.current is not None
    with suppress(OSError):
        overlay = DryRunSandbox.current.overlay
        place = overlay.find(os.fspath(name))
        return overlay.is_direct(place) or not os.path.samestat(status, real.stat(place.path))
    return True


class _SafetensorsFile:
    """What `safe_open` returns for one of these checkpoints."""

    def __init__(self, path: Any, to_gpu: bool) -> None:
        self._tensors, self._metadata = _read(path, to_gpu=False)
        self._to_gpu = to_gpu

    def __enter__(self) -> "_SafetensorsFile":
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def metadata(self) -> Any:
        return self._metadata

    def keys(self) -> list[str]:
        return sorted(self._tensors)

    def get_tensor(self, name: str) -> Any:
        return self._tensors[name].cuda() if self._to_gpu else self._tensors[name]

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self._tensors}

    def get_slice(self, name: str) -> Any:
        tensor = self.get_tensor(name).detach()
        tensor.get_shape = partial(list, tensor.shape)
        return tensor

    offset_keys = keys


class Checkpoints:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def install(self, patches: Patches) -> None:
        patches.wrap_everywhere(torch.serialization, "save", self._torch_save)
        patches.wrap_everywhere(torch.serialization, "load", self._torch_load)
        patches.on_import(
            "safetensors", lambda module: patches.wrap_everywhere(module, "safe_open", _safe_open)
        )
        patches.on_import("safetensors.torch", partial(self._safetensors, patches))

    def _wrote_shapes(self, value: Any, file: Any) -> bool:
        """False if the tensors are the result of a real run, which are saved as ever."""
        contents, trial = _TensorPickler(value), not self._tracer.values
        with untraced():
            tensors = contents.tensors.values()
            if not any(tag_of(x).values or (trial and on_gpu(x)) for x in tensors):
                return False
        self._tracer.ledger.notes.setdefault(
            "saving", f"No checkpoint was written ({users_line()}), since this is no real run."
        )
        if _is_held_back(file):
            with _opened(file, "wb") as opened:
                opened.write(contents.as_bytes())
                opened.flush()
        return True

    def _torch_save(self, save: Any, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        if not self._wrote_shapes(obj, f):
            save(obj, f, *args, **kwargs)

    def _torch_load(
        self, load: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        named = isinstance(map_location, (str, torch.device))
        if is_made_up(f):
            return _read(f, names_gpu(map_location) if named else None)
        if not (named and names_gpu(map_location)):
            return load(f, map_location, *args, **kwargs)
        loaded = load(f, CPU, *args, **kwargs)
        if isinstance(loaded, torch.nn.Module):
            return loaded.cuda()
        return internals.tree_map_only(torch.Tensor, torch.Tensor.cuda, loaded)

    def _safetensors(self, patches: Patches, module: Any) -> None:
        def save_file(save: Any, tensors: Any, filename: Any, metadata: Any = None) -> None:
            if not self._wrote_shapes((dict(tensors), metadata), filename):
                save(tensors, filename, metadata)

        def load_file(load: Any, filename: Any, device: Any = "cpu", **options: Any) -> Any:
            tensors = load(filename, **options)
            return {name: x.cuda() for name, x in tensors.items()} if names_gpu(device) else tensors

        patches.wrap_everywhere(module, "save_file", save_file)
        patches.wrap_everywhere(module, "load_file", load_file)


def _safe_open(
    original: Any, filename: Any, framework: str, device: Any = "cpu", **options: Any
) -> Any:
    if is_made_up(filename):
        return _SafetensorsFile(filename, names_gpu(device))
    return original(filename, framework, device, **options)
