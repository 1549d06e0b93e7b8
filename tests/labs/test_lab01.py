import pytest

from ai_foundations.course import find_lab, reference_answers
from tests.labs.running import shown_text

LAB = find_lab(1)
answers = reference_answers(LAB.stem)


def test_it_is_out_of_five():
    assert sum(exercise.points for exercise in LAB.exercises.values()) == 5


def test_the_bonus_inverts_the_training_formula():
    count = answers.largest_trainable_model(14.6, 1.25, 2)
    state = 2 * answers.calculate_param_memory(count, 2) + answers.calculate_optimizer_memory(
        count, 2
    )
    assert state + 1.25 == pytest.approx(14.6)


def test_solved_it_shows_the_scenarios_figures(solved_run):
    text = shown_text(solved_run(LAB))
    for line in (
        "Parameters in FP32: 14.90 GB",
        "Input: 0.000031 GB",
        "Gradients in FP32: 14.90 GB",
        "Adam's state in FP32: 29.80 GB",
        "Activations in FP32: 2.50 GB",
        "weights in bfloat16: 7.45 GB",
        "inputs in bfloat16: 0.000031 GB",
        "optimizer in bfloat16: 14.90 GB",
        "activations in bfloat16: 1.25 GB",
        "Inference in FP32: 17.40 GB",
        "Inference in bfloat16: 8.70 GB",
        "Training in FP32: 62.10 GB",
        "Training in bfloat16: 31.05 GB",
    ):
        assert line in text
