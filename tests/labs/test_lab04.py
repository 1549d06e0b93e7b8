import pytest

from ai_foundations import memory
from ai_foundations.course import find_lab, reference_answers
from ai_foundations.memory import recordings
from tests.labs.running import shown_text

LAB = find_lab(4)
answers = reference_answers(LAB.stem)
GB = 1024**3
NORMS = [2560, 2560, 2560, 2560, 2048, 1024]
GEMMA = 3_880_263_168


def per_batch(batch_size):
    return (
        answers.hand_count_bytes(batch_size, 1024, 34, 2560, 10_240, 2)
        + batch_size * 1024 * 34 * 10_240 * 2
        + answers.norm_saved_bytes(batch_size, 1024, 34, NORMS)
        + answers.logits_peak_bytes(batch_size, 1024, 262_208)
    )


def test_the_values_that_the_lesson_and_its_exercises_quote():
    hand = answers.hand_count_bytes(8, 1024, 34, 2560, 10_240, 2)
    assert round(hand / GB, 2) == 23.91
    assert answers.norm_saved_bytes(8, 1024, 34, NORMS) > hand
    assert round(answers.attention_score_bytes(2, 8, 5076, 2) / GB, 2) == 0.77
    assert round(answers.logits_peak_bytes(8, 1024, 262_208) / 3 / GB, 1) == 8.0


def test_the_account_closes_within_one_percent_of_the_trace():
    traced = recordings.traced_step("gemma-3-4b", batch_size=8, seq_len=1024)
    assert round(traced.peak_bytes / GB) == 102
    assert 6 * GEMMA + per_batch(8) == pytest.approx(traced.peak_bytes, rel=0.01)


def test_twice_the_length_grows_the_eager_step_by_less_than_half():
    scores = 34 * answers.attention_score_bytes(1, 8, 1024, 6)
    short, long = (
        answers.gb_at_new_length(6 * GEMMA, per_batch(1), scores, n, False) for n in (1, 2)
    )
    assert long < 1.5 * short


def test_the_a100_gets_through_backward_but_not_the_update():
    budget = memory.find_gpu("A100 40GB").capacity_bytes * 9 // 10
    peaks = memory.estimate("gemma-3-4b", text_only=True).peak_by_phase
    assert peaks["backward"] < budget < peaks["optimizer"]


def test_the_logits_are_the_estimators():
    step = memory.estimate("gemma-3-4b", batch_size=8, text_only=True)
    logits = answers.logits_peak_bytes(8, 1024, 262_208)
    assert step.components["logits"] == pytest.approx(logits, rel=1e-3)


@pytest.mark.parametrize(("gpu", "batch"), [("T4", 0), ("A100 40GB", 0), ("H100", 4)])
def test_the_largest_batch_is_the_estimators(gpu, batch):
    budget = memory.find_gpu(gpu).capacity_bytes * 9 // 10
    assert answers.largest_training_batch(budget, GEMMA, per_batch(1)) == batch
    peaks = [memory.estimate("gemma-3-4b", batch_size=n, text_only=True) for n in range(1, 9)]
    assert sum(step.peak_bytes <= budget for step in peaks) == batch


@pytest.mark.slow
def test_solved_it_shows_the_scores_beside_a_gpu_run(solved_run):
    text = shown_text(solved_run(LAB))
    assert "Scores, by your formula: 12.00 GB" in text
    assert "Eager minus fused, run on a GPU: 11.87 GB" in text
    assert "Your figure: 0.70 GB\nTraced: 0.62 GB" in text
