"""Gives a dry run a process of its own, which is in the sandbox until its very end.

So the sandbox also holds for the script's threads, `atexit` functions and `__del__` methods.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from ai_foundations.utils.errors import InputError
from ai_foundations.virtual.gpu import VirtualGpu
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.sandbox.sandbox import (
    DryRunSandbox,
    library_caches,
    python_code,
    remove_tree,
)
from ai_foundations.virtual.script import dry_run

_SECONDS_TO_EXIT = 10  # for the script's threads and exit functions, once there is a result
_UNKNOWN_WRITERS = (
    "This system cannot forbid a process to write. A compiled library that opens files by itself "
    "was held back only if the manual lists it."
)


def _destination(stream: IO[str], stack: ExitStack) -> IO[Any]:
    """The stream, or a file that is copied to it at the end if a process cannot write to it."""
    with suppress(OSError):
        stream.fileno()
        stream.flush()
        return stream
    file = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
    stack.callback(lambda: (file.seek(0), stream.write(file.read())))
    return file


def _wait(process: "subprocess.Popen[bytes]", result: Path) -> None:
    try:
        while process.poll() is None and not result.exists():
            time.sleep(0.05)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_EXIT)
    finally:
        process.kill()
        process.wait()


def dry_run_apart(
    script: Path, args: Sequence[str], card: str, steps: int, output: IO[str]
) -> dict[str, Any]:
    """The report as `text` and as `json`. What the script prints goes to `output`."""
    caches = library_caches()
    with suppress(OSError):
        Path(caches[0]).mkdir(parents=True, exist_ok=True)  # or no download would be kept
    with ExitStack() as stack:
        # The name is short, because the paths of `multiprocessing`'s sockets have a limit.
        scratch = Path(tempfile.mkdtemp(prefix="dry")).resolve()
        stack.callback(remove_tree, str(scratch))
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, previous)
        job = json.dumps([str(scratch), caches, str(script), args, card, steps])
        process = subprocess.Popen(
            [sys.executable, "-c", python_code(__name__, "main()"), job],
            stdout=_destination(output, stack),
            stderr=_destination(sys.stderr, stack),
        )
        _wait(process, result := scratch / "result")
        if not result.exists():
            raise InputError(
                f"{script.name} ended abruptly, with the status {process.returncode}, so there is "
                "no result."
            )
        answer: dict[str, Any] = json.loads(result.read_text(encoding="utf-8"))
    if "error" in answer:
        raise InputError(answer["error"])
    return answer


def _end_with_parent(parent: int, leave: Any) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    leave(1)


def main() -> None:
    """What the process runs."""
    scratch, caches, script, args, card, steps = json.loads(sys.argv[1])
    (temporary := Path(scratch, "t")).mkdir()
    tempfile.gettempdir()
    sandbox, patches, pid = DryRunSandbox(scratch, str(temporary), caches), Patches(), os.getpid()
    notes = {} if sandbox.forbid_other_writes() else {"unknown writers": _UNKNOWN_WRITERS}
    threading.Thread(target=_end_with_parent, args=(os.getppid(), os._exit), daemon=True).start()
    sandbox.install(patches)
    outcome: VirtualGpu | InputError | None = None

    def leave(original: Any, status: int) -> None:
        if os.getpid() == pid and threading.current_thread() is threading.main_thread():
            raise SystemExit(status)  # so that there is a report
        original(status)

    def write_result() -> None:
        if os.getpid() != pid or outcome is None:  # a forked process has nothing to report
            return
        if isinstance(outcome, InputError):
            answer: dict[str, Any] = {
                "error": " ".join([str(outcome), *sandbox.held_back().values()])
            }
        else:
            changes = sandbox.file_note(sandbox.overlay.changes())
            outcome._ledger.notes.update(sandbox.held_back() | changes | notes)
            answer = {"text": str(outcome), "json": outcome.to_json()}
        (draft := Path(scratch, "draft")).write_text(json.dumps(answer), encoding="utf-8")
        draft.replace(Path(scratch, "result"))

    def finish(end: Any) -> None:
        """After the script's own exit functions. Python's teardown would undo the sandbox."""
        write_result()
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # the script may have closed or replaced it
                stream.flush()
        end(0 if isinstance(outcome, VirtualGpu) else 1)

    atexit.register(finish, os._exit)
    patches.wrap(os, "_exit", leave)
    try:
        outcome = dry_run(Path(script), args, card, steps)
    except InputError as error:
        outcome = error
    except KeyboardInterrupt:
        outcome = InputError(f"{Path(script).name} was interrupted, so there is no result.")
    write_result()
