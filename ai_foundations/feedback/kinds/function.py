"""An exercise whose answer is a function, which is judged by its results."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from random import Random
from typing import Any

from ai_foundations.feedback.diagnosis.attempt import Attempt
from ai_foundations.feedback.exercises import CourseError, Exercise, Mistake, Search
from ai_foundations.feedback.expected import Column, Expected, original_modules, parts_of, result_of
from ai_foundations.feedback.inputs import Call, CallMaker, Cases, Input, OneOf
from ai_foundations.feedback.observing.calling import observe_safely
from ai_foundations.feedback.observing.program import TOO_LONG
from ai_foundations.feedback.observing.record import Observation
from ai_foundations.feedback.values import matches, written
from ai_foundations.feedback.verdict import Status, Verdict

_MORE_SEEDS = ("more", "yet more")


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionExercise(Exercise):
    """A function, judged by its results. `examples` are always tried, and shown first."""

    inputs: Mapping[str, Input]
    examples: Sequence[Call]
    mistakes: Sequence[Mistake]
    unit: str = ""
    valid: Callable[..., bool] | None = None

    def cases(self, seed: int | str = 0) -> Cases:
        return _cases(self, seed)

    def observe(self, answer: Any, cases: Cases | None) -> Observation:
        return observe_safely(answer, cases or self.cases())

    def recording(self) -> "RecordedFunction":
        cases = self.cases()
        return RecordedFunction(
            self.name,
            None,
            hints=self.hints,
            points=self.points,
            inputs=dict.fromkeys(self.inputs, OneOf()),
            examples=(),
            mistakes=[Mistake(each.cause, None, each.message) for each in self.mistakes],
            unit=self.unit,
            recorded_cases=cases,
            recorded_table=replace(self.table(cases)),
        )

    def expected(self, cases: Cases) -> Column:
        """The reference's result on each call."""
        return _expected(self, _Same(cases))

    def table(self, cases: Cases) -> Expected:
        """All that is needed to explain a wrong answer."""
        return _table(self, _Same(cases))

    def judge(
        self, cases: Cases | None, observation: Observation, search: Search | None = None
    ) -> Verdict:
        """Right only if every small call, and every large one that was made, is right."""
        if not cases:
            raise TypeError(f"`{self.name}` needs the cases on which its answer was observed")
        if observation.code is None:
            given = written(observation.results[0]) if observation.results else "nothing"
            message = (
                f"The checker needs the function itself, and was given {given}. Pass its name with "
                "no brackets after it, and check that no variable has taken that name."
            )
            return Verdict(self.name, Status.WRONG, "not a function", message)
        expected, small = self.expected(cases), len(cases.small)
        results = list(enumerate(observation.results[: len(expected)]))
        made = {row: got for row, got in results if row < small or got != TOO_LONG}
        is_whole = not observation.crash and len(made) >= small
        if not is_whole or not all(matches(got, expected[row]) for row, got in made.items()):
            asked = self.name, list(self.inputs), self.mistakes, self.unit
            attempt = Attempt(*asked, self.table(cases), small, made, observation, observation.code)
            return attempt.verdict(search)
        note = f"It gave the expected result on all {len(made)} calls that were tried."
        if len(made) == len(expected):
            return Verdict(self.name, Status.RIGHT, explanation=note)
        note += (
            " It is too slow for the sizes of a real model, so those were left out. Before "
            "you run the cells below, look for a way that does not count one by one."
        )
        return Verdict(self.name, Status.RIGHT, "too slow", note)


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedFunction(FunctionExercise):
    """A function exercise that has its calls and their results, and no reference.

    It has no calls for another seed. Marking on hidden inputs needs the installed package.
    """

    recorded_cases: Cases
    recorded_table: Expected

    def cases(self, seed: int | str = 0) -> Cases:
        return self.recorded_cases

    def expected(self, cases: Cases) -> Column:
        return self.recorded_table.expected[: len(cases.small) + len(cases.large)]

    def table(self, cases: Cases) -> Expected:
        return self.recorded_table


@dataclass(frozen=True)
class _Same:
    """A hashable wrapper for cases, which hold lists, so that they can be a cache key."""

    cases: Cases = field(hash=False)

    def __hash__(self) -> int:
        return id(self.cases)

    @property
    def calls(self) -> list[Call]:
        return [*self.cases.small, *self.cases.large]


@lru_cache(maxsize=256)
@original_modules()
def _cases(exercise: FunctionExercise, seed: int | str) -> Cases:
    if list(exercise.inputs) != list(inspect.signature(exercise.reference).parameters):
        raise CourseError(exercise.name, "its inputs are not the arguments of its reference")
    maker = CallMaker(exercise.inputs, exercise.valid, Random(f"{exercise.name}/{seed}"))
    try:
        return maker.cases(exercise.examples)
    except Exception as error:
        raise CourseError(exercise.name, repr(error)) from error


@lru_cache(maxsize=256)
@original_modules()
def _expected(exercise: FunctionExercise, cases: _Same) -> Column:
    try:
        return [result_of(exercise.reference, (), call) for call in cases.calls]
    except Exception as error:
        raise CourseError(exercise.name, f"its reference raised {error!r}") from error


@lru_cache(maxsize=256)
@original_modules()
def _table(exercise: FunctionExercise, cases: _Same) -> Expected:
    def attempt(mistake: Mistake, call: Call) -> Any:
        try:
            return result_of(mistake.answer, list(exercise.inputs), call)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return TOO_LONG  # a wrong formula may have no result, and then equals none

    calls, expected = cases.calls, list(_expected(exercise, cases))
    # Where results repeat, as counts and choices do, a wrong edit can fit a hundred calls by luck.
    for seed in _MORE_SEEDS if len(set(map(repr, expected))) < 0.6 * len(calls) else ():
        more = _Same(exercise.cases(seed))
        calls, expected = calls + more.calls, [*expected, *_expected(exercise, more)]
    mistaken = [[attempt(mistake, call) for call in calls] for mistake in exercise.mistakes]
    chosen = [list(call) for call in exercise.examples]
    examples = [row for call in chosen for row, made in enumerate(calls) if list(made) == call]
    return Expected(
        calls, examples, expected, mistaken, parts_of(exercise.reference, calls, expected)
    )
