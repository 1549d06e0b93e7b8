"""The caches and the shards of the newer kinds of layer. test_accuracy.py has their steps."""

import pytest

from ai_foundations.memory import estimate, kv_cache_bytes, load_model, weight_bytes

# Qwen3.5 27B has 16 full layers with 4 KV heads of 256, and 48 linear ones. Each of those keeps 48
# matrices of 128 x 128 in fp32, and the last 4 inputs of 10,240 channels.
TOKEN, STATE = 16 * 2 * 4 * 256 * 2, 48 * (48 * 128 * 128 * 4 + 10240 * 4 * 2)


@pytest.mark.parametrize("tokens", [1, 100_000])
def test_linear_attention_keeps_a_state_that_does_not_grow(tokens):
    assert kv_cache_bytes("qwen3.5-27b", seq_len=tokens, batch_size=3) == 3 * (
        STATE + tokens * TOKEN
    )


def test_a_quantised_cache_leaves_the_state_as_it_is():
    assert kv_cache_bytes("qwen3.5-27b", seq_len=10, cache_dtype="fp8") == STATE + 10 * TOKEN // 2


def test_layers_that_reuse_keys_and_values_cache_nothing():
    # The first 15 layers of E2B cache one KV head: 12 slide over 512 tokens, and 3 are full.
    values = 12 * 512 * 2 * 256 + 3 * 8192 * 2 * 512
    assert kv_cache_bytes("gemma-4-e2b", seq_len=8192) == 2 * values


@pytest.mark.parametrize("name", ["qwen3.5-27b", "qwen3-next-80b-a3b", "gemma-4-26b-a4b"])
def test_two_gpus_each_hold_half(name):
    whole = weight_bytes(name, text_only=True)
    assert weight_bytes(name, text_only=True, gpus=2) == pytest.approx(whole / 2, rel=0.005)
    assert kv_cache_bytes(name, gpus=2) == kv_cache_bytes(name) // 2


def test_layers_below_the_first_adapter_save_nothing():
    """`q_proj` is only in the full layers, so backward never reaches the first three."""
    text = load_model("qwen3.5-0.8b").config["text_config"]
    options = {"lora_rank": 8, "lora_targets": "q_proj"}
    step = estimate({**text, "num_hidden_layers": 8}, **options)
    ends = {point.label: point.total for point in step.timeline if point.phase == "forward"}
    assert ends["layer 1"] == ends["layer 3"] < ends["layer 4"] < ends["layer 5"]
