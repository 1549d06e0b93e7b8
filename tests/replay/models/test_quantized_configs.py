"""A checkpoint's own format is counted, or else the result says that it is not."""

import json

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
    assert "must be unpacked" in estimate(folder, lora_rank=8).warnings[0]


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


def test_modules_left_out_of_some_layers_get_a_warning(tmp_path):
    folder = folder_with(tmp_path, quant_algo="FP8", exclude_modules=["model.layers.0*"])
    assert "unquantised in 1 of its 2 layers" in estimate(folder, mode="infer").warnings[0]


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"quantization_config": {"quant_algo": "MIXED_PRECISION"}}, "mixed_precision"),
        ({"quantization_config": {"quant_method": "hqq"}}, "hqq"),
        ({"quantization": {"group_size": 64, "bits": 4}}, "an unnamed method"),
    ],
)
def test_an_unknown_format_is_named_in_a_warning(keys, name):
    result = estimate(LLAMA | keys, mode="infer")
    assert f"({name}) is not modelled" in result.warnings[0]
    assert result.components["weights"] == 2 * load_model(LLAMA).parameters
