"""What the cards of labs 11 to 15 say about answers that learners really write."""

import re
from linecache import cache
from unittest.mock import patch

import pytest

from ai_foundations import load_lab
from ai_foundations.course import find_lab
from ai_foundations.feedback import TorchExercise, judge
from tests.labs.test_torch_exercises import in_a_cell, verdict_on

pytestmark = pytest.mark.needs("torch")
EXERCISES = {name: each for n in (11, 12, 13, 14) for name, each in find_lab(n).exercises.items()}
CHECKPOINT = "checkpoint(summed_loss, x, y, use_reentrant=False)"


def card(name, *edits, from_start=False):
    sources = EXERCISES[name].reference
    source = sources.start if from_start else sources.solved
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    return verdict_on(EXERCISES[name], source)[0]


def test_a_model_left_in_eval_mode_passes_with_a_remark():
    evaluating = ("    total = 0.0", "    model.eval()\n    total = 0.0")
    left = card("evaluate", evaluating)
    assert left.passed and "`model.train()`" in left.explanation
    restored = card("evaluate", evaluating, ("    return", "    model.train()\n    return"))
    assert restored.passed and "eval mode" not in restored.explanation


def test_autocast_in_float16_passes_with_a_remark():
    default = card("mixed_backward", (", dtype=torch.bfloat16", ""))
    assert default.passed and "GradScaler" in default.explanation
    assert "float16" not in card("mixed_backward").explanation


def test_too_few_gradients_is_named_whatever_the_class_is_called():
    verdict = card("linear_4bit", ("Linear4Bit", "Mine"), (", None, None", ""))
    assert verdict.cause == "too few gradients"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (("return output_grad @", "return output_grad[1:] @"), "a gradient that does not match"),
        (("def backward", "def back"), "NotImplementedError"),
    ],
)
def test_an_error_in_backward_is_not_blamed_on_the_signature(edit, cause):
    verdict = card("linear_4bit", edit)
    assert verdict.cause == cause and "could not call" not in verdict.explanation


def test_a_loop_variable_that_a_checkpoint_reads_late_is_named():
    late = "checkpoint(lambda h: token_loss(head(h), y), x, use_reentrant=False) * len(y)"
    assert card("chunked_loss", (CHECKPOINT, late)).cause == "loop variable read late"
    both = "checkpoint(lambda: summed_loss(x, y), use_reentrant=False)"
    assert card("chunked_loss", (CHECKPOINT, both)).cause == "checkpoint ran differently"


def test_the_same_error_in_forward_is_not_called_a_late_read():
    assert card("chunked_loss", ("summed_loss, x, y", "summed_loss, x, targets")).cause == (
        "ValueError"
    )


def test_an_error_in_a_given_helper_shows_the_learners_line():
    exercise, names = EXERCISES["read_tokens"], {}
    answer = exercise.reference.solved.replace(", device=tokens.device", "")
    for file, source in [("<given>", exercise.reference.solutions), ("<learner>", answer)]:
        cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), names)  # cells share their names
    cases = exercise.cases()
    verdict = judge(exercise, cases, exercise.observe(names["read_tokens"], cases))
    assert verdict.cause == "two devices"
    assert "your line: hidden = run_layers(" in verdict.evidence
    assert "failed inside: run_layers" in verdict.evidence


def test_the_first_exercise_shows_whole_bytes_and_no_limits():
    wrong = card("peak_of", ("max_memory_allocated()", "max_memory_allocated() + 512"))
    expected, got = map(int, re.findall(r"\d[\d_]+", wrong.explanation))
    assert got - expected == 512 and ".0" not in wrong.explanation
    right = card("peak_of")
    assert right.passed and "budget" not in right.message and "limit" not in right.message


def test_a_pass_names_only_the_limits_that_it_shows():
    assert card("pack").explanation.endswith("both sets of inputs, within the memory budget.")
    both = card("last_logits")
    assert "all 3 sets of inputs, within both limits" in both.explanation
    assert "memory:" in both.evidence and "work:" in both.evidence


def test_an_answer_with_no_matrix_product_is_shown_no_work():
    loop = "for x, y in zip(b.T, a): weight.add_(x.outer(y), alpha=scale)"
    verdict = card("merge", ("weight.addmm_(b, a, alpha=scale)", loop))
    assert verdict.cause == "whole outer products" and "work:" not in verdict.evidence


def test_the_logits_have_the_shape_that_the_lesson_gives():
    assert "float32 [4, 64, 1024]" in card("last_logits", from_start=True).evidence


def test_a_workspace_is_not_charged_to_the_budget_and_moves_no_peak():
    verdict = card("linear_4bit", from_start=True)
    assert re.search(r"1\.4\d MB  weight = dequantize", verdict.evidence)  # 24 × 96 × 160 × 4
    assert "workspace" not in verdict.evidence


def test_a_demonstration_checks_again_only_an_answer_that_has_changed():
    feedback, exercise = load_lab(11), EXERCISES["peak_of"]
    answer = in_a_cell(exercise, exercise.reference.solved)
    assert feedback.check(answer).passed
    with patch.object(TorchExercise, "observe", side_effect=AssertionError):
        assert feedback.ready(answer)
    assert not feedback.ready(in_a_cell(exercise, exercise.reference.start))
