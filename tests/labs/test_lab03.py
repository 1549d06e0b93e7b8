import itertools
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai_foundations import load_lab, memory
from ai_foundations.course import find_lab, reference_answers
from tests.labs.running import shown_text

LAB = find_lab(3)
answers = reference_answers(LAB.stem)
WORKSPACES = 2 * 32 * 1024**2  # cuBLAS's, for forward and for backward on an H100


def test_the_largest_values_are_those_of_the_bit_patterns():
    assert answers.largest_value(5, 10) == struct.unpack(">e", b"\x7b\xff")[0] == 65_504
    assert answers.largest_value(5, 2) == struct.unpack(">e", b"\x7b\x00")[0]
    assert answers.largest_value(8, 23) == struct.unpack(">f", b"\x7f\x7f\xff\xff")[0]
    assert answers.largest_value(8, 7) == struct.unpack(">f", b"\x7f\x7f\x00\x00")[0]


@given(st.floats(1e-4, 65_000))
def test_rounding_is_what_storing_in_fp16_does(value):
    assert answers.round_to_format(value, 10) == struct.unpack("e", struct.pack("e", value))[0]


def test_the_worked_examples_are_those_of_the_toy_formats_bit_patterns():
    bias = 3
    held = [2 ** (e - bias) * (1 + f / 4) for e in range(1, 0b111) for f in range(4)]
    assert held[-12:] == [2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 10, 12, 14]
    assert answers.largest_value(3, 2) == held[-1]
    assert answers.round_to_format(11.3, 2) == min(held, key=lambda number: abs(number - 11.3))


def test_a_small_update_vanishes_in_bfloat16_only():
    assert answers.round_to_format(1.001, 7) == 1
    assert answers.round_to_format(1.001, 10) > 1


def test_mixed_precision_agrees_with_the_paper_and_the_estimator():
    state = answers.mixed_precision_bytes(1_500_000_000, 2)
    assert state == {"weights": 3e9, "gradients": 3e9, "optimizer": 18e9}
    assert state == memory.model_state_bytes(1.5e9, "mixed")
    assert answers.update_peak_bytes(7_000_000_000, "adamw-fused", 4) == 112e9
    assert answers.state_of_13b_gb == 208


def test_the_update_peak_is_that_of_every_traced_step():
    steps = [s for s in memory.recordings.traced_steps() if "optimizer" in s.peak_by_phase]
    steps = [s for s in steps if s.trainable == s.parameters and not s.options.get("keep_logits")]
    assert len(steps) > 50
    for step in steps:
        size = 2 if step.options["precision"] == "bf16" else 4
        predicted = answers.update_peak_bytes(step.parameters, step.options["optimizer"], size)
        assert predicted + WORKSPACES == pytest.approx(step.peak_by_phase["optimizer"], rel=0.005)


def test_two_recipes_pass_and_the_estimator_agrees_that_they_fit():
    settings, feedback = LAB.exercises["gemma_recipe"].settings, load_lab(3)
    plans = [dict(zip(settings, v, strict=True)) for v in itertools.product(*settings.values())]
    passing = [plan for plan in plans if feedback.check(plan, "gemma_recipe").passed]
    assert [tuple(plan.values()) for plan in passing] == [
        ("fp32", "adamw-8bit", "L40S"),
        ("amp-bf16", "adamw-8bit", "L40S"),
    ]
    for plan in passing:
        step = memory.estimate("gemma-3-4b", text_only=True, seq_len=256, **plan)
        assert step.peak_by_phase["optimizer"] < 0.9 * step.gpu.capacity_bytes
        assert step.peak_bytes < step.gpu.capacity_bytes


def test_solved_it_shows_the_traced_updates(solved_run):
    text = shown_text(solved_run(LAB))
    rows = [line.split() for line in text.splitlines()]
    assert ["adamw", "8", "10.00"] in rows
    assert ["Autocast", "adamw", "20", "20.00"] in rows
    assert "FP32: from 0 to 1. fp16: from 0 to 0.977. bfloat16: from 0 to 0." in text
