"""Checks equal answers to a PyTorch exercise once, since each check is slow.

An answer's cell runs with only the lab's set-up before it. Nothing else of one student's can then
decide the mark of another. An answer that does not pass like that is marked with its notebook.
"""

import ast
from collections.abc import Callable, Sequence
from threading import Lock

from ai_foundations.feedback import Exercise, Verdict
from ai_foundations.feedback.kinds.pytorch.real_size import RealSizeExercise
from ai_foundations.grading.marking.assignments import Assignment
from ai_foundations.grading.marking.run_log import RunLog
from ai_foundations.grading.results import Mark
from ai_foundations.grading.running.notebook import CodeCell
from ai_foundations.grading.running.run import NotebookRun
from ai_foundations.utils.interpreter import parse_python

_MOST_KEPT = 5000
# Kept between gradings, because a learner's progress is worked out again at each save.
_known: dict[tuple[object, ...], Verdict | None] = {}
_lock = Lock()


def _code(source: str) -> str | None:
    """What a cell does, without its comments or layout. None unless it is plain Python."""
    try:
        return ast.dump(parse_python(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def cached_pass(
    exercise: Exercise,
    cells: Sequence[CodeCell],
    assignment: Assignment,
    seed: int | str,
    run: Callable[[NotebookRun, RunLog], bool],
) -> Mark | None:
    """The mark for an exercise whose own cell is a right answer by itself."""
    if isinstance(exercise, RealSizeExercise) and exercise.follows:
        return None  # it is judged together with the student's earlier answers
    name, handout = exercise.name, assignment.handout
    own = [c for c in cells if c.answer_to == name and c.is_code]
    if not own or (code := _code(own[-1].source)) is None:
        return None
    key = exercise, seed, handout.setup, hash(tuple(handout.files.items())), code
    if (verdict := _known.get(key)) is None and key not in _known:
        log = RunLog(assignment.lab, seed)
        run(
            NotebookRun(
                [*map(CodeCell, handout.setup), own[-1]],
                handout,
                {name: exercise.cases(seed)},
                [name],
            ),
            log,
        )
        best = log.best.get(name)
        is_only_try = len({each.answer for each in log.tries_with_a_pass.get(name, ())}) == 1
        is_plain = is_only_try and not log.fetches
        verdict = best.verdict if best and best.is_settled and is_plain else None
        with _lock:
            if len(_known) >= _MOST_KEPT:
                _known.clear()
            _known[key] = verdict
    if verdict is None:
        return None
    return Mark.of(verdict, assignment.worth[name], own[-1].code_of(name))
