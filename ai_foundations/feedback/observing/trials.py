"""Runs an answer to a PyTorch exercise with its driver (test harness), and records each run."""

import ast
import linecache
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from threading import RLock
from types import FunctionType
from typing import Any, NamedTuple

from ai_foundations.feedback.observing import guards
from ai_foundations.feedback.observing.calling import OwnCases, crash_of, observing
from ai_foundations.feedback.observing.code import own_function, read_code
from ai_foundations.feedback.observing.record import Code, Crash, Observation
from ai_foundations.utils.syntax import parse_python

# Under this package, so that the virtual GPU never takes a line of it for the learner's.
_OUR_CODE = str(Path(__file__).parent / "<{}>")
_ONE_GPU = RLock()  # a grader judges in several threads


class Case(NamedTuple):
    """One run. It holds the drivers' source, since a grader's sandbox hides their file."""

    exercise: str
    drivers: str
    start: str  # the source of the starting code
    gpu: str
    seed: int
    sizes: Mapping[str, Any]
    values: bool = True  # False at a real model's size, where nothing is computed


class Trials(OwnCases):
    """The cases of a PyTorch exercise. All are small, and each is a `Case`."""

    def observe(self, answer: Any, seconds: float) -> Observation:
        """A record of each run, up to one that crashes. `code.has_blank` marks starting code."""
        cases = [Case(*each) for each in self.small]
        if not callable(answer):
            return Observation(())
        runs: list[Any] = []
        crash = None
        with observing(), guards.quietly():
            for case in cases:
                run, crash = attempt(answer, case, _within_limits(seconds))
                runs.append(run)
                if crash:
                    break
        return Observation(tuple(runs), crash=crash, code=_code_of(answer, cases[0]))


def _code_of(answer: Any, case: Case) -> Code:
    """The names that an answer mentions, and whether it is the starting code."""
    functions = _functions_of(answer)
    names = {name for each in functions for name in read_code(each, 0).names}
    return Code(has_blank=_is_start(functions, case.start), names=tuple(sorted(names)))


@cache
def defined_by(source: str, what: str) -> dict[str, Any]:
    """The names that some of the course's own code defines."""
    names: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, _OUR_CODE.format(what), "exec", dont_inherit=True), names)
    return names


def attempt(
    answer: Callable[..., Any], case: Case, limits: AbstractContextManager[Any] | None = None
) -> tuple[dict[str, Any], Crash | None]:
    """The record of one run, and the error that ended it, if one did."""
    from ai_foundations.measure.trial import run_trial

    drive = partial(defined_by(case.drivers, "drivers")[case.exercise], answer, **case.sizes)
    describe = partial(_crash, answer=next(iter(_functions_of(answer)), answer))
    with _ONE_GPU:
        return run_trial(drive, case.gpu, case.seed, case.values, limits or nullcontext(), describe)


def _crash(error: BaseException, answer: Callable[..., Any]) -> Crash:
    """The error, with a line from the answer's own cell: other cells hold the given helpers."""
    crash, function = crash_of(error, answer), own_function(answer)
    cell = function.__code__.co_filename if function else None
    frames = traceback.extract_tb(error.__traceback__)
    own_lines = [frame.line for frame in frames if frame.filename == cell and frame.line]
    return replace(
        crash,
        line=own_lines[-1][:200] if own_lines else crash.line,
        in_backward=any(frame.name == "_engine_run_backward" for frame in frames),
    )


@contextmanager
def _within_limits(seconds: float) -> Iterator[None]:
    with guards.memory_limit(), guards.time_limit(seconds):
        yield


def _functions_of(answer: Any) -> list[FunctionType]:
    """A function itself, or the methods of a class."""
    members = vars(answer).values() if isinstance(answer, type) else [answer]
    return [function for each in members if (function := own_function(each))]


def _bodies(nodes: Iterator[ast.AST]) -> list[str]:
    """The code of each function among `nodes`, without its docstring, comments or layout."""
    return [
        ast.dump(ast.Module(node.body[bool(ast.get_docstring(node)) :], []))
        for node in nodes
        if isinstance(node, ast.FunctionDef)
    ]


def _is_start(functions: list[FunctionType], start: str) -> bool:
    as_nbgrader_has_it = re.sub(r"(?m)(return|\S+ =) \.\.\.$", "raise NotImplementedError()", start)
    given = (parse_python(text).body[-1] for text in (start, as_nbgrader_has_it))
    expected = [_bodies(iter(x.body if isinstance(x, ast.ClassDef) else [x])) for x in given]
    found: list[str] = []
    with suppress(SyntaxError, ValueError):
        for code in (function.__code__ for function in functions):
            tree = parse_python("".join(linecache.getlines(code.co_filename)))
            found += _bodies(
                node
                for node in ast.walk(tree)
                if isinstance(node, ast.FunctionDef)
                and min([node.lineno, *(x.lineno for x in node.decorator_list)])
                == code.co_firstlineno
            )
    return found in expected
