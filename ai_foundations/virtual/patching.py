"""Replaces attributes for as long as a virtual GPU is open."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cache, update_wrapper, wraps
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any
from unittest.mock import patch

from ai_foundations.virtual.source import is_installed

# The names under which libraries import functions that we replace.
_ALIASES = ("io_open", "safe_save_file", "safe_load_file")
_auditors: dict[str, Callable[[str, tuple[Any, ...]], None]] = {}
_stand_ins: dict[int, "_Function"] = {}  # by the `id` of the original


@cache
def _start_auditing() -> None:
    """Python cannot remove a hook, so there is one for the life of the process."""

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in _auditors:
            _auditors[event](event, args)

    sys.addaudithook(hook)


class _Function:
    """Stands in for a built-in function: it equals it, and does not become a method in a class."""

    def __init__(self, patches: "Patches", original: Any, wrapper: Callable[..., Any]) -> None:
        update_wrapper(self, original, updated=())
        self._patches, self._original, self._wrapper = patches, original, wrapper

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._patches.open:
            return self._wrapper(self._original, *args, **kwargs)
        function = _unwrapped(self)  # kept from an earlier run, so it follows today's patches
        while id(function) in _stand_ins:
            function = _stand_ins[id(function)]
        return function(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other == self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __instancecheck__(self, value: object) -> bool:  # the original may be a compiled class
        return isinstance(value, self._original)

    def __mro_entries__(self, bases: Any) -> tuple[Any]:
        return (self._original,)

    def __reduce__(self) -> str:
        return str(self._original.__name__)


def _unwrapped(function: Any) -> Any:
    while isinstance(function, _Function) and not function._patches.open:
        function = function._original
    return function


class Patches(ExitStack):
    """Undoes every change as it closes."""

    def __init__(self) -> None:
        super().__init__()
        self.open = True
        self._watcher = _ImportWatcher()
        self._replaced: list[tuple[str, Any, _Function]] = []
        self.callback(setattr, self, "open", False)

    def set(self, owner: Any, name: str, value: Any) -> None:
        """A replaced function that a module has kept calls the module's own after `close`."""
        if isinstance(value, FunctionType) and isinstance(owner, ModuleType):
            original, replacement = getattr(owner, name), value

            @wraps(original)
            def value(*args: Any, **kwargs: Any) -> Any:
                if self.open:
                    return replacement(*args, **kwargs)
                today = getattr(owner, name, original)
                return (original if today is value else today)(*args, **kwargs)

        self.enter_context(patch.object(owner, name, value))

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` is called with the original function, and then its arguments."""
        original = getattr(owner, name)

        @wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs) if self.open else original(*args, **kwargs)

        self.set(owner, name, wrapped)

    def wrap_everywhere(self, module: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """As `wrap`, and `replace_imported_names` then finds each `from module import name`."""
        original = _unwrapped(getattr(module, name))
        function = _stand_ins[id(original)] = _Function(self, original, wrapper)
        self.callback(_stand_ins.pop, id(original), None)
        self.enter_context(patch.object(module, name, function))
        self._replaced.append((name, original, function))

    def replace_imported_names(self) -> None:
        if not self._replaced:
            return
        functions = {id(original): function for _, original, function in self._replaced}
        kinds = {type(original) for _, original, _ in self._replaced}
        usual_names = {*_ALIASES, *(name for name, _, _ in self._replaced)}
        self._replaced = []
        for module in list(sys.modules.values()):
            names = vars(module) if issubclass(type(module), ModuleType) else {}
            # Libraries have too many names to look at them all.
            is_library = is_installed(names.get("__file__") or "")
            for name in names.keys() & usual_names if is_library else list(names):
                if type(value := names[name]) in kinds and id(value) in functions:
                    self.callback(names.__setitem__, name, value)
                    names[name] = functions[id(value)]

    def set_environment(self, **settings: str) -> None:
        for name, value in settings.items():
            if name in os.environ:
                self.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                self.callback(os.environ.pop, name, None)
            os.environ[name] = value

    def audit(self, events: Iterable[str], check: Callable[[str, tuple[Any, ...]], None]) -> None:
        """Python calls `check` before each of these events, which an exception then prevents."""
        _start_auditing()
        self.enter_context(patch.dict(_auditors, dict.fromkeys(events, check)))

    def on_import(self, name: str, change: Callable[[Any], None]) -> None:
        """Calls `change` with the module: at once if it is loaded, or else when it is."""
        if sys.modules.get(name):
            change(sys.modules[name])
            return
        if not self._watcher.changes:
            sys.meta_path.insert(0, self._watcher)
            self.callback(sys.meta_path.remove, self._watcher)

        def change_everywhere(module: Any) -> None:
            change(module)
            self.replace_imported_names()

        self._watcher.changes.setdefault(name, []).append(change_everywhere)


class _ImportWatcher(MetaPathFinder):
    def __init__(self) -> None:
        self.changes: dict[str, list[Callable[[Any], None]]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.changes:
            return None
        # A later finder may be the watcher of other patches, which has its own changes.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and (loader := spec.loader) and not isinstance(loader, type):
            execute = loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                vars(loader).pop("exec_module", None)
                execute(module)
                for change in self.changes[name]:
                    change(module)

            loader.exec_module = execute_and_change  # type: ignore[method-assign]
        return spec
