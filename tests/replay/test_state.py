"""Quantisation, optimizers, adapters, sharding and the cache."""

import pytest

from ai_foundations.memory import estimate, kv_cache_bytes, load_model, weight_bytes
from ai_foundations.utils.errors import InputError

MIB = 2**20
LLAMA_7B = 6_738_415_616
LLAMA_7B_LINEAR = 32 * (4 * 4096 * 4096 + 3 * 4096 * 11008)
SMALL = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "vocab_size": 1024,
}


def bits_per_quantised_weight(model, **options):
    return 8 * (weight_bytes(model, **options) - 2 * (LLAMA_7B - LLAMA_7B_LINEAR)) / LLAMA_7B_LINEAR


def quantised(**settings):
    return {**load_model("llama-2-7b").config, "quantization_config": settings}


@pytest.mark.parametrize(
    ("name", "bits"),
    [("nf4", 4.5), ("nf4-double", 4.127), ("int4", 4 + 20 / 128), ("int8", 8.007), ("fp8", 8.002)],
)
def test_bits_per_weight_include_the_scales(name, bits):
    assert round(bits_per_quantised_weight("llama-2-7b", quantization=name), 3) == round(bits, 3)


@pytest.mark.parametrize(
    ("settings", "bits"),
    [
        ({"quant_method": "gptq", "bits": 3, "group_size": 32}, 3 + 19 / 32),
        ({"bits": 4, "group_size": -1, "quant_method": "GPTQ"}, 4.004),
        ({"quant_method": "awq", "w_bit": 4, "q_group_size": 64}, 4 + 20 / 64),
        ({"load_in_4bit": True, "bnb_4bit_use_double_quant": True}, 4.127),
        ({"quant_method": "bitsandbytes", "load_in_4bit": False, "load_in_8bit": True}, 8.007),
        (
            {
                "quant_method": "compressed-tensors",
                "ignore": ["lm_head"],
                "config_groups": {"group_0": {"weights": {"num_bits": 4, "group_size": 128}}},
            },
            4 + 16 / 128,
        ),
    ],
)
def test_a_configs_own_format_is_honoured(settings, bits):
    assert bits_per_quantised_weight(quantised(**settings)) == pytest.approx(bits, abs=0.001)


def test_modules_that_a_config_skips_stay_unquantised():
    skipping = weight_bytes(quantised(load_in_4bit=True, llm_int8_skip_modules=["q_proj"]))
    assert skipping - weight_bytes(quantised(load_in_4bit=True)) == 32 * 4096**2 * (16 - 4.5) / 8


@pytest.mark.parametrize(
    ("model", "options"), [(quantised(quant_method="gptq"), {}), ("gpt-oss-20b", {"lora_rank": 8})]
)
def test_a_format_that_cannot_be_trained_is_unpacked_and_the_headline_says_so(model, options):
    result = estimate(model, **options)
    assert result.components["weights"] >= 2 * result.parameters
    assert "unpacked to bf16" in str(result).splitlines()[0]


def test_qlora_holds_everything_unquantised_in_fp32():
    options = {"lora_rank": 16, "lora_targets": "q_proj,k_proj,v_proj,o_proj"}
    weights = estimate("qwen2.5-7b", quantization="nf4", **options).components["weights"]
    assert weights / MIB == pytest.approx(3111.5 + 388.9 + 4197.8, abs=0.2)


# What bitsandbytes 0.50.2 held for SMALL on the CPU: its weights in bytes, then the peak above the
# model in KiB, without and with checkpointing.
@pytest.mark.parametrize(
    ("name", "weights", "peaks"),
    [
        ("nf4", 3_930_624, (111_248, 31_962)),
        ("nf4-double", 3_692_256, (111_248, 31_962)),
        ("int8", 6_234_624, (135_890, 68_892)),
    ],
)
def test_quantised_steps_match_bitsandbytes(name, weights, peaks):
    assert weight_bytes(SMALL, quantization=name) == weights
    options = {"batch_size": 4, "seq_len": 256, "lora_rank": 8, "lora_targets": "q_proj,v_proj"}
    for checkpointing, peak in zip((False, True), peaks, strict=True):
        result = estimate(SMALL, quantization=name, checkpointing=checkpointing, **options)
        above_model = result.peak_bytes - result.held_after["start"]
        assert above_model / 1024 == pytest.approx(peak, rel=0.002)


