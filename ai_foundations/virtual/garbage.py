"""Gives back the memory of dead tensors, at a moment when the ledger can take it.

Python's collector runs as it would in a real run, which is at almost any line: even halfway
through an entry in the ledger. So what it frees waits until the next allocation.
"""

import gc
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

from ai_foundations.virtual.ledger import GpuAllocation, GpuLedger
from ai_foundations.virtual.patching import Patches


class _Frees:
    def __init__(self) -> None:
        self.lock = RLock()  # held by the thread that changes a ledger
        self._waiting: deque[tuple[GpuLedger, GpuAllocation]] = deque()
        self._is_collecting = False

    def add(self, ledger: GpuLedger, allocation: GpuAllocation) -> None:
        self._waiting.append((ledger, allocation))
        if not self._is_collecting:
            self.settle()

    def settle(self) -> None:
        with self.lock:
            while self._waiting:
                ledger, allocation = self._waiting.popleft()
                ledger.free(allocation)

    def install(self, patches: Patches) -> None:
        gc.collect(1)  # so that its next run does not depend on what came before
        gc.callbacks.append(self._watch)
        patches.callback(gc.callbacks.remove, self._watch)
        patches.callback(self.settle)
        patches.wrap_everywhere(gc, "collect", self._collect)

    def _watch(self, phase: str, info: Any) -> None:
        self._is_collecting = phase == "start"

    def _collect(self, collect: Any, *args: Any, **kwargs: Any) -> Any:
        found = collect(*args, **kwargs)
        self.settle()
        return found


frees = _Frees()
if hasattr(os, "register_at_fork"):  # a DataLoader's worker must not wait for a thread it lacks
    os.register_at_fork(after_in_child=lambda: setattr(frees, "lock", RLock()))


@contextmanager
def uncollected() -> Iterator[None]:
    """For figures that decide a mark: when the collector runs differs between machines."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
