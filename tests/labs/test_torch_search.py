"""A wrong tensor is told its faulty line, what is true of it on every run, and nothing false."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from ai_foundations.feedback import Observation, judge
from ai_foundations.feedback.diagnosis.search import search
from tests.feedback.test_search import marked
from tests.grading.classroom import Work, grade, write_folder
from tests.labs.test_torch_cards import EXERCISES
from tests.labs.test_torch_exercises import in_a_cell

pytestmark = pytest.mark.needs("torch")
ANSWERS = Path(__file__).with_name("labs11-14_answers.jsonl").read_text(encoding="utf-8")
UNSEEN = Path(__file__).with_name("unseen_answers.jsonl").read_text(encoding="utf-8")
PRECEDENCE = "first * 16 + second", "first << 4 + second"
ADD = "weight.addmm_(b, a, alpha=scale)"
BY_64 = "for i in range(len(weight) // 64): weight[64 * i :][:64] += scale * b[64 * i :][:64] @ a"
LIBRARY = "for layer in layers:\n        x = layer(x)", "for layer in layers:\n        x = {}"


def edited(name, *texts, from_start=False):
    sources = EXERCISES[name].reference
    source = sources.start if from_start else sources.solved
    for old, new in zip(texts[::2], texts[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


def explained(name, source, judged_by=None, search=search):
    """By way of JSON, as the grader does it."""
    exercise = EXERCISES[name]
    cases = exercise.cases()
    data = json.dumps(exercise.observe(in_a_cell(exercise, source), cases).to_json())
    through_json = search and (lambda *given: json.loads(json.dumps(search(*given))))
    return judge(
        judged_by or exercise, cases, Observation.from_json(json.loads(data)), through_json
    )


@pytest.mark.parametrize(
    ("name", "old", "new", "part"),
    [
        ("pack", *PRECEDENCE, "first << 4 + second"),
        ("quantize", ", keepdim=True", "", "weight.abs().amax(dim=1)"),
        ("LoRA", "self.base(x)", "x @ self.base.weight.T", "self.base.weight.T"),
        ("merge", ADD, BY_64, "len(weight) // 64"),
        ("blocked_attention", "softmax(-1)", "softmax(-2)", "-2"),
        ("online_softmax", "        top = new_top\n", "", "top"),
        ("linear_4bit", "output_grad @", "2 * output_grad @", "2"),
    ],
)
@pytest.mark.slow
def test_the_faulty_part_is_marked(name, old, new, part):
    verdict = explained(name, edited(name, old, new))
    assert not verdict.passed and marked(verdict)
    assert all(part in each for each in marked(verdict)), verdict.message


def test_the_smallest_wrong_input_is_shown_with_both_results():
    lines = explained("pack", edited("pack", "+ 8", "+ 7")).evidence.splitlines()
    codes, yours, expected = (json.loads(x[x.index("[") :]) for x in lines if "[[" in x)
    [[first, second]] = codes
    assert expected == [[16 * (first + 8) + second + 8]]
    assert yours == [[(16 * (first + 7) + second + 7) % 256]]


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("accumulate", "* share", "* share * 3", "a constant factor"),
        ("accumulate", "* share", "* share / piece_size", "a wrong scale"),
        ("LoRA", "@ self.b.T", "@ self.b.T.detach()", "wrong in backward"),
    ],
)
def test_what_holds_on_every_run_needs_no_search(name, old, new, cause):
    assert explained(name, edited(name, old, new), search=None).cause == cause


@pytest.mark.slow
def test_an_answer_that_is_right_where_the_chunk_divides_the_length_is_told_so():
    verdict = explained("chunked_loss", edited("chunked_loss", "* len(y)", "* chunk_size"))
    assert verdict.cause == "wrong for some sizes" and "divides" in verdict.explanation


def test_a_loop_variable_that_is_read_late_is_marked():
    late = LIBRARY[1].format("checkpoint(lambda h: layer(h), x, use_reentrant=False)")
    source = edited("checkpointed_backward", LIBRARY[0], late, from_start=True)
    verdict = explained("checkpointed_backward", source)
    assert (verdict.cause, marked(verdict)) == ("late", ["layer"])


def test_two_slips_are_both_marked():
    verdict = explained("quantize", edited("quantize", ".round()", "", "/ top", "/ (top + 1)"))
    assert marked(verdict) == ["1", "weight / scales"]


def test_a_fault_that_no_edit_mends_is_traced_to_its_line():
    wrong = "(weight.amax(1, True) - weight.amin(1, True)) / (2 * top)"
    source = edited("quantize", "weight.abs().amax(dim=1, keepdim=True) / top", wrong)
    assert marked(explained("quantize", source)) == [wrong]


def test_a_line_is_not_blamed_for_a_list_that_other_lines_filled():
    source = """
def pack(codes):
    rows = []
    for row in codes:
        row = row.flip(0) * row
        rows.append(row.to(torch.uint8)[::2])
    return torch.stack(rows)
