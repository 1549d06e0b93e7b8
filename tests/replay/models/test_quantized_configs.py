"""A checkpoint's own format is counted, or else there is no verdict."""

import json
from itertools import product

import pytest

from ai_foundations.memory import estimate, load_model, weight_bytes

LLAMA = {"model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "vocab_size": 1000}
LLAMA |= {"num_hidden_layers": 2, "num_attention_heads": 4}
ATTENTION, MLP = 2 * 4 * 256 * 256, 2 * 3 * 256 * 512
OTHERS = 2 * 1000 * 256 + 5 * 256
NVFP4 = 4.5 / 8  # bytes a weight: four bits, and an 8-bit scale for every sixteen


def folder_with(tmp_path, **quantization):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA), encoding="utf-8")
    beside = json.dumps({"producer": {"name": "modelopt"}, "quantization": quantization})
    (tmp_path / "hf_quant_config.json").write_text(beside, encoding="utf-8-sig")
    return tmp_path


def test_nvfp4_is_read_from_the_file_beside_the_config(tmp_path):
    folder = folder_with(tmp_path, quant_algo="NVFP4", exclude_modules=["lm_head"])
    expected = NVFP4 * (ATTENTION + MLP) + 2 * OTHERS
    assert weight_bytes(folder) == weight_bytes(folder / "config.json") == expected
    assert estimate(folder, "H100", mode="infer").verdict.status == "unknown"  # only vLLM loads it


@pytest.mark.parametrize(
    "excluded",
    [
        ["model.layers.0.self_attn*", "model.layers.1.self_attn*", "model.layers.2*"],
        ["model.layers.*.self_attn", "model.vision_tower.layers.0.mlp"],
        ["re:.*self_attn.*"],
    ],
)
def test_modules_left_out_of_every_layer_stay_unquantised(tmp_path, excluded):
    folder = folder_with(tmp_path, quant_algo="NVFP4", exclude_modules=excluded)
    assert weight_bytes(folder) == NVFP4 * MLP + 2 * (ATTENTION + OTHERS)
    assert estimate(folder, mode="infer").warnings == ()


def test_a_layer_that_is_left_out_counts_in_16_bits(tmp_path):
    folder = folder_with(tmp_path, quant_algo="FP8", exclude_modules=["model.layers.0*"])
    assert weight_bytes(folder) == (2 + 1) * (ATTENTION + MLP) // 2 + 2 * OTHERS


def test_mixed_precision_counts_each_module_in_its_own_format(tmp_path):
    modules = {f"model.layers.0.self_attn.{x}_proj": {"quant_algo": "FP8"} for x in "qkvo"}
    for layer, name in product((0, 1), ("gate", "up", "down")):
        modules[f"model.layers.{layer}.mlp.{name}_proj"] = {"quant_algo": "W4A16_NVFP4"}
    folder = folder_with(tmp_path, quant_algo="MIXED_PRECISION", quantized_layers=modules)
    assert weight_bytes(folder) == (1 + 2) * ATTENTION // 2 + NVFP4 * MLP + 2 * OTHERS


FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
INT4 = {"config_groups": {"group_0": {"weights": {"num_bits": 4, "group_size": 128}}}}


@pytest.mark.parametrize(
    ("model", "options", "unpacked_on", "packed_on"),
    [
        (LLAMA | FP8, {}, "A100", "L4"),
        (LLAMA, {"quantization": "fp8"}, "RTX 3090", "H100"),
        ("gpt-oss-20b", {}, "V100 32GB", "T4"),
    ],
)
def test_a_format_is_unpacked_on_a_card_that_lacks_it(model, options, unpacked_on, packed_on):
    old, new = (estimate(model, gpu, mode="infer", **options) for gpu in (unpacked_on, packed_on))
    assert old.components["weights"] == 2 * old.parameters
    assert new.components["weights"] == weight_bytes(model, **options) < 2 * new.parameters


def test_transformers_unpacks_compressed_tensors_on_every_card():
    config = LLAMA | {"quantization_config": {"quant_method": "compressed-tensors", **INT4}}
    result = estimate(config, "H100", mode="infer")
    assert weight_bytes(config) < result.components["weights"] == 2 * result.parameters


def test_bitsandbytes_leaves_experts_in_16_bits():
    result = estimate("mixtral-8x7b", "A100", mode="infer", quantization="nf4")
    assert result.components["weights"] > 2 * 32 * 8 * 3 * 4096 * 14336
    assert result.verdict.status == "does not fit"


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"quantization_config": {"quant_algo": "MIXED_PRECISION"}}, "mixed_precision"),
        ({"quantization_config": {"quant_method": "hqq"}}, "hqq"),
        ({"quantization": {"group_size": 64, "bits": 4}}, "an unnamed method"),
    ],
)
def test_an_unknown_format_gets_no_verdict(keys, name):
    result = estimate(LLAMA | keys, "H100", mode="infer")
    assert result.verdict.status == "unknown" and name in result.verdict.reason
    assert result.components["weights"] == 2 * load_model(LLAMA).parameters


def test_a_quantised_head_is_a_matrix_of_its_own_even_if_the_config_ties_it():
    tied = LLAMA | {"tie_word_embeddings": True}
    shared, own = (
        weight_bytes(tied | {"quantization_config": {"quant_method": "gptq", "lm_head": lm_head}})
        for lm_head in (False, True)
    )
    assert own - shared == 1000 * 256 * (4 + 20 / 128) / 8


@pytest.mark.needs("torch", "transformers")
def test_transformers_drops_the_copy_of_a_tied_head_that_a_checkpoint_stores(tmp_path):
    from safetensors.torch import save_file
    from transformers import AutoConfig, AutoModelForCausalLM

    tied = LLAMA | {"tie_word_embeddings": True}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**tied))
    stored = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    assert "lm_head.weight" in stored
    model.config.save_pretrained(tmp_path)
    save_file(stored, tmp_path / "model.safetensors")
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert sum(weight.nbytes for weight in loaded.parameters()) == weight_bytes(
        tied, precision="fp32"
    )
