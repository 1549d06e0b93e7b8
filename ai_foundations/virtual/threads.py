"""Counts what other threads do on the GPU. Each thread must set PyTorch's modes for itself."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ai_foundations.utils.errors import InputError
from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.devices import DeviceMode
from ai_foundations.virtual.operators import routed
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.source import Line, called_by_user, called_through, users_line


class _Task:
    """A thread's `run`, or a call that was given to a pool."""

    def __init__(self, is_awaited: bool) -> None:
        self.line: Line = users_line()
        self.is_awaited = is_awaited  # the user's own, and Python would not exit before its end
        self.thread: threading.Thread | None = None


class Threads:
    def __init__(self, mode: DeviceMode) -> None:
        self._mode, self._tracer = mode, mode.tracer
        self._unfinished: set[_Task] = set()

    def install(self, patches: Patches) -> None:
        patches.wrap(threading.Thread, "start", self._start)
        patches.wrap(ThreadPoolExecutor, "submit", self._submit)
        patches.callback(self._finish)

    def _start(self, start: Any, thread: Any) -> None:
        # A pool's own threads only wait for calls, which `_submit` sees.
        if not called_through(("concurrent.futures",)):
            run, task = thread.run, _Task(called_by_user() and not thread.daemon)

            def run_on_gpu() -> None:
                del thread.run  # or the thread would keep its target alive
                self._run(task, run)

            thread.run = run_on_gpu
            self._unfinished.add(task)
        start(thread)

    def _submit(self, submit: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        task = _Task(called_by_user())
        future = submit(pool, self._run, task, lambda: function(*args, **kwargs))
        self._unfinished.add(task)
        future.add_done_callback(lambda _: self._unfinished.discard(task))
        return future

    def _run(self, task: _Task, function: Callable[[], Any]) -> Any:
        task.thread = threading.current_thread()
        try:
            with routed(), internals.pushed(self._mode), internals.pushed(self._tracer):
                return function()
        except Exception as error:
            if isinstance(error, InputError) or self._has_used_gpu(task):
                self._tracer.ledger.not_seen(
                    f"The thread from {task.line} ended with {type(error).__name__}."
                )
            raise
        finally:
            self._unfinished.discard(task)

    def _has_used_gpu(self, task: _Task) -> bool:
        return task.thread in self._tracer.threads

    def _finish(self) -> None:
        for task in list(self._unfinished):
            if task.is_awaited or self._has_used_gpu(task):
                self._tracer.ledger.not_seen(f"The thread from {task.line} had not finished.")
