"""The pool of sandboxed worker processes, with one worker for each grading thread."""

import atexit
import os
import pickle
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from ai_foundations.grading.sandbox.jobs import Job, JobRequest, Preparation
from ai_foundations.grading.sandbox.launch import launches, remedy
from ai_foundations.grading.sandbox.limits import Limits as Limits
from ai_foundations.grading.sandbox.workers import (
    Ending,
    Exchange,
    ForkingWorker,
    Listener,
    SpawningWorker,
    WorkerFailed,
)
from ai_foundations.utils.errors import InputError

_Worker = ForkingWorker | SpawningWorker
_KERNEL_CAPS_MEMORY = sys.platform != "darwin"  # macOS rejects RLIMIT_AS and RLIMIT_DATA
_SLOW_STEPS_IN_A_JOB = 6
_MOST_SPARES = 4


def _load_factor() -> float:
    """How many times longer the wall-clock limit should be, given the machine's load."""
    load = os.getloadavg()[0] if hasattr(os, "getloadavg") else 0
    return max(1, load / cores())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Containment(Enum):
    """Whether students' code is run under bubblewrap."""

    REQUIRED = auto()  # other people's code, on the instructor's machine
    IF_POSSIBLE = auto()  # a learner's own code, or code that is in a container already
    NONE = auto()


class _IdleServers:
    """Warm servers kept for the next sandbox, as when a learner's progress is checked at each save.

    They hold nobody's work. Each is kept with what it was started with, which must match.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: list[tuple[object, _Worker]] = []
        atexit.register(self.keep, None, [], 0)

    def take(self, kind: object) -> _Worker | None:
        with self._lock:
            at = next((at for at, kept in enumerate(self._kept) if kept[0] == kind), None)
            return None if at is None else self._kept.pop(at)[1]

    def keep(self, kind: object, workers: Sequence[_Worker], most: int = _MOST_SPARES) -> None:
        with self._lock:
            newest_first = [*((kind, worker) for worker in workers), *self._kept]
            self._kept = newest_first[:most]
        for _, worker in newest_first[most:]:
            worker.close()


_SPARES = _IdleServers()


class Sandbox:
    """`hidden` is kept from students' code. So is `withheld`, and reading it is reported."""

    def __init__(
        self,
        limits: Limits,
        hidden: Sequence[Path] = (),
        withheld: Sequence[Path] = (),
        containment: Containment = Containment.IF_POSSIBLE,
    ) -> None:
        self.limits = limits
        self._withheld = [str(folder.resolve()) for folder in withheld]
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._all: set[_Worker] = set()
        self._closed = False
        failure = "bubblewrap (bwrap), which needs Linux, is not installed"
        for self._launch in launches([*hidden, *withheld]):
            if self._launch.contained and containment is Containment.NONE:
                continue
            if not self._launch.contained and containment is Containment.REQUIRED:
                raise InputError(
                    f"Students' code cannot be contained here, so none was run: {failure}.\n"
                    f"{remedy()}\nOr add --no-sandbox, which lets their code reach your files and "
                    "the network, and put what it finds on their feedback page."
                )
            try:
                self._idle.append(self._new_worker())
                return
            except WorkerFailed as error:
                failure = f"bubblewrap cannot run ({error})" if self.is_contained else str(error)
        raise InputError(f"Python could not be started to run the notebooks: {failure}")

    @property
    def is_contained(self) -> bool:
        return self._launch.contained

    def run(
        self,
        job: Job,
        listen: Listener,
        preparations: Sequence[Preparation] = (),
        time_factor: int = 1,
    ) -> Ending:
        """Does the job in a new child. If it never begins, it gets one more try on a new server."""
        limit = time_factor * self.limits.seconds
        seconds = (2 * limit + 10) * _load_factor()
        memory_bytes = self.limits.memory_bytes if _KERNEL_CAPS_MEMORY else None
        order = pickle.dumps(JobRequest(job, limit, memory_bytes, self._withheld))
        exchange = Exchange(order, listen, seconds, _SLOW_STEPS_IN_A_JOB * seconds)
        for fresh in (False, True):
            with self._lock:
                worker = self._idle.pop() if self._idle and not fresh else None
            worker = worker or self._new_worker(fresh)
            ending: Ending | None = None
            try:
                with suppress(WorkerFailed):
                    ending = worker.run(exchange, preparations)
            finally:
                is_done = exchange.has_begun or ending not in {None, "exited"}
                self._release(worker, keep=is_done and ending is not None and worker.is_reusable)
            if is_done:
                break
        return ending if ending and is_done else "lost"

    def _release(self, worker: _Worker, keep: bool) -> None:
        with self._lock:
            if keep and not self._closed:
                self._idle.append(worker)
                return
            self._all.discard(worker)
        worker.close()

    @property
    def _watched_bytes(self) -> int | None:
        return None if _KERNEL_CAPS_MEMORY else self.limits.memory_bytes

    @property
    def _kind(self) -> object:
        return self._launch, self._launch.command(""), self._watched_bytes, hasattr(os, "fork")

    def _new_worker(self, fresh: bool = False) -> _Worker:
        if self._closed:
            raise WorkerFailed("grading was stopped")
        worker = None if fresh else _SPARES.take(self._kind)
        if worker is None and hasattr(os, "fork"):
            worker = ForkingWorker(self._launch, self._watched_bytes)
        worker = worker or SpawningWorker(self._launch)
        with self._lock:
            self._all.add(worker)
        return worker

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, busy = self._idle, self._all.difference(self._idle)
            self._all, self._idle = set(), []
        _SPARES.keep(self._kind, idle)
        for worker in busy:
            worker.close()
