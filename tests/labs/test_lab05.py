from itertools import product

import pytest

from ai_foundations import memory
from ai_foundations.course import find_lab, reference_answers
from ai_foundations.feedback import judge, observe
from ai_foundations.memory import recordings
from tests.labs.running import shown_text

LAB = find_lab(5)
answers = reference_answers(LAB.stem)


def walked_peak(num_layers, length, checkpoint, layer):
    """Rebuilds and frees one segment after another, from the top."""
    starts = sorted({max(0, top - length) for top in range(num_layers, 0, -length)})
    held, top = [], num_layers
    while starts:
        held.append(len(starts) * checkpoint + (top - starts[-1]) * layer)
        top = starts.pop()
    return max(held)


@pytest.mark.parametrize("length", range(1, 49))
def test_the_segment_formula_is_the_peak_of_a_walk_through_backward(length):
    assert answers.segmented_bytes(48, length, 10, 120) == walked_peak(48, length, 10, 120)


@pytest.mark.parametrize(("ratio", "best"), [(1, 7), (12, 2), (40, 1)])
def test_the_best_length_is_the_one_that_a_search_finds(ratio, best):
    costs = {length: walked_peak(48, length, 1, ratio) for length in range(1, 49)}
    assert costs[best] == min(costs.values())
    assert round(answers.best_segment_length(48, 1, ratio)) == best


@pytest.mark.parametrize("pieces", [1, 2, 4, 8])
def test_accumulation_agrees_with_the_estimator(pieces):
    whole = recordings.traced_step("gemma-3-4b", batch_size=8)
    state = whole.held_after["start"]
    sequence = (whole.peak_bytes - state) // 8
    step = memory.estimate(
        "gemma-3-4b", batch_size=8 // pieces, grad_accumulation=pieces, text_only=True
    )
    formula = answers.accumulated_peak_bytes(8, pieces, state, 2 * whole.parameters, sequence)
    assert formula == pytest.approx(step.peak_bytes, rel=0.002)


def test_logits_are_half_of_gemmas_checkpointed_step():
    step = memory.estimate("gemma-3-4b", batch_size=8, checkpointing=True, text_only=True)
    assert step.components["logits"] / step.peak_bytes == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(("seq_len", "fits"), [(4096, True), (8192, False)])
def test_the_sliders_reach_a_length_where_accumulation_is_not_enough(seq_len, fits):
    step = memory.estimate("gemma-3-4b", seq_len=seq_len, grad_accumulation=8, text_only=True)
    assert (step.peak_bytes < memory.find_gpu("H100").capacity_bytes) == fits


def test_the_plan_that_passes_is_the_one_that_the_lessons_table_leads_to():
    exercise = LAB.exercises["long_document_plan"]
    passing, by_hand = [], []
    for pieces, checkpointing in product([1, 2, 3, 4, 6, 12], [False, True]):
        plan = {
            "batch_size": 12 // pieces,
            "grad_accumulation": pieces,
            "checkpointing": checkpointing,
        }
        if judge(exercise, None, observe(plan, None)).passed:
            passing.append(plan)
        sequence = 15.0 + (1.0 if checkpointing else 36.3)
        if answers.accumulated_peak_bytes(12, pieces, 21.7, 7.2, sequence) <= 71:
            by_hand.append(plan)
    assert passing == by_hand[:1] == [answers.long_document_plan]


def test_solved_it_shows_the_figures_that_the_lesson_discusses(solved_run):
    text = shown_text(solved_run(LAB))
    for line in (
        "Activations: 54.93 GB",
        "Segments of 1: 5.72 GB",
        "Segments of 2: 4.58 GB",
        "Segments of 7: 8.68 GB",
        "backward 2 times forward: 33% slower",
        "backward 3 times forward: 25% slower",
        "32.17 GB, traced. Your count: 31.86 GB",
        "47.28 GB, traced. Your count: 47.08 GB",
    ):
        assert line in text
    assert "decimal" not in text
