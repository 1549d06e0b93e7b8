import pytest

from ai_foundations.memory import Gpu, estimate, overhead, recordings

MIB = 1024**2
GIB = 1024**3


def verdict(model, gpu, **options):
    return estimate(model, gpu=gpu, **options).verdict


def test_the_allowance_is_a_context_and_a_share_of_each_kind_of_tensor():
    parts = {"weights": 600 * MIB, "optimizer": 400 * MIB, "activations": 200 * MIB}
    assert overhead(parts).to_json() == {"low_bytes": 141 * MIB, "high_bytes": (512 + 100) * MIB}
    assert overhead(parts, gpus=2).high_bytes == (512 + 100) * MIB + 2 * GIB


def test_the_status_changes_exactly_at_the_two_ends_of_the_range():
    needs = verdict("gpt2", "H100")
    sizes = (needs.low_bytes - 1, needs.low_bytes, needs.high_bytes - 1, needs.high_bytes)
    found = [verdict("gpt2", Gpu("card", size, (9, 0))) for size in sizes]
    assert [v.status for v in found] == ["does not fit", "tight", "tight", "fits"]
    assert [v.fits for v in found] == [False, False, False, True]
    assert "may run out of memory" in found[1].message


def test_the_card_never_changes_the_peak():
    assert estimate("gemma-3-1b", gpu="T4").peak_bytes == estimate("gemma-3-1b").peak_bytes


@pytest.mark.parametrize("run", recordings.qlora_runs(), ids=lambda run: run.model)
def test_the_range_covers_each_published_reserved_peak_and_its_context(run):
    found = verdict(run.model, run.gpu, **run.options)
    assert found.low_bytes <= run.reserved_bytes <= found.high_bytes - 141 * MIB


@pytest.mark.parametrize("run", recordings.boundary_runs(), ids=lambda run: run.model)
def test_no_published_run_at_the_limit_contradicts_its_verdict(run):
    impossible = "does not fit" if run.completed else "fits"
    assert verdict(run.model, run.gpu, **run.options).status != impossible


def test_without_a_fused_kernel_sdpa_is_judged_as_eager_attention():
    asked = verdict("llama-3.2-1b", "T4", seq_len=2048)
    eager = verdict("llama-3.2-1b", "T4", seq_len=2048, attention="eager")
    assert asked.fallback_bytes > 16 * 32 * 2048**2 * 2  # a 16-bit score, for each layer and head
    assert asked.high_bytes == eager.high_bytes
    assert any("no fused attention kernel for bf16" in warning for warning in asked.warnings)
    assert verdict("llama-3.2-1b", "L4", seq_len=2048).fallback_bytes == 0


def test_eager_attention_is_given_room_for_the_softmax_workspace():
    options = {"attention": "eager", "seq_len": 4096, "checkpointing": True, "lora_rank": 8}
    result = estimate("tinyllama", gpu="H100", **options)
    assert result.verdict.fallback_bytes == result.workspace_bytes > 0


def test_a_verdict_that_hangs_on_repeating_grouped_heads_says_so():
    long, short = (
        verdict("llama-3.2-3b", "T4", mode="infer", precision="fp16", seq_len=length)
        for length in (8192, 2048)
    )
    assert long.message.startswith("Fits on the T4, if you repeat its grouped heads.")
    assert short.message.startswith("Fits on the T4. ")
    assert "use_gqa_in_sdpa" in long.warnings[0]


@pytest.mark.parametrize(
    ("model", "options", "way_out"),
    [
        ("gemma-3-1b", {}, "quantised weights with fp32 compute"),
        ("llama-3.2-1b", {}, "`amp-fp16` is fast"),
        ("llama-3.2-1b", {"precision": "amp-bf16", "lora_rank": 8}, "fp16 is fast"),
    ],
)
def test_bfloat16_on_a_card_without_it_gets_a_way_out_that_suits_the_model(model, options, way_out):
    warning = verdict(model, "T4", **options).warnings[0]
    assert "no native bfloat16" in warning
    assert way_out in warning
    assert verdict(model, "L4", **options).warnings == ()


def test_fp8_weights_are_warned_of_only_before_ada():
    options = {"mode": "infer", "quantization": "fp8"}
    assert "no fp8 arithmetic" in verdict("qwen3-8b", "A100", **options).warnings[0]
    assert verdict("qwen3-8b", "L4", **options).warnings == ()


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("gemma-3-1b", {"precision": "fp16", "mode": "infer"}, "overflow fp16"),
        ("gpt2", {"precision": "fp16"}, "epsilon underflows"),
        ("gpt2", {"seq_len": 2048}, "1,024 positions"),
    ],
)
def test_a_run_that_cannot_work_never_fits(model, options, reason):
    result = estimate(model, gpu="H100", **options)
    assert (result.verdict.fits, result.to_json()["verdict"]) == (False, "cannot work")
    assert "Fits" not in str(result)
    assert " ".join(str(result).split()).count(reason) == 1
