import re
from itertools import product

import pytest

from ai_foundations import memory
from ai_foundations.course import find_lab, reference_answers
from ai_foundations.course.export import lab_notebook
from ai_foundations.feedback import judge, observe
from ai_foundations.utils.errors import InputError
from tests.labs.running import shown_text

LAB = find_lab(10)
answers = reference_answers(LAB.stem)
GB = 1024**3
CASE = (2, 5076, 2560, 34, 10240, 4.3e9, 6.6e6, 4, 256)


def verdict_on(name, answer):
    cases = LAB.exercises[name].cases()
    return judge(LAB.exercises[name], cases, observe(answer, cases))


def test_the_quick_formula_is_7_percent_under_the_trace():
    quick = answers.estimate_transformer_memory(*CASE)
    traced = memory.recordings.traced_step(
        "gemma-3-4b", batch_size=2, seq_len=5076, lora_rank=4, lora_targets="q_proj,v_proj"
    )
    assert [round(quick[key], 2) for key in ("total", "total_with_overhead")] == [68.64, 82.37]
    assert round(traced.peak_bytes / GB, 1) == 88.4
    assert round(100 * (1 - quick["total_with_overhead"] * GB / traced.peak_bytes)) == 7


@pytest.mark.parametrize("key", ["weights", "activations", "optimizer", "kv_cache"])
def test_feedback_names_the_key_that_is_off(key):
    def halved(*arguments):
        sizes = answers.estimate_transformer_memory(*arguments)
        return {**sizes, key: sizes[key] / 2, "total": sizes["total"] - sizes[key] / 2}

    assert key in verdict_on("estimate_transformer_memory", halved).explanation


@pytest.mark.parametrize("tokens", [64, 8192])  # the peak is in the update, then in backward
@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_sound_formula_agrees_with_the_estimator(tokens, checkpointing):
    model = memory.load_model("llama-3.2-1b")
    layers, vocabulary, count = model.num_layers, model.vocab_size, model.parameters
    held = memory.estimate(model, seq_len=256).held_after
    saved = answers.saved_bytes_from_readings(
        held["start"], held["forward"], 1, 256, layers, vocabulary
    )
    ours = answers.training_peak_bytes(
        1, tokens, model.hidden_size, layers, vocabulary, count, count, 4, saved, checkpointing
    )
    step = memory.estimate(model, seq_len=tokens, checkpointing=checkpointing)
    assert ours == pytest.approx(step.peak_bytes, rel=0.01)


def test_the_plans_that_fit_offers_pass_the_t4_puzzle():
    plans = memory.fit("gemma-3-4b", "T4", batch_size=8, seq_len=2048, text_only=True).plans
    assert len(plans) > 1
    for plan in plans:
        assert verdict_on("t4_plan", dict(plan.options)).passed


def test_the_nf4_of_lab_6_passes_the_t4_puzzle():
    assert verdict_on("t4_plan", answers.t4_plan | {"quantization": "nf4"}).passed


def test_a_t4_plan_is_not_told_to_shrink_quantised_weights():
    plan = answers.t4_plan | {"batch_size": 8, "grad_accumulation": 1}
    verdict = verdict_on("t4_plan", plan)
    assert verdict.cause == "does not fit"
    assert "weights" not in verdict.explanation


