"""Replaces attributes for as long as a virtual GPU is open."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import wraps
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any
from unittest.mock import patch


class Patches(ExitStack):
    """Undoes every change as it closes."""

    def __init__(self) -> None:
        super().__init__()
        self.open = True
        self._watcher = _Watcher()
        self.callback(setattr, self, "open", False)

    def set(self, owner: Any, name: str, value: Any) -> None:
        """A replaced function that a module has kept calls the real one after `close`."""
        if isinstance(value, FunctionType) and isinstance(owner, ModuleType):
            original, replacement = getattr(owner, name), value

            @wraps(original)
            def value(*args: Any, **kwargs: Any) -> Any:
                return (replacement if self.open else original)(*args, **kwargs)

        self.enter_context(patch.object(owner, name, value))

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` is called with the original function, and then its arguments."""
        original = getattr(owner, name)

        @wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self.set(owner, name, wrapped)

    def on_import(self, name: str, change: Callable[[Any], None]) -> None:
        """Calls `change` with the module: at once if it is loaded, or else when it is."""
        if sys.modules.get(name):
            change(sys.modules[name])
            return
        if not self._watcher.changes:
            sys.meta_path.insert(0, self._watcher)
            self.callback(sys.meta_path.remove, self._watcher)
        self._watcher.changes.setdefault(name, []).append(change)


class _Watcher(MetaPathFinder):
    def __init__(self) -> None:
        self.changes: dict[str, list[Callable[[Any], None]]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in self.changes else None
        if spec and (loader := spec.loader):
            execute = loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                for change in self.changes[name]:
                    change(module)

            loader.exec_module = execute_and_change  # type: ignore[method-assign]
        return spec