"""
    parts = marked(explained("pack", source))
    assert not parts or any("flip" in part for part in parts)


def test_advice_on_a_lost_graph_names_only_what_the_code_has():
    plain = LIBRARY[1].format("checkpoint(layer, x, use_reentrant=True)")
    source = edited("checkpointed_backward", LIBRARY[0], plain, from_start=True)
    verdict = explained("checkpointed_backward", source)
    assert "no_grad" not in verdict.explanation and "detach" not in verdict.explanation
    assert marked(verdict) == ["True"]


def test_the_library_passes_the_exercise_on_checkpointing_by_hand_with_a_remark():
    name, right = "checkpointed_backward", "checkpoint(layer, x, use_reentrant=False)"
    remark = EXERCISES[name].remarks["library"]
    verdict = explained(name, edited(name, LIBRARY[0], LIBRARY[1].format(right), from_start=True))
    assert verdict.passed and remark in verdict.explanation
    assert remark not in explained(name, edited(name)).explanation


def test_a_hook_that_already_frees_is_not_told_to_free():
    early = "register_hook(lambda _, weight=weight: update(weight))"
    texts = "register_post_accumulate_grad_hook(update)", early
    texts += "weight.grad = None", "optimizers[weight].zero_grad()"
    verdict = explained("step_in_backward", edited("step_in_backward", *texts), search=None)
    assert verdict.cause == "hook runs too early"


def test_a_side_remark_follows_the_cause():
    idle = "optimizer.step()\n        torch.cuda.empty_cache()"
    source = edited("train", "optimizer.step()", idle, from_start=True)
    verdict = explained("train", source, search=None)
    assert verdict.cause == "gradients in forward" and "empty_cache" in verdict.explanation


def test_a_second_pass_over_the_blocks_is_named():
    source = edited("online_softmax", "    for scores", "    list(blocks)\n    for scores")
    assert explained("online_softmax", source, search=None).cause == "second pass"


def test_a_result_that_is_wrong_only_on_a_probe_is_not_called_right():
    source = """
def slide_window(kept, new, window):
    extra = max(0, kept.size(2) + new.size(2) - window)
    return torch.cat([kept[:, :, extra:], new], dim=2)
"""
    assert "three more" not in explained("slide_window", source).explanation


def test_a_count_of_pieces_is_not_taken_for_their_size():
    source = edited("read_tokens", "tokens.split(", "tokens.chunk(")
    assert not explained("read_tokens", source, search=None).passed


def test_a_tensor_is_not_taken_for_a_number():
    assert not explained("evaluate", edited("evaluate", ".item()", ""), search=None).passed


def test_a_graded_hand_out_marks_the_line_with_no_reference():
    recorded = EXERCISES["pack"].recording()
    assert not recorded.reference.solutions
    verdict = explained("pack", edited("pack", *PRECEDENCE), recorded)
    assert marked(verdict) == [PRECEDENCE[1]] and "expected: [[" in verdict.evidence


@pytest.mark.slow
def test_an_exercise_with_no_probes_is_searched_on_its_own_cases():
    plain = replace(EXERCISES["pack"], probes=())
    assert marked(explained("pack", edited("pack", *PRECEDENCE), plain)) == [PRECEDENCE[1]]


def test_code_that_opens_a_file_is_not_run_again(tmp_path):
    noting = f"open({str(tmp_path / 'calls')!r}, 'a').write('.')\n    shifted ="
    verdict = explained("pack", edited("pack", *PRECEDENCE, "shifted =", noting))
    assert not marked(verdict)
    assert len((tmp_path / "calls").read_text()) == len(EXERCISES["pack"].sizes)


@pytest.mark.slow
def test_the_grader_marks_the_line(tmp_path):
    work = Work(lab=13, solved=False).answer(edited("pack", *PRECEDENCE), "pack")
    grade(write_folder(tmp_path / "class", {"ada/work": work}), tmp_path / "out", lab=13)
    results = (tmp_path / "out").rglob("*.html")
    assert any("brackets that are missing" in each.read_text(encoding="utf-8") for each in results)


@pytest.mark.full
@pytest.mark.parametrize("line", ANSWERS.splitlines(), ids=lambda line: json.loads(line)["id"])
def test_model_written_answers_get_the_right_verdict_and_a_cause(line):
    answer = json.loads(line)
    source = f"import torch.nn.functional as F\nGB = 1024**3\n{answer['source']}"
    verdict = explained(answer["exercise"], source)
    assert verdict.passed is answer["correct"], verdict.message
    assert verdict.passed or "off by roughly" not in verdict.explanation.splitlines()[-1]


@pytest.mark.full
@pytest.mark.parametrize("line", UNSEEN.splitlines(), ids=lambda line: json.loads(line)["id"])
def test_answers_written_blind_get_the_right_verdict(line):
    answer = json.loads(line)
    source = f"import math\nimport torch.nn.functional as F\nGB = 1024**3\n{answer['source']}"
    verdict = explained(answer["exercise"], source, search=None)
    assert verdict.passed is answer["correct"], verdict.message
