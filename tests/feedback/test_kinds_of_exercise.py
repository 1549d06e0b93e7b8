"""Counts, dicts, values and plans, on exercises that belong to no lab."""

import math

import numpy as np
import pytest

from ai_foundations.feedback import (
    CourseError,
    FunctionExercise,
    Mistake,
    PlanExercise,
    Requirement,
    Status,
    ValueExercise,
    Whole,
    judge,
    observe,
)
from ai_foundations.feedback.diagnosis.search import search


def verdict_on(exercise, answer):
    cases = exercise.cases()
    return judge(exercise, cases, observe(answer, cases), search)


def exercise_of(reference):
    inputs = {"a": Whole(2, 10**6), "b": Whole(2, 10**5), "c": Whole(1, 50)}
    return FunctionExercise("f", reference, inputs=inputs, examples=[], mistakes=[], hints=[])


ADAPTER = exercise_of(lambda a, b, c: c * (a + b))
BOXES = exercise_of(lambda a, b, c: a // c + b)
PARTS = exercise_of(lambda a, b, c: {"first": a * b, "second": b * c, "total": a * b + b * c})
SIZE = ValueExercise("size", 14.9, unit="GB", mistakes=[Mistake("half", 7.45, "Half.")], hints=[])
CARD = ValueExercise("card", "L4", mistakes=[Mistake("small", "T4", "Too small.")], hints=[])
PLAN = PlanExercise(
    "plan",
    {"batch": 2},
    settings={"batch": range(1, 65), "precision": ("bf16", "fp32")},
    defaults={"precision": "bf16"},
    requirements=[
        Requirement("too big", lambda p: "No." if p["batch"] > 4 else None, {"batch": 5})
    ],
    hints=[],
)


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        (ADAPTER, lambda a, b, c: float(a * c + b * c)),
        (ADAPTER, lambda a, b, c: np.int64(c) * (a + b)),
        (PARTS, lambda a, b, c: {"total": b * (a + c), "second": b * c, "first": a * b}),
        (SIZE, 14.901),
        (CARD, " l4"),
        (PLAN, {"batch": 4}),
        (PLAN, {"batch": 1.0, "precision": "FP32"}),
    ],
)
def test_right_answers_pass(exercise, answer):
    assert verdict_on(exercise, answer).passed


@pytest.mark.parametrize(
    ("exercise", "answer", "cause"),
    [
        (ADAPTER, lambda a, b, c: c * (a + b) + 1, "a fixed amount"),
        (ADAPTER, lambda a, b, c: c * a * b, "term"),
        (ADAPTER, lambda a, b, c: a * (c + b), "term"),
        (BOXES, lambda a, b, c: a / c + b, "not rounded"),
        (BOXES, lambda a, b, c: math.ceil(a / c) + b, "rounding"),
        (
            PARTS,
            lambda a, b, c: {"first": a * b, "second": b, "total": 0},
            "wrong second",
        ),
        (PARTS, lambda a, b, c: {"first": 1, "secnd": 1, "total": 1}, "wrong keys"),
        (PARTS, lambda a, b, c: {"first": a, "second": "1", "total": 1}, "gave text (a string)"),
        (PARTS, lambda a, b, c: a * b, "gave a number"),
        (SIZE, 7.45, "half"),
        (SIZE, 16, "1e9 for 1024³"),
        (SIZE, 20, "too large"),
        (SIZE, "14.9", "gave text (a string)"),
        (CARD, "T4", "small"),
        (CARD, 4, "not one of the choices"),
        (PLAN, {"batch": 5}, "too big"),
        (PLAN, {"batch": 0}, "setting out of range"),
        (PLAN, {"batch": True}, "setting out of range"),
        (PLAN, {"bach": 1}, "unknown setting"),
        (PLAN, {}, "missing setting"),
        (PLAN, [1], "gave a list"),
    ],
)
def test_wrong_answers_are_explained(exercise, answer, cause):
    verdict = verdict_on(exercise, answer)
    assert (verdict.status, verdict.cause) == (Status.WRONG, cause)


@pytest.mark.parametrize(
    ("exercise", "answer", "name"),
    [
        (PARTS, lambda a, b, c: {"first": 1, "secnd": 1, "total": 1}, "second"),
        (PLAN, {"bach": 1}, "batch"),
    ],
)
def test_a_misspelt_key_is_shown_the_right_one(exercise, answer, name):
    assert verdict_on(exercise, answer).explanation.endswith(f"`{name}`?")


@pytest.mark.parametrize("exercise", [SIZE, CARD, PLAN])
def test_a_blank_value_is_not_an_attempt(exercise):
    assert verdict_on(exercise, ...).status is Status.NOT_ATTEMPTED


def test_a_wrong_number_does_not_give_the_right_one_away():
    assert "14.9" not in verdict_on(SIZE, 20).message


def test_a_broken_reference_is_blamed_on_the_course():
    with pytest.raises(CourseError, match="not in your answer"):
        verdict_on(exercise_of(lambda a, b, c: a / 0), lambda a, b, c: 1)
