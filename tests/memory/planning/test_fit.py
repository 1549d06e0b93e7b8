from functools import cache

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ai_foundations.memory import GPUS, Workload, estimate, find_gpu, fit, load_model, serve
from ai_foundations.memory.planning.fitting import numbered_plans
from ai_foundations.memory.planning.search import Search, largest
from ai_foundations.utils.errors import InputError

fit_once = cache(fit)


def applied(result, plan):
    return {**result.estimate.workload.options(), **plan.options}


def changes(result):
    """Each plan's options, less the fused AdamW that they all have."""
    return [dict(plan.options.items() - {("optimizer", "adamw-fused")}) for plan in result.plans]


@given(st.integers(0, 5000), st.integers(1, 5000))
def test_the_search_finds_the_exact_edge(edge, most):
    assert largest(lambda size: size <= edge, most) == min(edge, most)


@given(st.integers(0, 5000), st.integers(0, 5000))
def test_a_cheaper_test_that_passes_too_much_does_not_move_the_edge(edge, beyond):
    assert largest(lambda n: n <= edge, 4000, lambda n: n <= edge + beyond) == min(edge, 4000)


@pytest.mark.parametrize(("asked", "gap", "edge", "most"), [(5, 5, 9, 4), (9, 8, 12, 12)])
def test_the_largest_size_is_on_the_side_that_the_asked_size_gives(asked, gap, edge, most):
    search = Search(load_model("distilgpt2"))
    search.fits = lambda gpu, workload: gap != workload.batch_size <= edge
    assert search.most(find_gpu("H100"), Workload(batch_size=asked), "batch_size", 100) == most


def test_gemma_on_a_t4_gets_qlora_in_fp32_before_lora_in_emulated_bfloat16():
    result = fit_once("gemma-3-4b", "T4", batch_size=8)
    assert (result.fits, result.max_batch_size, result.max_seq_len) == (False, 0, 0)
    plans = [applied(result, plan) for plan in result.plans]
    assert all(plan["lora_rank"] and plan["checkpointing"] for plan in plans)
    assert {(plan["quantization"], plan["precision"], plan["attention"]) for plan in plans} == {
        (None, "bf16", "eager"),
        ("nf4-double", "fp32", "sdpa"),
    }
    assert "only emulates bfloat16" in result.plans[-1].costs[-1]
    assert result.best_plan.options["quantization"] == "nf4-double"


def test_a_run_that_fits_gets_no_plans():
    result = fit("gpt2", "T4", precision="fp32")
    assert (result.fits, result.plans, result.sharded_plan) == (True, (), None)
    assert result.max_seq_len == 1024  # it has no positions beyond that
    assert "trainer.train()" in result.best_plan.settings


def test_one_change_ranks_above_two_and_the_same_result_above_another():
    result = fit("gemma-3-4b", "H100", batch_size=8)
    assert changes(result)[:2] == [
        {"batch_size": 4, "grad_accumulation": 2},
        {"checkpointing": True},
    ]
    assert [plan.same_result for plan in result.plans] == [True, True, False]
    assert result.sharded_plan is None


def test_a_drastic_change_that_gains_nothing_is_not_offered():
    result = fit("gpt2", "T4", batch_size=61, precision="fp32")
    assert result.plans
    assert all(plan.same_result for plan in result.plans)


def test_a_free_change_is_enough_where_it_is_enough():
    options = {"precision": "fp32", "seq_len": 64}
    # Weights, gradients and two averages take 23 GB, and the square roots 6 GB more.
    best = fit("gpt2-xl", "29GB", **options).plans[0]
    assert (best.options, best.costs) == ({"optimizer": "adamw-fused"}, ("No cost.",))
    assert best.summary == "fused AdamW"


def test_an_emulated_format_is_the_last_resort():
    result = fit("gemma-3-1b", "T4", batch_size=8, precision="fp32")
    slow = [applied(result, plan)["precision"] != "fp32" for plan in result.plans]
    assert slow == sorted(slow)
    assert not slow[0]


