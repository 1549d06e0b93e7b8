"""The grader's side of a job: starts it, receives its messages, and stops it at the limits."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Literal

from ai_foundations.grading.sandbox import server
from ai_foundations.grading.sandbox.jobs import Preparation
from ai_foundations.grading.sandbox.launch import Launch

MAX_MESSAGE_BYTES = 8 * 1024**2

# "time" is one statement that used too much processor time, and "total time" too many slow ones.
# The last two may be the machine's fault: silence by the clock, and a server that died.
Ending = Literal["exited", "time", "total time", "output", "clock", "lost"]
Listener = Callable[[dict[str, Any]], object]

_PATIENCE_SECONDS = 300


class WorkerFailed(Exception):
    """The process that runs jobs could not start, or has died."""


@dataclass
class Exchange:
    """One job. `listen` gets each message, and what it returns, unless None, is sent back."""

    order: bytes
    listen: Listener
    silence_seconds: float  # by the clock, from one message to the next
    total_seconds: float
    has_begun: bool = False

    def relay(self, write: Callable[[bytes], object], read_line: Callable[[], bytes]) -> Ending:
        deadline = 0.0  # set at the first message, so that Python's start-up is not counted
        try:
            write(self.order)
            while line := read_line():
                self.has_begun = True
                deadline = deadline or time.monotonic() + self.total_seconds
                if len(line) > MAX_MESSAGE_BYTES:
                    return "output"
                if (message := _message(line)) and (reply := self.listen(message)) is not None:
                    write(pickle.dumps(reply))
                if time.monotonic() > deadline:
                    return "total time"
        except TimeoutError:
            return "clock"
        except OSError:
            pass
        return "exited"


def _message(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(line), dict):
            return message
    return None


class ForkingWorker:
    """One warm server. A job costs a fork. The server ends a child that passes `watched_bytes`."""

    def __init__(self, launch: Launch, watched_bytes: int | None) -> None:
        self._scratch = _scratch_folder(launch)
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_PATIENCE_SECONDS)
        self._server: subprocess.Popen[bytes] | None = None
        self._prepared: set[Preparation] = set()
        with theirs, tempfile.TemporaryFile() as errors:
            try:
                folder = self._scratch.name
                self._server = _start(launch, "forking", folder, theirs.fileno(), errors)
                theirs.close()
                self._ask(pickle.dumps(watched_bytes))
            except OSError as error:
                self.close()
                errors.seek(0)
                said = errors.read().decode(errors="replace").strip().splitlines()
                raise WorkerFailed(said[-1] if said else str(error)) from error

    def run(self, exchange: Exchange, preparations: Iterable[Preparation]) -> Ending:
        try:
            for preparation in preparations:
                if preparation not in self._prepared:
                    self._ask(server.WARM_UP + pickle.dumps(preparation))
                    self._prepared.add(preparation)
            ours, theirs = socket.socketpair()
            with ours, theirs, ours.makefile("rb") as lines:
                socket.send_fds(self._control, [server.FORK], [theirs.fileno()])
                # macOS can lose a descriptor that is closed before the other side has taken it.
                if not self._control.recv(1):
                    raise ConnectionError("the process ended")
                theirs.close()
                ours.settimeout(exchange.silence_seconds)
                ending = exchange.relay(ours.sendall, lambda: lines.readline(MAX_MESSAGE_BYTES + 1))
                killed_by = self._ask(server.END)
        except OSError as error:
            raise WorkerFailed(str(error)) from error
        return "time" if killed_by == signal.SIGXCPU else ending

    def _ask(self, message: bytes) -> int:
        self._control.sendall(message)
        if len(answer := self._control.recv(2)) < 2:
            raise ConnectionError("the process ended")
        self.is_reusable = bool(answer[1])
        return answer[0]

    def close(self) -> None:
        """Closing the socket tells the server to end its child and leave."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        if self._server:
            with suppress(subprocess.TimeoutExpired):
                self._server.wait(5)
            self._server.kill()
            self._server.wait()
        self._scratch.cleanup()


class SpawningWorker:
    """For systems without `fork`. A job costs a new Python, which nothing can be prepared for."""

    is_reusable = True

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def run(self, exchange: Exchange, preparations: Iterable[Preparation]) -> Ending:
        with _scratch_folder(self._launch) as scratch:
            try:
                child = _start(self._launch, "once", scratch, subprocess.PIPE, subprocess.PIPE)
            except OSError as error:
                raise WorkerFailed(str(error)) from error
            with suppress(OSError), child:
                try:
                    ending = _relay_by_pipes(exchange, child)
                finally:
                    child.kill()
        out_of_time = sys.platform != "win32" and child.returncode == -signal.SIGXCPU
        return "time" if out_of_time else ending

    def close(self) -> None:
        """Nothing outlives a job."""


def _relay_by_pipes(exchange: Exchange, child: "subprocess.Popen[bytes]") -> Ending:
    """A pipe has no time limit on Windows, so a timer ends the child instead."""
    to_child, from_child = child.stdin, child.stdout
    assert to_child and from_child

    def in_time(action: Callable[[], Any]) -> Any:
        seconds = exchange.silence_seconds if exchange.has_begun else _PATIENCE_SECONDS
        deadline, timer = time.monotonic() + seconds, threading.Timer(seconds, child.kill)
        timer.start()
        try:
            return action()
        finally:
            timer.cancel()
            if time.monotonic() >= deadline:
                raise TimeoutError

    def write(data: bytes) -> None:
        in_time(lambda: to_child.write(data))
        in_time(to_child.flush)

    return exchange.relay(
        write, lambda: in_time(lambda: from_child.readline(MAX_MESSAGE_BYTES + 1))
    )


def _scratch_folder(launch: Launch) -> "tempfile.TemporaryDirectory[str]":
    folder = tempfile.TemporaryDirectory(prefix="ai-foundations-", ignore_cleanup_errors=True)
    if launch.user is not None and sys.platform != "win32":
        with suppress(OSError):  # the launch will then fail, and the next one be tried
            os.chown(folder.name, launch.user, launch.user)
    return folder


def _start(
    launch: Launch, mode: str, scratch: str, stdin: int, output: IO[bytes] | int
) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        launch.command(mode),
        stdin=stdin,
        stdout=output,
        stderr=subprocess.STDOUT,
        cwd=scratch,
        env=launch.environment(scratch),
        start_new_session=mode != "once",
        user=launch.user,
        group=launch.user,
        extra_groups=None if launch.user is None else [],
    )