def test_8_bit_adamw_matches_bitsandbytes():
    assert estimate(SMALL, optimizer="adamw-8bit").components["optimizer"] == 11_474_944
    state = estimate("llama-2-7b", optimizer="adamw-8bit").components["optimizer"]
    assert round(state / LLAMA_7B, 2) == 2.03


@pytest.mark.parametrize(
    ("zero", "per_parameter"), [(0, 16), (1, 4 + 12 / 8), (2, 2 + 14 / 8), (3, 16 / 8)]
)
def test_a_sharded_step_holds_the_state_of_the_zero_paper(zero, per_parameter):
    held = estimate("llama-2-7b", precision="mixed", zero=zero, gpus=8).timeline[-1].components
    assert held["weights"] + held["gradients"] + held["optimizer"] == per_parameter * LLAMA_7B


def test_zero_splits_no_activations_and_adds_buffers():
    alone, stage_2, stage_3 = (
        estimate("llama-2-7b", batch_size=16, precision="mixed", **options)
        for options in ({}, {"zero": 2, "gpus": 8}, {"zero": 3, "gpus": 8})
    )
    assert stage_3.components["activations"] == alone.components["activations"]
    assert "communication" not in alone.components
    gathered = stage_3.components["communication"] - stage_2.components["communication"]
    assert gathered == 2 * 2 * (LLAMA_7B_LINEAR // 32 + 2 * 4096)  # two whole layers
    assert any("formula" in note for note in stage_3.notes)


def test_tensor_parallel_splits_the_cache_down_to_one_kv_head():
    one_token = [kv_cache_bytes("llama-3.1-8b", seq_len=1, gpus=gpus) for gpus in (1, 2, 8, 16)]
    assert one_token == [131_072, 65_536, 16_384, 16_384]
    assert kv_cache_bytes("deepseek-v3", seq_len=1, gpus=8) == 70_272


def test_tensor_parallel_names_the_counts_that_divide_the_heads():
    with pytest.raises(InputError, match="one of 1, 2, 4, 28"):
        estimate("qwen2.5-7b", mode="infer", gpus=3)


@pytest.mark.parametrize(("dtype", "bits"), [("fp32", 32), ("fp8", 8), ("int8", 8), ("int4", 4)])
def test_the_cache_takes_the_bits_of_its_dtype(dtype, bits):
    result = estimate("llama-3.1-8b", mode="infer", batch_size=3, seq_len=1000, cache_dtype=dtype)
    assert result.kv_cache_bytes == 3 * 1000 * 32 * 2 * 8 * 128 * bits // 8
    scales = 32 / 64 / bits if dtype.startswith("int") else 0  # two 16-bit numbers for 64 values
    assert result.timeline[-1].components["kv_cache"] == result.kv_cache_bytes * (1 + scales)


def test_a_prefill_holds_the_whole_prompt_and_decoding_only_the_window():
    result = estimate("mistral-7b", mode="infer", seq_len=16_384)
    assert result.kv_cache_bytes == 4096 * 131_072
    assert result.timeline[-1].components["kv_cache"] == 16_384 * 131_072


def test_chunked_loss_keeps_one_piece_of_logits():
    options = {"batch_size": 8, "checkpointing": True, "lora_rank": 16}
    whole = estimate("gemma-3-4b", **options).components["logits"]
    chunked = estimate("gemma-3-4b", chunked_loss=True, **options).components["logits"]
    assert whole == 3 * 4 * 8 * 1024 * 262_208
    assert chunked == pytest.approx(whole / 8, rel=0.01)


def test_a_vision_tower_is_frozen_weights_and_nothing_else():
    whole, text = estimate("gemma-3-4b"), estimate("gemma-3-4b", text_only=True)
    assert whole.peak_bytes - text.peak_bytes == 2 * (4_300_079_472 - 3_880_263_168)
    assert whole.trainable == text.trainable == text.parameters


@pytest.mark.parametrize(
    ("model", "targets", "words"),
    [
        ("llama-2-7b", "q_prj", "Did you mean `q_proj`"),
        ("gpt2", "q_proj", "c_attn, c_proj, c_fc"),
        ("phi-4", "v_proj", "qkv_proj"),
        ("qwen3-30b-a3b", "up_proj", "Put both"),
    ],
)
def test_an_unknown_lora_target_is_refused_with_the_models_own_names(model, targets, words):
    with pytest.raises(InputError, match=words):
        estimate(model, lora_rank=8, lora_targets=targets)
