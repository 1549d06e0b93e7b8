"""Keeps a learner's code from hanging the check, filling the memory or flooding the page.

`time_limit` stops runaway code, by raising `OutOfTime` inside it. Code that could catch that error,
or never see it, runs `in_a_child` as well, which is ended from outside.
"""

import builtins
import io
import os
import re
import select
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextlib import redirect_stderr as errors_to
from contextlib import redirect_stdout as output_to
from pathlib import Path
from types import FrameType
from typing import NoReturn

from ai_foundations.display.output import notebook_shell

_KEPT_CHARACTERS = 200
_REMINDER_SECONDS = 0.05  # a bare `except:` can swallow the first alarm
_SPARE_RAM_BYTES = 2**30


class OutOfTime(BaseException):
    """The time limit passed. Not an Exception, so that `except Exception` lets it through."""


class AskedForInput(BaseException):
    """The function called `input()`."""


class CalledTheCheck(BaseException):
    """The function asked for a check, which would call it again."""


class Printed(io.TextIOBase):
    """Keeps the start of what is printed, and drops the rest."""

    def __init__(self) -> None:
        self._text = ""

    def write(self, text: str) -> int:
        self._text += text[: _KEPT_CHARACTERS - len(self._text)]
        return len(text)

    def take(self) -> str:
        """What was printed since the last time."""
        text, self._text = self._text, ""
        return text.strip()


def _refuse_input(*_: object) -> NoReturn:
    raise AskedForInput


@contextmanager
def quietly() -> Iterator[Printed]:
    """Captures prints, warnings and rich output, and refuses `input()`."""
    printed = Printed()
    with ExitStack() as stack:
        if shell := notebook_shell():
            from IPython.utils.capture import capture_output

            stack.enter_context(capture_output(stdout=False, stderr=False))
            stack.callback(setattr, shell, "ask_exit", shell.ask_exit)
            shell.ask_exit = sys.exit  # a notebook's `exit()` would stop the kernel
        stack.enter_context(output_to(printed))
        stack.enter_context(errors_to(Printed()))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.callback(setattr, builtins, "input", builtins.input)
        builtins.input = _refuse_input
        yield printed


def time_limit(seconds: float) -> AbstractContextManager[None]:
    """Raises OutOfTime in the code that it surrounds once `seconds` have passed."""
    if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
        return _limit_by_signal(seconds)
    return _limit_by_thread(seconds)


@contextmanager
def _limit_by_signal(seconds: float) -> Iterator[None]:
    def ring(_: int, frame: FrameType | None) -> None:
        # Raising during clean-up would leave the repeating timer running.
        if frame is None or frame.f_globals.get("__name__") not in (__name__, "contextlib"):
            raise OutOfTime

    started = time.monotonic()
    handler = signal.signal(signal.SIGALRM, ring)
    delay, interval = signal.setitimer(signal.ITIMER_REAL, seconds, _REMINDER_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if delay:  # somebody else's alarm was set, and goes on from where it was
            left = max(delay - (time.monotonic() - started), 0.001)
            signal.setitimer(signal.ITIMER_REAL, left, interval)


@contextmanager
def _limit_by_thread(seconds: float) -> Iterator[None]:
    import ctypes

    target = ctypes.c_ulong(threading.get_ident())
    raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
    timer = threading.Timer(seconds, raise_in, (target, ctypes.py_object(OutOfTime)))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def in_a_child(work: Callable[[], str], seconds: float) -> str:
    """What `work` returns in a copy of this process, or nothing if it ends that process."""
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the kernel has threads, none of which the child needs
        child = os.fork()
    if child == 0:
        try:
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(work().encode())
        finally:
            os._exit(0)
    os.close(writing)
    try:
        data, deadline = b"", time.monotonic() + seconds
        while select.select([reading], [], [], max(deadline - time.monotonic(), 0))[0]:
            if not (chunk := os.read(reading, 1 << 16)):
                return data.decode()
            data += chunk
        raise OutOfTime
    finally:
        os.close(reading)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


@contextmanager
def memory_limit() -> Iterator[None]:
    """Makes a huge tensor an error. Linux would grant it, and then end the kernel."""
    status = Path("/proc/self/status")
    used = re.search(r"VmData:\s*(\d+) kB", status.read_text()) if status.exists() else None
    if sys.platform != "linux" or not used:
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    most = 1024 * int(used[1]) + _SPARE_RAM_BYTES
    is_lower = soft == resource.RLIM_INFINITY or most < soft
    resource.setrlimit(resource.RLIMIT_DATA, (most if is_lower else soft, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
