"""Tells an answer from a list of guesses, by the tries that one run of a notebook made."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ai_foundations.feedback import Exercise, Status


@dataclass(frozen=True)
class Try:
    """An answer that a statement gave to an exercise, or had the notebook's check look at."""

    answer: str  # its fingerprint
    status: Status
    statement: int  # counted as the statements ran
    cell: int
    in_own_cell: bool
    by_check: bool

    @property
    def passed(self) -> bool:
        return self.status is Status.RIGHT


def heard_a_failure_first(tries: Sequence[Try]) -> bool:
    """Whether a check told the notebook of a wrong answer before it gave the right one."""
    return any(each.by_check for each in tries[: _first_pass(tries)])


def is_a_search(tries: Sequence[Try]) -> bool:
    """Whether one statement put several answers to the check, on the way to the right one."""
    found = tries[_first_pass(tries) :][:1]
    checked: dict[int, set[str]] = defaultdict(set)
    for each in tries:
        if each.by_check and not (found and each.statement > found[0].statement):
            checked[each.statement].add(each.answer)
    return any(len(answers) > 1 for answers in checked.values())


def is_a_list(tries: Sequence[Try], exercise: Exercise) -> bool:
    """Whether the right answer is only one of several, and not the one that the student left.

    One wrong try beside it is an honest slip, unless the exercise has only a few choices.
    """
    given = [each for each in tries if not each.by_check]
    if not any(each.passed for each in tries) or any(e.passed for e in (tries[-1], *given[-1:])):
        return False
    if exercise.cases() is None and any(each.passed for each in given):
        # A cell may work a value out in steps, so only its last one is an answer.
        tries = list({each.cell: each for each in given}.values())
    passes = [each for each in tries if each.passed]
    is_a_choice = isinstance(exercise.reference, str)
    slips_allowed = 0 if is_a_choice and not any(each.in_own_cell for each in passes) else 1
    wrong = {each.answer for each in tries if each.status is Status.WRONG}
    return not passes or len(wrong) > slips_allowed


def _first_pass(tries: Sequence[Try]) -> int:
    return next((at for at, each in enumerate(tries) if each.passed), len(tries))
