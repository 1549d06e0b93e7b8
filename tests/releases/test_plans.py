"""A plan's mark does not move when the estimator or its verdict is corrected.

`plans.json.xz` has, for each release and planning exercise, every plan that `passed`, and those
that failed only because their verdict was `tight`. `false_promise` has too many, so it has the
shortest and the longest sequence that passed with each choice of the other settings.
"""

import json
import lzma
from itertools import product
from pathlib import Path
from random import Random

import pytest

from ai_foundations import memory
from ai_foundations.course import all_labs
from ai_foundations.feedback import PlanExercise

STORED = json.loads(lzma.decompress(Path(__file__).with_name("plans.json.xz").read_bytes()))
EXERCISES = {name: e for lab in all_labs() for name, e in lab.exercises.items()}
PLANS = list(STORED["1.1.0"])
SEQUENCES = {"t4_plan": 8, "cluster_plan": 48}  # that each update must see

sample_or_all = pytest.mark.parametrize(
    "most", [pytest.param(40, id="sample"), pytest.param(None, id="all", marks=pytest.mark.full)]
)


def some(plans, most):
    return plans if most is None or len(plans) <= most else Random(0).sample(plans, most)


def stored(name, outcome):
    return [plan for release in STORED.values() for plan in release[name][outcome]]


def passes(name, plan):
    return EXERCISES[name].objection(plan) is None


def every_plan(name):
    """The whole space, but for plans whose effective batch is not the one that was asked for."""
    settings = dict(EXERCISES[name].settings)
    if name in SEQUENCES:
        del settings["grad_accumulation"]
    for values in product(*settings.values()):
        plan = dict(zip(settings, values, strict=True))
        if name not in SEQUENCES:
            yield plan
        elif SEQUENCES[name] % (at_once := plan["batch_size"] * plan.get("gpus", 1)) == 0:
            yield plan | {"grad_accumulation": SEQUENCES[name] // at_once}


@sample_or_all
@pytest.mark.parametrize("name", PLANS)
def test_a_plan_that_passed_still_passes(name, most):
    assert [plan for plan in some(stored(name, "passed"), most) if not passes(name, plan)] == []


@sample_or_all
@pytest.mark.parametrize("name", [name for name in PLANS if name != "false_promise"])
def test_a_plan_that_was_wrong_still_fails(name, most):
    not_wrong = {frozenset(p.items()) for p in stored(name, "passed") + stored(name, "tight")}
    plans = some(list(every_plan(name)), most)
    assert [p for p in plans if frozenset(p.items()) not in not_wrong and passes(name, p)] == []


@sample_or_all
def test_a_promise_that_was_not_false_still_fails(most):
    """Workspaces are now counted, so a step that was just within a T4 may truly be over it."""
    edges = STORED["1.1.0"]["false_promise"]["passed"]
    for shortest, longest in some(list(zip(edges[::2], edges[1::2], strict=True)), most):
        well_within = (shortest["seq_len"] - 1) * 98 // 100
        assert not passes("false_promise", shortest | {"seq_len": well_within})
        assert not passes("false_promise", longest | {"seq_len": longest["seq_len"] + 1})


@sample_or_all
@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("t4_plan", {"model": "gemma-3-4b", "gpu": "T4", "seq_len": 2048, "text_only": True}),
        (
            "cluster_plan",
            {"model": "llama-3.1-8b", "gpu": "H100", "seq_len": 8192, "precision": "mixed"},
        ),
    ],
)
def test_the_card_holds_every_plan_that_passes(name, run, most):
    for plan in some(STORED["1.1.0"][name]["passed"], most):
        assert memory.estimate(**run, **plan).verdict.status in ("fits", "tight"), plan


def test_no_mark_rests_on_a_verdict(monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("a check asked for a verdict")

    monkeypatch.setattr("ai_foundations.gpu.verdict.GpuVerdict.status", property(refuse))
    monkeypatch.setattr(memory, "serve", refuse)
    monkeypatch.setattr(memory, "fit", refuse)
    for name, exercise in EXERCISES.items():
        if isinstance(exercise, PlanExercise):
            assert passes(name, exercise.reference)
            assert not any(passes(name, dict(r.counterexample)) for r in exercise.requirements)
