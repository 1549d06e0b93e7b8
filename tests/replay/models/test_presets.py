import pytest

from ai_foundations.memory import PRESETS, load_model
from ai_foundations.replay.models.towers import MULTIMODAL
from ai_foundations.utils.errors import InputError

# Counted by transformers, on each model built from its config.
PARAMETERS = {
    "deepseek-v2-lite": 15_706_484_224,
    "deepseek-v3": 671_026_404_352,
    "distilgpt2": 81_912_576,
    "gemma-2-2b": 2_614_341_888,
    "gemma-2-9b": 9_241_705_984,
    "gemma-3-12b": 12_187_325_040,
    "gemma-3-1b": 999_885_952,
    "gemma-3-270m": 268_098_176,
    "gemma-3-27b": 27_432_406_640,
    "gemma-3-4b": 4_300_079_472,
    "gemma-4-26b-a4b": 25_805_933_872,
    "gemma-4-31b": 31_273_086_512,
    "gemma-4-e2b": 5_104_297_504,
    "gemma-4-e4b": 7_941_100_832,
    "gemma-7b": 8_537_680_896,
    "gpt-oss-20b": 20_914_757_184,
    "gpt2": 124_439_808,
    "gpt2-large": 774_030_080,
    "gpt2-medium": 354_823_168,
    "gpt2-xl": 1_557_611_200,
    "granite-3.3-2b": 2_533_539_840,
    "granite-3.3-8b": 8_170_864_640,
    "kimi-k2": 1_026_408_209_408,
    "llama-2-13b": 13_015_864_320,
    "llama-2-70b": 68_976_648_192,
    "llama-2-7b": 6_738_415_616,
    "llama-3.1-70b": 70_553_706_496,
    "llama-3.1-8b": 8_030_261_248,
    "llama-3.2-1b": 1_235_814_400,
    "llama-3.2-3b": 3_212_749_824,
    "ministral-3-3b": 3_849_090_048,
    "ministral-3-8b": 8_918_026_240,
    "mistral-7b": 7_241_732_096,
    "mistral-small-3.2": 24_011_361_280,
    "mixtral-8x7b": 46_702_792_704,
    "olmo-2-1b": 1_484_916_736,
    "olmo-2-7b": 7_298_617_344,
    "olmo-3-7b": 7_298_011_136,
    "olmoe-1b-7b": 6_919_161_856,
    "opt-1.3b": 1_315_758_080,
    "phi-3-mini": 3_821_079_552,
    "phi-4": 14_659_507_200,
    "pythia-6.9b": 6_857_302_016,
    "qwen2.5-0.5b": 494_032_768,
    "qwen2.5-1.5b": 1_543_714_304,
    "qwen2.5-7b": 7_615_616_512,
    "qwen2.5-vl-3b": 3_754_622_976,
    "qwen2.5-vl-7b": 8_292_166_656,
    "qwen3-0.6b": 596_049_920,
    "qwen3-1.7b": 1_720_574_976,
    "qwen3-14b": 14_768_307_200,
    "qwen3-30b-a3b": 30_532_122_624,
    "qwen3-32b": 32_762_123_264,
    "qwen3-32b-fp8": 32_762_123_264,
    "qwen3-4b": 4_022_468_096,
    "qwen3-8b": 8_190_735_360,
    "qwen3-next-80b-a3b": 79_674_391_296,
    "qwen3-vl-4b": 4_437_815_808,
    "qwen3-vl-8b": 8_767_123_696,
    "qwen3.5-0.8b": 852_985_920,
    "qwen3.5-27b": 27_356_728_560,
    "qwen3.5-2b": 2_213_241_664,
    "qwen3.5-35b-a3b": 35_107_181_936,
    "qwen3.5-4b": 4_539_265_536,
    "qwen3.5-9b": 9_409_813_744,
    "smollm-1.7b": 1_711_376_384,
    "smollm2-135m": 134_515_008,
    "smollm3-3b": 3_075_098_624,
    "tinyllama": 1_100_048_384,
}


def test_every_preset_has_its_exact_count():
    models = {name: load_model(name) for name in PRESETS}
    assert {name: model.parameters for name, model in models.items()} == PARAMETERS
    assert all(sum(m.parameters_by_part.values()) == m.parameters for m in models.values())


@pytest.mark.needs("torch", "transformers")
@pytest.mark.parametrize("kind", MULTIMODAL)
def test_transformers_counts_the_same_towers(kind):
    import torch
    import transformers

    text = {"hidden_size": 256, "num_hidden_layers": 1, "num_attention_heads": 4}
    text |= {"num_key_value_heads": 2, "vocab_size": 1000, "pad_token_id": None}
    depth = "depth" if kind.startswith("qwen") else "num_hidden_layers"
    config = {"text_config": text, "vision_config": {depth: 2}, "tie_word_embeddings": False}
    config |= {"audio_config": {"num_hidden_layers": 2}} if kind.startswith("gemma4") else {}
    ours = load_model({"model_type": kind, **config})
    with torch.device("meta"):
        built = transformers.AutoConfig.for_model(kind, **config)
        theirs = transformers.AutoModelForImageTextToText.from_config(built)
    assert ours.parameters == theirs.num_parameters()


def test_the_parts_of_gpt2():
    assert load_model("gpt2").parameters_by_part == {
        "embeddings": (50257 + 1024) * 768,
        "attention": 12 * 4 * (768 + 1) * 768,
        "mlp": 12 * ((768 + 1) * 3072 + (3072 + 1) * 768),
        "norms": 25 * 2 * 768,
    }


def test_a_token_passes_through_only_some_experts():
    assert round(load_model("mixtral-8x7b").active_parameters / 1e9, 1) == 12.9


@pytest.mark.parametrize("name", ["Gemma-3-4B", "gemma3-4b", " gemma_3_4b ", "Gemma 3 4B"])
def test_a_name_forgives_case_and_separators(name):
    assert load_model(name).name == "gemma-3-4b"


@pytest.mark.parametrize(
    ("name", "nearest"), [("lama-2-7b", "llama-2-7b"), ("gemma-3-12b-it", "gemma-3-12b")]
)
def test_an_unknown_name_suggests_the_nearest(name, nearest):
    with pytest.raises(InputError, match=f"Did you mean `{nearest}`"):
        load_model(name)
