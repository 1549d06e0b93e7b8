"""Finds the variables that a loop can reach, and changes them as skipped iterations would have."""

import ctypes
import inspect
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import cycle, islice
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple

import torch

from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.source import caller_of, is_users

_MOST_OBJECTS = 6000
_MOST_ITEMS = 300  # of one list or dict
_MOST_COPIES = 20_000  # more new items than this are the same objects over again
_DEPTH = 7
# The objects of these packages are never entered: their counters are not the loop's.
_CLOSED = {*sys.stdlib_module_names, "ai_foundations", "IPython", "datasets", "numpy", "pandas"}
_CLOSED |= {"matplotlib", "tokenizers", "tqdm", "_pytest"}
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module())) - internals.MODULE_CONTENTS
SEQUENCES = (list, tuple, deque)
COLLECTIONS = (*SEQUENCES, dict, defaultdict, OrderedDict)

Path = tuple[Any, ...]


class Variable(NamedTuple):
    """A place that holds a value. `owner` is a frame, a dict, a list or a tuple."""

    owner: Any
    key: Any

    def get(self) -> Any:
        owner = _locals_of(self.owner) if isinstance(self.owner, FrameType) else self.owner
        with suppress(LookupError):
            return owner[self.key]
        return None

    def set(self, value: Any) -> None:
        if isinstance(frame := self.owner, FrameType):
            names = frame.f_locals
            names[self.key] = value
            if sys.version_info < (3, 13):  # where `f_locals` is only a copy
                ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
                _locals_of(frame)
        elif not isinstance(self.owner, tuple):
            with suppress(IndexError):
                self.owner[self.key] = value


def _locals_of(frame: FrameType) -> dict[str, Any]:
    names = frame.f_locals
    copy = dict(names)
    if sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        names.clear()  # the frame keeps this copy, which would keep its tensors alive
    return copy


def value_of(name: str, frame: FrameType) -> Any:
    return _locals_of(frame).get(name, frame.f_globals.get(name))


@cache
def _is_open(kind: type) -> bool:
    if hasattr(kind, "__next__") and kind.__module__.startswith(("torch", "accelerate")):
        return False
    return kind is SimpleNamespace or str(kind.__module__).partition(".")[0] not in _CLOSED


def _contents(value: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """What owns the values inside `value`, and these values by their keys."""
    kind = type(value)
    if issubclass(kind, dict):
        return value, list(islice(dict.items(value), _MOST_ITEMS))
    if kind in SEQUENCES:
        return value, list(enumerate(value)) if len(value) <= _MOST_ITEMS else []
    if issubclass(kind, (torch.Tensor, type)) or not _is_open(kind):  # type: ignore[arg-type]
        return None, []
    try:
        names = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None, []
    if issubclass(kind, torch.nn.Module):
        return names, [item for item in names.items() if item[0] not in _MODULE_INTERNALS]
    return names, list(islice(names.items(), _MOST_ITEMS))


def variables(frame: FrameType) -> Iterator[tuple[Path, Variable, Any]]:
    """The values that the frame and the user's frames above it can reach, the nearest first."""
    queue: deque[tuple[Path, Any, list[tuple[Any, Any]]]] = deque()
    seen: set[int] = set()
    outer: FrameType | None = frame
    while outer:
        is_own = is_users(outer.f_code.co_filename)
        if (is_own or outer is frame) and outer.f_code.co_flags & inspect.CO_OPTIMIZED:
            queue.append(((len(queue),), outer, list(_locals_of(outer).items())))
        if is_own and id(names := outer.f_globals) not in seen:
            seen.add(id(names))
            queue.append(((len(queue),), names, list(names.items())))
        outer = caller_of(outer)
    while queue and len(seen) < _MOST_OBJECTS:
        path, owner, items = queue.popleft()
        for key, value in items:
            if value is None or type(value) in (str, bool) or type(key) not in (str, int):
                continue
            if type(value) not in (int, float):
                if id(value) in seen or str(key).startswith("__"):
                    continue
                seen.add(id(value))
                if len(path) < _DEPTH:
                    queue.append(((*path, key), *_contents(value)))
            yield (*path, key), Variable(owner, key), value


def measures(frame: FrameType) -> dict[Path, Any]:
    """Each number, each length and each tensor's size along each dimension. No tensor is kept."""
    found: dict[Path, Any] = {}
    with internals.DisableTorchFunction():
        for path, _, value in variables(frame):
            kind = type(value)
            if kind in (int, float):
                found[path, "number"] = value
            elif kind in COLLECTIONS:
                found[path, "length"] = len(value)
            elif issubclass(kind, torch.Tensor) and not issubclass(kind, torch.nn.Parameter):
                with suppress(RuntimeError):  # a lazy or nested tensor has no shape
                    found.update({(path, dim): size for dim, size in enumerate(value.shape)})
    return found


def _add_entries(entries: dict[Any, Any], more: int, copy: Callable[[Any], Any]) -> None:
    """Numbered keys go on as they began. Names are made up."""
    if len(entries) < 2:
        return
    last, before = islice(reversed(entries), 2)
    for n in range(1, more + 1):
        if type(last) is type(before) is int:
            entries[last + n * (last - before)] = copy(entries[last])
        elif type(last) is str:
            entries[f"{last} {n}"] = copy(entries[last])


def lengthen(variable: Variable, more: int, repeated: int, copy: Callable[[Any], Any]) -> None:
    """Adds `more` items to a sequence, as copies of its last `repeated` items."""
    items = variable.get()
    if isinstance(items, dict):
        _add_entries(items, min(more, _MOST_COPIES), copy)
        return
    last = list(islice(reversed(items), repeated))[::-1]
    added: Iterator[Any] = islice(cycle(last), more)
    if more <= _MOST_COPIES:
        added = map(copy, added)
    if isinstance(items, tuple):
        variable.set((*items, *added))
    else:
        items.extend(added)


def stretch(tensor: torch.Tensor, dim: int, more: int) -> None:
    """Makes the tensor longer in place, by repeating its last slice."""
    shape = list(tensor.shape)
    shape[dim] = more
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.data = torch.cat([tensor, tensor.narrow(dim, -1, 1).expand(shape)], dim)
