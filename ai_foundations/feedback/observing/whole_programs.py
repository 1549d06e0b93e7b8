"""Runs a project's answer, which is a whole program: the text of one cell, from its first line.

Every run starts afresh from that text, so nothing else in a notebook can change its result.
"""

import linecache
import sys
from collections.abc import Callable
from functools import wraps
from types import FunctionType, ModuleType
from typing import Any
from zlib import crc32

from ai_foundations.feedback.observing import guards
from ai_foundations.feedback.observing.calling import observing
from ai_foundations.feedback.observing.cluster_trials import attempts_on_ranks
from ai_foundations.feedback.observing.code import own_function
from ai_foundations.feedback.observing.record import Crash, Observation
from ai_foundations.feedback.observing.trials import Case, Trials, attempt

LONGEST_PROGRAM = 100_000  # characters
NOT_SPREAD = "NotSpread"  # the kind of `Crash` for a program that is not run on several GPUs
_PROCESSOR_SECONDS = 30  # of one rank, which needs a few
_MODULE = "learners_program"


def program_text(answer: Any) -> str:
    """The text of the cell that defines a function. A grader gives the text itself."""
    if isinstance(answer, str):
        return answer
    function = own_function(answer)
    return "".join(linecache.getlines(function.__code__.co_filename)) if function else ""


def loader(text: str) -> Callable[[], ModuleType]:
    """What a driver gets as the answer: a function that runs the text, and gives its names."""
    file, module = f"<program {crc32(text.encode(errors='replace'))}>", ModuleType(_MODULE)
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    body = FunctionType(compile(text, file, "exec", dont_inherit=True), vars(module))

    @wraps(body)  # so that an error is traced to a line of the program
    def load() -> ModuleType:
        sys.modules[_MODULE] = module  # where `dataclass` and `pickle` look for it
        body()
        return module

    return load


class ProgramTrials(Trials):
    """One run of a program, on as many GPUs as its size "gpus" says. Its record has the text."""

    def observe(self, answer: Any, seconds: float) -> Observation:
        if not (text := program_text(answer)):
            return Observation(())
        with observing(), guards.quietly():
            record, crash = _run(text, Case(*self.small[0]), seconds)
        lines = text[:LONGEST_PROGRAM].split("\n")
        return Observation(({"results": {}, **record, "program": lines},), crash=crash)


def _run(text: str, case: Case, seconds: float) -> tuple[dict[str, Any], Crash | None]:
    try:
        load = loader(text)
    except SyntaxError as error:
        return {}, Crash("SyntaxError", error.msg, (error.text or "").strip()[:200])
    if case.sizes["gpus"] == 1:
        return attempt(load, case, guards.contained(seconds))
    if "distributed" not in text:
        return {}, Crash(NOT_SPREAD, "")
    runs, crash = attempts_on_ranks(load, [case], seconds * case.sizes["gpus"], _PROCESSOR_SECONDS)
    return runs[0], crash
