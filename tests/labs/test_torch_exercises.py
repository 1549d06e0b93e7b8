"""What must hold of every PyTorch exercise. A lab's own test file gives its other `ROUTES`."""

import json
from importlib import import_module
from itertools import count
from linecache import cache

import pytest

from ai_foundations.course import all_labs, find_lab
from ai_foundations.feedback import ClusterExercise, Observation, Status, TorchExercise, judge

pytestmark = pytest.mark.needs("torch")
CLEAR = 1.08  # a budget is this far from every right route, and from every answer that is over it
STALE = "run `python -m tools.record_runs NUMBER`"
_cells = count()


def each_exercise(*on_one_gpu, on_several):
    """With the marks for each kind, since a run on several GPUs takes far longer."""
    params = [
        pytest.param(
            lab,
            exercise,
            id=f"lab{lab.number}-{name}",
            marks=on_several if isinstance(exercise, ClusterExercise) else on_one_gpu,
        )
        for lab in all_labs()
        for name, exercise in lab.exercises.items()
        if isinstance(exercise, TorchExercise)
    ]
    return pytest.mark.parametrize(("lab", "exercise"), params)


def in_a_cell(exercise, source):
    """The answer as a notebook defines it: its source can be looked up."""
    name = f"<cell {next(_cells)}>"
    cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    return exercise.defined_by(source, name)


def verdict_on(exercise, source, seed=0):
    """By way of JSON, as the grader does it. Also the peak, as a share of the budget, by case."""
    cases = exercise.cases(seed)
    data = json.dumps(exercise.observe(in_a_cell(exercise, source), cases).to_json())
    observation = Observation.from_json(json.loads(data))
    shares = [
        run.get("peak_bytes", 0) / exercise.limits(case).budget_bytes
        for case, run in zip(cases.small, observation.results, strict=False)
    ]
    verdict = judge(exercise, cases, observation)
    if seed == 0:  # a graded hand-out has recorded runs for these cases, and must agree
        assert judge(exercise.recording(), cases, observation).cause == verdict.cause, STALE
    return verdict, shares


@each_exercise(on_several=())
def test_its_saved_runs_are_current(lab, exercise):
    assert exercise.saved_runs(), STALE


@each_exercise(pytest.mark.slow, on_several=pytest.mark.full)
def test_the_reference_and_two_other_routes_pass_with_room_to_spare(lab, exercise):
    routes = import_module(f"tests.labs.test_lab{lab.number}").ROUTES[exercise.name]
    assert len(routes) >= 2 and len(exercise.hints) >= 2
    for seed, source in [(0, exercise.reference.solved), *(("hidden", each) for each in routes)]:
        verdict, shares = verdict_on(exercise, source, seed)
        assert verdict.passed, f"{source}\n{verdict.message}"
        assert max(shares) * CLEAR <= 1, source


@each_exercise(pytest.mark.slow, on_several=pytest.mark.full)
def test_the_starting_code_is_not_attempted(lab, exercise):
    verdict, shares = verdict_on(exercise, exercise.reference.start)
    assert verdict.status is Status.NOT_ATTEMPTED, verdict.message
    if "over the budget" in verdict.explanation:
        assert max(shares) >= CLEAR
        assert "these lines hold the most" in verdict.evidence


@each_exercise(pytest.mark.slow, on_several=pytest.mark.full)
def test_each_known_mistake_is_rejected_with_its_own_message(lab, exercise):
    assert len({mistake.cause for mistake in exercise.mistakes}) == len(exercise.mistakes) > 0
    for mistake in exercise.mistakes:
        verdict, shares = verdict_on(exercise, mistake.source(exercise.reference))
        assert verdict.cause == mistake.cause, verdict.message
        assert not verdict.passed and mistake.message in verdict.explanation
        if "over the budget" in verdict.explanation:
            assert max(shares) >= CLEAR, mistake.cause


@each_exercise(pytest.mark.slow, on_several=pytest.mark.full)
def test_a_known_mistake_is_named_on_inputs_that_have_no_saved_runs(lab, exercise):
    mistake = exercise.mistakes[0]
    verdict, _ = verdict_on(exercise, mistake.source(exercise.reference), "hidden")
    assert verdict.cause == mistake.cause, verdict.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "name", "fixed"),
    [
        (17, "clip_shards", "sizes = [1201, 5, 600, 1]"),
        (18, "own_heads", "head_dim = 8"),
    ],
)
def test_an_answer_that_fixes_an_argument_at_its_first_value_fails(number, name, fixed):
    exercise = find_lab(number).exercises[name]
    source = exercise.reference.solved.replace('\n    """\n', f'\n    """\n    {fixed}\n')
    assert not verdict_on(exercise, source)[0].passed
