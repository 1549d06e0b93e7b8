"""Gives a dry run a process of its own, which is in the sandbox until its very end.

So the sandbox also holds for the script's threads, `atexit` functions and `__del__` methods.
"""

import atexit
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any

from ai_foundations.utils.errors import InputError
from ai_foundations.utils.files import write_atomically
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.sandbox.sandbox import (
    DryRunSandbox,
    library_caches,
    python_code,
    remove_tree,
)
from ai_foundations.virtual.script import DryRunJob, DryRunOutcome, follow
from ai_foundations.virtual.signals import Exited, Stopped
from ai_foundations.virtual.snapshot import snapshot
from ai_foundations.virtual.source import users_line

_SECONDS_TO_EXIT = 10  # for the script's threads and exit functions, once there is a result
# A program that the sandbox did not run, and that may be the job itself.
_MAY_USE_GPU = re.compile(
    r"`[^`]*\b(python[\d.]* (?!-m pip|-V|--version)|torchrun |accelerate launch"
    r"|deepspeed |\w+\.sh\b)[^`]*`"
)
_SECOND_TRIES = {
    "skips": "Skipping iterations may have caused that failure. Starting again, and running each.",
    "may_recover": "The script did not recover. Starting again, as if the GPU had room.",
}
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


def _wait(process: "subprocess.Popen[bytes]", result: Path) -> bool:
    """True if the user pressed Ctrl+C. The first press asks for the report so far."""
    is_interrupted = False
    try:
        while process.poll() is None and not result.exists():
            try:
                time.sleep(0.05)
            except KeyboardInterrupt:
                if is_interrupted:
                    raise
                is_interrupted = True
                if os.name == "posix":  # elsewhere the console has told the process already
                    process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_EXIT)
    finally:
        process.kill()
        process.wait()
    return is_interrupted


def dry_run_apart(job: DryRunJob, output: IO[str], snapshot: Path | None = None) -> dict[str, Any]:
    """The report as `text` and as `json`, and an `error` if the script failed.

    There is no report if it failed before it used the GPU. What it prints goes to `output`.
    """
    answer = _try(job, output, snapshot)
    while changes := answer.pop("second_try", None):
        print(f"dry-run: {_SECOND_TRIES[next(iter(changes))]}", file=sys.stderr)
        job = replace(job, **changes)
        answer = _try(job, output, snapshot)
    return answer


def _try(job: DryRunJob, output: IO[str], snapshot: Path | None) -> dict[str, Any]:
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
        order = json.dumps([str(scratch), caches, asdict(job), bool(snapshot)])
        process = subprocess.Popen(
            [sys.executable, "-c", python_code(__name__, "main()"), order],
            stdout=_destination(output, stack),
            stderr=_destination(sys.stderr, stack),
        )
        is_interrupted = _wait(process, result := scratch / "result")
        if not result.exists():
            raise InputError(
                f"{job.name} ended abruptly, with the status {process.returncode}, so there is "
                "no result."
            )
        answer: dict[str, Any] = json.loads(result.read_text(encoding="utf-8"))
        if is_interrupted:
            answer.update(second_try=None, is_interrupted=True)
        if snapshot and (scratch / "snapshot").exists():
            write_atomically(snapshot, (scratch / "snapshot").read_bytes())
    return answer


def _end_with_parent(parent: int, leave: Any) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    leave(1)


def _interrupt(*_: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal and our parent both send it
    raise Stopped(f"The run was interrupted at {users_line()}.")


def _answer(
    outcome: DryRunOutcome, sandbox: DryRunSandbox, notes: dict[str, str]
) -> dict[str, Any]:
    ledger, held_back = outcome.gpu._ledger, sandbox.held_back()
    answer: dict[str, Any] = {"second_try": outcome.second_try}
    if outcome.error:
        answer["error"] = " ".join([outcome.error, *held_back.values()])
    if not outcome.error or ledger.peak_bytes:
        for program in filter(_MAY_USE_GPU.match, sandbox.held("programs")):
            ledger.not_seen(f"{program} was not run. Give that script to `dry-run` itself.")
        ledger.notes.update(held_back | sandbox.file_note(sandbox.overlay.changes()) | notes)
        answer |= {"text": str(outcome.gpu), "json": outcome.gpu.to_json()}
    return answer


def main() -> None:
    """What the process runs."""
    scratch, caches, job, wants_snapshot = json.loads(sys.argv[1])
    (temporary := Path(scratch, "t")).mkdir()
    tempfile.gettempdir()
    sandbox, patches, pid = DryRunSandbox(scratch, str(temporary), caches), Patches(), os.getpid()
    notes = {} if sandbox.forbid_other_writes() else {"unknown writers": _UNKNOWN_WRITERS}
    threading.Thread(target=_end_with_parent, args=(os.getppid(), os._exit), daemon=True).start()
    sandbox.install(patches)
    outcome: DryRunOutcome | None = None

    def leave(original: Any, status: int) -> None:
        if os.getpid() == pid and threading.current_thread() is threading.main_thread():
            raise Exited(status)  # so that there is a report
        original(status)

    def write_result() -> None:
        if os.getpid() != pid or outcome is None:  # a forked process has nothing to report
            return
        answer = _answer(outcome, sandbox, notes)
        (draft := Path(scratch, "draft")).write_text(json.dumps(answer), encoding="utf-8")
        draft.replace(Path(scratch, "result"))

    def finish(end: Any) -> None:
        """After the script's own exit functions. Python's teardown would undo the sandbox."""
        write_result()
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # the script may have closed or replaced it
                stream.flush()
        end(0 if outcome and not outcome.error else 1)

    atexit.register(finish, os._exit)
    patches.wrap(os, "_exit", leave)
    signal.signal(signal.SIGINT, _interrupt)
    outcome = follow(DryRunJob(**job))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if wants_snapshot and os.getpid() == pid and outcome.gpu.peak_bytes:
        Path(scratch, "snapshot").write_bytes(snapshot(outcome.gpu._ledger))
    write_result()