def test_adam_is_never_planned_on_fp16_weights():
    for gpu, precision in (("V100", "amp-fp16"), ("L4", "bf16")):
        best = fit("gpt2", gpu, batch_size=2, precision="fp16").plans[0]
        assert best.options["precision"] == precision


def test_experts_are_never_left_to_bitsandbytes():
    assert changes(fit("qwen3-30b-a3b", "4090", mode="infer")) == [{"quantization": "int4"}]


def test_where_nothing_fits_it_names_the_smallest_card_that_would():
    result = fit_once("llama-3.1-70b", "T4", mode="infer")
    options = applied(result, result.smallest_gpu_plan)
    assert not result.plans
    assert estimate("llama-3.1-70b", gpu=result.smallest_gpu, **options).verdict.fits
    smaller = [g for g in GPUS.values() if g.capacity_bytes < result.smallest_gpu.capacity_bytes]
    assert not fit("llama-3.1-70b", smaller[-1], mode="infer").plans
    assert f"smallest GPU that is large enough is the {result.smallest_gpu}" in str(result)


def test_a_model_too_large_for_any_card_gets_more_cards():
    result = fit("deepseek-v3", "H100", mode="infer")
    assert (result.smallest_gpu, result.sharded_plan.options) == (None, {"gpus": 16})
    assert "No single GPU" in str(result)


def test_more_cards_keep_the_result_only_while_they_share_the_batch():
    shared = fit_once("gemma-3-4b", "T4", batch_size=8).sharded_plan
    assert (shared.options["gpus"] * shared.options["batch_size"], shared.same_result) == (8, True)
    grown = fit("llama-3.1-8b", "4090").sharded_plan
    assert not grown.same_result
    assert f"effective batch is {grown.options['gpus']} " in " ".join(grown.costs)


def test_the_card_that_needs_no_change_has_the_workloads_format():
    assert fit("llama-3.2-1b", "4060", lora_rank=8, batch_size=2).gpu_as_is.native_bf16


def test_qlora_is_sharded_only_on_gpus_that_can_load_all_of_it():
    sharded = fit("llama-3.1-70b", "A100 80GB", gpus=2, seq_len=8192).plans[0]
    assert (sharded.options["quantization"], sharded.options["zero"]) == ("nf4-double", 3)
    assert not fit("llama-3.1-70b", "3090", gpus=4, seq_len=512).plans


def test_a_run_that_cannot_work_gets_a_plan_that_can():
    result = fit("gemma-3-1b", "H100", precision="fp16")
    assert (result.fits, result.max_batch_size, result.gpu_as_is) == (False, 0, None)
    assert (changes(result), result.sharded_plan) == ([{"precision": "bf16"}], None)


def test_a_model_with_no_sdpa_is_offered_flash_attention():
    assert changes(fit("gemma-2-9b", "A100", mode="infer", seq_len=16_384))[0] == {
        "attention": "flash"
    }


def test_the_report_has_one_script_and_says_each_cost_once():
    result = fit_once("gemma-3-4b", "T4", batch_size=8)
    text = " ".join(str(result).split())
    assert text.count("trainer.train()") == text.count("emulates") == 1
    for cost in {cost for plan in result.plans for cost in plan.costs if "emulates" not in cost}:
        assert text.count(cost) == 1


def test_two_sharded_plans_say_their_common_cost_once():
    result = fit("llama-3.1-70b", "3090", gpus=4, seq_len=512)
    text = " ".join(str(result).split())
    assert text.count("(FSDP)") == 2
    assert text.count("slow link") == text.count("effective batch") == 1


def test_inference_has_one_verdict_and_then_what_serve_says():
    result = fit("gpt-oss-20b", "L4", mode="infer", batch_size=8, seq_len=32_768)
    server = serve("gpt-oss-20b", "L4", sequences=8, seq_len=32_768)
    assert (result.serving, result.sharded_plan) == (server, None)
    assert str(result).startswith(result.verdict.headline) and "vllm serve" in str(result)


def test_a_step_that_fits_is_not_also_told_that_it_needs_two_cards():
    result = fit("qwen3-32b", "4090", mode="infer", quantization="int4", seq_len=4096)
    assert result.fits and "2 x" not in str(result)