def test_several_plans_fit_on_two_cards_and_none_on_one():
    keys = ("gpus", "zero", "optimizer", "chunked_loss")
    grid = product([1, 2], [2, 3], ["adamw-fused", "adamw-8bit"], [False, True])
    plans = [answers.cluster_plan | dict(zip(keys, values, strict=True)) for values in grid]
    plans = [plan | {"grad_accumulation": 48 // plan["gpus"]} for plan in plans]
    passing = [plan for plan in plans if verdict_on("cluster_plan", plan).passed]
    assert len(passing) > 2
    assert {plan["gpus"] for plan in passing} == {2}


@pytest.mark.parametrize(
    ("change", "blamed"),
    [
        ({"chunked_loss": False}, "the logits"),
        ({"checkpointing": False}, "the activations"),
        ({"batch_size": 2, "grad_accumulation": 12}, "the activations"),
        ({"zero": 2}, "a higher `zero`"),
    ],
)
def test_a_cluster_plan_one_step_from_fitting_is_pointed_at_that_step(change, blamed):
    explanation = verdict_on("cluster_plan", answers.cluster_plan | change).explanation
    assert blamed in explanation
    assert "optimizer" not in explanation


@pytest.fixture(scope="module")
def trials():
    namespace = {"memory": memory, "GB": GB}
    exec(next(c.source for c in lab_notebook(LAB).cells if "def try_t4" in c.source), namespace)
    return namespace


@pytest.mark.parametrize(("copies", "gpus"), list(product([1, 2, 3], [1, 2])))
def test_the_hosting_trial_agrees_with_the_check(trials, copies, gpus, capsys):
    plan = {"gpu": "H100", "gpus": gpus, "copies": copies, "quantization": "int8"}
    trials["try_hosting"](plan)
    *_, users, _, credits, _ = map(int, re.findall(r"\d+", capsys.readouterr().out))
    assert (users < 100) == (verdict_on("hosting_plan", plan).cause == "too few users")
    assert credits == 7 * copies * gpus


@pytest.mark.parametrize("quantization", [None, "int8", "int4"])
def test_the_hosting_trial_refuses_the_weights_that_the_check_does(trials, quantization, capsys):
    plan = answers.hosting_plan | {"quantization": quantization}
    trials["try_hosting"](plan)
    is_refused = verdict_on("hosting_plan", plan).cause == "weights too coarse"
    assert ("cannot pass" in capsys.readouterr().out) == is_refused


@pytest.mark.parametrize(
    ("helper", "name"), [("try_t4", "t4_plan"), ("try_cluster", "cluster_plan")]
)
def test_a_training_trial_shows_the_peak_and_the_budget_of_the_check(trials, helper, name, capsys):
    plan = getattr(answers, name) | {"checkpointing": False}
    trials[helper](plan)
    shown = re.findall(r"([\d.]+) GB", capsys.readouterr().out)
    assert shown == re.findall(r"([\d.]+) GB", verdict_on(name, plan).explanation)[:2]


def test_the_server_holds_everyone_in_each_hosting_plan_that_passes():
    settings = LAB.exercises["hosting_plan"].settings
    plans = [dict(zip(settings, values, strict=True)) for values in product(*settings.values())]
    passing = [plan for plan in plans if verdict_on("hosting_plan", plan).passed]
    assert len(passing) == 4
    for plan in passing:
        copies = plan.pop("copies")
        assert copies * memory.serve("qwen3-32b", seq_len=4096, **plan).max_sequences >= 100


@pytest.mark.parametrize(
    ("helper", "trial", "named"),
    [
        ("try_t4", {"quantization": "nf4"}, "so set `lora_rank` too"),
        ("try_t4", {"seq_len": 512}, "no setting `seq_len`"),
        ("try_t4", {"checkpointing", True}, "as a dict"),
        ("try_cluster", {"gpus": "2"}, "whole number"),
        ("try_hosting", {"gpus": 2}, "`gpu` must be one of"),
        ("try_hosting", {"gpu": "H100", "copies": 0}, "`copies`"),
    ],
)
def test_a_slip_in_a_trial_gets_a_sentence(trials, helper, trial, named):
    with pytest.raises(InputError, match=named):
        trials[helper](trial)


def test_one_card_cannot_hold_llamas_state():
    state = memory.model_state_bytes(memory.load_model("llama-3.1-8b").parameters)
    assert sum(state.values()) > memory.find_gpu("H100").capacity_bytes


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ({"gpu": "H100", "gpus": 2, "quantization": "int8"}, None),
        ({"gpu": "H100", "copies": 2, "quantization": "int8", "cache_dtype": "fp8"}, None),
        ({"gpu": "H100", "copies": 2, "cache_dtype": "fp8"}, "too few users"),
        ({"gpu": "L4", "gpus": 8, "cache_dtype": "fp8"}, "over budget"),
        ({"gpu": "A100 40GB", "gpus": 4, "cache_dtype": "fp8"}, "over budget"),
    ],
)
def test_only_the_dearest_card_meets_the_budget(plan, cause):
    verdict = verdict_on("hosting_plan", plan)
    assert verdict.cause == cause if cause else verdict.passed


def test_a_host_is_not_told_to_shrink_what_cannot_shrink():
    plan = {"gpu": "L4", "gpus": 4, "quantization": "int8"}
    assert "smaller format" in verdict_on("hosting_plan", plan).explanation
    assert "larger cards" in verdict_on("hosting_plan", plan | {"cache_dtype": "fp8"}).explanation


def test_fp32_needs_quantised_weights_on_the_t4():
    plan = answers.t4_plan | {"lora_rank": 8, "batch_size": 1, "grad_accumulation": 8}
    assert verdict_on("t4_plan", plan).passed
    assert verdict_on("t4_plan", plan | {"quantization": None}).cause == "does not fit"


def test_solved_it_shows_the_errors_that_the_prose_gives(solved_run):
    text = shown_text(solved_run(LAB))

    def errors(formula):
        return [float(found) for found in re.findall(rf"{formula}: [\d.]+ GB, ([\d.]+)%", text)]

    assert "Logits 29.75 GB" in text
    assert "quick: 81.37 GB" in text
    assert max(errors("quick")) == 58
    assert max(errors("yours")) == errors("yours")[0] < 5