def test_a_model_that_needs_a_trace_is_sent_to_estimate():
    with pytest.raises(InputError, match="`ai-foundations estimate`"):
        fit({"model_type": "gpt_bigcode"}, "T4")


def test_a_length_that_the_model_cannot_run_is_refused():
    with pytest.raises(InputError, match="1,024 positions"):
        fit("gpt2", "H100", seq_len=2048)


@st.composite
def questions(draw):
    options = {
        "batch_size": draw(st.sampled_from([1, 6, 16, 37])),
        "seq_len": draw(st.sampled_from([128, 1000])),
        "precision": draw(st.sampled_from(["bf16", "fp16", "fp32", "amp-fp16"])),
        "attention": draw(st.sampled_from(["sdpa", "eager"])),
        "keep_logits": draw(st.booleans()),
        "padded": draw(st.booleans()),
    }
    recipes = [
        {},
        {"mode": "infer"},
        {"mode": "infer", "cache_dtype": "fp8", "quantization": "nf4"},
        {"lora_rank": 64, "grad_accumulation": 2, "eval_batch_size": 8},
        {"gpus": 4},
        {"gpus": 2, "zero": 3, "no_sync": True},
    ]
    models = ["gemma-3-4b", "gemma-2-2b", "gpt2-xl", "llama-3.1-8b", "llama-2-70b", "qwen3-30b-a3b"]
    gpu = draw(st.sampled_from(["T4", "4090", "H100"]))
    return draw(st.sampled_from(models)), gpu, options | draw(st.sampled_from(recipes))


@pytest.mark.slow
@settings(max_examples=30)
@given(questions())
def test_every_answer_holds_by_estimate_and_would_run(question):
    model, gpu, options = question
    result = fit(model, gpu, **options)

    def fits(**change):
        return estimate(model, **{"gpu": gpu} | options | change).verdict.fits

    assert result.fits == fits()
    assert not result.max_batch_size or fits(batch_size=result.max_batch_size)
    assert not fits(batch_size=result.max_batch_size + 1)
    assert not result.max_seq_len or fits(seq_len=result.max_seq_len)
    assert (model, result.max_seq_len) == ("gpt2-xl", 1024) or not fits(
        seq_len=result.max_seq_len + 1
    )
    assert not (result.fits and result.plans)
    assert not result.gpu_as_is or fits(gpu=result.gpu_as_is)
    assert not result.plans or result.best_plan is result.plans[0]
    for plan in numbered_plans(result):
        card = result.smallest_gpu if plan is result.smallest_gpu_plan else gpu
        after = estimate(model, gpu=card, **options | plan.options)
        new, old = after.workload, result.estimate.workload
        assert (after.verdict.fits, after.peak_bytes) == (True, plan.peak_bytes)
        assert plan.summary and plan.costs
        compile("\n".join(plan.settings), "plan.py", "exec")
        assert not (card == "T4" and "bf16" in new.precision and new.attention == "sdpa")
        if new.training and plan.same_result:
            assert new.batch_size * new.grad_accumulation * new.gpus == (
                old.batch_size * old.grad_accumulation * old.gpus
            )


savings = st.fixed_dictionaries(
    {"lora_rank": st.just(16), "text_only": st.booleans(), "optimizer": st.just("adamw-fused")},
    optional={
        "quantization": st.just("nf4-double"),
        "checkpointing": st.just(True),
        "chunked_loss": st.just(True),
        "precision": st.sampled_from(["bf16-autocast", "fp32"]),
        "zero": st.sampled_from([2, 3]),
    },
)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.sampled_from(["gemma-3-27b", "gpt2-xl", "llama-3.1-70b", "qwen3-8b"]),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([64, 1000]),
    savings,
)
def test_whatever_estimate_says_fits_fit_has_a_plan_for(model, gpus, seq_len, savings):
    size = {"gpus": gpus, "seq_len": seq_len}
    needed = estimate(model, gpu="H100", **size, **savings).verdict.need_bytes
    card = f"{needed / 1024**3 / 0.9:.2f}GB"
    assume(estimate(model, gpu=card, **size, **savings).verdict.fits)
    result = fit(model, card, **size)
    assert result.fits or result.plans
